//! Lists of `'key' = 'value'`. The consumer of a list takes the keys that it knows, and rejects the
//! rest.

use std::collections::BTreeMap;
use std::time::Duration;

use calve_core::{Error, Result};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Spanned, TableFunctionArgs, Value,
};
use datafusion::sql::sqlparser::tokenizer::{Location, Token};

use super::cursor::Cursor;
use crate::error::{mistake, refusal};

/// A first argument that marks a table's other arguments as its options.
pub(super) const OPTIONS_MARKER: &str = "calve:options";

/// The options that have not been taken yet. There is no `Debug`, because values may be secrets.
#[derive(Clone, Default)]
pub(crate) struct Options {
    remaining: BTreeMap<String, String>,
    locations: BTreeMap<String, Location>,
}

impl Options {
    pub fn insert(&mut self, key: String, value: String, at: Location) -> Result<()> {
        if self.remaining.contains_key(&key) {
            return Err(mistake(at, format!("'{key}' is given twice")));
        }
        self.locations.insert(key.to_lowercase(), at);
        self.remaining.insert(key, value);
        Ok(())
    }

    /// Returns the options of a table in a query, or `None` if `arguments` belong to a table
    /// function.
    pub fn from_table_args(arguments: &TableFunctionArgs) -> Result<Option<Self>> {
        let mut options = Self::default();
        if arguments.args.first().is_none_or(|first| first.to_string() != OPTIONS_MARKER) {
            return Ok(None);
        }
        let text = |expr: &Expr| match expr {
            Expr::Value(literal) if let Value::Number(digits, _) = &literal.value => {
                Some(digits.clone())
            }
            Expr::Value(literal) => literal.value.clone().into_string(),
            _ => None,
        };
        for argument in &arguments.args[1..] {
            let at = argument.span().start;
            let pair = match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp {
                    left,
                    op: BinaryOperator::Eq,
                    right,
                })) => text(left).zip(text(right)),
                _ => None,
            };
            let (key, value) =
                pair.ok_or_else(|| mistake(at, "write an option as 'key'='value'"))?;
            options.insert(key, value, at)?;
        }
        Ok(Some(options))
    }

    pub fn at(&self, key: &str) -> Location {
        self.locations.get(&key.to_lowercase()).copied().unwrap_or(Location::empty())
    }

    pub fn has(&self, key: &str) -> bool {
        self.remaining.keys().any(|stored_key| stored_key.eq_ignore_ascii_case(key))
    }

    /// Removes `key`, in any letter case.
    pub fn take(&mut self, key: &str) -> Option<String> {
        let stored_key =
            self.remaining.keys().find(|stored_key| stored_key.eq_ignore_ascii_case(key))?.clone();
        self.remaining.remove(&stored_key)
    }

    pub fn need(&mut self, key: &str) -> Result<String> {
        self.take(key).ok_or_else(|| Error::invalid(format!("the option '{key}' is missing")))
    }

    /// Takes `key`, and parses its lower-cased value with `read`. `wanted` describes the valid
    /// values in an error.
    pub fn read<T>(
        &mut self,
        key: &str,
        wanted: &str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(text) = self.take(key) else { return Ok(None) };
        let wrong = || {
            refusal(self.at(key), format!("'{key}'='{text}'")).with_hint(format!("Give {wanted}."))
        };
        read(&text.trim().to_lowercase()).map(Some).ok_or_else(wrong)
    }

    pub fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        self.read(key, "true or false", |text| text.parse().ok())
    }

    pub fn number(&mut self, key: &str) -> Result<Option<i64>> {
        self.read(key, "a whole number", |text| text.parse().ok())
    }

    /// Takes `key` as a duration. A bare number means milliseconds, as in Flink.
    pub fn duration(&mut self, key: &str) -> Result<Option<Duration>> {
        self.read(key, "a time from 1ms to 1 day, such as 5s", |text| {
            let bare = text.parse().ok().map(Duration::from_millis);
            let duration = bare.or_else(|| humantime::parse_duration(&text.replace(' ', "")).ok());
            duration.filter(|duration| (1..=86_400_000).contains(&duration.as_millis()))
        })
    }

    /// Takes `key` if it has one of `values`, which describe what Calve does anyway. Fails on any
    /// other value.
    pub fn allow(&mut self, key: &str, values: &[&str]) -> Result<()> {
        self.read(key, &values.join(" or "), |text| values.contains(&text).then_some(())).map(drop)
    }

    /// Takes every option whose key passes `is_wanted`.
    pub fn take_all(&mut self, is_wanted: impl Fn(&str) -> bool) -> BTreeMap<String, String> {
        self.remaining.extract_if(.., |key, _| is_wanted(key)).collect()
    }

    /// Fails if any option has not been taken. `what` names the kind of option in the error.
    pub fn finish(&self, what: &str) -> Result<()> {
        match self.remaining.keys().min_by_key(|key| self.at(key)) {
            Some(key) => Err(refusal(self.at(key), format!("{what} '{key}'"))),
            None => Ok(()),
        }
    }
}

impl Cursor {
    /// Parses a key or a value. Spark allows both without quotes.
    pub(super) fn parse_option_word(&mut self) -> Result<String> {
        if let Token::Number(digits, _) = self.peek(0).token.clone() {
            self.next();
            return Ok(digits);
        }
        self.parse_name().map(|name| name.to_string())
    }

    pub(super) fn parse_option(&mut self, options: &mut Options) -> Result<()> {
        let at = self.at();
        let key = self.parse_option_word()?;
        self.eat("=");
        options.insert(key, self.parse_option_word()?, at)
    }

    pub(super) fn parse_options(&mut self, options: &mut Options) -> Result<()> {
        self.parse_list(|cursor| cursor.parse_option(options)).map(drop)
    }

    /// Parses the options that a hint after a table's name sets.
    pub(super) fn parse_hint(&mut self) -> Result<Options> {
        let mut options = Options::default();
        if self.eat(&format!("( {OPTIONS_MARKER} ,")) {
            self.parse_separated(",", |cursor| cursor.parse_option(&mut options))?;
            self.expect(")")?;
        }
        Ok(options)
    }
}
