//! Says in words which bound lets a filter skip a manifest, a partition or a file.

use iceberg::spec::{PartitionSpec, PrimitiveType, Schema, Transform};

use super::{Bounds, Filter, Node, PartitionFilter, Test};
use crate::manifest::{DataFile, ManifestFile};
use crate::partition::format_partition_value;
use crate::{Partition, Value};

/// The most values of an `IN` that are spelled out.
const MAX_LISTED_VALUES: usize = 5;

/// Looks up the column or partition field name of an id, and the transform that made its values.
type Naming<'a> = dyn Fn(i32) -> Option<(&'a str, Transform)> + 'a;

impl Filter {
    /// Why [`may_match_file`](Self::may_match_file) is false, if it is.
    pub fn why_not_file(&self, file: &DataFile, schema: &Schema) -> Option<String> {
        let name = |id| Some((schema.name_by_field_id(id)?, Transform::Identity));
        self.0.why_not(&|id, ty| file.metrics.bounds(id, ty), &name)
    }
}

impl PartitionFilter {
    /// Why [`may_match`](Self::may_match) is false, if it is.
    pub fn why_not(&self, partition: &Partition, spec: &PartitionSpec) -> Option<String> {
        self.0.why_not(&|index, _| Bounds::in_partition(partition, index), &|index| {
            field_of(spec, index)
        })
    }

    /// Why [`may_match_manifest`](Self::may_match_manifest) is false, if it is.
    pub fn why_not_manifest(
        &self,
        manifest: &ManifestFile,
        spec: &PartitionSpec,
    ) -> Option<String> {
        self.0.why_not(&|index, ty| manifest.bounds(index, ty), &|index| field_of(spec, index))
    }
}

fn field_of(spec: &PartitionSpec, index: i32) -> Option<(&str, Transform)> {
    spec.fields().get(index as usize).map(|field| (field.name.as_str(), field.transform))
}

impl Node {
    fn why_not<'a>(
        &self,
        bounds: &dyn Fn(i32, &PrimitiveType) -> Bounds<'a>,
        naming: &Naming<'_>,
    ) -> Option<String> {
        match self {
            Node::All(parts) => parts.iter().find_map(|part| part.why_not(bounds, naming)),
            Node::Any(parts) if parts.is_empty() => Some("the filter is never true".to_owned()),
            Node::Any(parts) => {
                let reasons = parts.iter().map(|part| part.why_not(bounds, naming));
                Some(reasons.collect::<Option<Vec<_>>>()?.join("; "))
            }
            Node::Leaf { id, ty, test } => {
                let ty = ty.as_ref()?;
                let found = Some(bounds(*id, ty)).filter(|found| !found.may_satisfy(test))?;
                let (name, transform) = naming(*id).unwrap_or(("a column", Transform::Identity));
                let show = |value: &Value<'_>| literal(transform, value, ty);
                let found = match test {
                    Test::IsNull => "never null".to_owned(),
                    _ => found.describe(&show),
                };
                Some(format!("{name} {}, but it is {found}", test.describe(&show)))
            }
        }
    }
}

pub(crate) fn literal(transform: Transform, value: &Value<'_>, ty: &PrimitiveType) -> String {
    let text = format_partition_value(transform, value, ty);
    if *ty == PrimitiveType::String { format!("'{}'", text.replace('\'', "''")) } else { text }
}

impl Test {
    fn describe(&self, show: &dyn Fn(&Value<'_>) -> String) -> String {
        let or = |is_so: &bool, text: &'static str| if *is_so { text } else { "" };
        match self {
            Test::IsNull => "is null".to_owned(),
            Test::NotNull => "is not null".to_owned(),
            Test::Below { limit, inclusive } => format!("<{} {}", or(inclusive, "="), show(limit)),
            Test::Above { limit, inclusive } => format!(">{} {}", or(inclusive, "="), show(limit)),
            Test::In { values, negated } => {
                let mut texts = Vec::from_iter(values.iter().map(show));
                texts.dedup();
                if texts.len() > MAX_LISTED_VALUES {
                    texts.splice(MAX_LISTED_VALUES.., ["…".to_owned()]);
                }
                match &texts[..] {
                    [only] => format!("{}= {only}", or(negated, "!")),
                    _ => format!("{}in ({})", or(negated, "not "), texts.join(", ")),
                }
            }
            Test::StartsWith { prefix, negated } => {
                let pattern = Value::Bytes([prefix, &b"%"[..]].concat().into());
                format!("{}like {}", or(negated, "not "), show(&pattern))
            }
        }
    }
}

impl Bounds<'_> {
    /// Describes the values in words that can follow "it is".
    pub(crate) fn describe(&self, show: &dyn Fn(&Value<'_>) -> String) -> String {
        if !self.may_have_value {
            return match (self.may_have_null, self.may_have_nan) {
                (true, true) => "null or NaN",
                (false, true) => "NaN",
                _ => "null",
            }
            .to_owned();
        }
        match (self.lower.as_ref().map(show), self.upper.as_ref().map(show)) {
            (Some(lower), Some(upper)) if lower == upper => lower,
            (Some(lower), Some(upper)) => format!("{lower} to {upper}"),
            (Some(lower), None) => format!("at least {lower}"),
            (None, Some(upper)) => format!("at most {upper}"),
            (None, None) => "anything".to_owned(),
        }
    }
}
