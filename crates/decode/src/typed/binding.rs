//! Which column takes each field of a record type. This is worked out once for each type.

use std::sync::{Arc, PoisonError, RwLock};

use calve_core::{Setting, message};
use foldhash::HashMap;

use super::columns::{VALUE_COLUMN, branch_column, column_name, first_branch, namesake};
use super::{Datum, Field, Kind, Record, TypeId, Value, WriterSchema};
use crate::cell::{Form, Syntax};
use crate::convert::Rules;
use crate::fault::Fault;
use crate::json::{Lexer, has_key};
use crate::plan::Members;

/// A schema's id, and a type in it.
type Key = (u64, TypeId);

/// Where the value of a field goes.
#[derive(Debug)]
pub(crate) enum Target {
    Column(usize),
    /// The table has no column of this name.
    Unknown(String),
    /// The record's own schema lacks the field.
    Undeclared,
    Refused(Fault),
}

#[derive(Debug)]
pub(super) struct Binding {
    targets: Vec<Target>,
    /// For a union, see [`first_branch`].
    pub first_branch: Option<TypeId>,
    /// For a record, see [`namesake`].
    pub namesake: Option<usize>,
}

/// The bindings of record types to the members of one struct.
#[derive(Debug, Default)]
pub(crate) struct Bindings(RwLock<HashMap<Key, Arc<Binding>>>);

/// Finds the columns for the fields of one record after another.
pub(crate) struct Binder<'p> {
    pub members: &'p Members,
    /// The path of the struct whose members these are.
    pub parent: &'p str,
    /// The bindings that this thread has used, the last one first.
    recent: Vec<(Key, Arc<Binding>)>,
}

impl Binding {
    fn new(record: &Record, members: &Members, rules: &Rules) -> Self {
        let existing = &members.fields;
        let names =
            Vec::from_iter(record.fields.iter().map(|it| column_name(record, it, existing)));
        let has_current_name =
            |at| names.iter().any(|it| members.find_current(it, true) == Some(at));
        let mut is_taken = vec![false; existing.len()];
        let mut target = |name: &str| match members.resolve(name, has_current_name, rules) {
            Ok(Some(at))
                if members
                    .is_spelled_otherwise(at, name, |it| names.iter().any(|name| name == it)) =>
            {
                Target::Unknown(name.to_owned())
            }
            Ok(Some(at)) if std::mem::replace(&mut is_taken[at], true) => {
                Target::Refused(twice(&members.nodes[at].path))
            }
            Ok(Some(at)) => Target::Column(at),
            Ok(None) => Target::Unknown(name.to_owned()),
            Err(error) => Target::Refused(Fault::from_error(0, error)),
        };
        Self {
            targets: names.iter().map(|name| target(name)).collect(),
            first_branch: None,
            namesake: namesake(record, existing).and_then(|it| members.find(&it.name, false)),
        }
    }

    fn of_union(schema: &WriterSchema, union: &Record, members: &Members) -> Self {
        let target = |branch: &Field| {
            let at = branch_column(schema, branch, &members.fields)
                .and_then(|it| members.find(&it.name, false));
            at.map_or_else(|| Target::Unknown(branch.name.clone()), Target::Column)
        };
        let first_branch = first_branch(schema, union, &members.fields);
        Self { targets: union.fields.iter().map(target).collect(), first_branch, namesake: None }
    }
}

impl Members {
    /// Whether `name` is not exactly that of column `at`, in a record that `has` the exact name too.
    fn is_spelled_otherwise(&self, at: usize, name: &str, has: impl FnOnce(&str) -> bool) -> bool {
        self.fields[at].name != name && has(&self.fields[at].name)
    }
}

pub(super) fn twice(path: &str) -> Fault {
    Fault::new(0, "the record has this key twice").in_column(path)
}

impl<'p> Binder<'p> {
    pub fn new(members: &'p Members, parent: &'p str) -> Self {
        Self { members, parent, recent: Vec::new() }
    }

    /// The binding of type `ty` in the schema of `value`.
    #[inline]
    pub(super) fn binding(&mut self, value: &Value<'_>, ty: TypeId, rules: &Rules) -> &Binding {
        if self.recent.first().is_none_or(|(key, _)| *key != (value.schema.id, ty)) {
            self.switch_to(value, ty, rules);
        }
        &self.recent[0].1
    }

