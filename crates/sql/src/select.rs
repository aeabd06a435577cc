//! A query as the transform of a stream.

use std::sync::Arc;

use calve_core::iceberg::spec::{NestedFieldRef, Schema};
use calve_core::schema::find_field;
use calve_core::{Error, Result};
use calve_ingest::{BoundTransform, Transform};
use datafusion::arrow::array::RecordBatch;
use datafusion::sql::sqlparser::ast::Query;

use crate::engine::{FileRows, Plan, Resources, Shape, Steps, view_of};
use crate::error::{Place, mistake};
use crate::query::{check_stateless, take_relations};
use crate::syntax::{Kind, parse};

/// The name by which a [`Select`] reads its rows.
const SOURCE: &str = "source";

/// A query that projects, filters, casts, computes and explodes the rows of `source`.
#[derive(Clone)]
pub struct Select {
    query: Box<Query>,
    /// The name by which the query reads its one table.
    input: String,
    /// The table columns that the result is assigned to by position, as in an `INSERT`.
    target: Option<Vec<NestedFieldRef>>,
}

struct BoundSelect {
    source: Schema,
    steps: Steps,
    shape: Shape,
}

impl Select {
    /// Parses `sql`. A query that needs state across batches is refused, with the reason.
    pub fn new(sql: &str) -> Result<Self> {
        let mut statements = parse(sql).into_iter().collect::<Result<Vec<_>>>()?;
        let (Some(Kind::Query(mut query)), []) =
            (statements.pop().map(|statement| statement.kind), &statements[..])
        else {
            return Err(Error::invalid("give one query, such as: select id, name from source"));
        };
        check_stateless(&query)?;
        let relations = take_relations(&mut query, &|_, factor| Ok(factor))?;
        let [relation] = &relations[..] else {
            return Err(Error::invalid(format!("the query must read FROM {SOURCE}, once")));
        };
        let at = relation.name.at();
        if !relation.name.to_string().eq_ignore_ascii_case(SOURCE) || relation.time.is_some() {
            return Err(mistake(at, format!("the query can read only FROM {SOURCE}")));
        }
        relation.options.finish("the option").placed(at)?;
        Ok(Self { query, input: relation.input.clone(), target: None })
    }

    /// Wraps `query`, whose one table is `input`. The result is assigned to `target`, if given.
    pub(crate) fn from_query(
        query: &Query,
        input: &str,
        target: Option<Vec<NestedFieldRef>>,
    ) -> Result<Self> {
        check_stateless(query)?;
        Ok(Self { query: query.clone().into(), input: input.to_owned(), target })
    }
}

impl Transform for Select {
    fn bind(&self, source: &Schema) -> Result<Arc<dyn BoundTransform>> {
        let input = FileRows::placeholder(&self.input, source)?;
        let plan = Plan::new(&self.query, vec![input], Resources::Stream)?;
        let shape = match &self.target {
            Some(fields) => Shape::assigned(
                fields,
                plan.columns().fields().iter().map(|field| field.data_type()),
            )?,
            None => Shape::natural(&plan)?,
        };
        Ok(Arc::new(BoundSelect {
            source: source.clone(),
            steps: Steps::new(&plan, view_of(source)?)?,
            shape,
        }))
    }
}

impl BoundTransform for BoundSelect {
    fn schema(&self) -> &Schema {
        &self.shape.schema
    }

    fn apply(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        self.shape.apply(self.steps.run(batch)?.columns())
    }

    fn origin(&self, column: &str) -> Option<String> {
        let names = self.schema().as_struct().fields().iter().map(|field| field.name.as_str());
        let index = self.steps.origin(find_field(names, column)?)?;
        Some(self.source.as_struct().fields().get(index)?.name.clone())
    }
}
