//! The rows that one snapshot deletes and inserts.
//!
//! The deletes come first, so applying the rows in order to a copy of the table as it was before
//! the snapshot produces the table as it is after the snapshot.

mod carryovers;
mod diff;

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use calve_core::iceberg::spec::{NestedField, PrimitiveType, Schema, Snapshot, Type};
use calve_core::schema::arrow_schema;
use calve_core::snapshot::{changes_no_rows, commit_order};
use calve_core::{Error, ErrorKind, Result, Setting, message};
use diff::Diff;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use crate::follow::{gap, gap_if_missing};
use crate::{At, Scan, Table};

/// The names and the reserved field ids of the added columns, as in Spark's changelog.
const CHANGE_TYPE: (&str, i32) = ("_change_type", i32::MAX - 104);
const SNAPSHOT_ID: (&str, i32) = ("_commit_snapshot_id", i32::MAX - 106);

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The changelog of one snapshot. A [`Follower`](crate::Follower) returns one for each snapshot.
///
/// An update is a delete and an insert. A row that was deleted and inserted unchanged is left out.
#[derive(Clone)]
pub struct Changes {
    table: Table,
    snapshot: Arc<Snapshot>,
    scan: Scan,
    base: Base,
    has_text_ids: bool,
}

/// What the snapshot is compared with.
#[derive(Clone)]
enum Base {
    Parent,
    /// All the snapshot's rows count as inserted.
    Nothing,
    /// Any other snapshot, or an empty table. No single commit made these changes.
    Other(Option<Arc<Snapshot>>),
}

impl Table {
    /// Returns the deletes and inserts that turn the table at `from`, or an empty table, into the
    /// table at `to`. The rows use the newer of the two schemas, which can read the files of both
    /// snapshots, and have no `_commit_snapshot_id`.
    pub fn changes_between(&self, from: Option<&At>, to: &At) -> Result<Changes> {
        let before = from.map(|from| self.resolve(from)).transpose()?.and_then(|found| found.0);
        let empty = || Error::new(ErrorKind::NotFound, "the table has no snapshot");
        let after = self.resolve(to)?.0.ok_or_else(empty)?;
        let mut scan = self.scan().at(to)?;
        if let Some(from) =
            from.filter(|_| before.as_deref().map(commit_order) > Some(commit_order(&after)))
            && scan.table_schema().schema_id() != self.metadata().schema().schema_id()
        {
            scan = scan.with_schema(self.resolve(from)?.1);
        }
        Ok(Changes { scan, base: Base::Other(before), ..Changes::new(self, after, false) })
    }
}

impl Changes {
    pub(crate) fn new(table: &Table, snapshot: Arc<Snapshot>, is_whole: bool) -> Self {
        let scan = table.scan().with_snapshot(Some(snapshot.clone()), false);
        let base = if is_whole { Base::Nothing } else { Base::Parent };
        Self { table: table.clone(), snapshot, scan, base, has_text_ids: false }
    }

    /// The snapshot's id. After handling the rows, pass it to [`Start::After`](crate::Start::After)
    /// to resume.
    pub fn snapshot_id(&self) -> i64 {
        self.snapshot.snapshot_id()
    }

    /// Applies a [filter](Scan::filter) or a [choice of columns](Scan::select) to the rows.
    pub fn narrow(self, narrow: impl FnOnce(Scan) -> Result<Scan>) -> Result<Self> {
        Ok(Self { scan: narrow(self.scan)?, ..self })
    }

    /// Makes `_commit_snapshot_id` a string, for readers of JSON that round large numbers.
    #[must_use]
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn with_text_ids(self) -> Self {
        Self { has_text_ids: true, ..self }
    }

