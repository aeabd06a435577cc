//! Where each wanted column comes from, by the spec's rules of column projection.
//!
//! The sources are tried in order: the file's field with that id, an identity partition value, the
//! field that the name mapping maps to that id, the initial default, and null. The rules hold at
//! every level of nesting.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray,
};
use arrow_schema::{DataType, FieldRef, Fields, SchemaRef};
use iceberg::spec::{NestedField, NestedFieldRef};

use super::convert::{Convert, converter};
use super::mapping::Node;
use super::{Projection, row_size};
use crate::constant::{DefaultKind, default_row, literal_value, repeat, value_array};
use crate::filter::Bounds;
use crate::lineage::{LAST_UPDATED, ROW_ID};
use crate::manifest::DataFile;
use crate::schema::children;
use crate::{Error, ErrorPlace, Partition, Result, Value};

/// How to make the wanted columns of files that have one schema and one partition spec.
pub(super) struct Plan {
    /// The wanted type of each leaf of the file that must be decoded.
    pub leaves: Vec<Option<DataType>>,
    /// The top-level columns of the file that hold those leaves, in order.
    pub roots: Vec<usize>,
    /// The top-level string columns among the wanted leaves that are identity partition sources.
    pub copies: Vec<PartitionCopy>,
    columns: Vec<Source>,
    arrow: SchemaRef,
    /// The source of each primitive field by id, and whether an enclosing struct may be null.
    known: HashMap<i32, (Known, bool)>,
}

/// A column of the file whose values should all equal one of the file's partition values.
pub(super) struct PartitionCopy {
    pub leaf: usize,
    /// The index of the value in the partition tuple.
    pub partition_index: usize,
}

enum Source {
    /// An index into the decoded fields of the same struct.
    File(usize, Reshape),
    /// An index into the partition tuple.
    Partition(usize),
    /// One row, to be repeated, and its size.
    Constant(ArrayRef, u64),
}

enum Reshape {
    Leaf(Convert),
    Struct(Vec<Source>),
    List(Box<Reshape>),
    Map(Box<[Reshape; 2]>),
}

enum Known {
    Leaf(usize),
    Partition(usize),
    Constant(Option<Value<'static>>),
}

/// Where to learn the bounds of a field.
pub(super) enum Origin<'a> {
    Leaf(usize),
    Known(Bounds<'a>),
}

/// What a format's decoder leaves out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Skips {
    /// Every leaf that is not wanted, and every field that then has none.
    Leaves,
    /// The same as `Leaves`, and also the [copies](Plan::copies), which are known to equal their
    /// partition values.
    Copies,
    /// Only whole top-level columns that are not wanted.
    Roots,
}

impl Plan {
    pub fn new(
        projection: &Projection,
        fields: &Fields,
        file: &DataFile,
        skips: Skips,
    ) -> Result<Self> {
        let nodes = projection.field_ids.assign_ids(fields, file, &projection.schema)?;
        let mut planner = Planner {
            identities: projection.identities.get(&file.spec_id).map_or(&[], |ids| ids),
            skips,
            leaves: vec![None; nodes.last().map_or(0, |node| node.leaves.end)],
            copies: Vec::new(),
            known: HashMap::new(),
        };
        let arrow = projection.arrow.clone();
        let wanted = projection.schema.as_struct().fields();
        let (columns, roots) = planner.plan_struct(wanted, arrow.fields(), &nodes, false)?;
        let Planner { leaves, copies, known, .. } = planner;
        Ok(Self { leaves, roots, copies, columns, arrow, known })
    }

    pub fn origin<'a>(&'a self, id: i32, partition: &'a Partition) -> Origin<'a> {
        let (value, is_nested) = match self.known.get(&id) {
            Some((Known::Leaf(leaf), _)) => return Origin::Leaf(*leaf),
            Some((Known::Partition(index), is_nested)) => (partition.get(*index), is_nested),
            Some((Known::Constant(value), is_nested)) => (Some(value), is_nested),
            None => return Origin::Known(Bounds::UNKNOWN),
        };
        Origin::Known(value.map_or(Bounds::UNKNOWN, |value| {
            let bounds = Bounds::exactly(value.as_ref().map(Value::borrowed));
            Bounds { may_have_null: bounds.may_have_null || *is_nested, ..bounds }
        }))
    }

    /// How many bytes of defaults and partition values [`apply`](Self::apply) would add to `batch`.
    pub fn constant_bytes(&self, batch: &RecordBatch, partition: &Partition) -> u64 {
        constant_bytes(&self.columns, batch.columns(), batch.num_rows(), partition)
    }

