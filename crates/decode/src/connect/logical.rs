//! The logical types of Kafka Connect and Debezium, which a name on a plain type stands for.

use calve_core::iceberg::spec::PrimitiveType;
use serde_json::Value as Json;

use crate::typed::Kind;

/// The name and the parameters that Kafka Connect has given a type.
pub(crate) struct Annotation<'a> {
    name: &'a str,
    parameters: &'a Json,
}

/// A number, which a schema may have in quotes.
pub(crate) fn integer(value: &Json) -> Option<i32> {
    value.as_str().map_or_else(|| value.as_i64()?.try_into().ok(), |text| text.parse().ok())
}

/// The column for records of this name, if each is a decimal with a scale of its own. No one decimal
/// type holds all such values.
pub(crate) fn variable_decimal(name: &str) -> Option<PrimitiveType> {
    name.ends_with(".VariableScaleDecimal").then_some(PrimitiveType::String)
}

impl<'a> Annotation<'a> {
    pub fn new(name: &'a Json, parameters: &'a Json) -> Self {
        Self { name: name.as_str().unwrap_or_default(), parameters }
    }

    pub fn is_decimal(&self) -> bool {
        self.name == "org.apache.kafka.connect.data.Decimal"
    }

    /// The precision, if it is stated, and the scale.
    pub fn decimal(&self) -> Option<(Option<i32>, i32)> {
        let scale = integer(&self.parameters["scale"]).filter(|_| self.is_decimal())?;
        Some((integer(&self.parameters["connect.decimal.precision"]), scale))
    }

    /// What the name makes of a `plain` type, other than a decimal. Connect's own timestamp is an
    /// instant, but Debezium puts a wall-clock time in it.
    pub fn kind(&self, plain: &Kind, is_debezium: bool) -> Option<Kind> {
        let wall_clock = |unit| Kind::Timestamp { unit, has_zone: false };
        if let ("org.apache.kafka.connect.data.Timestamp", Kind::Long) = (self.name, plain) {
            return Some(Kind::Timestamp { unit: 6, has_zone: !is_debezium });
        }
        let prefixes = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];
        Some(match (prefixes.iter().find_map(|prefix| self.name.strip_prefix(prefix))?, plain) {
            ("Date", Kind::Int) | ("IsoDate", Kind::String) => Kind::Date,
            ("Time", Kind::Int | Kind::Long) => Kind::Time(6),
            ("MicroTime", Kind::Long) | ("ZonedTime" | "IsoTime", Kind::String) => Kind::Time(3),
            ("NanoTime", Kind::Long) => Kind::Time(0),
            ("Timestamp", Kind::Long) => wall_clock(6),
            ("MicroTimestamp", Kind::Long) | ("IsoTimestamp", Kind::String) => wall_clock(3),
            ("NanoTimestamp", Kind::Long) => wall_clock(0),
            ("ZonedTimestamp", Kind::String) => Kind::Timestamp { unit: 3, has_zone: true },
            ("Uuid", Kind::String) => Kind::Uuid,
            _ => return None,
        })
    }
}
