//! Random schemas and arrays, and arrays from the model's cells.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BooleanArray, Decimal128Array, FixedSizeBinaryArray, Float32Array,
    Float64Array, Int32Array, Int64Array, LargeBinaryArray, ListArray, MapArray, RecordBatch,
    StringArray, StructArray, make_array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field};
use calve_core::schema::{arrow_schema, new_schema};
use fastrand::Rng;
use iceberg::spec::{ListType, MapType, NestedField, PrimitiveType, Schema, StructType, Type};

use crate::model::{Cell, Real, Row};

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

pub fn primitive(rng: &mut Rng) -> Type {
    use PrimitiveType as T;
    let decimal = T::Decimal { precision: pick(rng, &[2, 9, 10, 18, 19, 38]), scale: 2 };
    let types = [
        T::Boolean,
        T::Int,
        T::Long,
        T::Float,
        T::Double,
        decimal,
        T::Date,
        T::Time,
        T::Timestamp,
        T::Timestamptz,
        T::String,
        T::String,
        T::Uuid,
        T::Fixed(pick(rng, &[3, 4, 8])),
        T::Binary,
    ];
    Type::Primitive(pick(rng, &types))
}

fn field(rng: &mut Rng, name: &str, depth: u32) -> Arc<NestedField> {
    let ty = match if depth == 0 { 9 } else { rng.u8(..6) } {
        0 => Type::Struct(StructType::new(fields(rng, depth - 1))),
        1 => Type::List(ListType::new(field(rng, "element", depth - 1))),
        2 => {
            let key = NestedField::map_key_element(0, primitive(rng)).into();
            Type::Map(MapType::new(key, field(rng, "value", depth - 1)))
        }
        _ => primitive(rng),
    };
    NestedField::new(0, name, ty, rng.u8(..3) == 0).into()
}

fn fields(rng: &mut Rng, depth: u32) -> Vec<Arc<NestedField>> {
    (0..rng.usize(1..5)).map(|at| field(rng, &format!("f{at}"), depth)).collect()
}

pub fn schema(rng: &mut Rng) -> Schema {
    new_schema(&fields(rng, 3)).unwrap()
}

/// A batch that is a slice of larger arrays at every level.
pub fn batch(rng: &mut Rng, schema: &Schema, rows: usize) -> RecordBatch {
    let schema = arrow_schema(schema).unwrap();
    let columns = schema.fields().iter().map(|field| array(rng, field, rows)).collect();
    RecordBatch::try_new(schema, columns).unwrap()
}

fn array(rng: &mut Rng, field: &Field, rows: usize) -> ArrayRef {
    let skipped = rng.usize(..10);
    let len = skipped + rows + rng.usize(..3);
    let null_tenths = if field.is_nullable() { pick(rng, &[0, 1, 1, 5, 10]) } else { 0 };
    let valid = NullBuffer::from_iter((0..len).map(|_| rng.u8(..10) >= null_tenths));
    let offsets = OffsetBuffer::<i32>::from_lengths((0..len).map(|_| rng.usize(..3)));
    let items = offsets[len] as usize;
    let whole: ArrayRef = match field.data_type() {
        DataType::Struct(fields) => {
            let columns = fields.iter().map(|field| array(rng, field, len)).collect();
            Arc::new(StructArray::new(fields.clone(), columns, Some(valid)))
        }
        DataType::List(item) => {
            Arc::new(ListArray::new(item.clone(), offsets, array(rng, item, items), Some(valid)))
        }
        DataType::Map(entry, sorted) => {
            let entries = array(rng, entry, items).to_data().into();
            Arc::new(MapArray::new(entry.clone(), offsets, entries, Some(valid), *sorted))
        }
        ty => {
            // Few distinct values produce runs and dictionaries, and many make the dictionaries
            // overflow.
            let distinct = pick(rng, &[1, 3, 40, 1 << 30]);
            let cell = |is_valid| match is_valid {
                true => value(&mut Rng::with_seed(rng.u64(..distinct) + distinct), ty),
                false => Cell::Null,
            };
            leaf(ty, &Vec::from_iter(valid.iter().map(cell)))
        }
    };
    whole.slice(skipped, rows)
}

