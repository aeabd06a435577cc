//! Filters bound to a schema: which rows match, and which files cannot hold one.
//!
//! Nulls follow SQL: they match `IS NULL` and nothing else. NaN equals itself and is greater than
//! every number, as in Spark and DuckDB.

mod bounds;
mod project;
mod reason;

use arrow_array::{Array, BooleanArray, RecordBatch};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use iceberg::expr::{Predicate, PredicateOperator as Op, Reference};
use iceberg::spec::{Datum, PartitionSpec, PrimitiveType, Schema, Transform};

pub(crate) use bounds::Bounds;
pub use project::PartitionFilter;
pub(crate) use reason::literal;

use crate::error::refused;
use crate::manifest::DataFile;
use crate::schema::FieldPath;
use crate::value::{self, Value};
use crate::{Error, Result};

/// A condition on rows, with its columns resolved to field ids.
#[derive(Clone, Debug)]
pub struct Filter(Node);

/// A node of the predicate tree. There is no `Not`, because negation is pushed into the leaf tests.
#[derive(Clone, Debug)]
enum Node {
    All(Vec<Node>),
    Any(Vec<Node>),
    /// The type is `None` for a nested field, which can be tested only for null.
    Leaf {
        id: i32,
        ty: Option<PrimitiveType>,
        test: Test,
    },
}

const ALWAYS: Node = Node::All(Vec::new());
const NEVER: Node = Node::Any(Vec::new());

#[derive(Clone, Debug)]
enum Test {
    IsNull,
    NotNull,
    Below {
        limit: Value<'static>,
        inclusive: bool,
    },
    Above {
        limit: Value<'static>,
        inclusive: bool,
    },
    /// The values are sorted.
    In {
        values: Vec<Value<'static>>,
        negated: bool,
    },
    StartsWith {
        prefix: Vec<u8>,
        negated: bool,
    },
}

impl Test {
    fn among(mut values: Vec<Value<'static>>, negated: bool) -> Self {
        values.sort_by(Value::sql_cmp);
        Test::In { values, negated }
    }

    /// Returns the negated test, which passes exactly the values that this test fails.
    fn negate(&self) -> Self {
        match self.clone() {
            Test::IsNull => Test::NotNull,
            Test::NotNull => Test::IsNull,
            Test::Below { limit, inclusive } => Test::Above { limit, inclusive: !inclusive },
            Test::Above { limit, inclusive } => Test::Below { limit, inclusive: !inclusive },
            Test::In { values, negated } => Test::In { values, negated: !negated },
            Test::StartsWith { prefix, negated } => Test::StartsWith { prefix, negated: !negated },
        }
    }

    #[inline]
    fn accepts(&self, value: &Value<'_>) -> bool {
        match self {
            Test::IsNull => false,
            Test::NotNull => true,
            Test::Below { limit, inclusive } => (value.sql_cmp(limit) as i8) < i8::from(*inclusive),
            Test::Above { limit, inclusive } => (limit.sql_cmp(value) as i8) < i8::from(*inclusive),
            Test::In { values, negated } => {
                values.binary_search_by(|known| known.sql_cmp(value)).is_ok() != *negated
            }
            Test::StartsWith { prefix, negated } => {
                matches!(value, Value::Bytes(bytes) if bytes.starts_with(prefix)) != *negated
            }
        }
    }
}

impl Default for Filter {
    /// The filter that every row passes.
    fn default() -> Self {
        Self(ALWAYS)
    }
}

impl Filter {
    /// Resolves the names in `predicate` against `schema`.
    pub fn bind(predicate: &Predicate, schema: &Schema) -> Result<Self> {
        bind(predicate, schema, false).map(Self)
    }

    /// Returns a filter for the rows whose integer field `id` is within an inclusive range.
    pub(crate) fn between(id: i32, ty: &PrimitiveType, (least, greatest): (i64, i64)) -> Self {
        let tests = [
            Test::Above { limit: Value::Int(least), inclusive: true },
            Test::Below { limit: Value::Int(greatest), inclusive: true },
        ];
        Self(Node::All(tests.map(|test| Node::Leaf { id, ty: Some(ty.clone()), test }).into()))
    }

