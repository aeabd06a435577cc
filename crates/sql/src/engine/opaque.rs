//! An identity function that the optimizer cannot see through.
//!
//! It blocks simplifications that ignore nulls, or that would compute a branch of a `CASE` for all
//! rows. It also normalizes floats to one NaN and one zero, since Arrow compares their bits.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

pub(crate) const OPAQUE: &str = "calve_opaque";

#[derive(Debug, PartialEq, Eq, Hash)]
struct Opaque(Signature);

pub(super) fn function() -> ScalarUDF {
    Opaque(Signature::any(1, Volatility::Immutable)).into()
}

impl ScalarUDFImpl for Opaque {
    fn name(&self) -> &str {
        OPAQUE
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let array = call.args[0].to_array(call.number_rows)?;
        Ok(ColumnarValue::Array(match array.data_type() {
            DataType::Float32 => {
                let normalize = |value: f32| if value.is_nan() { f32::NAN } else { value + 0.0 };
                Arc::new(array.as_primitive::<Float32Type>().unary::<_, Float32Type>(normalize))
            }
            DataType::Float64 => {
                let normalize = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
                Arc::new(array.as_primitive::<Float64Type>().unary::<_, Float64Type>(normalize))
            }
            _ => array,
        }))
    }
}
