//! A handle on one table, at one version.

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use backon::BackoffBuilder;
use calve_core::iceberg::TableUpdate;
use calve_core::iceberg::spec::{MAIN_BRANCH, Schema, Snapshot};
use calve_core::positions::Positions;
use calve_core::{Error, ErrorKind, Result, TableDefinition, TableMetadata};
use uuid::Uuid;

use crate::commit::{Receipts, Retries, backoff};
use crate::recover::recover_positions;
use crate::write::Target;
use crate::{Catalog, Context, Files, Scan, Staged, TableName, TableState, Writer};

/// A table. It stays at the version that it was loaded at until it commits or is refreshed.
#[derive(Clone)]
pub struct Table {
    pub(crate) catalog: Arc<dyn Catalog>,
    pub(crate) name: TableName,
    pub(crate) context: Context,
    pub(crate) state: TableState,
    /// For a staged table, the updates that its first commit must also make to create the table.
    pub(crate) creation: Option<Arc<Creation>>,
    pub(crate) shared: Arc<SharedState>,
    /// A schema that the next commit must also make current.
    pub(crate) evolution: Option<Arc<Evolution>>,
    /// Whether an outage of the store or the catalog is retried, however long it lasts.
    pub(crate) retries_forever: bool,
    /// Whether this machine's clock is known to be right, whatever the table's timestamps say.
    pub(crate) trusts_clock: bool,
    pub(crate) branch: String,
}

pub(crate) struct Evolution {
    pub schema: Arc<Schema>,
    pub base: EvolutionBase,
}

/// The version of the table that a new schema evolved from.
#[derive(Clone, Copy)]
pub(crate) struct EvolutionBase {
    pub schema_id: i32,
    pub last_column_id: i32,
}

pub(crate) struct Creation {
    pub definition: TableDefinition,
    pub updates: Vec<TableUpdate>,
}

/// The state that a handle shares with its clones.
#[derive(Default)]
pub(crate) struct SharedState {
    /// Marks this writer's snapshots, so that the writer can find a commit whose reply was lost.
    pub writer_id: Uuid,
    /// Held during each commit attempt, so that a stream and its own maintenance never conflict.
    pub turn: futures::lock::Mutex<()>,
    /// A cache of the live files that were last read.
    pub live: Mutex<Arc<crate::live::LiveFiles>>,
    pub deleted: Mutex<crate::deleted::DeletedRowsCache>,
    pub key_index: futures::lock::Mutex<crate::upsert::KeyIndex>,
    /// The location and the bytes of the manifest list that was last stored.
    pub last_list: Mutex<Option<(String, bytes::Bytes)>>,
    /// Whether the last commit found that no other writer had committed since this writer's
    /// previous commit.
    pub is_sole_writer: AtomicBool,
    pub has_warned_of_clock: AtomicBool,
    pub has_checked_for_forks: AtomicBool,
    pub has_warned_of_pins: AtomicBool,
    pub batches: AtomicU64,
    receipts: Mutex<Receipts>,
    pub health: Arc<crate::health::Health>,
}

pub(crate) const MAX_OUTAGE_WAIT: Duration = Duration::from_secs(5);

impl Table {
    fn new(
        catalog: Arc<dyn Catalog>,
        name: TableName,
        context: &Context,
        state: TableState,
    ) -> Self {
        let shared = Arc::new(SharedState { writer_id: context.uuid(), ..SharedState::default() });
        let table = Self {
            catalog,
            name,
            context: context.clone(),
            state,
            creation: None,
            shared,
            evolution: None,
            retries_forever: false,
            trusts_clock: false,
            branch: MAIN_BRANCH.to_owned(),
        };
        table.receipts().newest_ms = context.host().now_ms();
        table
    }

    pub(crate) fn receipts(&self) -> MutexGuard<'_, Receipts> {
        self.shared.receipts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Loads the newest version of a table. Returns `None` if the catalog has no such table.
    pub async fn load(
        catalog: Arc<dyn Catalog>,
        name: TableName,
        context: &Context,
    ) -> Result<Option<Self>> {
        let Some(state) = catalog.load(&name, None).await? else { return Ok(None) };
        let mut table = Self::new(catalog, name, context, state);
        table.state.metadata = recover_positions(&table, None).await?;
        Ok(Some(table))
    }

