//! `SELECT` and `EXPLAIN`.

use calve_core::{Error, Result};
use calve_ingest::{
    CancellationToken, FormatSpec, RecordOptions, SourceRows, SourceSpec, Transform,
};
use datafusion::sql::sqlparser::ast::{LimitClause, Query};
use futures::{StreamExt, TryStreamExt, stream};

use super::inputs::{Found, Inputs};
use super::show::listing;
use super::unless_stopped;
use crate::engine::{Batches, Plan, Resources, Shape};
use crate::{Rows, Select, Session};

impl Session {
    pub(crate) async fn query(&self, query: Query, stop: &CancellationToken) -> Result<Rows> {
        let mut inputs = unless_stopped(stop, self.inputs(query)).await?;
        if let [(_, Found::Source(_, None) | Found::Followed(_))] = &inputs.all[..] {
            let limit = take_limit(&mut inputs.query);
            let mut rows = self.stream(inputs, stop).await?;
            rows.batches = limited(rows.batches, limit.unwrap_or(usize::MAX));
            return Ok(rows);
        }
        let (query, inputs) = inputs.bounded()?;
        let plan = Plan::new(&query, inputs, Resources::All(&self.context))?;
        let (shape, batches) = (Shape::natural(&plan)?, unless_stopped(stop, plan.run()).await?);
        let next = |(mut batches, stop): (Batches, CancellationToken)| async move {
            Ok::<_, Error>(
                unless_stopped(&stop, batches.try_next()).await?.map(|own| (own, (batches, stop))),
            )
        };
        let (schema, batches) =
            (shape.schema.clone(), stream::try_unfold((batches, stop.clone()), next));
        let batches = batches.map(move |batch| shape.apply(batch?.columns())).boxed();
        Ok(Rows { schema, batches, is_endless: false })
    }

    async fn stream(
        &self,
        Inputs { query, mut all }: Inputs,
        stop: &CancellationToken,
    ) -> Result<Rows> {
        let (relation, found) = all.swap_remove(0);
        let select = Select::of(&query, &relation.input, None)?;
        let rows = match found {
            Found::Followed(spec) => {
                let (source, records) = (SourceSpec::Table(spec), RecordOptions::default());
                SourceRows::open(&source, &FormatSpec::default(), &records, None, &self.context)
                    .await?
            }
            Found::Source(source, _) => {
                source.rows(None, &self.catalogs.connector, &self.context).await?
            }
            Found::Rows(_) => return Err(Error::internal("a table is not a stream")),
        };
        let (bound, batches) = (select.bind(rows.schema())?, rows.batches());
        let stop = stop.clone();
        let (schema, batches) =
            (bound.schema().clone(), batches.take_until(stop.cancelled_owned()));
        Ok(Rows {
            schema,
            batches: batches.map(move |batch| bound.apply(&batch?)).boxed(),
            is_endless: true,
        })
    }

    pub(crate) async fn explain(&self, query: Query) -> Result<Rows> {
        let (query, inputs) = self.inputs(query).await?.bounded()?;
        let lines = Plan::new(&query, inputs, Resources::All(&self.context))?.explain().await?;
        listing(["plan"], lines.into_iter().map(|line| [Some(line)]))
    }
}

/// A stream that is printed can stop at a plain limit, which is then no state.
fn take_limit(query: &mut Query) -> Option<usize> {
    let Some(LimitClause::LimitOffset { limit: Some(limit), offset: None, .. }) =
        &query.limit_clause
    else {
        return None;
    };
    limit.to_string().parse().ok().inspect(|_| query.limit_clause = None)
}

fn limited(batches: Batches, limit: usize) -> Batches {
    let step = |(mut batches, left): (Batches, usize)| async move {
        let next = if left == 0 { None } else { batches.try_next().await? };
        let first = next.map(|batch| batch.slice(0, left.min(batch.num_rows())));
        Ok(first.map(|batch| (batch.clone(), (batches, left - batch.num_rows()))))
    };
    stream::try_unfold((batches, limit), step).boxed()
}
