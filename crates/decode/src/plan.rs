//! A table's schema, arranged for decoding into it.

use arrow_array::ArrayRef;
use arrow_schema::{DataType, FieldRef};
use calve_core::conform::{unknown_column, write_default};
use calve_core::evolve::ColumnNames;
use calve_core::iceberg::spec::{NestedFieldRef, PrimitiveType, Schema, Type};
use calve_core::schema::{children, find_field};
use calve_core::{Error, Result, Setting, message};
use foldhash::HashMap;

use crate::convert::Rules;
use crate::fault::Fault;
use crate::typed::Bindings;
use crate::{Options, SchemaChange};

/// One field, at any depth.
#[derive(Debug)]
pub(crate) struct Node {
    /// The field's dotted path, for messages.
    pub path: String,
    pub field: FieldRef,
    pub kind: Kind,
    /// The field's key as compact JSON writes it: `"name":`.
    pub json_key: Vec<u8>,
    /// How many columns one value of the field fills.
    pub width: usize,
    /// Whether the field's type is only a placeholder, because inference saw no value for it.
    pub is_unseen: bool,
    /// The field's write default as an array of one row, unless the default is null.
    pub default: Option<ArrayRef>,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Leaf(PrimitiveType),
    Struct(Members),
    /// The element.
    List(Vec<Node>),
    /// The key and the value.
    Map(Vec<Node>),
}

/// The fields of a struct, or the columns of the table.
#[derive(Debug)]
pub(crate) struct Members {
    pub nodes: Vec<Node>,
    pub fields: Vec<NestedFieldRef>,
    pub bindings: Bindings,
    positions: HashMap<String, usize>,
    /// Each name that a field had before it was renamed, and the position of that field.
    former_names: Vec<(String, usize)>,
}

/// Returns the names of the columns that the input fills, in order. Constants are left out.
pub(crate) fn input_columns(schema: &Schema, options: &Options) -> Vec<String> {
    let names = || schema.as_struct().fields().iter().map(|field| field.name.as_str());
    let constants: Vec<usize> =
        options.constants.iter().filter_map(|(name, _)| find_field(names(), name)).collect();
    names()
        .enumerate()
        .filter(|(at, _)| !constants.contains(at))
        .map(|(_, name)| name.to_owned())
        .collect()
}

impl Members {
    pub fn new(
        fields: &[NestedFieldRef],
        arrow: &[FieldRef],
        parent: &str,
        unseen: &[String],
        names: &ColumnNames,
    ) -> Result<Self> {
        let nodes = build_nodes(fields, arrow, parent, unseen, names)?;
        let former_names = fields.iter().enumerate().flat_map(|(at, field)| {
            names.former(field.id).iter().map(move |name| (name.clone(), at))
        });
        Ok(Self {
            former_names: former_names.collect(),
            positions: fields.iter().map(|field| field.name.clone()).zip(0..).collect(),
            nodes,
            fields: fields.to_vec(),
            bindings: Bindings::default(),
        })
    }

    /// Returns the position of the field that has `name` as its current name, or else as a former
    /// name.
    pub fn find(&self, name: &str, any_case: bool) -> Option<usize> {
        self.find_current(name, any_case).or_else(|| self.find_renamed(name))
    }

    pub fn find_current(&self, name: &str, any_case: bool) -> Option<usize> {
        let names = self.nodes.iter().map(|node| node.field.name().as_str());
        self.positions.get(name).copied().or_else(|| find_field(names, name).filter(|_| any_case))
    }

    fn find_renamed(&self, name: &str) -> Option<usize> {
        let names = self.former_names.iter().map(|(name, _)| name.as_str());
        (!self.former_names.is_empty())
            .then(|| Some(self.former_names[find_field(names, name)?].1))?
    }