    /// Returns a filter for the rows that pass both filters.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        if self.is_empty() { other } else { Self(Node::All(vec![self.0, other.0])) }
    }

    /// Whether this is the filter that every row passes.
    pub fn is_empty(&self) -> bool {
        matches!(&self.0, Node::All(parts) if parts.is_empty())
    }

    /// The positions of the top-level columns of `schema` that the filter reads.
    pub fn columns(&self, schema: &Schema) -> Vec<usize> {
        let mut columns = Vec::new();
        let mut pending = vec![&self.0];
        while let Some(node) = pending.pop() {
            match node {
                Node::All(parts) | Node::Any(parts) => pending.extend(parts),
                Node::Leaf { id, .. } => {
                    columns.extend(FieldPath::find(schema.as_struct(), *id).map(|p| p.root()));
                }
            }
        }
        columns
    }

    /// Which rows of `batch`, whose columns are those of `schema`, match.
    pub fn matches(&self, batch: &RecordBatch, schema: &Schema) -> Result<BooleanArray> {
        self.0.matches(batch, schema).map(BooleanArray::from)
    }

    /// False if the file's column metrics show that none of its rows match.
    pub fn may_match_file(&self, file: &DataFile) -> bool {
        self.may_match(&|id, ty| file.metrics.bounds(id, ty))
    }

    /// True if the metrics or the partition of `file`, whose spec is `spec`, show that all its rows
    /// match.
    pub fn must_match_file(&self, file: &DataFile, spec: &PartitionSpec) -> bool {
        self.0.must_match(&|id, ty| {
            let mut fields = spec.fields().iter();
            match fields.position(|f| (f.source_id, f.transform) == (id, Transform::Identity)) {
                Some(index) => Bounds::in_partition(&file.partition, index as i32),
                None => file.metrics.bounds(id, ty),
            }
        })
    }

    pub(crate) fn may_match<'a>(&self, bounds: &dyn Fn(i32, &PrimitiveType) -> Bounds<'a>) -> bool {
        self.0.may_match(bounds)
    }
}

impl Node {
    fn matches(&self, batch: &RecordBatch, schema: &Schema) -> Result<BooleanBuffer> {
        let rows = batch.num_rows();
        match self {
            Node::All(parts) => parts.iter().try_fold(BooleanBuffer::new_set(rows), |all, part| {
                Ok(&all & &part.matches(batch, schema)?)
            }),
            Node::Any(parts) => {
                parts.iter().try_fold(BooleanBuffer::new_unset(rows), |any, part| {
                    Ok(&any | &part.matches(batch, schema)?)
                })
            }
            Node::Leaf { id, test, .. } => {
                let path = FieldPath::find(schema.as_struct(), *id)
                    .ok_or_else(|| Error::invalid(format!("the rows lack field {id}")))?;
                let array = path.values(batch)?;
                if let Test::IsNull | Test::NotNull = test {
                    let wanted = matches!(test, Test::IsNull);
                    return Ok(BooleanBuffer::collect_bool(rows, |i| array.is_null(i) == wanted));
                }
                let mut matches = BooleanBufferBuilder::new(rows);
                value::for_each(&array, |v| matches.append(v.is_some_and(|v| test.accepts(&v))))?;
                Ok(matches.finish())
            }
        }
    }

