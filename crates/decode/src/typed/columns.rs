//! The columns that a writer's types become in a table.

use std::borrow::Cow;
use std::sync::Arc;

use calve_core::iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, StructType, Type,
};
use calve_core::schema::{MAX_COLUMNS, MAX_NESTING, children, find_field};

use super::{Field, Kind, Record, TypeId, Value, WriterSchema};
use crate::Options;
use crate::plan::join;

/// How often a recursive type is a struct along one path. Below that it is a string of JSON.
const RECURSION_DEPTH: usize = 3;

/// The column for a message that is not a record.
pub(super) const VALUE_COLUMN: &str = "value";

/// The comment by which a column is known to hold a field of a Protobuf message.
fn comment(record: &Record, field: &Field) -> Option<String> {
    field.number.map(|number| format!("{}{number}", comment_prefix(record)))
}

fn comment_prefix(record: &Record) -> String {
    format!("{} field ", record.full_name)
}

/// The name of the column for `field`, among the `existing` columns or as a new one.
pub(super) fn column_name<'a>(
    record: &Record,
    field: &'a Field,
    existing: &'a [NestedFieldRef],
) -> Cow<'a, str> {
    let Some(number) = field.number else { return field.name.as_str().into() };
    let own = comment(record, field);
    if let Some(column) = existing.iter().find(|column| column.doc == own) {
        return column.name.as_str().into();
    }
    let comment = find(existing, &field.name).and_then(|column| column.doc.as_deref());
    match comment.is_some_and(|comment| comment.starts_with(&comment_prefix(record))) {
        true => format!("{}_{number}", field.name).into(),
        false => field.name.as_str().into(),
    }
}

pub(super) fn find<'a>(columns: &'a [NestedFieldRef], name: &str) -> Option<&'a NestedFieldRef> {
    find_field(columns.iter().map(|column| column.name.as_str()), name).map(|at| &columns[at])
}

/// The column for one `branch` of a union, among the `existing` members of a struct.
pub(super) fn branch_column<'a>(
    schema: &WriterSchema,
    branch: &Field,
    existing: &'a [NestedFieldRef],
) -> Option<&'a NestedFieldRef> {
    let is_alike = |column: &NestedField| {
        column.field_type.is_primitive() != schema.kind(branch.ty).is_nested()
    };
    find(existing, &branch.name).filter(|column| column.name == branch.name || is_alike(column))
}

/// The branch of `union` whose own fields are the `existing` members, since it was once the only one.
pub(super) fn first_branch(
    schema: &WriterSchema,
    union: &Record,
    existing: &[NestedFieldRef],
) -> Option<TypeId> {
    let taken =
        Vec::from_iter(union.fields.iter().filter_map(|it| branch_column(schema, it, existing)));
    let has_column =
        |field: &Field| find(existing, &field.name).is_some_and(|it| !taken.contains(&it));
    let is_first = |branch: &&Field| match schema.kind(branch.ty) {
        Kind::Record(record) => {
            branch_column(schema, branch, existing).is_none()
                && record.fields.iter().any(has_column)
        }
        _ => false,
    };
    union.fields.iter().find(is_first).map(|branch| branch.ty)
}

/// The member for all of `record`, if the `existing` members are the branches of a union that has
/// come to have this record.
pub(super) fn namesake<'a>(
    record: &Record,
    existing: &'a [NestedFieldRef],
) -> Option<&'a NestedFieldRef> {
    let has_column = |field| find(existing, &column_name(record, field, existing)).is_some();
    find(existing, record.short_name())
        .filter(|it| it.field_type.is_struct() && !record.fields.iter().any(has_column))
}

struct Expansion<'a> {
    schema: &'a WriterSchema,
    has_nanos: bool,
    max_repeats: usize,
    max_depth: usize,
    /// The types that enclose the current one.
    path: Vec<TypeId>,
    count: usize,
}

impl Value<'_> {
    /// The columns for rows of this value's type, in a table that has the `existing` columns. All
    /// are optional, since a later schema may make any field so.
    pub fn columns(&self, existing: &[NestedFieldRef], options: &Options) -> Vec<NestedFieldRef> {
        // Types that refer to each other grow exponentially, and then become JSON sooner.
        let by_repeats = (1..=RECURSION_DEPTH).rev().map(|repeats| (repeats, MAX_NESTING - 2));
        let mut columns = Vec::new();
        for (max_repeats, max_depth) in by_repeats.chain([8, 4, 2, 1].map(|depth| (1, depth))) {
            let (schema, has_nanos) = (self.schema, options.has_nanosecond_types);
            let path = vec![self.ty];
            let mut all = Expansion { schema, has_nanos, max_repeats, max_depth, path, count: 0 };
            columns = match self.record() {
                Some(record) => all.fields(record, existing),
                None => all.fields(&Record::of_one(VALUE_COLUMN, self.ty), existing),
            };
            if all.count <= MAX_COLUMNS / 2 {
                break;
            }
        }
        with_stated_types(&columns, options)
    }
}

