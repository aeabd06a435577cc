//! Infers the columns that schema evolution adds to a table.

use std::sync::Arc;

use calve_core::Message;
use calve_core::iceberg::spec::{ListType, NestedField, NestedFieldRef, StructType, Type};

use super::Inference;
use super::shape::TypeChoices;
use crate::convert::Rules;
use crate::fault::Fault;
use crate::isolate::isolate_bad_records;
use crate::plan::join;
use crate::{Chunk, Options};

impl Inference {
    /// Infers from the records of `chunk`, and skips the records that cannot be parsed.
    pub fn from_valid_records(chunk: &Chunk, options: &Options) -> calve_core::Result<Self> {
        let rules = Rules::new(options);
        let mut parts = isolate_bad_records(chunk, |part| Self::observe(part, &rules)).flatten();
        parts.try_fold(Self::default(), |mut whole, part| whole.merge(part).map(|()| whole))
    }

    /// Returns the fields that have had a value. A field that has been only null or empty has no
    /// type yet, and a field whose values are ambiguous is a string.
    pub fn typed_fields(&self, options: &Options) -> Vec<NestedFieldRef> {
        let mut choices = TypeChoices::new(self.evidence().day_order(), options);
        retain_valued(&self.columns.fields("", &mut choices), "", &choices.unseen)
    }

    /// Returns the notes for the user about the types of the fields whose paths are `wanted`.
    pub fn notes_on(&self, options: &Options, wanted: impl Fn(&str) -> bool) -> Vec<Message> {
        let mut choices = TypeChoices::new(self.evidence().day_order(), options);
        self.columns.fields("", &mut choices);
        choices.notes.into_iter().filter(|(path, _)| wanted(path)).map(|(_, note)| note).collect()
    }
}

fn retain_valued(
    fields: &[NestedFieldRef],
    parent: &str,
    unseen: &[String],
) -> Vec<NestedFieldRef> {
    let field = |field: &NestedFieldRef| {
        let path = Some(join(parent, &field.name)).filter(|path| !unseen.contains(path))?;
        let ty = match &*field.field_type {
            Type::Struct(members) => Type::Struct(StructType::new(
                Some(retain_valued(members.fields(), &path, unseen)).filter(|m| !m.is_empty())?,
            )),
            Type::List(list) => Type::List(ListType::new(
                retain_valued(std::slice::from_ref(&list.element_field), &path, unseen).pop()?,
            )),
            other => other.clone(),
        };
        Some(Arc::new(NestedField { field_type: Box::new(ty), ..NestedField::clone(field) }))
    };
    fields.iter().filter_map(field).collect()
}

/// Reads a JSON value, and returns whether it holds nothing but nulls, at any depth.
pub(crate) fn has_only_nulls(
    lexer: &mut crate::json::Lexer<'_>,
    depth: usize,
) -> Result<bool, Fault> {
    let mut only_nulls = true;
    match lexer.peek() {
        b'{' | b'[' if depth >= calve_core::schema::MAX_NESTING => return Err(lexer.too_deep()),
        b'{' => lexer.items(b'}', |lexer| {
            lexer
                .key()
                .and_then(|_| has_only_nulls(lexer, depth + 1))
                .map(|is_null| only_nulls &= is_null)
        })?,
        b'[' => lexer.items(b']', |lexer| {
            has_only_nulls(lexer, depth + 1).map(|is_null| only_nulls &= is_null)
        })?,
        _ => only_nulls = lexer.value(depth)?.form() == crate::cell::Form::Null,
    }
    Ok(only_nulls)
}
