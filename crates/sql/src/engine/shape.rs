//! Converts the results of a query to Iceberg types.

use std::collections::HashSet;
use std::sync::Arc;

use calve_core::iceberg::spec::{NestedField, NestedFieldRef, Schema, Type};
use calve_core::schema::{arrow_schema, fields_for, new_schema, without_nanos};
use calve_core::syntax::format_type;
use calve_core::{Error, Result};
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Fields, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;

use super::Plan;
use super::assign::{assign, is_assignable};
use crate::error::from_arrow_error;

/// The columns to which a query's result is cast, by position. Every column is optional, because
/// the writer checks for nulls.
#[derive(Clone)]
pub(crate) struct Shape {
    pub schema: Schema,
    pub(super) arrow: SchemaRef,
}

/// Whether `plan` reads a column that is or contains a nanosecond timestamp.
fn reads_nanos(plan: &LogicalPlan) -> bool {
    let has_nanos = |node: &LogicalPlan| {
        let read = matches!(node, LogicalPlan::TableScan(_)).then(|| node.schema().fields());
        let read = read.and_then(|fields| fields_for(fields, []).ok());
        Ok(read.is_some_and(|fields| without_nanos(&fields) != fields))
    };
    plan.exists(has_nanos).unwrap_or(false)
}

impl Shape {
    pub(super) fn new(fields: &[NestedFieldRef]) -> Result<Self> {
        let optional = |field: &NestedFieldRef| {
            NestedField::optional(0, &field.name, Type::clone(&field.field_type)).into()
        };
        let schema = new_schema(&Vec::from_iter(fields.iter().map(optional)))?;
        Ok(Self { arrow: arrow_schema(&schema)?, schema })
    }

    /// Returns the shape with the Iceberg types that are nearest to the result types of `plan`.
    pub fn natural(plan: &Plan) -> Result<Self> {
        let columns = plan.columns();
        let mut taken = HashSet::new();
        let field = |(field, name): (&Arc<Field>, &String)| {
            let ty = match field.data_type() {
                DataType::UInt64 => DataType::Int64,
                DataType::Interval(_) | DataType::Duration(_) => DataType::Utf8,
                other => other.clone(),
            };
            let mut names = [name.clone()].into_iter().chain((1..).map(|n| format!("{name}_{n}")));
            Field::new(names.find(|name| taken.insert(name.clone())).unwrap_or_default(), ty, true)
        };
        let fields = Fields::from_iter(columns.fields().iter().zip(&plan.names).map(field));
        let fields = fields_for(&fields, [])?;
        // DataFusion's own functions return nanoseconds, which only format version 3 can store.
        Self::new(&if reads_nanos(&plan.logical) { fields } else { without_nanos(&fields) })
    }

    /// Returns the shape of a table's `fields`. Fails unless values of `types` can be assigned to
    /// them.
    pub fn assigned<'a>(
        fields: &[NestedFieldRef],
        types: impl ExactSizeIterator<Item = &'a DataType>,
    ) -> Result<Self> {
        if types.len() != fields.len() {
            let names = Vec::from_iter(fields.iter().map(|field| field.name.as_str())).join(", ");
            let given = types.len();
            let wanted = fields.len();
            return Err(Error::invalid(format!(
                "{given} values are given for {wanted} columns: {names}"
            )));
        }
        let shape = Self::new(fields)?;
        for ((from, to), field) in types.zip(shape.arrow.fields()).zip(fields) {
            if !is_assignable(from, to.data_type()) {
                let name = &field.name;
                let ty = format_type(&field.field_type);
                return Err(Error::invalid(format!(
                    "column {name:?} is {ty}, and cannot be given {from}"
                ))
                .with_hint("Cast the value."));
            }
        }
        Ok(shape)
    }

    pub fn apply(&self, columns: &[ArrayRef]) -> Result<RecordBatch> {
        let fields = self.schema.as_struct().fields().iter().zip(self.arrow.fields());
        let columns = columns.iter().zip(fields).map(|(column, (field, arrow))| {
            let assigned = assign(column, arrow.data_type(), &field.field_type);
            assigned.map_err(|error| error.at(format!("column {:?}", field.name)))
        });
        RecordBatch::try_new(self.arrow.clone(), columns.collect::<Result<_>>()?)
            .map_err(|e| from_arrow_error(&e))
    }
}
