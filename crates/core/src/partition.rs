//! Finds the partition of each row, and names partitions.
//!
//! Rows are never copied into partitions. Each partition gets a list of row numbers, and the
//! Parquet encoder gathers values by that list.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use foldhash::HashMap;
use iceberg::spec::{PartitionSpec, PrimitiveType, Schema, Transform};

use crate::manifest::DataFile;
use crate::schema::Column;
use crate::text::format_value;
use crate::value::{self, Value};
use crate::{Error, Partition, Result, TableMetadata, transform};

/// Returns the result type of `transform` on a column of type `source`.
pub(crate) fn result_type(transform: Transform, source: &PrimitiveType) -> PrimitiveType {
    match transform {
        Transform::Identity | Transform::Truncate(_) | Transform::Void => source.clone(),
        Transform::Day => PrimitiveType::Date,
        Transform::Unknown => PrimitiveType::String,
        Transform::Bucket(_) | Transform::Year | Transform::Month | Transform::Hour => {
            PrimitiveType::Int
        }
    }
}

/// A transform of one column: a field of a partition spec or of a sort order.
#[derive(Clone, Debug)]
pub(crate) struct Term {
    /// `None` for `void`, whose column may have been dropped.
    column: Option<Column>,
    transform: Transform,
}

impl Term {
    pub fn new(schema: &Schema, source_id: i32, transform: Transform) -> Result<Self> {
        let missing =
            || Error::corrupt(format!("{transform} is applied to missing column {source_id}"));
        let column = match transform {
            Transform::Void => None,
            Transform::Unknown => {
                return Err(Error::unsupported("the table uses an unknown transform"));
            }
            _ => Some(Column::find(schema, source_id).ok_or_else(missing)?),
        };
        Ok(Self { column, transform })
    }

    /// The source column, to pass to [`for_each`](Self::for_each).
    pub fn source(&self, batch: &RecordBatch) -> Result<arrow_array::ArrayRef> {
        match &self.column {
            Some(column) => column.path.values(batch),
            None => {
                Ok(arrow_array::new_null_array(&arrow_schema::DataType::Int32, batch.num_rows()))
            }
        }
    }

    #[inline]
    pub fn for_each<'a>(
        &self,
        source: &'a dyn Array,
        mut visit: impl FnMut(Option<Value<'a>>),
    ) -> Result<()> {
        match &self.column {
            Some(Column { ty, .. }) if self.transform != Transform::Identity => {
                value::for_each(source, |v| {
                    visit(v.and_then(|v| transform::apply(self.transform, ty, v)))
                })
            }
            _ => value::for_each(source, visit),
        }
    }
}

/// Groups rows by one partition spec.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) struct Partitioner(pub(crate) Vec<Term>);

/// The rows of one batch, grouped by partition and otherwise in their original order.
#[derive(Debug)]
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) struct Groups {
    partitions: Vec<(Partition, Range<usize>)>,
    rows: Vec<u32>,
}

impl Groups {
    /// Each partition and the numbers of its rows, in order of first appearance.
    pub fn iter(&self) -> impl Iterator<Item = (&Partition, &[u32])> {
        self.partitions.iter().map(|(partition, range)| (partition, &self.rows[range.clone()]))
    }

    /// The row numbers of the partition at `index` in [`iter`](Self::iter).
    pub fn rows(&self, index: usize) -> &[u32] {
        &self.rows[self.partitions[index].1.clone()]
    }
}

/// Numbers distinct keys in order of first appearance.
struct Numbering<K> {
    numbers: HashMap<K, u32>,
    keys: Vec<K>,
}

impl<K: Clone + Eq + std::hash::Hash> Numbering<K> {
    fn new() -> Self {
        Self { numbers: HashMap::default(), keys: Vec::new() }
    }

    #[inline]
    fn number(&mut self, key: K) -> u32 {
        // Rows that come from one partition need no hashing.
        if matches!(&self.keys[..], [only] if *only == key) {
            return 0;
        }
        if let Some(number) = self.numbers.get(&key) {
            return *number;
        }
        self.numbers.insert(key.clone(), self.keys.len() as u32);
        self.keys.push(key);
        self.keys.len() as u32 - 1
    }
}

impl Partitioner {
    /// A partitioner for rows of `schema`.
    pub fn new(spec: &PartitionSpec, schema: &Schema) -> Result<Self> {
        let terms = spec.fields().iter().map(|f| Term::new(schema, f.source_id, f.transform));
        terms.collect::<Result<_>>().map(Self)
    }

