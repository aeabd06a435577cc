//! Finds what each table of a query is: an Iceberg table, its metadata, files or a source.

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

use super::follow::{appended, follow_spec};
use crate::catalogs::{missing_table, path_of};
use crate::connector::{SourceTable, files_at, format_named};
use crate::engine::{FileRows, Input, Plan, Readable, Resources, TableRows};
use crate::error::{Place, mistake, refusal};
use crate::query::{Relation, take_relations};
use crate::syntax::Name;
use crate::{Session, metadata};

/// A query, and its tables.
pub(super) struct Inputs {
    pub query: Query,
    pub all: Vec<(Relation, Found)>,
}

pub(super) enum Found {
    Rows(Arc<dyn Readable>),
    /// With its rows, if they end.
    Source(Box<SourceTable>, Option<Arc<dyn Readable>>),
    Followed(Box<FollowSpec>),
}

impl Inputs {
    /// The query and its inputs, all of which must end.
    pub fn bounded(self) -> Result<(Query, Vec<Input>)> {
        let input = |(relation, found): (Relation, Found)| match found {
            Found::Rows(rows) | Found::Source(_, Some(rows)) => {
                Ok(Input { name: relation.input, rows })
            }
            _ => {
                crate::query::check_stateless(&self.query)?;
                Err(mistake(relation.name.at(), format!("{} is a stream", relation.name))
                    .with_hint("A stream can be the one table of a SELECT, or of an INSERT into a table that exists."))
            }
        };
        let inputs = self.all.into_iter().map(input).collect::<Result<_>>()?;
        Ok((self.query, inputs))
    }
}

fn readable(rows: SourceRows) -> Result<Arc<dyn Readable>> {
    Ok(Arc::new(FileRows::of_source(rows)?))
}

impl Session {
    pub(super) async fn inputs(&self, query: Query) -> Result<Inputs> {
        self.inputs_beside(query, None).await
    }

    /// The inputs of a statement that writes to `target`. A table that is named twice is read at one
    /// version.
    pub(super) async fn inputs_beside(
        &self,
        mut query: Query,
        target: Option<&Table>,
    ) -> Result<Inputs> {
        let expand = |name: &Name, raw| match self.source(name) {
            Some(source) => source.view(raw),
            None => Ok(raw),
        };
        let (mut all, mut loaded) = (Vec::new(), Vec::from_iter(target.cloned()));
        let like = target.map(|table| &**table.schema());
        for mut relation in take_relations(&mut query, &expand)? {
            let found = self.find(&mut relation, &mut loaded, like).await;
            let found =
                found.and_then(|found| relation.options.finish("the option").map(|()| found));
            let found = found.placed(relation.name.at())?;
            if relation.time.is_some() {
                return Err(refusal(
                    relation.name.at(),
                    "TIMESTAMP AS OF on what is not an Iceberg table",
                ));
            }
            all.push((relation, found));
        }
        Ok(Inputs { query, all })
    }

    async fn find(
        &self,
        relation: &mut Relation,
        loaded: &mut Vec<Table>,
        like: Option<&Schema>,
    ) -> Result<Found> {
        if let Some(source) = self.source(&relation.name) {
            let mut rows = None;
            if source.is_bounded() {
                rows = Some(readable(
                    source.rows(like, &self.catalogs.connector, &self.context).await?,
                )?);
            }
            return Ok(Found::Source(source.clone().into(), rows));
        }
        let path =
            path_of(&relation.name).filter(|(format, _)| format.as_deref() != Some("iceberg"));
        let is_file =
            |path: &str| Path::new(path).is_file() && !metadata_file::contains_extension(path);
        let found = match &path {
            Some((format, path)) if format.is_some() || is_file(path) => None,
            _ => Some(self.table_or_view(&relation.name).await),
        };
        let found = found.filter(|found| {
            path.is_none()
                || !found.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        });
        let Some((mut table, view)) = found.transpose()? else {
            let (format, path) = path.unwrap_or_default();
            let files = files_at(path, &self.catalogs.connector).await?;
            let format = format.as_deref().and_then(format_named).unwrap_or_default();
            let records = RecordOptions::default();
            let rows = SourceRows::open(&files, &format, &records, like, &self.context).await?;
            return readable(rows).map(Found::Rows);
        };
        let is_same = |own: &&Table| {
            // A metadata file is read-only, and means the version that it holds.
            let is_current = |table: &Table| table.state().read_only.is_none();
            let (a, b) = (own.metadata(), table.metadata());
            is_current(own)
                && is_current(&table)
                && (a.uuid(), a.location()) == (b.uuid(), b.location())
        };
        match loaded.iter().find(is_same) {
            Some(earlier) => table = earlier.clone(),
            None => loaded.push(table.clone()),
        }
        if view.is_none() && relation.options.flag("streaming")? == Some(true) {
            return follow_spec(table, &mut relation.options)
                .map(|spec| Found::Followed(spec.into()));
        }
        let at = self.point(&table, relation).await?;
        Ok(Found::Rows(match view {
            Some(view) => Arc::new(metadata::rows(&table, view, &at).await?),
            None => {
                let whole = table.scan().at(&at)?;
                let schema = Arc::new(whole.schema()?);
                let scans = appended(&table, &at, &mut relation.options)?;
                Arc::new(TableRows::new(scans.unwrap_or_else(|| vec![whole]), schema)?)
            }
        }))
    }

    /// The table called `name`, or else the one of which it names a metadata table: `t$files` in
    /// Flink, and `db.t.files` in Spark.
    async fn table_or_view(&self, name: &Name) -> Result<(Table, Option<metadata::View>)> {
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
        let own = self.catalogs.look_up(name).await;
        if view.is_some()
            && !matches!(own, Ok((_, Some(_))))
            && let (_, Some(table)) = self.catalogs.look_up(&base).await?
        {
            return Ok((table, view));
        }
        match own? {
            (_, Some(table)) => Ok((table, None)),
            (address, None) => Err(missing_table(name, &address)),
        }
    }

    async fn point(&self, table: &Table, relation: &mut Relation) -> Result<At> {
        let options = &mut relation.options;
        let mut points =
            Vec::from_iter(options.take("version").map(|own| table.parse_at(&own)).transpose()?);
        points.extend(options.number("snapshot-id")?.map(At::Snapshot));
        points.extend(options.number("end-snapshot-id")?.map(At::Snapshot));
        points.extend(options.number("as-of-timestamp")?.map(At::Time));
        points
            .extend(["branch", "tag"].into_iter().filter_map(|key| options.take(key)).map(At::Ref));
        if let Some(time) = relation.time.take() {
            points.push(At::Time(self.millis(time).await?));
        }
        match points.len() {
            0 | 1 => Ok(points.pop().unwrap_or_default()),
            _ => Err(Error::invalid("give only one version, time, branch or tag")),
        }
    }

    /// The value of `time`. As in Spark, a number is of seconds.
    async fn millis(&self, time: Expr) -> Result<i64> {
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
        let millis = batch
            .and_then(|own| parse_millis(own.column(0).as_string_opt::<i32>()?.iter().next()??));
        millis.ok_or_else(|| Error::invalid("TIMESTAMP AS OF needs a time"))
    }
}