    /// Returns the position of the field that the input's `name` fills, and adds a note if `name`
    /// is a former name. `has_current_name` says whether the same record also has that field under
    /// its current name.
    pub fn resolve(
        &self,
        name: &str,
        has_current_name: impl FnOnce(usize) -> bool,
        rules: &Rules,
    ) -> Result<Option<usize>> {
        if let Some(at) = self.find_current(name, !rules.is_inferred) {
            return Ok(Some(at));
        }
        let Some(at) = self.find_renamed(name) else { return Ok(None) };
        let path = &self.nodes[at].path;
        if !has_current_name(at) {
            rules.notes.add(path, || former_name_note(name, path).into());
            return Ok(Some(at));
        }
        if rules.options.ignore_unknown {
            return Ok(None);
        }
        Err(Error::bad_input(format!(
            "the input has both column {path:?} and its former name {name:?}"
        ))
        .with_advice(message![
            "Pass ",
            Setting::IgnoreUnknown,
            " to leave out the former name, or add a column of that name to the table."
        ]))
    }

    /// Returns the fault for a value at `offset` whose name matches no field. The fault requests a
    /// new column, unless the name is reserved.
    pub fn unknown_field_fault(
        &self,
        offset: usize,
        parent: &str,
        name: &str,
        rules: &Rules,
    ) -> Fault {
        let can_be_added = rules.options.column_names.why_reserved(&join(parent, name)).is_none();
        Fault::from_error(offset, self.unknown_field_error(parent, name, rules))
            .with_growth(can_be_added.then_some(SchemaChange::Columns))
    }

    /// Returns the error for a name that [`find`](Self::find) did not find inside the field
    /// `parent`.
    pub fn unknown_field_error(&self, parent: &str, name: &str, rules: &Rules) -> Error {
        let path = join(parent, name);
        if let Some(reason) = rules.options.column_names.why_reserved(&path) {
            return Error::invalid(format!("the table cannot have a column {path:?}: {reason}"))
                .with_advice(message![
                    "Rename it in the input, or leave it out with ",
                    Setting::IgnoreUnknown,
                    " in place of any ",
                    Setting::Evolve,
                    "."
                ]);
        }
        let lower = name.to_lowercase();
        match &Vec::from_iter(
            self.nodes.iter().filter(|node| node.field.name().to_lowercase() == lower),
        )[..]
        {
            [a, b, ..] => Error::bad_input(format!(
                "{name:?} could be column {:?} or column {:?}",
                a.path, b.path
            ))
            .with_advice("Spell it as the table does."),
            _ => unknown_column(&path),
        }
    }
}

/// Returns the note for input that uses `name`, a former name of the column at `path`.
pub fn former_name_note(name: &str, path: &str) -> String {
    format!("the values of {name:?} go to column {path:?}, which had that name before")
}

pub(crate) fn join(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}

fn build_nodes(
    fields: &[NestedFieldRef],
    arrow: &[FieldRef],
    parent: &str,
    unseen: &[String],
    names: &ColumnNames,
) -> Result<Vec<Node>> {
    let node = |(field, arrow): (&NestedFieldRef, &FieldRef)| {
        let path = join(parent, &field.name);
        let inner = children(&field.field_type);
        let kind = match (&*field.field_type, arrow.data_type()) {
            (Type::Primitive(ty), _) => Kind::Leaf(ty.clone()),
            (Type::Struct(_), DataType::Struct(members)) => {
                Kind::Struct(Members::new(&inner, members, &path, unseen, names)?)
            }
            (Type::List(_), DataType::List(item)) => {
                Kind::List(build_nodes(&inner, std::slice::from_ref(item), &path, unseen, names)?)
            }
            (Type::Map(map), DataType::Map(entry, _))
                if map.key_field.field_type.is_primitive() =>
            {
                let DataType::Struct(pair) = entry.data_type() else {
                    return Err(Error::internal("a map has no entries"));
                };
                Kind::Map(build_nodes(&inner, pair, &path, unseen, names)?)
            }
            _ => {
                return Err(Error::unsupported(format!(
                    "column {path:?} cannot be read from text"
                )));
            }
        };
        let json_key = format!("{}:", serde_json::Value::from(field.name.as_str())).into_bytes();
        let is_unseen = unseen.contains(&path);
        let default = write_default(field, arrow.data_type())?;
        let width = match &kind {
            Kind::Struct(members) => 1 + members.nodes.iter().map(|node| node.width).sum::<usize>(),
            _ => 1,
        };
        Ok(Node { width, path, field: arrow.clone(), kind, json_key, is_unseen, default })
    };
    fields.iter().zip(arrow).map(node).collect()
}