    /// Groups the rows of `batch`.
    pub fn split(&self, batch: &RecordBatch) -> Result<Groups> {
        let mut partitions: Vec<Partition> = vec![Vec::new(); batch.num_rows().min(1)];
        let mut numbers = vec![0; batch.num_rows()];
        for term in &self.0 {
            let source = term.source(batch)?;
            let source = if is_one_string(&source) { source.slice(0, 1) } else { source };
            let mut values = Numbering::new();
            let mut value_numbers = Vec::with_capacity(numbers.len());
            term.for_each(&source, |value| value_numbers.push(values.number(value)))?;
            value_numbers.resize(numbers.len(), 0);
            let pairs = if partitions.len() == 1 {
                numbers = value_numbers;
                (0..values.keys.len() as u32).map(|value| (0, value)).collect()
            } else {
                let mut pairs = Numbering::new();
                numbers
                    .iter_mut()
                    .zip(value_numbers)
                    .for_each(|(number, value)| *number = pairs.number((*number, value)));
                pairs.keys
            };
            let extend = |(earlier, value_number): (u32, u32)| {
                let value = values.keys[value_number as usize].clone().map(Value::into_owned);
                partitions[earlier as usize].iter().cloned().chain([value]).collect()
            };
            partitions = pairs.into_iter().map(extend).collect();
        }
        Ok(group(partitions, &numbers))
    }
}

/// Whether every row holds the same string, as in a batch that was read from one partition.
fn is_one_string(array: &dyn Array) -> bool {
    let Some(strings) = array.as_string_opt::<i32>() else { return false };
    let [first, second, .., last] = *strings.value_offsets() else { return false };
    let len = second - first;
    let bytes = &strings.value_data()[first as usize..last as usize];
    strings.null_count() == 0
        && bytes[len as usize..] == bytes[..bytes.len() - len as usize]
        && strings.offsets().lengths().all(|length| length == len as usize)
}

/// A counting sort of row numbers by partition number.
fn group(partitions: Vec<Partition>, numbers: &[u32]) -> Groups {
    if partitions.len() == 1 {
        let partitions =
            partitions.into_iter().map(|partition| (partition, 0..numbers.len())).collect();
        return Groups { partitions, rows: (0..numbers.len() as u32).collect() };
    }
    let mut next = vec![0; partitions.len()];
    numbers.iter().for_each(|number| next[*number as usize] += 1);
    let mut end = 0;
    let ranges = next.iter_mut().map(|count| {
        let start = end;
        end += std::mem::replace(count, start);
        start..end
    });
    let partitions = partitions.into_iter().zip(ranges).collect();
    let mut rows = vec![0; numbers.len()];
    for (row, number) in (0..).zip(numbers) {
        rows[next[*number as usize]] = row;
        next[*number as usize] += 1;
    }
    Groups { partitions, rows }
}

/// Formats a partition value that `transform` produced, in human-readable form.
pub(crate) fn format_partition_value(
    transform: Transform,
    value: &Value<'_>,
    ty: &PrimitiveType,
) -> String {
    match (transform, value) {
        (Transform::Year, Value::Int(v)) => format!("{:04}", v.saturating_add(1970)),
        (Transform::Month, Value::Int(v)) => {
            format!("{:04}-{:02}", 1970 + v.div_euclid(12), 1 + v.rem_euclid(12))
        }
        (Transform::Hour, Value::Int(v)) => {
            let day = format_value(&Value::Int(v.div_euclid(24)), &PrimitiveType::Date);
            format!("{day}-{:02}", v.rem_euclid(24))
        }
        _ => format_value(value, ty),
    }
}

/// Returns the name and the human-readable value of each partition field of `file`.
pub fn describe_partition(
    table: &TableMetadata,
    file: &DataFile,
) -> Result<Vec<(String, Option<String>)>> {
    let spec = table.spec_by_id(file.spec_id)?;
    let fields = spec.fields().iter().zip(table.partition_types(spec)?).zip(&file.partition);
    let described = fields.map(|((field, ty), value)| {
        let text = value.as_ref().map(|value| format_partition_value(field.transform, value, &ty));
        (field.name.clone(), text)
    });
    Ok(described.collect())
}

/// The folder of `file`'s partition, such as `loc=oslo/ts_day=2026-03-01`.
///
/// The folder name is only for people, since engines take partition values from the manifest. So it
/// keeps only characters that every store and every URI parser leaves alone, and two partitions may
/// share a folder.
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) fn partition_label(table: &TableMetadata, file: &DataFile) -> Result<String> {
    let safe = |text: &str| -> String {
        let keep =
            |c: char| if c.is_ascii_alphanumeric() || matches!(c, '-' | '.') { c } else { '_' };
        text.chars().take(48).map(keep).collect()
    };
    let part = |(name, value): &(String, Option<String>)| {
        format!("{}={}", safe(name), safe(value.as_deref().unwrap_or("null")))
    };
    Ok(describe_partition(table, file)?.iter().map(part).collect::<Vec<_>>().join("/"))
}