    /// Stages a new table. It can be written to at once, and its first commit creates it.
    pub async fn stage(
        catalog: Arc<dyn Catalog>,
        name: TableName,
        context: &Context,
        schema: &Schema,
        definition: &TableDefinition,
    ) -> Result<Self> {
        let wanted = definition.location.as_deref();
        let uuid = context.uuid();
        let draft = TableMetadata::create(&definition.updates(schema, "draft", uuid)?, 0)?;
        // Retry outages, because the rows from which the schema was inferred may not be readable
        // again.
        let mut retries = Retries::new(context, &draft)?;
        let Staged { location, files, uuid: given, mut properties, created } = loop {
            let staged = catalog.stage(&name, &draft, wanted).await;
            if !retries.wait_if_transient(&staged).await {
                break staged?;
            }
        };
        if let Some(state) = created {
            return Ok(Self::new(catalog, name, context, state));
        }
        let mut updates = definition.updates(schema, &location, given.unwrap_or(uuid))?;
        properties.retain(|key, _| draft.properties().get(key).is_none());
        if !properties.is_empty() {
            updates.push(TableUpdate::SetProperties { updates: properties.into_iter().collect() });
        }
        let metadata = TableMetadata::create(&updates, context.host().now_ms())?;
        let creation = Some(Arc::new(Creation { definition: definition.clone(), updates }));
        Ok(Self {
            creation,
            ..Self::new(catalog, name, context, TableState::new(metadata, None, files))
        })
    }

    /// Moves the handle to the newest version. If the table is staged and another writer has
    /// created it meanwhile, the handle becomes that table, provided that it matches the staged
    /// definition.
    pub async fn refresh(&mut self) -> Result<()> {
        let known = self.creation.is_none().then_some(&self.state);
        let location = self.metadata().location();
        let conflict =
            |what: &str| Error::new(ErrorKind::Conflict, format!("the table at {location} {what}"));
        let newest = match (
            self.with_retries(|| self.catalog.load(&self.name, known)).await?,
            &self.creation,
        ) {
            (None, Some(_)) => return Ok(()),
            (None, None) => return Err(conflict("was dropped")),
            (Some(newest), None)
                if self.metadata().uuid().is_some_and(|id| newest.metadata.uuid() != Some(id)) =>
            {
                return Err(conflict("was replaced by another"));
            }
            (Some(newest), Some(creation)) if newest.metadata.uuid() != self.metadata().uuid() => {
                let (ours, theirs) = (self.metadata(), &newest.metadata);
                let is_alike = theirs
                    .schema_by_id(0)
                    .is_some_and(|s| s.as_struct() == ours.schema().as_struct())
                    && self.files().same_place(ours.location(), theirs.location())
                    && theirs.spec_by_id(0).is_ok_and(|spec| spec == ours.spec())
                    && (ours.sort_order().is_unsorted()
                        || theirs.sort_order() == ours.sort_order());
                if !is_alike || creation.definition.check(None, theirs).is_err() {
                    return Err(conflict(
                        "was just created by another writer, with another schema or layout",
                    ));
                }
                newest
            }
            (Some(newest), _) => newest,
        };
        let mut newest = Self { state: newest, creation: None, ..self.clone() };
        let recover = || recover_positions(&newest, Some(self.metadata()));
        newest.state.metadata = self.with_retries(recover).await?;
        *self = newest;
        Ok(())
    }

    /// As [`refresh`](Self::refresh), with the retry policy of a commit. This is for a caller whose
    /// rows are already written.
    pub(crate) async fn refresh_with_retries(&mut self) -> Result<()> {
        let mut retries = Retries::for_table(self)?;
        loop {
            let refreshed = self.refresh().await;
            if !retries.wait_if_transient(&refreshed).await {
                return refreshed;
            }
        }
    }

    /// The version that this handle is at.
    pub fn metadata(&self) -> &Arc<TableMetadata> {
        &self.state.metadata
    }

    /// The schema in which rows are written: the current schema, or the schema that the next commit
    /// evolves it to.
    pub fn schema(&self) -> &Arc<Schema> {
        self.evolution.as_ref().map_or(self.metadata().schema(), |evolution| &evolution.schema)
    }

