//! The keys that change events and tombstones delete.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use calve_core::{Error, Setting, message};

use super::placeholder::{is_placeholder, may_be_filler};
use crate::Decoder;
use crate::fault::Fault;
use crate::plan::Kind;
use crate::typed::{Binder, Columns, Place, Target, Value};

/// The deleted keys of one chunk so far.
pub(super) struct Keys<'p> {
    decoder: &'p Decoder,
    binder: Binder<'p>,
    /// The positions of the key's columns that come from the input, and are not constants.
    pub input: Vec<usize>,
    pub columns: Columns<'p>,
}

/// What a row holds in the key's columns.
#[derive(Default)]
pub(super) struct KeyValues {
    /// The text of each value.
    pub texts: Vec<Option<Vec<u8>>>,
    /// How many of them may be only fillers.
    pub doubtful: usize,
}

impl<'p> Keys<'p> {
    pub fn new(decoder: &'p Decoder) -> Self {
        let input =
            Vec::from_iter(decoder.input_columns().filter(|at| decoder.key_columns.contains(at)));
        let columns = Columns::some_of(&decoder.columns, "", 0, |at| input.contains(&at));
        Self { decoder, binder: Binder::new(&decoder.columns, ""), input, columns }
    }

    /// Fills `values` from `row`.
    pub fn read(
        &mut self,
        row: &Value<'_>,
        place: &Place<'_>,
        values: &mut KeyValues,
    ) -> Result<(), Fault> {
        values.texts.clear();
        values.texts.resize(self.input.len(), None);
        values.doubtful = 0;
        self.binder.for_each(row, place.rules, |target, value| {
            if let Target::Column(column) = target
                && let Some(at) =
                    self.input.iter().position(|it| it == column).filter(|_| !value.is_null())
            {
                values.texts[at] = Some(value.render(true)?);
                values.doubtful += usize::from(!value.is_object() && may_be_filler(value));
            }
            Ok(())
        })
    }

    /// The name of a column of the key that has no value among `values`.
    pub fn missing(&self, values: &KeyValues) -> Option<&'p str> {
        let at = values.texts.iter().position(Option::is_none)?;
        Some(&self.decoder.columns.nodes[self.input[at]].path)
    }

    /// Whether the key is the source's own, or a part of it. That is not known unless the fields of
    /// the messages' keys are, and are columns.
    pub fn is_within(&self, source_key: Option<&[String]>) -> Option<bool> {
        let names = source_key?.iter().filter(|name| !name.starts_with("__dbz__"));
        let columns =
            names.map(|name| self.decoder.columns.find(name, true)).collect::<Option<Vec<_>>>()?;
        Some(self.input.iter().all(|at| columns.contains(at)))
    }

    /// The values of `before` outside the key that are surely no fillers, as one row, if it has any.
    pub fn evidence(
        &mut self,
        before: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<Option<RecordBatch>, Fault> {
        let (members, mut sure) = (&self.decoder.columns, Vec::new());
        self.binder.for_each(before, place.rules, |target, value| {
            if let Target::Column(at) = target
                && matches!(members.nodes[*at].kind, Kind::Leaf(_))
                && !(self.input.contains(at) || may_be_filler(value) || is_placeholder(value))
                && !members.fields[*at].name.starts_with("__")
            {
                sure.push(*at);
            }
            Ok(())
        })?;
        if sure.is_empty() {
            return Ok(None);
        }
        let mut row = Columns::some_of(members, "", 1, |at| sure.contains(&at));
        row.push_projection(before, place)?;
        let arrays = row.finish(place.rules)?.into_iter().zip(&members.nodes);
        let (fields, arrays): (Vec<_>, Vec<_>) =
            arrays.filter_map(|(array, node)| Some((node.field.clone(), array?))).unzip();
        let row = RecordBatch::try_new(Arc::new(arrow_schema::Schema::new(fields)), arrays);
        row.map(Some).map_err(|error| Fault::from_error(0, Error::internal(error)))
    }

    pub fn finish(self, place: &Place<'_>) -> Result<RecordBatch, Fault> {
        let (decoder, len) = (self.decoder, self.columns.len());
        let mut arrays = self.columns.finish(place.rules)?;
        let mut build = || {
            let each =
                decoder.key_columns.iter().map(|at| decoder.complete(*at, arrays[*at].take(), len));
            let arrays = each.collect::<Result<_, _>>()?;
            let fields =
                decoder.key_columns.iter().map(|at| decoder.columns.nodes[*at].field.clone());
            let schema = Arc::new(arrow_schema::Schema::new(Vec::from_iter(fields)));
            let options = RecordBatchOptions::new().with_row_count(Some(len));
            RecordBatch::try_new_with_options(schema, arrays, &options).map_err(Error::internal)
        };
        build().map_err(|error| Fault::from_error(0, error))
    }
}

/// The fault for an update that has no `before`, where the table's key is not the source's.
pub(super) fn other_key(source_key: &[String]) -> Fault {
    let why = "the table's key is not the source's, and the update has no \"before\" to find the old row by";
    Fault::new(0, why)
        .with_advice(message!["Make the table with ", Setting::Key.to(source_key.join(",")), "."])
        .with_advice("Or, in PostgreSQL, set REPLICA IDENTITY FULL on the source table.")
}