    /// The columns of the result: the selected table columns, then `_change_type`, which is
    /// `DELETE` or `INSERT`, and `_commit_snapshot_id`.
    pub fn schema(&self) -> Result<Schema> {
        let schema = Self::schema_for(&self.scan.schema()?, self.has_text_ids)?;
        let mut fields = schema.as_struct().fields().to_vec();
        fields.retain(|field| field.id != SNAPSHOT_ID.1 || !matches!(self.base, Base::Other(_)));
        Schema::builder().with_fields(fields).build().map_err(Error::internal)
    }

    /// Returns the changelog schema for rows with the schema `rows`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn schema_for(rows: &Schema, has_text_ids: bool) -> Result<Schema> {
        let id_type = if has_text_ids { PrimitiveType::String } else { PrimitiveType::Long };
        let mut fields = rows.as_struct().fields().to_vec();
        for ((name, id), ty) in [(CHANGE_TYPE, PrimitiveType::String), (SNAPSHOT_ID, id_type)] {
            if rows.field_by_name(name).is_some() {
                return Err(Error::unsupported(format!(
                    "the table has a column {name:?} of its own"
                ))
                .with_advice(message![
                    "Name the other columns with ",
                    Setting::Columns,
                    "."
                ]));
            }
            fields.push(NestedField::required(id, name, Type::Primitive(ty)).into());
        }
        Schema::builder().with_fields(fields).build().map_err(Error::internal)
    }

    /// Streams the deleted rows, and then the inserted rows.
    pub async fn batches(&self) -> Result<Batches> {
        let explain = self.explain_missing();
        let mut diff = match &self.base {
            Base::Nothing | Base::Other(None) => {
                return self.labelled(self.scan.batches().await?, "INSERT");
            }
            Base::Parent if changes_no_rows(&self.snapshot) => Diff::default(),
            Base::Parent => {
                Diff::of_snapshot(&self.table, &self.snapshot).await.map_err(&explain)?
            }
            Base::Other(Some(before)) => Diff::between(&self.table, before, &self.snapshot).await?,
        };
        diff.remove_carryovers(&self.table, self.scan.table_schema()).await.map_err(&explain)?;
        let deleted = self.labelled(self.scan.read_rows(diff.deleted)?, "DELETE")?;
        let inserted = self.labelled(self.scan.read_rows(diff.inserted)?, "INSERT")?;
        let followed = matches!(self.base, Base::Parent).then(|| self.snapshot_id());
        Ok(deleted.map_err(explain).chain(inserted.map_err(gap_if_missing(followed))).boxed())
    }

    /// Returns a function that explains a missing file. The files that a snapshot removed may have
    /// been deleted when the snapshot's parent expired.
    fn explain_missing(&self) -> impl Fn(Error) -> Error + Send + Sync + use<> {
        let parent = self.snapshot.parent_snapshot_id();
        let has_parent = parent.is_some_and(|id| self.table.metadata().snapshot(id).is_some());
        let id = self.snapshot_id();
        let is_diff = matches!(self.base, Base::Other(_));
        move |error| match error.kind() {
            _ if is_diff => error,
            ErrorKind::NotFound if !has_parent => {
                gap(format!("the rows that snapshot {id} removed have expired: {error}"))
            }
            _ => gap_if_missing(Some(id))(error),
        }
    }

    fn labelled(&self, batches: Batches, change: &'static str) -> Result<Batches> {
        let schema = arrow_schema(&self.schema()?)?;
        let id = self.snapshot_id();
        let text_id = self.has_text_ids.then(|| id.to_string());
        let label = move |batch: Result<RecordBatch>| {
            let (_, mut columns, rows) = batch?.into_parts();
            let text = |text: &str| -> ArrayRef {
                Arc::new(StringArray::from_iter_values(std::iter::repeat_n(text, rows)))
            };
            let ids = text_id.as_deref().map(text);
            columns.push(text(change));
            columns.push(ids.unwrap_or_else(|| Arc::new(Int64Array::from_value(id, rows))));
            columns.truncate(schema.fields().len());
            RecordBatch::try_new(schema.clone(), columns).map_err(Error::internal)
        };
        Ok(batches.map(label).boxed())
    }
}
