//! The slow path of a column: each value that is not in its plainest spelling, and the checks that
//! keep such a value from being misread.

use std::borrow::Cow;

use calve_core::iceberg::spec::PrimitiveType;
use calve_core::text::{parse_decimal, parse_double, parse_long};
use calve_core::{Message, Setting, message};

use super::{Column, Fits, is_number, number};
use crate::cell::{Cell, Form, Syntax};
use crate::fault::{Fault, excerpt};
use crate::{DecimalSeparator, Growth};

impl Column<'_> {
    /// Whether each point in the column starts a fraction, as the fast paths take it to.
    pub(super) fn are_points_decimal(&self) -> bool {
        match self.rules.options.decimal_separator {
            Some(separator) => separator == DecimalSeparator::Point,
            None if !self.rules.points_may_group || self.syntax == Syntax::Json => true,
            None => {
                let mut values = self.cells.iter().map(|cell| cell.raw(self.text));
                let grouped = values.find(|value| number::is_grouped(value));
                grouped.is_none_or(|value| self.separator(value) == Some(DecimalSeparator::Point))
            }
        }
    }

    /// The decimal separator of `text`, a number in a CSV field that needs one, where the input or
    /// the number itself shows it.
    fn separator(&self, text: &[u8]) -> Option<DecimalSeparator> {
        let survey = self.rules.survey.as_deref();
        let shown = if text.contains(&b',') {
            self.separator_for_comma.get_or_init(|| survey?.separator_for_comma(self.input_name))
        } else {
            self.separator_for_point.get_or_init(|| survey?.separator_for_point(self.input_name))
        };
        let separator =
            shown.or_else(|| number::separator_shown(text, self.rules.points_may_group))?;
        // One mistyped value, or a list such as `101,102,103`, is enough to settle a column.
        let group_mark = if separator == DecimalSeparator::Point { b',' } else { b'.' };
        if text.contains(&group_mark) {
            self.rules.notes.add(&format!("thousands in {}", self.node.path), || {
                let (column, mark, example) = (&self.node.path, char::from(group_mark), excerpt(text));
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
        // A column that someone has added since may be of a type that is never inferred.
        let is_inferred = self.rules.is_inferred && Fits::of_type(self.ty) != Fits::ONLY_TEXT;
        if is_inferred && !self.rules.cell_fits(cell, &text, self.syntax).allows(self.ty) {
            return Err(Fault::new(
                cell.start(),
                format!("{} does not fit the inferred type, {}", excerpt(&text), self.ty),
            ));
        }
        let trimmed = &*number::with_ascii_minus(trimmed);
        self.check_not_code(cell, trimmed)?;
        let value = self.plain(cell, trimmed).and_then(|plain| parse(&plain));
        value.map(Some).ok_or_else(|| self.misfit(cell, trimmed))
    }

    /// Refuses what inference keeps as text because a number would change it: a code, or an id with
    /// more digits than a double holds.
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
        let hint: Message = if *self.ty == T::Double && is_rounded() {
            "Its digits need a long, a decimal or a string column.".into()
        } else if is_text && is_number(self.ty) && number::is_exponent_code(text) {
            "A code needs a string column. If it is a number, write a point or a sign in it, as in 25e+3.".into()
        } else if is_text && may_be_guessed && number::is_padded_code(text) {
            message![
                "A code needs a string column. If it is a number, say so by giving the columns with ",
                Setting::Schema,
                "."
            ]
        } else {
            return Ok(());
        };
        let message =
            format!("{} could be a code, which the type {} would change", excerpt(text), self.ty);
        Err(Fault::new(cell.start(), message).with_advice(hint))
    }

    /// The text of `cell` without the separators that JSON's own numbers never have, or `None` if
    /// it is not known what they mean.
    fn plain<'t>(&self, cell: Cell, text: &'t [u8]) -> Option<Cow<'t, [u8]>> {
        let needs_separator = || {
            let may_group = self.rules.points_may_group;
            (text.contains(&b',') || may_group)
                && ((may_group && number::is_grouped(text))
                    || self.rules.fits(text).needs_separator())
        };
        let separator = match (self.rules.options.decimal_separator, self.syntax, cell.form()) {
            _ if !is_number(self.ty) => None,
            (_, Syntax::Json, Form::Bare) | (None, Syntax::Json, _) => None,
            (None, ..) if needs_separator() => Some(self.separator(text)?),
            (stated, ..) => stated,
        };
        separator.map_or(Some(text.into()), |separator| number::plain_number(text, separator))
    }

    #[cold]
    fn misfit(&self, cell: Cell, text: &[u8]) -> Fault {
        let article = if *self.ty == PrimitiveType::Int { "an" } else { "a" };
        let fault =
            Fault::new(cell.start(), format!("{} is not {article} {}", excerpt(text), self.ty));
        let wider = self.wider_type(cell, text).map(|ty| Growth::Wider(self.node.path.clone(), ty));
        if wider.is_some() {
            return fault.asking(wider).with_advice(message![
                "Pass ",
                Setting::Evolve,
                " to widen the column."
            ]);
        }
        // A number whose separators are settled is simply of another type.
        let is_settled = is_number(self.ty)
            && self.plain(cell, text).is_some_and(|plain| parse_double(&plain).is_some());
        if let Some(doubt) = self.rules.doubt(text, self.ty).filter(|_| !is_settled) {
            return Fault::new(cell.start(), format!("{} {}", excerpt(text), doubt.cause()))
                .with_advice(doubt.advice(text));
        }
        match self.rules.advice(text, self.ty) {
            Some(advice) => fault.with_advice(advice),
            None => fault,
        }
    }

    /// The promotion of the column's type that holds `text`, if one does.
    fn wider_type(&self, cell: Cell, text: &[u8]) -> Option<PrimitiveType> {
        let text = self.plain(cell, text)?;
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
