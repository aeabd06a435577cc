//! The slow path of conversion, for values that are not in their plainest spelling, and the checks
//! that keep such values from being misread.

use std::borrow::Cow;

use calve_core::iceberg::spec::PrimitiveType;
use calve_core::text::{parse_decimal, parse_double, parse_long};
use calve_core::{Setting, message};

use super::{Column, TypeSet, is_number, number};
use crate::cell::{Cell, Form, Syntax};
use crate::fault::{Fault, excerpt};
use crate::{DecimalSeparator, SchemaChange};

impl Column<'_> {
    /// Whether every point in the column is a decimal point, as the fast paths assume.
    pub(super) fn are_points_decimal(&self) -> bool {
        match self.rules.options.decimal_separator {
            Some(separator) => separator == DecimalSeparator::Point,
            None if !self.rules.points_may_group || self.syntax == Syntax::Json => true,
            None => {
                let mut values = self.cells.iter().map(|cell| cell.raw(self.text));
                let grouped = values.find(|value| number::is_grouped(value));
                grouped.is_none_or(|value| {
                    self.resolve_separator(value) == Some(DecimalSeparator::Point)
                })
            }
        }
    }

    /// Returns the decimal separator of `text`, an ambiguous number in a CSV field, if the input or
    /// the number itself implies one.
    fn resolve_separator(&self, text: &[u8]) -> Option<DecimalSeparator> {
        let lookahead = self.rules.lookahead.as_deref();
        let shown = if text.contains(&b',') {
            self.separator_for_comma.get_or_init(|| lookahead?.separator_for_comma(self.input_name))
        } else {
            self.separator_for_point.get_or_init(|| lookahead?.separator_for_point(self.input_name))
        };
        let separator =
            shown.or_else(|| number::implied_separator(text, self.rules.points_may_group))?;
        // One mistyped value, or a list such as `101,102,103`, is enough to decide a whole column,
        // so the user is told.
        let group_mark = if separator == DecimalSeparator::Point { b',' } else { b'.' };
        if text.contains(&group_mark) {
            self.rules.notes.add(&format!("thousands in {}", self.node.path), || {
                let column = &self.node.path;
                let mark = char::from(group_mark);
                let example = excerpt(text);
                message![
                    format!("column {column:?} has a number with two separators, so {mark:?} is taken to group thousands, as in {example}; if it does not, pass "),
                    Setting::DecimalSeparator,
                    " or make the column a string",
                ]
            });
        }
        Some(separator)
    }

    #[inline(never)]
    pub(super) fn slow_value<T>(
        &self,
        cell: Cell,
        parse: &dyn Fn(&[u8]) -> Option<T>,
    ) -> Result<Option<T>, Fault> {
        let text = cell.text(self.text, self.syntax)?;
        let trimmed = text.trim_ascii();
        if trimmed.is_empty() && self.syntax != Syntax::Json && *self.ty != PrimitiveType::Binary {
            return Ok(None);
        }
        // A column that was added after inference may have a type that inference never chooses.
        let is_inferred =
            self.rules.is_inferred && TypeSet::of_type(self.ty) != TypeSet::STRING_ONLY;
        if is_inferred && !self.rules.infer_cell_types(cell, &text, self.syntax).allows(self.ty) {
            return Err(Fault::new(
                cell.start(),
                format!("{} does not fit the inferred type, {}", excerpt(&text), self.ty),
            ));
        }
        let trimmed = &*number::with_ascii_minus(trimmed);
        self.check_not_code(cell, trimmed)?;
        let value = self.normalize(cell, trimmed).and_then(|plain| parse(&plain));
        value.map(Some).ok_or_else(|| self.type_mismatch_fault(cell, trimmed))
    }

    /// Rejects a value that inference keeps as text because a number would change it: a code, or an
    /// id with more digits than a double holds.
    fn check_not_code(&self, cell: Cell, text: &[u8]) -> Result<(), Fault> {
        use PrimitiveType as T;
        let is_text = (self.syntax, cell.form()) != (Syntax::Json, Form::Bare);
        let is_rounded = || {
            text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'+'))
                && parse_double(text).is_some_and(|value| !number::keeps_digits(text, value))
        };
        // Padding does not change a number, so it matters only where the type may be a guess.
        let may_be_guessed =
            matches!(self.ty, T::Long | T::Double) && !self.rules.options.are_types_stated;
        let advice = if *self.ty == T::Double && is_rounded() {
            vec!["Its digits need a long, a decimal or a string column.".into()]
        } else if is_text && is_number(self.ty) && number::is_exponent_code(text) {
            vec!["A code needs a string column. If it is a number, write a point or a sign in it, as in 25e+3.".into()]
        } else if is_text && may_be_guessed && number::is_padded_code(text) {
            vec![
                "A code needs a string column.".into(),
                message![
                    "If it is a number, say so by giving the columns with ",
                    Setting::Schema,
                    "."
                ],
            ]
        } else {
            return Ok(());
        };
        let message =
            format!("{} could be a code, which the type {} would change", excerpt(text), self.ty);
        Err(Fault::new(cell.start(), message).with_all_advice(advice))
    }

    /// Returns a number's `text` with a decimal point and no grouping, as JSON writes numbers.
    /// Returns `None` if the meaning of its separators is unknown.
    fn normalize<'t>(&self, cell: Cell, text: &'t [u8]) -> Option<Cow<'t, [u8]>> {
        let needs_separator = || {
            let may_group = self.rules.points_may_group;
            (text.contains(&b',') || may_group)
                && ((may_group && number::is_grouped(text))
                    || self.rules.infer_types(text).needs_separator())
        };
        let separator = match (self.rules.options.decimal_separator, self.syntax, cell.form()) {
            _ if !is_number(self.ty) => None,
            (_, Syntax::Json, Form::Bare) | (None, Syntax::Json, _) => None,
            (None, ..) if needs_separator() => Some(self.resolve_separator(text)?),
            (stated, ..) => stated,
        };
        separator.map_or(Some(text.into()), |separator| number::normalize_number(text, separator))
    }

    #[cold]
    fn type_mismatch_fault(&self, cell: Cell, text: &[u8]) -> Fault {
        let article = if *self.ty == PrimitiveType::Int { "an" } else { "a" };
        let fault =
            Fault::new(cell.start(), format!("{} is not {article} {}", excerpt(text), self.ty));
        let wider = self
            .wider_type(cell, text)
            .map(|ty| SchemaChange::Promotion(self.node.path.clone(), ty));
        if wider.is_some() {
            return fault.with_growth(wider).with_advice(message![
                "Pass ",
                Setting::Evolve,
                " to widen the column."
            ]);
        }
        // A number whose separators are resolved is not ambiguous, but simply of another type.
        let is_resolved = is_number(self.ty)
            && self.normalize(cell, text).is_some_and(|plain| parse_double(&plain).is_some());
        if let Some(ambiguity) = self.rules.find_ambiguity(text, self.ty).filter(|_| !is_resolved) {
            return Fault::new(cell.start(), format!("{} {}", excerpt(text), ambiguity.cause()))
                .with_all_advice(ambiguity.advice(text));
        }
        fault.with_all_advice(self.rules.advice(text, self.ty))
    }

    /// Returns the type promotion that lets the column hold `text`, if there is one.
    fn wider_type(&self, cell: Cell, text: &[u8]) -> Option<PrimitiveType> {
        let text = self.normalize(cell, text)?;
        match *self.ty {
            PrimitiveType::Int => parse_long(&text).map(|_| PrimitiveType::Long),
            PrimitiveType::Float => parse_double(&text).map(|_| PrimitiveType::Double),
            PrimitiveType::Decimal { scale, .. } => {
                let precision = [9, 18, 38]
                    .into_iter()
                    .find(|precision| parse_decimal(&text, *precision, scale).is_some())?;
                Some(PrimitiveType::Decimal { precision, scale })
            }
            _ => None,
        }
    }
}