    fn switch_to(&mut self, value: &Value<'_>, ty: TypeId, rules: &Rules) {
        let key = (value.schema.id, ty);
        let at = self.recent.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
            let shared = &self.members.bindings.0;
            let known = shared.read().unwrap_or_else(PoisonError::into_inner).get(&key).cloned();
            let binding = known.unwrap_or_else(|| {
                let binding = Arc::new(match value.schema.kind(ty) {
                    Kind::Record(record) => Binding::new(record, self.members, rules),
                    Kind::Union(union) => Binding::of_union(value.schema, union, self.members),
                    _ => Binding::new(&Record::of_one(VALUE_COLUMN, ty), self.members, rules),
                });
                shared.write().unwrap_or_else(PoisonError::into_inner).insert(key, binding.clone());
                binding
            });
            self.recent.push((key, binding));
            self.recent.len() - 1
        });
        self.recent.swap(0, at);
    }

    /// Visits each field of `record` with its target. Any other value is the field `value`.
    #[inline]
    pub fn for_each(
        &mut self,
        record: &Value<'_>,
        rules: &Rules,
        mut visit: impl FnMut(&Target, &Value<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if let Datum::Json(text @ [b'{', ..], Form::Bare) = record.datum {
            return self.for_each_key(text, rules, visit);
        }
        if let (Kind::Map(..), false) = (record.kind(), self.parent.is_empty()) {
            let mut target = Target::Undeclared;
            return record.walk(&mut |part, value| {
                if part == 1 {
                    return visit(&target, value);
                }
                let name = String::from_utf8_lossy(&value.render(true)?).into_owned();
                target =
                    self.members.find(&name, true).map_or(Target::Unknown(name), Target::Column);
                Ok(())
            });
        }
        let targets = &self.binding(record, record.ty, rules).targets;
        match record.record() {
            Some(_) => record.walk(&mut |at, value| {
                visit(targets.get(at).unwrap_or(&Target::Undeclared), value)
            }),
            None => visit(&targets[0], record),
        }
    }

    /// The target of the branch of `union` that `value` is.
    pub(super) fn branch(&mut self, value: &Value<'_>, union: TypeId, rules: &Rules) -> &Target {
        let Kind::Union(branches) = value.schema.kind(union) else { return &Target::Undeclared };
        let at = branches.fields.iter().position(|branch| branch.ty == value.ty);
        at.map_or(&Target::Undeclared, |at| &self.binding(value, union, rules).targets[at])
    }

    fn for_each_key(
        &self,
        text: &[u8],
        rules: &Rules,
        mut visit: impl FnMut(&Target, &Value<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (members, mut likely) = (self.members, 0);
        Lexer { text, at: 0 }.items(b'}', |lexer| {
            let name = lexer.key_inline()?.text(text, Syntax::Json)?;
            let value = Value::json(text, lexer.value_inline(0)?);
            let target = match members.fields.get(likely) {
                Some(field) if field.name.as_bytes() == &*name => Target::Column(likely),
                _ => {
                    let name = String::from_utf8_lossy(&name);
                    let has = |name: &str, any_case| has_key(Lexer { text, at: 0 }, name, any_case);
                    match members.resolve(&name, |at| has(&members.fields[at].name, true), rules) {
                        Ok(Some(at))
                            if !members.is_spelled_otherwise(at, &name, |it| has(it, false)) =>
                        {
                            Target::Column(at)
                        }
                        Ok(_) => Target::Unknown(name.into_owned()),
                        Err(error) => Target::Refused(Fault::from_error(0, error)),
                    }
                }
            };
            if let Target::Column(at) = target {
                likely = at + 1;
            }
            visit(&target, &value)
        })
    }
}

impl Target {
    /// Fails unless `value`, which has no column among the `members` of `parent`, may be left out.
    #[cold]
    pub(super) fn skip(
        &self,
        value: &Value<'_>,
        members: &Members,
        parent: &str,
        rules: &Rules,
    ) -> Result<(), Fault> {
        let has_no_type_yet = || match value.datum {
            Datum::Json(text, Form::Bare) => {
                crate::infer::has_only_nulls(&mut Lexer { text, at: 0 }, 0).unwrap_or(false)
            }
            _ => value.is_null() && matches!(value.kind(), Kind::Untyped),
        };
        match self {
            Self::Refused(fault) => Err(fault.clone()),
            _ if rules.options.ignore_unknown => Ok(()),
            Self::Unknown(_) if rules.options.evolve && has_no_type_yet() => Ok(()),
            Self::Unknown(name) => Err(members.unknown_field_fault(0, parent, name, rules)),
            Self::Undeclared | Self::Column(_) => Err(undeclared(value)),
        }
    }
}

/// The fault for a field that a record's own schema lacks. `field` is its name or its number.
pub(super) fn undeclared(field: &Value<'_>) -> Fault {
    Fault::new(0, format!("the message has a field {} that its schema lacks", field.shown()))
        .with_advice(message![
            "Use the schema that it was written with, or pass ",
            Setting::IgnoreUnknown,
            " to leave the field out."
        ])
}
