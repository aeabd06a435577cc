//! Appends records, lists and maps to columns.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray};
use arrow_buffer::NullBuffer;
use arrow_schema::{ArrowError, DataType};

use super::binding::twice;
use super::builder::Values;
use super::{Binder, Column, Datum, Kind, Place, Target, Value};
use crate::cell::{Form, Syntax};
use crate::convert::Rules;
use crate::decoder::{constant_conflict, no_known_key_fault};
use crate::fault::{Fault, collect_or_first_fault, excerpt};
use crate::json::Lexer;
use crate::plan::{self, Members};

/// The most values that one list may fill.
const MAX_CELLS: usize = 1 << 25;

/// The members of a struct, or some of the columns of a table.
pub(crate) struct Columns<'p> {
    binder: Binder<'p>,
    /// There is none for a column that is not wanted.
    columns: Vec<Option<Column<'p>>>,
    wanted: usize,
    len: usize,
}

impl<'p> Columns<'p> {
    pub(super) fn new(members: &'p Members, path: &'p str, capacity: usize) -> Self {
        Self::some_of(members, path, capacity, |_| true)
    }

    pub fn some_of(
        members: &'p Members,
        path: &'p str,
        capacity: usize,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Self {
        let column = |(at, node)| is_wanted(at).then(|| Column::new(node, capacity));
        let columns = Vec::from_iter(members.nodes.iter().enumerate().map(column));
        Self {
            binder: Binder::new(members, path),
            wanted: columns.iter().flatten().count(),
            columns,
            len: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Appends all the fields of `record`. One that has no wanted column is a fault, unless it
    /// `may_be_left_out`. `push` appends one value to the column at an index.
    #[inline]
    pub fn push_record(
        &mut self,
        record: &Value<'_>,
        place: &Place<'_>,
        may_be_left_out: impl Fn(&str) -> bool,
        mut push: impl FnMut(usize, &mut Column<'p>, &Value<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Self { binder, columns, len, .. } = self;
        let (members, parent, rules) = (binder.members, binder.parent, place.rules);
        let (mut filled, mut has_unknown) = (0, false);
        binder.for_each(record, rules, |target, value| match target {
            Target::Column(at) => match &mut columns[*at] {
                Some(column) if column.len > *len => Err(twice(&column.node.path)),
                Some(column) => {
                    filled += 1;
                    push(*at, column, value)
                }
                None if value.is_null() => Ok(()),
                None => Err(Fault::from_error(0, constant_conflict(&members.nodes[*at].path))),
            },
            Target::Unknown(name) if may_be_left_out(name) => Ok(()),
            other => {
                has_unknown = true;
                other.skip(value, members, parent, rules)
            }
        })?;
        let needs_known_key =
            parent.is_empty() && !rules.options.allows_null_rows && rules.options.ignore_unknown;
        if filled == 0 && has_unknown && needs_known_key && self.wanted > 0 {
            return Err(no_known_key_fault(0));
        }
        self.end_row(filled)
    }

    /// Appends the fields of `record` that have a wanted column, and ignores the others.
    pub fn push_projection(&mut self, record: &Value<'_>, place: &Place<'_>) -> Result<(), Fault> {
        let Self { binder, columns, len, .. } = self;
        binder.for_each(record, place.rules, |target, value| {
            let Target::Column(at) = target else { return Ok(()) };
            match &mut columns[*at] {
                Some(column) if column.len > *len => Err(twice(&column.node.path)),
                Some(column) => column.push(value, place),
                None => Ok(()),
            }
        })?;
        self.end_row(0)
    }

    /// Appends a row in which only the column `at` has a value.
    pub fn push_one(
        &mut self,
        at: usize,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Fault> {
        self.columns[at].as_mut().map_or(Ok(()), |column| column.push(value, place))?;
        self.end_row(0)
    }

    /// Ends a row in which at least `filled` columns have a value.
    #[inline]
    pub fn end_row(&mut self, filled: usize) -> Result<(), Fault> {
        if filled < self.wanted {
            let lacking = self.columns.iter_mut().flatten().filter(|column| column.len == self.len);
            lacking.into_iter().try_for_each(Column::push_absent)?;
        }
        self.len += 1;
        Ok(())
    }

    pub(super) fn push_fillers(&mut self) {
        self.columns.iter_mut().flatten().for_each(Column::push_filler);
        self.len += 1;
    }

    /// Appends a value to a struct. A union fills the member for its branch.
    fn push_struct(&mut self, value: &Value<'_>, place: &Place<'_>) -> Result<bool, Fault> {
        let (members, parent, rules) = (self.binder.members, self.binder.parent, place.rules);
        if let Some(union) = value
            .union
            .filter(|it| self.binder.binding(value, *it, rules).first_branch != Some(value.ty))
        {
            match self.binder.branch(value, union, rules) {
                &Target::Column(at) => {
                    self.push_one(at, &Value { union: None, ..*value }, place)?
                }
                other => {
                    other.skip(value, members, parent, rules).and_then(|()| self.end_row(0))?
                }
            }
            return Ok(true);
        }
        if !value.is_object() && !matches!(value.kind(), Kind::Map(..)) {
            return Ok(false);
        }
        let binding = value.record().map(|_| self.binder.binding(value, value.ty, rules));
        match binding.and_then(|binding| binding.namesake) {
            Some(at) => self.push_one(at, &Value { union: None, ..*value }, place)?,
            None => {
                self.push_record(value, place, |_| false, |_, column, it| column.push(it, place))?
            }
        }
        Ok(true)
    }

    /// The array of each wanted column.
    pub fn finish(self, rules: &Rules) -> Result<Vec<Option<ArrayRef>>, Fault> {
        let finish = |column: Option<Column<'_>>| column.map(|it| it.finish(rules)).transpose();
        collect_or_first_fault(self.columns.into_iter().map(finish))
    }
}

impl Column<'_> {
    /// Appends a value that is not null to a struct, a list or a map.
    pub(super) fn push_nested(
        &mut self,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Fault> {
        let fits = match &mut self.values {
            Values::Struct(members) => members.push_struct(value, place)?,
            Values::Items(parts, offsets) => {
                let fits = push_items(parts, value, place)?;
                offsets.extend(fits.then_some(parts[0].len as i32));
                fits
            }
            _ => false,
        };
        if fits {
            self.len += 1;
            return Ok(());
        }
        if matches!(value.datum, Datum::Json(..))
            && value.text().is_some_and(|it| place.rules.options.is_null(&it))
        {
            return self.push_null();
        }
        let wanted =
            if matches!(self.node.kind, plan::Kind::List(_)) { "an array" } else { "an object" };
        Err(Fault::new(0, format!("{} is not {wanted}", value.shown())).in_column(&self.node.path))
    }
}

/// Appends the items of a list, or the entries of a map. Returns false if `value` is not one.
fn push_items(
    parts: &mut [Column<'_>],
    value: &Value<'_>,
    place: &Place<'_>,
) -> Result<bool, Fault> {
    match (value.datum, value.kind(), &mut *parts) {
        (Datum::Nested(_), Kind::List(_), [_]) | (Datum::Nested(_), Kind::Map(..), [_, _]) => {
            // Items that take a byte each may still have thousands of columns.
            let limit =
                parts[0].len + MAX_CELLS / parts.iter().map(|it| it.node.width).sum::<usize>();
            value.walk(
                &mut |part, value| match parts[0].len <= limit && parts[0].len < MAX_CELLS {
                    true => parts[part].push(value, place),
                    false => Err(Fault::new(
                        0,
                        format!(
                            "a list has more than the limit of {MAX_CELLS} values, counting nulls"
                        ),
                    )),
                },
            )?
        }
        (Datum::Nested(_), Kind::Record(_), [keys, values]) => {
            value.for_each_named(|name, field| {
                keys.push(&Value { datum: Datum::Json(name, Form::Quoted), ..*field }, place)?;
                values.push(field, place)
            })?
        }
        (Datum::Json(text @ [b'[', ..], Form::Bare), _, [items]) => Lexer { text, at: 0 }
            .items(b']', |lexer| items.push(&Value::json(text, lexer.value(0)?), place))?,
        (Datum::Json(text @ [first @ (b'{' | b'['), ..], Form::Bare), _, [_, _])
            if *first == b'{' || place.is_debezium =>
        {
            let mut keys = foldhash::HashSet::default();
            crate::connect::for_each_entry(text, |part, cell| {
                if part == 0 && !keys.insert(cell.text(text, Syntax::Json)?) {
                    let why = format!("the map has the key {} twice", excerpt(cell.raw(text)));
                    return Err(Fault::new(0, why).in_column(&parts[0].node.path));
                }
                parts[part].push(&Value::json(text, cell), place)
            })?
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// Builds a list or a map. Of the entries of a map that have the same key, the last one counts.
pub(super) fn finish_list(
    ty: &DataType,
    mut parts: Vec<ArrayRef>,
    mut offsets: Vec<i32>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    if let Some(kept) = (parts.len() == 2).then(|| last_of_each_key(&parts[0], &offsets)).flatten()
    {
        let mut count = 0;
        let lengths = offsets
            .windows(2)
            .map(|row| kept[row[0] as usize..row[1] as usize].iter().filter(|it| **it).count());
        offsets = Vec::from_iter([0].into_iter().chain(lengths).map(|len| {
            count += len as i32;
            count
        }));
        let kept = BooleanArray::from(kept);
        parts = parts
            .iter()
            .map(|part| arrow_select::filter::filter(part, &kept))
            .collect::<Result<_, _>>()?;
    }
    crate::json::assemble(ty, parts, &offsets[1..], nulls, offsets.len() - 1)
}

/// Whether each key is the last like it in its map. Returns `None` if all are.
fn last_of_each_key(keys: &ArrayRef, offsets: &[i32]) -> Option<Vec<bool>> {
    let (data, strings) = (keys.to_data(), keys.as_string_opt::<i32>());
    let key = |at: usize| match (strings, keys.data_type()) {
        (Some(strings), _) => strings.value(at).as_bytes(),
        (_, DataType::LargeBinary) => keys.as_binary::<i64>().value(at),
        (_, DataType::FixedSizeBinary(_)) => keys.as_fixed_size_binary().value(at),
        (_, DataType::Boolean) => {
            if keys.as_boolean().value(at) {
                &[1][..]
            } else {
                &[0]
            }
        }
        (_, ty) => {
            let width = ty.primitive_width().unwrap_or(0);
            &data.buffers()[0][(data.offset() + at) * width..][..width]
        }
    };
    let (mut kept, mut seen) = (None, foldhash::HashSet::default());
    for row in offsets.windows(2).filter(|row| row[1] - row[0] > 1) {
        seen.clear();
        seen.shrink_to(4 * (row[1] - row[0]) as usize);
        for at in (row[0] as usize..row[1] as usize).rev().filter(|at| !seen.insert(key(*at))) {
            kept.get_or_insert_with(|| vec![true; keys.len()])[at] = false;
        }
    }
    kept
}
