//! Parses JSON by a schema, into a cell for each field of each record, and then into arrays.

use std::sync::Arc;

use arrow_array::{ArrayRef, ListArray, MapArray, StructArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType};
use calve_core::Error;
use calve_core::iceberg::spec::PrimitiveType;

use calve_core::text::same_bytes;

use super::Lexer;
use crate::cell::{Cell, Form, Syntax};
use crate::convert::{self, Rules};
use crate::decoder::{ParsedRecords, constant_conflict, no_known_key_fault};
use crate::fault::{Fault, collect_or_first_fault, excerpt};
use crate::infer::has_only_nulls;
use crate::plan::{Kind, Members, Node};

/// The values of one field so far. A struct, a list or a map has a cell too, which records only
/// where the value starts and whether it is null.
struct Builder<'p> {
    node: &'p Node,
    cells: Vec<Cell>,
    children: Vec<Builder<'p>>,
    /// For a list or a map, the index after the last item of each value.
    ends: Vec<i32>,
    /// For a struct's field, the field that followed it in the last object, and so is likely to
    /// follow it again.
    next: usize,
    /// For a field with a default, the rows whose objects lack its key.
    absent: Vec<usize>,
}

fn new_builders<'p>(nodes: &'p [Node], capacity: usize) -> Vec<Builder<'p>> {
    let builder =
        |(at, node): (usize, &'p Node)| Builder { next: at + 1, ..Builder::new(node, capacity) };
    nodes.iter().enumerate().map(builder).collect()
}

/// Decodes the JSON records in `text`.
pub(crate) fn read_records(
    text: &[u8],
    columns: &Members,
    is_constant: &dyn Fn(usize) -> bool,
    rules: &Rules,
) -> Result<ParsedRecords, Fault> {
    let likely_rows = text.len() / (12 * columns.nodes.len() + 16);
    let mut lexer = Lexer { text, at: 0 };
    let mut fields = new_builders(&columns.nodes, likely_rows);
    let mut starts = Vec::with_capacity(likely_rows);
    let mut parse_fault = None;
    let needs_known_key = rules.options.ignore_unknown
        && !rules.options.allows_null_rows
        && !(0..columns.nodes.len()).all(is_constant);
    while parse_fault.is_none() && !lexer.is_done() {
        let start = lexer.at as u32;
        match lexer.expect_record().and_then(|()| {
            read_object(&mut lexer, columns, &mut fields, "", starts.len(), 0, rules)
        }) {
            Ok(Keys::OnlyUnknown) if needs_known_key => {
                parse_fault = Some(no_known_key_fault(start as usize))
            }
            Ok(_) => starts.push(start),
            Err(fault) => parse_fault = Some(fault),
        }
    }
    // A bad value in an earlier record must be reported before `parse_fault`, so the complete
    // records are converted anyway.
    let finish = |(at, mut field): (usize, Builder<'_>)| {
        field.truncate(starts.len());
        if !is_constant(at) {
            return field.finish(text, None, rules).map(Some);
        }
        let value = field.cells.iter().find(|cell| cell.form() != Form::Null);
        value.map_or(Ok(None), |cell| {
            Err(Fault::from_error(cell.start(), constant_conflict(&field.node.path)))
        })
    };
    let arrays = fields.into_iter().enumerate().map(finish).chain(parse_fault.map(Err));
    Ok(ParsedRecords { columns: collect_or_first_fault(arrays)?, starts, blank_rows: 0 })
}

