//! The columns that records hold, for adding them to a table that lacks some.

use std::sync::Arc;

use calve_core::Message;
use calve_core::iceberg::spec::{ListType, NestedField, NestedFieldRef, StructType, Type};

use super::Inference;
use super::shape::Choices;
use crate::convert::Rules;
use crate::fault::Fault;
use crate::plan::join;
use crate::{Chunk, Options};

impl Inference {
    /// What the records of `chunk` show, leaving out those that cannot be parsed.
    pub fn of_good_records(chunk: &Chunk, options: &Options) -> calve_core::Result<Self> {
        let rules = Rules::new(options);
        let mut parts = crate::sift::sift(chunk, |part| Self::observe(part, &rules)).flatten();
        parts.try_fold(Self::default(), |mut whole, part| whole.merge(part).map(|()| whole))
    }

    /// The fields that have had a value. One that has been only null or empty has no type yet, and
    /// one with two readings is a string.
    pub fn valued_fields(&self, options: &Options) -> Vec<NestedFieldRef> {
        let mut choices = Choices::new(self.evidence().day_order(), options);
        valued(&self.columns.fields("", &mut choices), "", &choices.unseen)
    }

    /// What the user may want to know of the types of those fields whose paths are `wanted`.
    pub fn notes_on(&self, options: &Options, wanted: impl Fn(&str) -> bool) -> Vec<Message> {
        let mut choices = Choices::new(self.evidence().day_order(), options);
        self.columns.fields("", &mut choices);
        choices.notes.into_iter().filter(|(path, _)| wanted(path)).map(|(_, note)| note).collect()
    }
}

fn valued(fields: &[NestedFieldRef], parent: &str, unseen: &[String]) -> Vec<NestedFieldRef> {
    let field = |field: &NestedFieldRef| {
        let path = Some(join(parent, &field.name)).filter(|path| !unseen.contains(path))?;
        let ty = match &*field.field_type {
            Type::Struct(members) => Type::Struct(StructType::new(
                Some(valued(members.fields(), &path, unseen)).filter(|m| !m.is_empty())?,
            )),
            Type::List(list) => Type::List(ListType::new(
                valued(std::slice::from_ref(&list.element_field), &path, unseen).pop()?,
            )),
            other => other.clone(),
        };
        Some(Arc::new(NestedField { field_type: Box::new(ty), ..NestedField::clone(field) }))
    };
    fields.iter().filter_map(field).collect()
}

/// Reads a JSON value, and says whether it holds nothing but nulls, at any depth.
pub(crate) fn is_hollow(lexer: &mut crate::json::Lexer<'_>, depth: usize) -> Result<bool, Fault> {
    let mut hollow = true;
    match lexer.peek() {
        b'{' | b'[' if depth >= calve_core::schema::MAX_NESTING => return Err(lexer.too_deep()),
        b'{' => lexer.items(b'}', |lexer| {
            lexer.key().and_then(|_| is_hollow(lexer, depth + 1)).map(|is| hollow &= is)
        })?,
        b'[' => lexer.items(b']', |lexer| is_hollow(lexer, depth + 1).map(|is| hollow &= is))?,
        _ => hollow = lexer.value(depth)?.form() == crate::cell::Form::Null,
    }
    Ok(hollow)
}
