//! `SELECT` and `EXPLAIN`.

use calve_core::{Error, Result};
use calve_ingest::{
    CancellationToken, FormatSpec, RecordOptions, SourceRows, SourceSpec, Transform,
};
use datafusion::sql::sqlparser::ast::{LimitClause, Query};
use futures::{StreamExt, TryStreamExt, stream};

use super::inputs::{BoundedQuery, Inputs, RelationKind, ResolvedRelation};
use super::show::listing;
use super::unless_stopped;
use crate::engine::{Batches, Plan, Resources, Shape};
use crate::{Rows, Select, Session};

impl Session {
    pub(crate) async fn query(&self, query: Query, stop: &CancellationToken) -> Result<Rows> {
        let mut inputs = unless_stopped(stop, self.resolve_inputs(query)).await?;
        if let [
            ResolvedRelation {
                kind: RelationKind::Source { rows: None, .. } | RelationKind::Followed(_),
                ..
            },
        ] = &inputs.relations[..]
        {
            let limit = take_limit(&mut inputs.query);
            let mut rows = self.query_stream(inputs, stop).await?;
            rows.batches = limit_rows(rows.batches, limit.unwrap_or(usize::MAX));
            return Ok(rows);
        }
        let BoundedQuery { query, inputs } = inputs.into_bounded()?;
        let plan = Plan::new(&query, inputs, Resources::All(&self.context))?;
        let shape = Shape::natural(&plan)?;
        let batches = unless_stopped(stop, plan.run()).await?;
        let next = |(mut batches, stop): (Batches, CancellationToken)| async move {
            Ok::<_, Error>(
                unless_stopped(&stop, batches.try_next())
                    .await?
                    .map(|batch| (batch, (batches, stop))),
            )
        };
        let schema = shape.schema.clone();
        let batches = stream::try_unfold((batches, stop.clone()), next);
        let batches = batches.map(move |batch| shape.apply(batch?.columns())).boxed();
        Ok(Rows { schema, batches, is_endless: false })
    }

    async fn query_stream(
        &self,
        Inputs { query, mut relations }: Inputs,
        stop: &CancellationToken,
    ) -> Result<Rows> {
        let ResolvedRelation { relation, kind } = relations.swap_remove(0);
        let select = Select::from_query(&query, &relation.input, None)?;
        let rows = match kind {
            RelationKind::Followed(spec) => {
                let mut records = RecordOptions::default();
                records.schema = Some(spec.table.scan().schema()?);
                let source = SourceSpec::Table(spec);
                SourceRows::open(&source, &FormatSpec::default(), &records, None, &self.context)
                    .await?
            }
            RelationKind::Source { source, .. } => {
                source.open_rows(None, &self.catalogs.connector, &self.context).await?
            }
            RelationKind::Rows(_) => return Err(Error::internal("a table is not a stream")),
        };
        let bound = select.bind(rows.schema())?;
        let schema = bound.schema().clone();
        let batches = rows.batches().take_until(stop.clone().cancelled_owned());
        Ok(Rows {
            schema,
            batches: batches.map(move |batch| bound.apply(&batch?)).boxed(),
            is_endless: true,
        })
    }

    pub(crate) async fn explain(&self, query: Query) -> Result<Rows> {
        let BoundedQuery { query, inputs } = self.resolve_inputs(query).await?.into_bounded()?;
        let lines = Plan::new(&query, inputs, Resources::All(&self.context))?.explain().await?;
        listing(["plan"], lines.into_iter().map(|line| [Some(line)]))
    }
}

/// Removes a plain `LIMIT` from `query`, and returns it. A stream that is printed can simply stop at
/// the limit, so the query needs no state for it.
fn take_limit(query: &mut Query) -> Option<usize> {
    let Some(LimitClause::LimitOffset { limit: Some(limit), offset: None, .. }) =
        &query.limit_clause
    else {
        return None;
    };
    limit.to_string().parse().ok().inspect(|_| query.limit_clause = None)
}

fn limit_rows(batches: Batches, limit: usize) -> Batches {
    let step = |(mut batches, remaining): (Batches, usize)| async move {
        let next = if remaining == 0 { None } else { batches.try_next().await? };
        let first = next.map(|batch| batch.slice(0, remaining.min(batch.num_rows())));
        Ok(first.map(|batch| (batch.clone(), (batches, remaining - batch.num_rows()))))
    };
    stream::try_unfold((batches, limit), step).boxed()
}