/// Decodes a nested column whose values are JSON inside the CSV `cells` of `text`.
pub(crate) fn read_embedded(
    node: &Node,
    text: &[u8],
    cells: &[Cell],
    syntax: Syntax,
    rules: &Rules,
) -> Result<ArrayRef, Fault> {
    let mut json = Vec::new();
    let mut starts = Vec::with_capacity(cells.len() + 1);
    for cell in cells {
        starts.push(json.len());
        json.extend_from_slice(cell.text(text, syntax)?.trim_ascii());
        json.push(b'\n');
    }
    starts.push(json.len());
    let read = || {
        let mut builder = Builder::new(node, cells.len());
        for span in starts.windows(2) {
            let mut lexer = Lexer { text: &json[..span[1]], at: span[0] };
            if lexer.is_done() {
                builder.push_null(span[0]);
            } else if builder
                .read_value(&mut lexer, 1, rules)
                .map_err(|f| f.moved_to(span[0]))
                .map(|()| !lexer.is_done())?
            {
                return Err(lexer.unexpected("nothing more"));
            }
        }
        builder.finish(&json, None, rules)
    };
    read().map_err(|fault| {
        let row =
            starts.partition_point(|start| *start <= fault.offset()).clamp(1, cells.len()) - 1;
        fault.moved_to(cells[row].start()).in_column(&node.path)
    })
}

/// How the keys of an object matched the schema.
enum Keys {
    /// The object has keys, and the schema has none of them.
    OnlyUnknown,
    /// The object is empty, or the schema has at least one of its keys.
    KnownOrNone,
}