fn value(rng: &mut Rng, ty: &DataType) -> Cell {
    let mut within = |low: i128, high: i128| {
        let any = rng.i128(low..=high);
        Cell::Int(pick(rng, &[low, high, 0, any, any, any, any >> 20]))
    };
    match ty {
        DataType::Boolean => within(0, 1),
        DataType::Int32 | DataType::Date32 => within(i32::MIN.into(), i32::MAX.into()),
        DataType::Int64 | DataType::Timestamp(..) => within(i64::MIN.into(), i64::MAX.into()),
        DataType::Time64(_) => within(0, 86_399_999_999),
        DataType::Decimal128(digits, _) => {
            let most = 10_i128.pow((*digits).into()) - 1;
            within(-most, most)
        }
        DataType::Float32 | DataType::Float64 => {
            let (any, odd) =
                (rng.f32() - 0.5, pick(rng, &[f32::NAN, 0.0, -0.0, f32::INFINITY, f32::MIN]));
            Cell::Float(Real(pick(rng, &[any, any, odd]).into()))
        }
        DataType::Utf8 => {
            let letters = ['a', 'b', '\0', 'é', '\u{d7ff}', '😀', char::MAX];
            let (len, first) = (pick(rng, &[0, 1, 5, 16, 17, 70]), rng.usize(..letters.len()));
            Cell::text(&String::from_iter((0..len).map(|_| pick(rng, &letters[first..]))))
        }
        DataType::FixedSizeBinary(len) => Cell::Bytes((0..*len).map(|_| rng.u8(..)).collect()),
        _ => {
            let (len, least) = (pick(rng, &[0, 1, 17, 70]), pick(rng, &[0, 254, 255]));
            Cell::Bytes((0..len).map(|_| rng.u8(least..)).collect())
        }
    }
}

fn leaf(ty: &DataType, cells: &[Cell]) -> ArrayRef {
    let ints = cells.iter().map(|cell| if let Cell::Int(v) = cell { Some(*v) } else { None });
    let floats = cells.iter().map(|cell| if let Cell::Float(v) = cell { Some(v.0) } else { None });
    let bytes =
        cells.iter().map(|cell| if let Cell::Bytes(v) = cell { Some(&v[..]) } else { None });
    let data = match ty {
        DataType::Boolean => BooleanArray::from_iter(ints.map(|v| Some(v? == 1))).into_data(),
        DataType::Int32 | DataType::Date32 => {
            Int32Array::from_iter(ints.map(|v| Some(v? as i32))).into_data()
        }
        DataType::Decimal128(..) => Decimal128Array::from_iter(ints).into_data(),
        DataType::Float32 => Float32Array::from_iter(floats.map(|v| Some(v? as f32))).into_data(),
        DataType::Float64 => Float64Array::from_iter(floats).into_data(),
        DataType::Utf8 => {
            StringArray::from_iter(bytes.map(|v| Some(str::from_utf8(v?).unwrap()))).into_data()
        }
        DataType::LargeBinary => LargeBinaryArray::from_iter(bytes).into_data(),
        DataType::FixedSizeBinary(len) => {
            FixedSizeBinaryArray::try_from_sparse_iter_with_size(bytes, *len).unwrap().into_data()
        }
        _ => Int64Array::from_iter(ints.map(|v| Some(v? as i64))).into_data(),
    };
    make_array(data.into_builder().data_type(ty.clone()).build().unwrap())
}

/// The batch of `rows`, for a schema of primitive columns.
pub fn batch_of(schema: &Schema, rows: &[Row]) -> RecordBatch {
    let schema = arrow_schema(schema).unwrap();
    let columns = schema.fields().iter().enumerate().map(|(at, field)| {
        leaf(field.data_type(), &Vec::from_iter(rows.iter().map(|row| row[at].clone())))
    });
    RecordBatch::try_new(schema.clone(), columns.collect()).unwrap()
}