    /// Builds the wanted columns from a batch of the file's decoded columns.
    pub fn apply(&self, batch: &RecordBatch, partition: &Partition) -> Result<RecordBatch> {
        let fields = self.arrow.fields();
        let rows = batch.num_rows();
        let columns = fill(&self.columns, fields, batch.columns(), rows, partition)?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.arrow.clone(), columns, &options)
            .map_err(Error::corrupt)
    }
}

struct Planner<'a> {
    identities: &'a [Option<i32>],
    skips: Skips,
    leaves: Vec<Option<DataType>>,
    copies: Vec<PartitionCopy>,
    known: HashMap<i32, (Known, bool)>,
}

impl Planner<'_> {
    /// Returns the source of each wanted field of a struct, and the indices of the file's fields
    /// that are used.
    fn plan_struct(
        &mut self,
        wanted: &[NestedFieldRef],
        arrow: &Fields,
        nodes: &[Node],
        is_nested: bool,
    ) -> Result<(Vec<Source>, Vec<usize>)> {
        let mut by_id = HashMap::with_capacity(nodes.len());
        for (index, node) in nodes.iter().enumerate().filter(|(_, node)| !node.leaves.is_empty()) {
            // An id that is stored in the file takes precedence over an id from the name mapping.
            let best = by_id.entry(node.id).or_insert(index);
            if nodes[*best].is_mapped && !node.is_mapped {
                *best = index;
            }
        }
        let mut sources = Vec::with_capacity(wanted.len());
        let mut used = Vec::new();
        for (field, arrow) in wanted.iter().zip(arrow) {
            let partition = self.identities.iter().position(|id| *id == Some(field.id));
            let found = by_id.get(&Some(field.id)).copied();
            let mut found = found.filter(|index| partition.is_none() || !nodes[*index].is_mapped);
            if let (Some(index), Some(value), false) = (found, partition, is_nested)
                && [nodes[index].field.data_type(), arrow.data_type()] == [&DataType::Utf8; 2]
            {
                match self.skips {
                    Skips::Copies => found = None,
                    _ => self.copies.push(PartitionCopy {
                        leaf: nodes[index].leaves.start,
                        partition_index: value,
                    }),
                }
            }
            let (source, known) = match (found, partition) {
                (Some(index), _) => {
                    used.push(index);
                    let reshape = self.reshape(field, arrow, &nodes[index]);
                    let reshape =
                        reshape.map_err(|e| e.located(ErrorPlace::Column(field.name.clone())))?;
                    (Source::File(index, reshape), Known::Leaf(nodes[index].leaves.start))
                }
                (None, Some(index)) => (Source::Partition(index), Known::Partition(index)),
                (None, None) if field.required && field.initial_default.is_none() => {
                    let name = &field.name;
                    return Err(Error::corrupt(format!("required column {name:?} is missing")));
                }
                (None, None) => {
                    let row = default_row(field, arrow.data_type(), DefaultKind::Initial)?;
                    let size = row_size(&row);
                    let value = field.initial_default.as_ref();
                    (Source::Constant(row, size), Known::Constant(value.and_then(literal_value)))
                }
            };
            sources.push(source);
            // A null in a lineage column stands for an inherited value.
            if ![ROW_ID, LAST_UPDATED].contains(&field.id) {
                self.known.insert(field.id, (known, is_nested));
            }
        }
        used.sort_unstable();
        if !is_nested || self.skips != Skips::Roots {
            for source in &mut sources {
                if let Source::File(index, _) = source {
                    *index = used.partition_point(|other| other < index);
                }
            }
        }
        Ok((sources, used))
    }

    fn reshape(&mut self, field: &NestedField, arrow: &FieldRef, node: &Node) -> Result<Reshape> {
        let inner = children(&field.field_type);
        let from = node.field.data_type();
        let to = arrow.data_type();
        Ok(match (from, to, &inner[..], &node.children[..]) {
            (DataType::Struct(_), DataType::Struct(fields), ..) => {
                let (sources, used) = self.plan_struct(&inner, fields, &node.children, true)?;
                if used.is_empty() {
                    self.keep_nulls_of(node);
                }
                Reshape::Struct(sources)
            }
            (DataType::List(_), DataType::List(item), [element], [node]) => {
                Reshape::List(self.reshape(element, item, node)?.into())
            }
            (DataType::Map(..), DataType::Map(entry, _), [key, value], [keys, values]) => {
                let pair = entry_fields(entry)?;
                let keys = self.reshape(key, &pair[0], keys)?;
                Reshape::Map([keys, self.reshape(value, &pair[1], values)?].into())
            }
            _ => {
                let convert = converter(from, to)?;
                self.leaves[node.leaves.start] = Some(to.clone());
                Reshape::Leaf(convert)
            }
        })
    }

    /// Marks a leaf of `node` as wanted, because only a leaf shows in which rows the enclosing
    /// struct is null.
    fn keep_nulls_of(&mut self, node: &Node) {
        let mut filled = node.children.iter().filter(|child| !child.leaves.is_empty());
        match (node.field.data_type(), filled.next()) {
            (DataType::Map(..), _) => node.children.iter().for_each(|c| self.keep_nulls_of(c)),
            (_, Some(child)) => self.keep_nulls_of(child),
            (ty, None) => self.leaves[node.leaves.clone()].fill(Some(ty.clone())),
        }
    }
}