    fn may_match<'a>(&self, bounds: &dyn Fn(i32, &PrimitiveType) -> Bounds<'a>) -> bool {
        match self {
            Node::All(parts) => parts.iter().all(|part| part.may_match(bounds)),
            Node::Any(parts) => parts.iter().any(|part| part.may_match(bounds)),
            Node::Leaf { id, ty, test } => {
                ty.as_ref().is_none_or(|ty| bounds(*id, ty).may_satisfy(test))
            }
        }
    }

    fn must_match<'a>(&self, bounds: &dyn Fn(i32, &PrimitiveType) -> Bounds<'a>) -> bool {
        match self {
            Node::All(parts) => parts.iter().all(|part| part.must_match(bounds)),
            Node::Any(parts) => parts.iter().any(|part| part.must_match(bounds)),
            Node::Leaf { id, ty, test } => ty.as_ref().is_some_and(|ty| {
                let bounds = bounds(*id, ty);
                !bounds.may_satisfy(&test.negate())
                    && (matches!(test, Test::IsNull) || !bounds.may_have_null)
            }),
        }
    }
}

fn bind(predicate: &Predicate, schema: &Schema, negated: bool) -> Result<Node> {
    let both = |inputs: [&Predicate; 2], all: bool| {
        let parts = inputs.iter().map(|p| bind(p, schema, negated)).collect::<Result<_>>()?;
        Ok(if all != negated { Node::All(parts) } else { Node::Any(parts) })
    };
    let leaf = |column, op: Op, datums: Vec<&Datum>| {
        bind_leaf(schema, column, if negated { op.negate() } else { op }, &datums)
    };
    match predicate {
        Predicate::AlwaysTrue => Ok(if negated { NEVER } else { ALWAYS }),
        Predicate::AlwaysFalse => Ok(if negated { ALWAYS } else { NEVER }),
        Predicate::And(and) => both(and.inputs(), true),
        Predicate::Or(or) => both(or.inputs(), false),
        Predicate::Not(not) => bind(not.inputs()[0], schema, !negated),
        Predicate::Unary(p) => leaf(p.term(), p.op(), Vec::new()),
        Predicate::Binary(p) => leaf(p.term(), p.op(), vec![p.literal()]),
        Predicate::Set(p) => leaf(p.term(), p.op(), p.literals().iter().collect()),
    }
}

fn bind_leaf(schema: &Schema, column: &Reference, op: Op, datums: &[&Datum]) -> Result<Node> {
    let name = column.name();
    let field = schema
        .field_by_name(name)
        .filter(|field| FieldPath::find(schema.as_struct(), field.id).is_some())
        .ok_or_else(|| Error::invalid(format!("there is no column {name:?} to filter by")))?;
    let ty = field.field_type.as_primitive_type().cloned();
    let misfit = || Error::invalid(format!("{op} cannot be applied to column {name:?} as given"));
    let value = |datum: &&Datum| {
        let datum = Datum::clone(datum).to(&field.field_type).map_err(refused)?;
        let bytes = datum.to_bytes().map_err(refused)?;
        let value = ty.as_ref().and_then(|ty| Value::from_bytes(&bytes, ty));
        value.map(Value::into_owned).ok_or_else(misfit)
    };
    let mut values = datums.iter().map(value).collect::<Result<Vec<_>>>()?;
    let test = match op {
        Op::IsNull => Test::IsNull,
        Op::NotNull => Test::NotNull,
        Op::IsNan | Op::NotNan => Test::among(vec![Value::Float(f64::NAN)], op == Op::NotNan),
        Op::Eq | Op::In => Test::among(values, false),
        Op::NotEq | Op::NotIn => Test::among(values, true),
        _ => match (op, values.pop().ok_or_else(misfit)?) {
            (Op::LessThan, limit) => Test::Below { limit, inclusive: false },
            (Op::LessThanOrEq, limit) => Test::Below { limit, inclusive: true },
            (Op::GreaterThan, limit) => Test::Above { limit, inclusive: false },
            (Op::GreaterThanOrEq, limit) => Test::Above { limit, inclusive: true },
            (Op::StartsWith | Op::NotStartsWith, Value::Bytes(prefix)) => {
                Test::StartsWith { prefix: prefix.into_owned(), negated: op == Op::NotStartsWith }
            }
            _ => return Err(misfit()),
        },
    };
    Ok(Node::Leaf { id: field.id, ty, test })
}
