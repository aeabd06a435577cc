//! Resolves each relation of a query to an Iceberg table, a metadata table, files or a source.

use std::path::Path;
use std::sync::Arc;

use calve_core::iceberg::spec::Schema;
use calve_core::text::parse_millis;
use calve_core::{Error, ErrorKind, Result};
use calve_ingest::{FollowSpec, RecordOptions, SourceRows};
use calve_table::{At, Table, metadata_file};
use datafusion::arrow::array::AsArray;
use datafusion::sql::sqlparser::ast::{Expr, Query};
use futures::TryStreamExt;

use super::follow::{follow_spec, incremental_scans};
use crate::catalogs::{missing_table, path_of};
use crate::connector::{SourceTable, list_files, parse_format_name};
use crate::engine::{FileRows, Input, Plan, Readable, Resources, TableRows};
use crate::error::{Place, mistake, refusal};
use crate::query::{Relation, take_relations};
use crate::syntax::Name;
use crate::{Session, metadata};

/// A query, and its tables.
pub(super) struct Inputs {
    pub query: Query,
    pub relations: Vec<ResolvedRelation>,
}

pub(super) struct ResolvedRelation {
    pub relation: Relation,
    pub kind: RelationKind,
}

/// A query whose inputs all end.
pub(super) struct BoundedQuery {
    pub query: Query,
    pub inputs: Vec<Input>,
}

/// An Iceberg table, or one of its metadata tables.
struct TableOrView {
    table: Table,
    view: Option<metadata::View>,
}

pub(super) enum RelationKind {
    Rows(Arc<dyn Readable>),
    Source {
        source: Box<SourceTable>,
        /// The rows of the source, if the source is bounded.
        rows: Option<Arc<dyn Readable>>,
    },
    Followed(Box<FollowSpec>),
}

impl Inputs {
    /// Returns the query and its inputs, or fails if an input is a stream.
    pub fn into_bounded(self) -> Result<BoundedQuery> {
        let input = |ResolvedRelation { relation, kind }| match kind {
            RelationKind::Rows(rows) | RelationKind::Source { rows: Some(rows), .. } => {
                Ok(Input { name: relation.input, rows })
            }
            _ => {
                crate::query::check_stateless(&self.query)?;
                Err(mistake(relation.name.at(), format!("{} is a stream", relation.name))
                    .with_hint("A stream can be the one table of a SELECT, or of an INSERT into a table that exists."))
            }
        };
        let inputs = self.relations.into_iter().map(input).collect::<Result<_>>()?;
        Ok(BoundedQuery { query: self.query, inputs })
    }
}

fn readable(rows: SourceRows) -> Result<Arc<dyn Readable>> {
    Ok(Arc::new(FileRows::from_source(rows)?))
}

impl Session {
    pub(super) async fn resolve_inputs(&self, query: Query) -> Result<Inputs> {
        self.resolve_inputs_for(query, None).await
    }

    /// Resolves the inputs of a statement that writes to `target`. A table that is named twice is
    /// read at one version.
    pub(super) async fn resolve_inputs_for(
        &self,
        mut query: Query,
        target: Option<&Table>,
    ) -> Result<Inputs> {
        let expand = |name: &Name, raw| match self.source(name) {
            Some(source) => source.with_declared_columns(raw),
            None => Ok(raw),
        };
        let mut relations = Vec::new();
        let mut loaded = Vec::from_iter(target.cloned());
        let destination = target.map(|table| &**table.schema());
        for mut relation in take_relations(&mut query, &expand)? {
            let kind = self.resolve_relation(&mut relation, &mut loaded, destination).await;
            let kind = kind.and_then(|kind| relation.options.finish("the option").map(|()| kind));
            let kind = kind.placed(relation.name.at())?;
            if relation.time.is_some() {
                return Err(refusal(
                    relation.name.at(),
                    "TIMESTAMP AS OF on what is not an Iceberg table",
                ));
            }
            relations.push(ResolvedRelation { relation, kind });
        }
        Ok(Inputs { query, relations })
    }

