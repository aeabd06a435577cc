//! Conforms the batches of a typed input, such as Parquet, to the decoder's schema.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, StructArray, make_array};
use arrow_schema::{DataType, Field};
use calve_core::conform::{Matching, conform_input};
use calve_core::{Error, Result, Setting, message};

use super::Decoder;
use crate::convert::Rules;
use crate::plan::{Kind, Members, Node};

impl Decoder {
    /// Converts `batch`, which comes from an input that is not text, to the decoder's schema.
    pub fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let batch = &self.with_current_names(batch)?;
        let names = || batch.schema_ref().fields().iter().map(|field| field.name());
        let known = Vec::from_iter(names().filter_map(|name| self.columns.find(name, true)));
        known.iter().try_for_each(|at| self.check_not_constant(*at))?;
        let ignores_unknown = self.rules.options.ignore_unknown;
        if ignores_unknown && known.is_empty() && self.input_columns().next().is_some() {
            return Err(Error::bad_input("the input has no column of the table").with_advice(
                message![Setting::IgnoreUnknown, " needs at least one known column."],
            ));
        }
        if let Some(name) = names().find(|name| self.columns.find(name, true).is_none())
            && !ignores_unknown
        {
            return Err(self.columns.unknown_field_error("", name, &self.rules));
        }
        let input_schema =
            self.schema.project(&Vec::from_iter(self.input_columns())).map_err(Error::internal)?;
        let batch = conform_input(
            batch,
            &input_schema.into(),
            if self.rules.options.ignore_unknown { Matching::KnownName } else { Matching::Name },
            &self.table,
            self.rules.options.truncate_times,
        )?;
        let mut columns = vec![None; self.constants.len()];
        self.input_columns()
            .zip(batch.columns())
            .for_each(|(at, column)| columns[at] = Some(column.clone()));
        self.assemble(columns, batch.num_rows())
    }

    /// Returns `batch` with each former field name, at any depth, replaced by the current name.
    fn with_current_names(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        if !self.rules.options.column_names.has_former() {
            return Ok(batch.clone());
        }
        let rows = StructArray::from(batch.clone());
        Ok(rename_members(&rows, &self.columns, &self.rules)?.as_struct().into())
    }
}

fn rename_members(array: &StructArray, members: &Members, rules: &Rules) -> Result<ArrayRef> {
    let names = array.column_names();
    let has_current_name =
        |at| names.iter().any(|name| members.find_current(name, true) == Some(at));
    let targets = names.iter().map(|name| {
        Ok(members.resolve(name, has_current_name, rules)?.map(|at| &members.nodes[at]))
    });
    rename_columns(array, targets.collect::<Result<_>>()?, rules)
}

/// Returns `array` with each column that has a target renamed to that target.
fn rename_columns(
    array: &StructArray,
    targets: Vec<Option<&Node>>,
    rules: &Rules,
) -> Result<ArrayRef> {
    let mut fields = array.fields().to_vec();
    let mut columns = array.columns().to_vec();
    for ((field, column), target) in fields.iter_mut().zip(&mut columns).zip(targets) {
        let Some(node) = target else { continue };
        *column = rename_inside(column, node, rules)?;
        *field = Arc::new(with_type_of(field, column).with_name(node.field.name()));
    }
    let nulls = array.nulls().cloned();
    let renamed = StructArray::try_new_with_length(fields.into(), columns, nulls, array.len());
    Ok(Arc::new(renamed.map_err(Error::internal)?))
}

fn rename_inside(array: &ArrayRef, node: &Node, rules: &Rules) -> Result<ArrayRef> {
    use DataType as T;
    let data = array.to_data();
    let child = || make_array(data.child_data()[0].clone());
    let inner = match (&node.kind, array.data_type()) {
        (Kind::Struct(members), T::Struct(_)) => {
            return rename_members(array.as_struct(), members, rules);
        }
        (Kind::List(element), T::List(_) | T::LargeList(_) | T::FixedSizeList(..)) => {
            rename_inside(&child(), &element[0], rules)?
        }
        (Kind::Map(pair), T::Map(..)) => {
            rename_columns(child().as_struct(), pair.iter().map(Some).collect(), rules)?
        }
        _ => return Ok(array.clone()),
    };
    let mut ty = array.data_type().clone();
    if let T::List(field) | T::LargeList(field) | T::FixedSizeList(field, _) | T::Map(field, _) =
        &mut ty
    {
        *field = Arc::new(with_type_of(field, &inner));
    }
    let renamed = data.into_builder().data_type(ty).child_data(vec![inner.to_data()]).build();
    renamed.map(make_array).map_err(Error::internal)
}

fn with_type_of(field: &Field, array: &ArrayRef) -> Field {
    field.clone().with_data_type(array.data_type().clone())
}
