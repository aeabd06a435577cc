//! Column types, as Flink, Spark and Iceberg spell them.

use calve_core::iceberg::spec::{ListType, MapType, NestedField, PrimitiveType, StructType, Type};
use calve_core::schema::MAX_NESTING;
use calve_core::syntax::{format_type, parse_schema};
use calve_core::{Error, Result};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::error::{Place, mistake};

/// Returns the type that `text` names, if it names a type.
pub(crate) fn parse_type(text: &str) -> Option<Type> {
    let mut cursor = Cursor::from_template(text).ok()?;
    cursor.parse_data_type(0).ok().filter(|_| cursor.is_done())
}

fn first_field(schema: &str) -> Result<NestedField> {
    Ok(NestedField::clone(&parse_schema(schema)?.as_struct().fields()[0]))
}

impl Cursor {
    /// Parses the type of the column called `name`, and the constraints, comment and default after
    /// it.
    pub(super) fn parse_field(&mut self, name: &str, depth: usize) -> Result<NestedField> {
        self.eat(":");
        let mut field = NestedField::optional(0, name, self.parse_data_type(depth)?);
        while !self.has_pending_angle {
            if self.eat("not null") {
                field.required = true;
            } else if self.eat("comment")
                || matches!(self.peek(0).token, Token::SingleQuotedString(_))
            {
                field.doc = Some(self.parse_text()?);
            } else if self.eat("default") {
                let at = self.at();
                let value = self.with_parser(|parser| parser.parse_subexpr(u8::MAX))?;
                let text = format!("c {} default {value}", format_type(&field.field_type));
                field.write_default = first_field(&text).placed(at)?.write_default;
            } else if !self.eat("null") {
                break;
            }
        }
        Ok(field)
    }

    pub(super) fn parse_data_type(&mut self, depth: usize) -> Result<Type> {
        if depth > MAX_NESTING {
            return Err(mistake(self.at(), "the type is nested too deeply"));
        }
        let member = |cursor: &mut Self| {
            let name = cursor.parse_ident()?.value;
            cursor.parse_field(&name, depth + 1).map(Into::into)
        };
        let ty = if self.eat("row") && self.is_next("(") {
            return Ok(Type::Struct(StructType::new(self.parse_list(member)?)));
        } else if self.eat_any(&["struct <", "<"]) {
            Type::Struct(StructType::new(self.parse_separated(",", member)?))
        } else if self.eat_any(&["array <", "list <"]) {
            Type::List(ListType::new(self.parse_field("element", depth + 1)?.into()))
        } else if self.eat("map <") {
            let key = NestedField { required: true, ..self.parse_field("key", depth + 1)? };
            self.expect(",")?;
            Type::Map(MapType::new(key.into(), self.parse_field("value", depth + 1)?.into()))
        } else {
            return self.parse_primitive().map(Type::Primitive);
        };
        if !std::mem::take(&mut self.has_pending_angle) && !self.eat(">") {
            self.has_pending_angle = self.eat(">>");
            if !self.has_pending_angle {
                return Err(self.expected(">"));
            }
        }
        Ok(ty)
    }

    fn parse_primitive(&mut self) -> Result<PrimitiveType> {
        use PrimitiveType as T;
        let Token::Word(word) = self.peek(0).token.clone() else {
            return Err(self.expected("a type"));
        };
        let at = self.next().span.start;
        let name = word.value.to_lowercase();
        self.eat_any(&["precision", "varying"]);
        let mut numbers = Vec::new();
        if self.is_next("(") {
            numbers =
                self.parse_list(|cursor| cursor.with_parser(|parser| parser.parse_literal_uint()))?;
        }
        let unknown = || {
            let message = format!("there is no type {} in Iceberg", word.value);
            Error::unsupported(message).placed(at)
        };
        Ok(match (name.as_str(), &numbers[..]) {
            ("timestamp" | "timestamp_ltz" | "timestamp_ntz", [] | [0..=9]) => {
                let has_zone = self.eat_any(&["with local time zone", "with time zone"])
                    || (!self.eat("without time zone") && name == "timestamp" && self.is_spark)
                    || name == "timestamp_ltz";
                match (has_zone, numbers.first().is_some_and(|digits| *digits > 6)) {
                    (false, false) => T::Timestamp,
                    (true, false) => T::Timestamptz,
                    (false, true) => T::TimestampNs,
                    (true, true) => T::TimestamptzNs,
                }
            }
            ("time", [0..=6]) => T::Time,
            ("byte" | "short", []) => T::Int,
            ("varchar" | "char" | "character", [] | [_]) => T::String,
            ("varbinary", [_]) => T::Binary,
            ("decimal" | "dec" | "numeric", []) => T::Decimal { precision: 10, scale: 0 },
            (name, numbers) => {
                let name = match (name, numbers) {
                    ("binary", [_]) => "fixed",
                    ("dec", _) => "decimal",
                    _ => name,
                };
                let numbers = Vec::from_iter(numbers.iter().map(u64::to_string)).join(",");
                let text = format!("c {name}({numbers})").replace("()", "");
                let field = match first_field(&text) {
                    Err(error) if ["fixed", "decimal", "numeric"].contains(&name) => {
                        return Err(error.placed(at));
                    }
                    field => field.map_err(|_| unknown())?,
                };
                field.field_type.as_primitive_type().cloned().ok_or_else(unknown)?
            }
        })
    }
}