fn entry_fields(entry: &FieldRef) -> Result<&Fields> {
    match entry.data_type() {
        DataType::Struct(pair) if pair.len() == 2 => Ok(pair),
        _ => Err(Error::internal("a map's entries are not pairs")),
    }
}

fn fill(
    sources: &[Source],
    fields: &Fields,
    decoded: &[ArrayRef],
    rows: usize,
    partition: &Partition,
) -> Result<Vec<ArrayRef>> {
    let column = |(source, field): (&Source, &FieldRef)| {
        let column = match source {
            Source::File(index, reshape) => {
                reshape.apply(&decoded[*index], field.data_type(), partition)
            }
            Source::Partition(index) => {
                let value = partition.get(*index).and_then(Option::as_ref);
                value_array(&[value], field.data_type()).and_then(|row| repeat(&row, rows))
            }
            Source::Constant(row, _) => repeat(row, rows),
        };
        column.map_err(|error| error.located(ErrorPlace::Column(field.name().clone())))
    };
    sources.iter().zip(fields).map(column).collect()
}

fn constant_bytes(
    sources: &[Source],
    decoded: &[ArrayRef],
    rows: usize,
    partition: &Partition,
) -> u64 {
    let bytes = |source: &Source| match source {
        Source::File(index, reshape) => reshape.constant_bytes(&decoded[*index], partition),
        Source::Partition(index) => match partition.get(*index) {
            Some(Some(Value::Bytes(value))) => value.len() as u64 * rows as u64,
            _ => 8 * rows as u64,
        },
        Source::Constant(_, size) => size * rows as u64,
    };
    sources.iter().map(bytes).sum()
}

impl Reshape {
    fn constant_bytes(&self, array: &ArrayRef, partition: &Partition) -> u64 {
        match self {
            Reshape::Leaf(_) => 0,
            Reshape::Struct(sources) => {
                constant_bytes(sources, array.as_struct().columns(), array.len(), partition)
            }
            Reshape::List(item) => item.constant_bytes(array.as_list::<i32>().values(), partition),
            Reshape::Map(parts) => {
                let pairs = parts.iter().zip(array.as_map().entries().columns());
                pairs.map(|(part, array)| part.constant_bytes(array, partition)).sum()
            }
        }
    }

    fn apply(&self, array: &ArrayRef, to: &DataType, partition: &Partition) -> Result<ArrayRef> {
        let nulls = || array.nulls().cloned();
        let rows = array.len();
        let reshaped = match (self, to) {
            (Reshape::Leaf(convert), _) => convert(array, to),
            (Reshape::Struct(sources), DataType::Struct(fields)) => {
                let columns = fill(sources, fields, array.as_struct().columns(), rows, partition)?;
                StructArray::try_new_with_length(fields.clone(), columns, nulls(), rows).map(shared)
            }
            (Reshape::List(element), DataType::List(item)) => {
                let list = array.as_list::<i32>();
                let values = element.apply(list.values(), item.data_type(), partition)?;
                ListArray::try_new(item.clone(), list.offsets().clone(), values, nulls())
                    .map(shared)
            }
            (Reshape::Map(parts), DataType::Map(entry, sorted)) => {
                let map = array.as_map();
                let pair = entry_fields(entry)?;
                let keys = parts[0].apply(map.keys(), pair[0].data_type(), partition)?;
                let values = parts[1].apply(map.values(), pair[1].data_type(), partition)?;
                StructArray::try_new(pair.clone(), vec![keys, values], None).and_then(|entries| {
                    let offsets = map.offsets().clone();
                    MapArray::try_new(entry.clone(), offsets, entries, nulls(), *sorted).map(shared)
                })
            }
            _ => return Err(Error::internal("a plan does not fit its schema")),
        };
        reshaped.map_err(Error::corrupt)
    }
}

fn shared(array: impl Array + 'static) -> ArrayRef {
    Arc::new(array)
}
