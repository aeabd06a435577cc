//! Casts one value of `VALUES` to its column's type. DataFusion would find one common type for all
//! rows, and so turn `'007'` into a number because the next row has an `8`.

use calve_core::iceberg::spec::{NestedField, NestedFieldRef, Type};
use calve_core::{Error, Result};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::sql::sqlparser::ast::Expr;

use super::Shape;
use crate::error::into_datafusion_error;
use crate::query::text;
use crate::syntax::expression;

const ASSIGN: &str = "calve_assign";

/// Returns an expression that casts `value` to the type of `field`, whatever the other rows hold.
pub(crate) fn cast_to_column(value: &Expr, field: &NestedField) -> Result<Expr> {
    let field = serde_json::to_string(&(&field.name, &field.field_type));
    let field = text(&field.map_err(Error::internal)?);
    expression(&format!("{ASSIGN}($1, $2)"), &[value.clone(), field])
}

/// The function that [`cast_to_column`] calls.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Assign(Signature);

pub(super) fn function() -> ScalarUDF {
    Assign(Signature::any(2, Volatility::Immutable)).into()
}

fn parse_column(json: Option<&ScalarValue>) -> Result<[NestedFieldRef; 1]> {
    let json = json.and_then(|value| value.try_as_str()?).unwrap_or_default();
    let (name, ty): (String, Type) = serde_json::from_str(json).map_err(Error::invalid)?;
    Ok([NestedField::optional(0, name, ty).into()])
}

impl ScalarUDFImpl for Assign {
    fn name(&self) -> &str {
        ASSIGN
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        internal_err!("the type of an assignment depends on its column")
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> DataFusionResult<FieldRef> {
        let column = parse_column(call.scalar_arguments.get(1).copied().flatten());
        let shape = column.and_then(|column| Shape::new(&column)).map_err(into_datafusion_error)?;
        Ok(Field::new(ASSIGN, shape.arrow.field(0).data_type().clone(), true).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let [value, ColumnarValue::Scalar(json)] = &call.args[..] else {
            return internal_err!("an assignment has no column");
        };
        let value = value.to_array(call.number_rows)?;
        let shape = parse_column(Some(json))
            .and_then(|column| Shape::assigned(&column, [value.data_type()].into_iter()));
        let assigned =
            shape.and_then(|shape| shape.apply(&[value])).map_err(into_datafusion_error)?;
        Ok(assigned.column(0).clone().into())
    }
}
