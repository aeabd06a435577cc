//! Turns a filter on rows into one on partition values.
//!
//! The projection is inclusive: the partition of a matching row always matches.

use iceberg::spec::{PartitionSpec, PrimitiveType, Transform};

use super::{ALWAYS, Bounds, Filter, Node, Test};
use crate::manifest::ManifestFile;
use crate::partition::result_type;
use crate::transform::{apply, prefix_len};
use crate::{Partition, Value};

/// A [`Filter`] projected onto the partition values of one partition spec.
#[derive(Clone, Debug)]
pub struct PartitionFilter(
    /// The ids in this tree are indices into the partition tuple, not field ids.
    pub(super) Node,
);

impl Filter {
    /// Projects the filter onto the partition values of `spec`.
    pub fn project(&self, spec: &PartitionSpec) -> PartitionFilter {
        PartitionFilter(project(&self.0, spec))
    }
}

impl PartitionFilter {
    /// False if no row of this partition can match.
    pub fn may_match(&self, partition: &Partition) -> bool {
        self.0.may_match(&|index, _| Bounds::in_partition(partition, index))
    }

    /// False if the manifest's summaries show that none of its files can hold a match.
    pub fn may_match_manifest(&self, manifest: &ManifestFile) -> bool {
        self.0.may_match(&|index, ty| manifest.bounds(index, ty))
    }
}

fn project(node: &Node, spec: &PartitionSpec) -> Node {
    let each = |parts: &[Node]| parts.iter().map(|part| project(part, spec)).collect();
    match node {
        Node::All(parts) => Node::All(each(parts)),
        Node::Any(parts) => Node::Any(each(parts)),
        Node::Leaf { ty: None, .. } => ALWAYS,
        Node::Leaf { id, ty: Some(ty), test } => {
            let fields = spec.fields().iter().zip(0..).filter(|(field, _)| field.source_id == *id);
            let tests = fields.filter_map(|(field, index)| {
                let tests = [project_test(test, field.transform, ty)?]
                    .into_iter()
                    .chain(wraparound_test(test, field.transform, ty));
                let ty = Some(result_type(field.transform, ty));
                Some(Node::Any(
                    tests.map(|test| Node::Leaf { id: index, ty: ty.clone(), test }).collect(),
                ))
            });
            Node::All(tests.collect())
        }
    }
}

fn project_test(test: &Test, transform: Transform, ty: &PrimitiveType) -> Option<Test> {
    let image = |value: &Value<'static>| apply(transform, ty, value.clone());
    let is_time =
        matches!(transform, Transform::Year | Transform::Month | Transform::Day | Transform::Hour);
    // Java before 0.11 put times before 1970 one partition too late, and those files still exist.
    let late = |value: Value<'static>| match value {
        Value::Int(unit) if is_time && unit < 0 => Value::Int(unit + 1),
        other => other,
    };
    Some(match (transform, test) {
        (Transform::Void | Transform::Unknown, _) => return None,
        (Transform::Identity, _) | (_, Test::IsNull | Test::NotNull) => test.clone(),
        (_, Test::In { values, negated: false }) => {
            let images: Vec<_> = values.iter().map(image).collect::<Option<_>>()?;
            Test::among(images.iter().cloned().map(late).chain(images.clone()).collect(), false)
        }
        (Transform::Bucket(_), _) => return None,
        (Transform::Truncate(_), Test::Above { limit, .. })
            if image(limit)?.total_cmp(limit).is_gt() =>
        {
            return None;
        }
        (_, Test::Below { limit, inclusive }) => {
            Test::Below { limit: late(image(&nearest(limit, *inclusive, -1))?), inclusive: true }
        }
        (_, Test::Above { limit, inclusive }) => {
            Test::Above { limit: image(&nearest(limit, *inclusive, 1))?, inclusive: true }
        }
        (Transform::Truncate(width), Test::StartsWith { prefix, negated: false }) => {
            let end = prefix_len(prefix, width as usize, *ty == PrimitiveType::String);
            Test::StartsWith { prefix: prefix[..end].to_vec(), negated: false }
        }
        _ => return None,
    })
}

/// At the very bottom of its range, a truncated integer wraps to the top. Returns a test for those
/// partitions, which hold the smallest values, also where the column was promoted from int to long.
fn wraparound_test(test: &Test, transform: Transform, ty: &PrimitiveType) -> Option<Test> {
    let (Transform::Truncate(_), PrimitiveType::Int | PrimitiveType::Long, Test::Below { .. }) =
        (transform, ty, test)
    else {
        return None;
    };
    let bottoms = [(PrimitiveType::Int, i32::MIN.into()), (PrimitiveType::Long, i64::MIN)];
    Some(Test::among(
        bottoms.iter().filter_map(|(ty, least)| apply(transform, ty, Value::Int(*least))).collect(),
        false,
    ))
}

/// Returns the value closest to `limit` that a comparison accepts. Only an exclusive integer limit
/// moves, by `step`.
fn nearest(limit: &Value<'static>, inclusive: bool, step: i64) -> Value<'static> {
    match limit {
        Value::Int(v) if !inclusive => Value::Int(v.saturating_add(step)),
        _ => limit.clone(),
    }
}