    /// Makes later writers use `schema`, which [`calve_core::evolve`] has derived from
    /// [`schema`](Self::schema). The next commit changes the table's schema together with its rows.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn evolve(&mut self, schema: Schema) {
        let current = EvolutionBase {
            schema_id: self.metadata().schema().schema_id(),
            last_column_id: self.metadata().last_column_id(),
        };
        let base = self.evolution.as_ref().map_or(current, |earlier| earlier.base);
        self.evolution = Some(Arc::new(Evolution { schema: Arc::new(schema), base }));
    }

    /// Forgets a change of schema that has not been committed.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn abandon_evolution(&mut self) {
        self.evolution = None;
    }

    /// Makes later commits, scans and positions use the branch `name`. A branch that does not exist
    /// yet is created by its first commit, from the head of the main branch.
    pub fn set_branch(&mut self, name: &str) -> Result<()> {
        if name.is_empty() {
            return Err(Error::invalid("a branch needs a name"));
        }
        self.branch = name.to_owned();
        self.check_branch()
    }

    fn check_branch(&self) -> Result<()> {
        match self.metadata().refs().get(&self.branch) {
            Some(found) if !found.is_branch() => {
                Err(Error::invalid(format!("{:?} is a tag, and not a branch", self.branch)))
            }
            _ => Ok(()),
        }
    }

    /// The name of the branch that commits go to.
    pub fn branch(&self) -> &str {
        &self.branch
    }

    /// The branch whose history the next commit continues.
    fn parent_branch(&self) -> &str {
        if self.metadata().refs().contains_key(&self.branch) { &self.branch } else { MAIN_BRANCH }
    }

    /// The snapshot that the next commit follows.
    pub fn head(&self) -> Option<&Arc<Snapshot>> {
        self.metadata().head(self.parent_branch())
    }

    /// The positions of all jobs on the branch.
    pub fn positions(&self) -> Result<Positions> {
        Positions::of(self.metadata(), self.parent_branch())
    }

    /// A clone with another memory budget, in bytes.
    #[must_use]
    pub fn with_memory(&self, memory: u64) -> Self {
        Self { context: self.context.clone().with_memory(memory), ..self.clone() }
    }

    /// A clone with a smaller memory budget, in bytes, that reserves from the same pool.
    #[must_use]
    pub fn with_share(&self, memory: u64) -> Self {
        Self { context: self.context.with_share(memory), ..self.clone() }
    }

    /// From now on, retries forever during any outage of the store or the catalog, as a stream
    /// must. A [refusal](Error::is_refusal) is an outage only after the first commit. A commit then no longer waits to see whether another writer overwrites it. The next
    /// commit checks for that, and so does [`confirm_commits`](Self::confirm_commits).
    pub fn set_patient(&mut self) {
        self.retries_forever = true;
    }

    /// Runs `operation`. If the handle retries forever, repeats the operation while it fails with
    /// an I/O error.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn with_retries<T, F: Future<Output = Result<T>>>(
        &self,
        operation: impl Fn() -> F,
    ) -> Result<T> {
        let mut waits = backoff(Duration::from_millis(100), MAX_OUTAGE_WAIT).build();
        let mut _outage;
        loop {
            let error = match operation().await {
                Err(error) if self.outlasts(&error) => error,
                other => return other,
            };
            _outage = self.note_retry(&error);
            let wait = waits.next().max(error.retry_after()).unwrap_or_default();
            self.context.host().sleep(wait).await;
        }
    }

    pub(crate) fn is_maintained(&self) -> Result<bool> {
        self.metadata().properties().is_maintained()
    }

    /// The table's name in its catalog. It has no levels if the table was addressed by its path.
    pub fn name(&self) -> &TableName {
        &self.name
    }

    /// The location of the loaded metadata file, or `None` while the table is only staged.
    pub fn metadata_location(&self) -> Option<&str> {
        self.state.metadata_location.as_deref()
    }

    /// The version that this handle is at, as the catalog returned it.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn state(&self) -> &TableState {
        &self.state
    }

    /// Access to the table's files.
    pub fn files(&self) -> &Files {
        &self.state.files
    }

    /// A scan of every row of the current snapshot, to be narrowed.
    pub fn scan(&self) -> Scan {
        Scan::new(self.clone())
    }

    /// A writer of data files in the current schema, partition spec and sort order.
    pub fn writer(&self) -> Result<Writer> {
        self.check_writable()?;
        Writer::new(self, Target::rows(self)?)
    }

    /// A writer whose rows replace earlier rows with the same identifier fields. Among the rows and
    /// the deletes of one key, the last wins. The writer returns data files and files of keys, for
    /// one commit. That commit finds the stored rows of the keys, and deletes them.
    pub fn upsert_writer(&self) -> Result<Writer> {
        self.writer()?.into_upsert_writer()
    }

    /// Fails with the reason if the table cannot be written.
    pub fn check_writable(&self) -> Result<()> {
        let metadata = self.metadata();
        if let Some(refusal) = &self.state.read_only {
            return Err(refusal.clone());
        }
        metadata.check_columns_writable()?;
        self.check_branch()?;
        if metadata.properties().get("encryption.key-id").is_some() {
            return Err(Error::unsupported("the table is encrypted"));
        }
        Ok(())
    }

    /// The folder for new files of a kind, `data` or `metadata`.
    pub(crate) fn folder(&self, kind: &str) -> String {
        match self.metadata().properties().get(&format!("write.{kind}.path")) {
            Some(folder) => folder.trim_end_matches('/').to_owned(),
            None => format!("{}/{kind}", self.metadata().location()),
        }
    }
}
