//! The state that lasts from one SQL statement to the next.

use std::sync::Arc;
use std::time::Duration;

use calve_connect::Connector;
use calve_core::Result;
use calve_core::iceberg::spec::Schema;
use calve_ingest::{CancellationToken, Event};
use calve_table::Context;
use datafusion::arrow::array::RecordBatch;
use futures::future::{BoxFuture, ready};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt};

use crate::catalogs::Catalogs;
use crate::connector::SourceTable;
use crate::error::Place;
use crate::syntax::{Kind, Name, Options, Statement};

pub(crate) type Listener = dyn Fn(&Event<'_>) + Send + Sync;

/// Runs statements in turn. A session keeps the catalogs, the source tables and the settings that
/// the statements declare.
pub struct Session {
    pub(crate) context: Context,
    pub(crate) catalogs: Catalogs,
    pub(crate) sources: Vec<SourceTable>,
    pub(crate) commit_every: Option<Duration>,
    pub(crate) job_name: Option<String>,
    pub(crate) listener: Arc<Listener>,
}

/// The result of a statement.
#[non_exhaustive]
pub enum Outcome {
    /// The statement returned rows.
    Rows(Box<Rows>),
    /// The statement is done. The text is a summary for a person, and may be empty.
    Done(String),
}

/// The result of a query.
#[non_exhaustive]
pub struct Rows {
    /// The columns.
    pub schema: Schema,
    /// The rows. Most of the work is done as the stream is polled.
    pub batches: BoxStream<'static, Result<RecordBatch>>,
    /// Whether the rows go on until the statement is stopped.
    pub is_endless: bool,
}

impl Session {
    /// Makes a session. If `connector` has a catalog, it becomes the first catalog of the session.
    pub fn new(connector: Connector, context: &Context) -> Result<Self> {
        Ok(Self {
            context: context.clone(),
            catalogs: Catalogs::new(connector, context)?,
            sources: Vec::new(),
            commit_every: None,
            job_name: None,
            listener: Arc::new(|_| {}),
        })
    }

    /// Calls `listener` with each [`Event`] of a stream, and for each table that is created.
    pub fn on_event(&mut self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.listener = Arc::new(listener);
    }

    /// Runs `statement`. A change to a table is one commit. On `stop`, a stream commits what it has
    /// read and ends, and any other statement fails and changes nothing.
    pub async fn run(
        &mut self,
        statement: &Statement,
        stop: &CancellationToken,
    ) -> Result<Outcome> {
        // Each future is boxed, because together the futures would not fit on a small stack.
        let work: BoxFuture<'_, Result<Outcome>> = match statement.kind.clone() {
            Kind::Query(query) => self.query(*query, stop).map_ok(Outcome::from).boxed(),
            Kind::Explain(query) => self.explain(*query).map_ok(Outcome::from).boxed(),
            Kind::Show(what) => self.show(what).map_ok(Outcome::from).boxed(),
            Kind::Insert(insert) => self.insert(*insert, stop).map_ok(Outcome::Done).boxed(),
            Kind::Change(change) => self.change_rows(*change, stop).map_ok(Outcome::Done).boxed(),
            Kind::CreateTable(table) => {
                self.create_table(*table, stop).map_ok(Outcome::Done).boxed()
            }
            Kind::Set(options) => {
                ready(self.set(options).map(|()| Outcome::Done(String::new()))).boxed()
            }
            other => self.run_ddl(other).map_ok(Outcome::Done).boxed(),
        };
        let at = statement.at;
        let mut outcome = work.await.placed(at)?;
        if let Outcome::Rows(rows) = &mut outcome {
            let batches = std::mem::replace(&mut rows.batches, stream::empty().boxed());
            rows.batches = batches.map(move |batch| batch.placed(at)).boxed();
        }
        Ok(outcome)
    }

    pub(crate) fn source(&self, name: &Name) -> Option<&SourceTable> {
        self.sources.iter().find(|source| source.matches_name(name))
    }

    fn set(&mut self, mut options: Options) -> Result<()> {
        self.commit_every =
            options.duration("execution.checkpointing.interval")?.or(self.commit_every);
        self.job_name = options.take("pipeline.name").or(self.job_name.take());
        let fixed_settings: [(&str, &[&str]); 9] = [
            ("execution.runtime-mode", &["streaming", "batch"]),
            ("execution.checkpointing.mode", &["exactly_once"]),
            ("table.dynamic-table-options.enabled", &["true"]),
            ("table.dml-sync", &["true"]),
            ("table.local-time-zone", &["utc"]),
            ("sql-client.execution.result-mode", &["tableau"]),
            ("spark.sql.session.timeZone", &["utc"]),
            ("spark.sql.caseSensitive", &["false"]),
            ("spark.sql.sources.partitionOverwriteMode", &["dynamic"]),
        ];
        fixed_settings.into_iter().try_for_each(|(key, values)| options.allow(key, values))?;
        options.finish("the setting")
    }
}

impl From<Rows> for Outcome {
    fn from(rows: Rows) -> Self {
        Self::Rows(rows.into())
    }
}
