//! The metrics mode of each column, from the `write.metadata.metrics.*` properties.

use std::str::FromStr;

use iceberg::spec::{Schema, SortOrder};

use crate::Result;
use crate::properties::Properties;

/// Which metrics a manifest records for a column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MetricsMode {
    None,
    Counts,
    /// Counts, and bounds of at most this many characters or bytes.
    Bounds(usize),
}

impl FromStr for MetricsMode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let length = || text.strip_prefix("truncate(")?.strip_suffix(')')?.parse().ok();
        match text {
            "none" => Ok(Self::None),
            "counts" => Ok(Self::Counts),
            "full" => Ok(Self::Bounds(usize::MAX)),
            _ => length()
                .filter(|n| *n > 0)
                .map(Self::Bounds)
                .ok_or("use none, counts, truncate(N) or full"),
        }
    }
}

impl MetricsMode {
    /// The mode of field `id`, which is at `position` among the primitive fields of `schema`.
    pub fn for_field(
        id: i32,
        position: usize,
        schema: &Schema,
        order: &SortOrder,
        properties: &Properties,
    ) -> Result<Self> {
        let name = schema.name_by_field_id(id).unwrap_or_default();
        let is_sorted =
            order.fields.iter().any(|f| f.source_id == id && f.transform.preserves_order());
        const DEFAULT_MODE: MetricsMode = MetricsMode::Bounds(16);
        let inferred =
            properties.parse("write.metadata.metrics.max-inferred-column-defaults", 100)?;
        let default = if position < inferred { DEFAULT_MODE } else { MetricsMode::None };
        let default = match properties.parse("write.metadata.metrics.default", default)? {
            MetricsMode::None | MetricsMode::Counts if is_sorted => DEFAULT_MODE,
            mode => mode,
        };
        properties.parse(&format!("write.metadata.metrics.column.{name}"), default)
    }
}