/// Reads one object into `fields`, each of which holds `row` values so far.
#[inline]
fn read_object(
    lexer: &mut Lexer<'_>,
    members: &Members,
    fields: &mut [Builder<'_>],
    parent: &str,
    row: usize,
    depth: usize,
    rules: &Rules,
) -> Result<Keys, Fault> {
    let start = lexer.at;
    let mut known_keys = 0;
    let mut has_unknown = false;
    let mut last = usize::MAX;
    let mut likely = 0;
    lexer.items(b'}', |lexer| {
        lexer.peek();
        let key_start = lexer.at;
        let at = match fields.get(likely) {
            Some(field)
                if lexer.text[key_start..]
                    .get(..field.node.json_key.len())
                    .is_some_and(|key| same_bytes(key, &field.node.json_key)) =>
            {
                lexer.at += field.node.json_key.len();
                likely
            }
            _ => {
                let Some(at) = find_key(lexer, start, members, parent, rules)? else {
                    has_unknown = true;
                    return lexer.value(depth + 1).map(drop);
                };
                if let Some(last) = fields.get_mut(last) {
                    last.next = at;
                }
                at
            }
        };
        let field = &mut fields[at];
        if field.cells.len() > row {
            return Err(
                Fault::new(key_start, "the record has this key twice").in_column(&field.node.path)
            );
        }
        (last, likely, known_keys) = (at, field.next, known_keys + 1);
        field.read_value(lexer, depth + 1, rules)
    })?;
    if known_keys < fields.len() {
        fields
            .iter_mut()
            .filter(|field| field.cells.len() == row)
            .for_each(|field| field.push_absent(start));
    }
    Ok(if known_keys == 0 && has_unknown { Keys::OnlyUnknown } else { Keys::KnownOrNone })
}

/// Reads a key of the object at `object_start`, and returns the position of its field. Returns
/// `None` if the key is unknown and may be skipped.
fn find_key(
    lexer: &mut Lexer<'_>,
    object_start: usize,
    members: &Members,
    parent: &str,
    rules: &Rules,
) -> Result<Option<usize>, Fault> {
    let key = lexer.key()?;
    let name = key.text(lexer.text, Syntax::Json)?;
    let name = String::from_utf8_lossy(&name);
    let object = || Lexer { text: lexer.text, at: object_start };
    let has_current_name = |at: usize| has_key(object(), &members.fields[at].name, true);
    let target = members.resolve(&name, has_current_name, rules);
    match target.map_err(|error| Fault::from_error(key.start(), error))? {
        None if rules.options.evolve
            && has_only_nulls(&mut Lexer { text: lexer.text, at: lexer.at }, 0)? =>
        {
            Ok(None)
        }
        None if !rules.options.ignore_unknown => {
            Err(members.unknown_field_fault(key.start(), parent, &name, rules))
        }
        found => Ok(found),
    }
}

/// Whether the object at `lexer` has the key `name`.
pub(crate) fn has_key(mut lexer: Lexer<'_>, name: &str, any_case: bool) -> bool {
    let mut is_found = false;
    // Broken JSON is reported by the parser, which is reading the same object.
    let _ = lexer.items(b'}', |lexer| {
        let key = lexer.key()?.text(lexer.text, Syntax::Json)?;
        is_found |=
            *key == *name.as_bytes() || (any_case && key.eq_ignore_ascii_case(name.as_bytes()));
        lexer.value(0).map(drop)
    });
    is_found
}

impl<'p> Builder<'p> {
    fn new(node: &'p Node, capacity: usize) -> Self {
        let children = match &node.kind {
            Kind::Leaf(_) => Vec::new(),
            Kind::Struct(Members { nodes, .. }) | Kind::List(nodes) | Kind::Map(nodes) => {
                new_builders(nodes, capacity)
            }
        };
        let cells = Vec::with_capacity(capacity);
        Self { node, cells, children, ends: Vec::new(), next: 0, absent: Vec::new() }
    }

    #[inline]
    fn read_value(
        &mut self,
        lexer: &mut Lexer<'_>,
        depth: usize,
        rules: &Rules,
    ) -> Result<(), Fault> {
        match self.node.kind {
            Kind::Leaf(_) => lexer.value(depth).map(|cell| self.cells.push(cell)),
            _ => self.read_nested(lexer, depth, rules),
        }
    }

    fn read_nested(
        &mut self,
        lexer: &mut Lexer<'_>,
        depth: usize,
        rules: &Rules,
    ) -> Result<(), Fault> {
        let first = lexer.peek();
        let start = lexer.at;
        match (&self.node.kind, first, &mut self.children[..]) {
            (Kind::Struct(members), b'{', fields) => {
                read_object(lexer, members, fields, &self.node.path, self.cells.len(), depth, rules)
                    .map(drop)?
            }
            (Kind::List(_), b'[', [item]) => {
                lexer.items(b']', |lexer| item.read_value(lexer, depth + 1, rules))?
            }
            (Kind::Map(_), b'{', [key, value]) => lexer.items(b'}', |lexer| {
                key.cells.push(lexer.key()?);
                value.read_value(lexer, depth + 1, rules)
            })?,
            (kind, _, _) => {
                let cell = lexer.value(depth)?;
                if cell.means_null(lexer.text, Syntax::Json, &rules.options) {
                    self.push_null(start);
                    return Ok(());
                }
                let wanted = if matches!(kind, Kind::List(_)) { "an array" } else { "an object" };
                return Err(Fault::new(
                    start,
                    format!("{} is not {wanted}", excerpt(cell.raw(lexer.text))),
                )
                .in_column(&self.node.path));
            }
        }
        self.end(Cell::new(start, start, Form::Bare));
        Ok(())
    }

    fn end(&mut self, cell: Cell) {
        self.cells.push(cell);
        if let Kind::List(_) | Kind::Map(_) = self.node.kind {
            self.ends.push(self.children[0].cells.len() as i32);
        }
    }

    fn push_null(&mut self, at: usize) {
        if let Kind::Struct(_) = self.node.kind {
            self.children.iter_mut().for_each(|child| child.push_null(at));
        }
        self.end(Cell::null(at));
    }

    fn push_absent(&mut self, at: usize) {
        if self.node.default.is_some() {
            self.absent.push(self.cells.len());
        }
        self.push_null(at);
    }

    /// Drops the values that a broken record left after the first `len`.
    fn truncate(&mut self, len: usize) {
        self.cells.truncate(len);
        self.ends.truncate(len);
        self.absent.retain(|row| *row < len);
        let is_struct = matches!(self.node.kind, Kind::Struct(_));
        let inner = if is_struct { len } else { self.ends.last().map_or(0, |end| *end as usize) };
        self.children.iter_mut().for_each(|child| child.truncate(inner));
    }

    /// Builds the field's array. `parent` has the nulls of the enclosing struct.
    fn finish(
        mut self,
        text: &[u8],
        parent: Option<&NullBuffer>,
        rules: &Rules,
    ) -> Result<ArrayRef, Fault> {
        let node = self.node;
        let array = match &node.kind {
            Kind::Leaf(ty) => {
                convert::mark_nulls(text, &mut self.cells, Syntax::Json, &rules.options);
                convert::convert_primitive(
                    node,
                    ty,
                    &node.path,
                    text,
                    &self.cells,
                    Syntax::Json,
                    rules,
                )?
            }
            kind => {
                if let (Kind::Map(_), Some(keys)) = (kind, self.children.first()) {
                    check_keys(text, keys, &self.ends)?;
                }
                let nulls =
                    NullBuffer::from_iter(self.cells.iter().map(|cell| cell.form() != Form::Null));
                let nulls = Some(nulls).filter(|nulls| nulls.null_count() > 0);
                let around = nulls.as_ref().filter(|_| matches!(kind, Kind::Struct(_)));
                let children = collect_or_first_fault(
                    self.children.into_iter().map(|child| child.finish(text, around, rules)),
                )?;
                let array =
                    assemble(node.field.data_type(), children, &self.ends, nulls, self.cells.len());
                array.map_err(|error| Fault::from_error(0, Error::internal(error)))?
            }
        };
        let array = match &node.default {
            Some(default) if !self.absent.is_empty() => {
                with_default(&array, default, &self.absent)?
            }
            _ => array,
        };
        convert::check_required(node, &array, &self.cells, parent).map(|()| array)
    }
}

pub(crate) fn with_default(
    array: &ArrayRef,
    default: &ArrayRef,
    absent: &[usize],
) -> Result<ArrayRef, Fault> {
    let mut picks: Vec<_> = (0..array.len()).map(|row| (0, row)).collect();
    absent.iter().for_each(|row| picks[*row] = (1, 0));
    arrow_select::interleave::interleave(&[array, default], &picks)
        .map_err(|error| Fault::from_error(0, Error::internal(error)))
}

/// Fails if a map has a key twice, because other engines reject such a map.
fn check_keys(text: &[u8], keys: &Builder<'_>, ends: &[i32]) -> Result<(), Fault> {
    let is_text = matches!(keys.node.kind, Kind::Leaf(PrimitiveType::String));
    let mut seen = foldhash::HashSet::default();
    let mut start = 0;
    for end in ends.iter().map(|end| *end as usize) {
        seen.clear();
        for cell in &keys.cells[std::mem::replace(&mut start, end)..end] {
            let key = cell.text(text, Syntax::Json)?;
            let typed = match &keys.node.kind {
                Kind::Leaf(ty) if !is_text => {
                    calve_core::text::parse_value(&String::from_utf8_lossy(&key), ty)
                }
                _ => None,
            };
            if !seen.insert(typed.unwrap_or(calve_core::Value::Bytes(key))) {
                let message = format!("the map has the key {} twice", excerpt(cell.raw(text)));
                return Err(Fault::new(cell.start(), message).in_column(&keys.node.path));
            }
        }
    }
    Ok(())
}

pub(crate) fn assemble(
    ty: &DataType,
    mut children: Vec<ArrayRef>,
    ends: &[i32],
    nulls: Option<NullBuffer>,
    len: usize,
) -> Result<ArrayRef, ArrowError> {
    let offsets = || OffsetBuffer::new([&[0], ends].concat().into());
    Ok(match ty {
        DataType::List(item) => {
            Arc::new(ListArray::try_new(item.clone(), offsets(), children.swap_remove(0), nulls)?)
        }
        DataType::Map(entry, sorted) => {
            let entries = assemble(
                entry.data_type(),
                children,
                &[],
                None,
                ends.last().map_or(0, |end| *end as usize),
            )?;
            Arc::new(MapArray::try_new(
                entry.clone(),
                offsets(),
                entries.to_data().into(),
                nulls,
                *sorted,
            )?)
        }
        DataType::Struct(fields) => {
            Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, len)?)
        }
        other => return Err(ArrowError::SchemaError(format!("{other} is not nested"))),
    })
}