impl Record {
    pub(super) fn of_one(name: &str, ty: TypeId) -> Self {
        Self { fields: vec![Field::new(name, ty)], ..Self::default() }
    }
}

impl Expansion<'_> {
    fn fields(&mut self, record: &Record, existing: &[NestedFieldRef]) -> Vec<NestedFieldRef> {
        let column = |field| {
            let name = column_name(record, field, existing);
            let ty = self.column_type(field.ty, find(existing, &name));
            let doc = comment(record, field);
            Arc::new(NestedField { doc, ..NestedField::optional(0, name, ty) })
        };
        record.fields.iter().map(column).collect()
    }

    fn column_type(&mut self, ty: TypeId, existing: Option<&NestedFieldRef>) -> Type {
        use PrimitiveType as T;
        self.count += 1;
        Type::Primitive(match self.schema.kind(ty) {
            Kind::Boolean => T::Boolean,
            Kind::Int => T::Int,
            Kind::Long => T::Long,
            Kind::UnsignedLong => T::Decimal { precision: 20, scale: 0 },
            Kind::Float => T::Float,
            Kind::Double => T::Double,
            Kind::Untyped | Kind::String | Kind::Enum(_) => T::String,
            Kind::Bytes | Kind::Fixed(0) => T::Binary,
            Kind::Fixed(len) => T::Fixed(*len as u64),
            Kind::Uuid => T::Uuid,
            Kind::Decimal(ty) | Kind::Record(Record { decimal: Some(ty), .. }) => ty.clone(),
            Kind::Date => T::Date,
            Kind::Time(_) => T::Time,
            Kind::Timestamp { unit, has_zone } => match (*unit == 0 && self.has_nanos, has_zone) {
                (false, false) => T::Timestamp,
                (false, true) => T::Timestamptz,
                (true, false) => T::TimestampNs,
                (true, true) => T::TimestamptzNs,
            },
            kind => {
                let repeats = self.path.iter().filter(|outer| **outer == ty).count();
                let is_record = matches!(kind, Kind::Record(_));
                if (is_record && repeats >= self.max_repeats)
                    || self.path.len() >= self.max_depth
                    || self.count > MAX_COLUMNS
                {
                    return T::String.into();
                }
                let inner = existing.map(|column| children(&column.field_type)).unwrap_or_default();
                self.path.push(ty);
                let nested = self.nested_type(ty, &inner);
                self.path.pop();
                return nested.unwrap_or(T::String.into());
            }
        })
    }

    /// Returns `None` if the values are kept as text.
    fn nested_type(&mut self, ty: TypeId, existing: &[NestedFieldRef]) -> Option<Type> {
        let schema = self.schema;
        let fields = match schema.kind(ty) {
            Kind::List(item) => {
                let element = self.column_type(*item, existing.first());
                return Some(Type::List(ListType::new(
                    NestedField::list_element(0, element, false).into(),
                )));
            }
            Kind::Map(key, value) => {
                let key = Some(self.column_type(*key, None)).filter(Type::is_primitive);
                let value = self.column_type(*value, existing.get(1));
                return Some(Type::Map(MapType::optional(
                    0,
                    key.unwrap_or(PrimitiveType::String.into()),
                    0,
                    value,
                )));
            }
            Kind::Union(union) if !union.fields.iter().any(|it| schema.kind(it.ty).is_nested()) => {
                return None;
            }
            Kind::Union(union)
                if let Some(first) = first_branch(schema, union, existing)
                    && let Kind::Record(record) = schema.kind(first) =>
            {
                let mut others = union.clone();
                others.fields.retain(|branch| branch.ty != first);
                [self.fields(record, existing), self.fields(&others, existing)].concat()
            }
            Kind::Record(record) if namesake(record, existing).is_some() => {
                self.fields(&Record::of_one(record.short_name(), ty), existing)
            }
            Kind::Record(record) | Kind::Union(record) => self.fields(record, existing),
            _ => return None,
        };
        (!fields.is_empty()).then(|| Type::Struct(StructType::new(fields)))
    }
}

/// `fields`, with the types that `options` state for some of them.
pub fn with_stated_types(fields: &[NestedFieldRef], options: &Options) -> Vec<NestedFieldRef> {
    retype(fields, "", options)
}

fn retype(fields: &[NestedFieldRef], parent: &str, options: &Options) -> Vec<NestedFieldRef> {
    if options.column_types.is_empty() {
        return fields.to_vec();
    }
    let retyped = |field: &NestedFieldRef| {
        let path = join(parent, &field.name);
        let ty = match (options.stated_type(&path), &*field.field_type) {
            (Some(ty), _) => ty.clone(),
            (None, ty) => {
                calve_core::schema::with_children(ty, retype(&children(ty), &path, options))
            }
        };
        Arc::new(NestedField { field_type: Box::new(ty), ..NestedField::clone(field) })
    };
    fields.iter().map(retyped).collect()
}