    async fn resolve_relation(
        &self,
        relation: &mut Relation,
        loaded: &mut Vec<Table>,
        destination: Option<&Schema>,
    ) -> Result<RelationKind> {
        if let Some(source) = self.source(&relation.name) {
            let mut rows = None;
            if source.is_bounded() {
                rows = Some(readable(
                    source.open_rows(destination, &self.catalogs.connector, &self.context).await?,
                )?);
            }
            return Ok(RelationKind::Source { source: source.clone().into(), rows });
        }
        let path =
            path_of(&relation.name).filter(|(format, _)| format.as_deref() != Some("iceberg"));
        let is_file =
            |path: &str| Path::new(path).is_file() && !metadata_file::contains_extension(path);
        let table = match &path {
            Some((format, path)) if format.is_some() || is_file(path) => None,
            _ => Some(self.load_table_or_view(&relation.name).await),
        };
        let table = table.filter(|result| {
            path.is_none()
                || !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        });
        let Some(TableOrView { mut table, view }) = table.transpose()? else {
            let (format, path) = path.unwrap_or_default();
            let files = list_files(path, &self.catalogs.connector).await?;
            let format = format.as_deref().and_then(parse_format_name).unwrap_or_default();
            let records = RecordOptions::default();
            let rows =
                SourceRows::open(&files, &format, &records, destination, &self.context).await?;
            return readable(rows).map(RelationKind::Rows);
        };
        let is_same = |earlier: &&Table| {
            // A metadata file is read-only, and means the version that it holds.
            let is_current = |table: &Table| table.state().read_only.is_none();
            let (a, b) = (earlier.metadata(), table.metadata());
            is_current(earlier)
                && is_current(&table)
                && (a.uuid(), a.location()) == (b.uuid(), b.location())
        };
        match loaded.iter().find(is_same) {
            Some(earlier) => table = earlier.clone(),
            None => loaded.push(table.clone()),
        }
        if view.is_none() && relation.options.flag("streaming")? == Some(true) {
            return follow_spec(table, &mut relation.options)
                .map(|spec| RelationKind::Followed(spec.into()));
        }
        let at = self.resolve_time_travel(&table, relation).await?;
        Ok(RelationKind::Rows(match view {
            Some(view) => Arc::new(metadata::rows(&table, view, &at).await?),
            None => {
                let whole = table.scan().at(&at)?;
                let schema = Arc::new(whole.schema()?);
                let scans = incremental_scans(&table, &at, &mut relation.options)?;
                Arc::new(TableRows::new(scans.unwrap_or_else(|| vec![whole]), schema)?)
            }
        }))
    }

    /// Loads the table called `name`. If there is none, `name` may be a metadata table of another
    /// table: `t$files` in Flink, and `db.t.files` in Spark.
    async fn load_table_or_view(&self, name: &Name) -> Result<TableOrView> {
        let mut base = name.clone();
        let last = base.0.pop().unwrap_or_else(|| name.last().clone());
        let view = match last.value.rsplit_once('$') {
            Some((table, view)) => {
                base.0.push(datafusion::sql::sqlparser::ast::Ident {
                    value: table.to_owned(),
                    ..last.clone()
                });
                metadata::View::named(view)
            }
            None => metadata::View::named(&last.value).filter(|_| !base.0.is_empty()),
        };
        let exact_match = self.catalogs.look_up(name).await;
        if view.is_some()
            && !matches!(exact_match, Ok((_, Some(_))))
            && let (_, Some(table)) = self.catalogs.look_up(&base).await?
        {
            return Ok(TableOrView { table, view });
        }
        match exact_match? {
            (_, Some(table)) => Ok(TableOrView { table, view: None }),
            (address, None) => Err(missing_table(name, &address)),
        }
    }

    async fn resolve_time_travel(&self, table: &Table, relation: &mut Relation) -> Result<At> {
        let options = &mut relation.options;
        let mut points = Vec::from_iter(
            options.take("version").map(|version| table.parse_at(&version)).transpose()?,
        );
        points.extend(options.number("snapshot-id")?.map(At::Snapshot));
        points.extend(options.number("end-snapshot-id")?.map(At::Snapshot));
        points.extend(options.number("as-of-timestamp")?.map(At::Time));
        points
            .extend(["branch", "tag"].into_iter().filter_map(|key| options.take(key)).map(At::Ref));
        if let Some(time) = relation.time.take() {
            points.push(At::Time(self.evaluate_time(time).await?));
        }
        match points.len() {
            0 | 1 => Ok(points.pop().unwrap_or_default()),
            _ => Err(Error::invalid("give only one version, time, branch or tag")),
        }
    }

    /// Evaluates `time` to epoch milliseconds. As in Spark, a number is in seconds.
    async fn evaluate_time(&self, time: Expr) -> Result<i64> {
        if let Some(millis) = parse_millis(time.to_string().trim_matches('\'')) {
            return Ok(millis);
        }
        if let Ok(seconds) = time.to_string().parse::<i64>() {
            return Ok(seconds.saturating_mul(1000));
        }
        let query =
            crate::syntax::query("SELECT CAST(CAST($1 AS TIMESTAMP_LTZ) AS STRING)", &[time])?;
        let plan = Plan::new(&query, Vec::new(), Resources::Ordered(&self.context))?;
        let batch = plan.run().await?.try_next().await?;
        let millis = batch.and_then(|batch| {
            parse_millis(batch.column(0).as_string_opt::<i32>()?.iter().next()??)
        });
        millis.ok_or_else(|| Error::invalid("TIMESTAMP AS OF needs a time"))
    }
}
