//! The folder catalog, in the layout of Java's `HadoopCatalog`.

mod namespaces;
mod publish;
mod renames;
mod vacancy;

use std::sync::Arc;

use async_trait::async_trait;
use calve_core::iceberg::{TableRequirement, TableUpdate};
use calve_core::{Error, ErrorKind, Result, Setting, TableMetadata, message};
use futures::future::try_join3;

use super::versions::{LastSeen, Version, Versions};
use super::{Catalog, Namespaces, Outcome, Staged, TableName, TableState, file};
use crate::metadata_file::hadoop_version;
use crate::{Context, Files, Storage};

/// How many levels of namespaces are listed.
const MAX_LISTING_DEPTH: usize = 8;

/// For this long after a version was seen to be the newest, a commit does not check that again.
const LAST_SEEN_TTL_MS: u64 = 1000;

/// A warehouse folder: table `a.b` is its subfolder `a/b`, and the empty name is the folder itself.
pub struct FolderCatalog {
    warehouse: String,
    files: Files,
    context: Context,
}

impl FolderCatalog {
    /// The catalog at the absolute URI `warehouse`.
    pub fn new(warehouse: &str, storage: Arc<dyn Storage>, context: &Context) -> Self {
        let warehouse = warehouse.strip_suffix('/').unwrap_or(warehouse).to_owned();
        Self { warehouse, files: Files::new(storage), context: context.clone() }
    }

    fn folder(&self, name: &TableName) -> String {
        name.levels()
            .iter()
            .fold(self.warehouse.clone(), |folder, level| format!("{folder}/{level}"))
    }

    fn versions(&self, name: &TableName) -> Versions<'_> {
        Versions { files: &self.files, folder: format!("{}/metadata", self.folder(name)) }
    }

    async fn is_table(&self, name: &TableName) -> Result<bool> {
        let listing = self.versions(name).list().await?;
        Ok(!listing.hadoop.is_empty() || !listing.metastore.is_empty())
    }

    async fn read(&self, version: &Version, known: Option<&TableState>) -> Result<TableState> {
        if let Some(known) = known.filter(|known| is_same(known, version) && known.e_tag.is_some())
        {
            return Ok(known.clone());
        }
        let bytes = self.files.get(&version.location).await?;
        let state = file::open(&bytes, &version.location, &self.files)?;
        Ok(TableState { e_tag: version.meta.e_tag.clone(), ..state })
    }

    /// Finds the newest version by probing forward from `known`. This takes one round trip if
    /// `known` is still the newest.
    async fn load_probed(
        &self,
        versions: &Versions<'_>,
        known: &TableState,
        number: u64,
    ) -> Result<Option<TableState>> {
        let at_ms = self.context.host().now_ms();
        let (hint, current, next) =
            try_join3(versions.tagged_hint(), versions.find(number), versions.find(number + 1))
                .await?;
        let hinted = hint.as_ref().map_or(0, |(hinted, _)| *hinted);
        let is_newest = next.is_none() && hinted <= number;
        let newest =
            if is_newest { current } else { versions.last_from(hinted.max(number + 1)).await? };
        let Some(version) = newest.filter(|version| version.meta.size > 0) else { return Ok(None) };
        let last_seen = hint
            .filter(|_| is_newest && hinted == number)
            .map(|(_, hint)| LastSeen { at_ms, hint });
        Ok(self
            .read(&version, Some(known))
            .await
            .ok()
            .map(|state| TableState { last_seen, ..state }))
    }

    /// Whether `base` is still the version before `number`, and no later version exists.
    async fn is_next(
        &self,
        versions: &Versions<'_>,
        base: Option<&TableState>,
        number: u64,
    ) -> Result<bool> {
        let (hint, previous, taken) =
            try_join3(versions.hint(), versions.find(number - 1), versions.find(number)).await?;
        let follows_base =
            base.is_none_or(|base| previous.is_some_and(|found| is_same(base, &found)));
        // A version hint that points ahead may be wrong, so a listing must confirm it.
        let is_behind = (hint >= number || base.is_none())
            && versions.list().await?.hadoop.last().is_some_and(|newest| newest.number >= number);
        Ok(taken.is_none() && follows_base && !is_behind)
    }

    /// Finds the newest version from the version hint, for a store that cannot list, such as a web
    /// server.
    async fn load_hinted(
        &self,
        versions: &Versions<'_>,
        known: Option<&TableState>,
    ) -> Result<Option<TableState>> {
        let first = versions.hint().await?.max(1);
        match versions.last_from(first).await? {
            Some(version) => {
                let read_only = Some(Error::invalid(format!(
                    "{} is on a web server, so it is read-only",
                    versions.folder
                )));
                Ok(Some(TableState { read_only, ..self.read(&version, known).await? }))
            }
            None => Err(Error::new(
                ErrorKind::NotFound,
                format!("{} has no v{first}.metadata.json, and cannot be listed", versions.folder),
            )
            .with_hint("Give the address of the table's newest *.metadata.json file.")),
        }
    }

    /// Finds the newest version by listing, which is slower than probing but sees everything.
    async fn load_listed(
        &self,
        versions: &Versions<'_>,
        known: Option<&TableState>,
    ) -> Result<Option<TableState>> {
        let listing = match versions.list().await {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                return self.load_hinted(versions, known).await;
            }
            other => other?,
        };
        let hadoop = match listing.hadoop.last() {
            Some(version) => Some(self.read(version, known).await?),
            None => None,
        };
        let metastore = match &listing.metastore[..] {
            [] => return Ok(hadoop),
            [.., rival, last] if rival.number == last.number => {
                let (a, b) = (&rival.location, &last.location);
                return Err(Error::invalid(format!(
                    "only the table's catalog knows whether {a} or {b} is current"
                ))
                .with_hint("Name one of the two files, or the table in its catalog."));
            }
            [.., last] => self.read(last, known).await?,
        };
        let is_newer = |hadoop: &TableState| {
            hadoop.metadata.last_updated_ms() > metastore.metadata.last_updated_ms()
        };
        let refusal = Error::invalid(format!(
            "{} belongs to a catalog, so it is read-only by path",
            versions.folder
        ))
        .with_advice(message![
            "Name the table in its catalog, with ",
            Setting::Catalog,
            "."
        ]);
        Ok(Some(TableState {
            read_only: Some(refusal),
            ..hadoop.filter(is_newer).unwrap_or(metastore)
        }))
    }
}

fn is_same(state: &TableState, version: &Version) -> bool {
    state.metadata_location.as_ref() == Some(&version.location)
        && version.meta.size > 0
        && (state.e_tag.is_none() || state.e_tag == version.meta.e_tag)
}

fn hadoop_version_of(state: Option<&TableState>) -> Option<u64> {
    hadoop_version(state?.metadata_location.as_deref()?)
}

#[async_trait]
impl Catalog for FolderCatalog {
    async fn load(
        &self,
        name: &TableName,
        known: Option<&TableState>,
    ) -> Result<Option<TableState>> {
        let versions = self.versions(name);
        if let Some((known, number)) =
            known.filter(|known| known.read_only.is_none()).zip(hadoop_version_of(known))
            && let Some(state) = self.load_probed(&versions, known, number).await?
        {
            return Ok(Some(state));
        }
        // A version can be retired between the listing and the read, so try twice. A second failure
        // is not caused by that race.
        match self.load_listed(&versions, known).await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Corrupt) => {
                self.load_listed(&versions, known).await
            }
            other => other,
        }
    }

    async fn stage(
        &self,
        name: &TableName,
        draft: &TableMetadata,
        wanted: Option<&str>,
    ) -> Result<Staged> {
        let folder = self.folder(name);
        match wanted.map(|wanted| wanted.trim_end_matches('/')) {
            Some(wanted) if !self.files.same_place(wanted, &folder) => Err(Error::invalid(
                format!("a table in a folder lives in {folder}, and cannot be put at {wanted}"),
            )),
            _ => {
                self.check_vacant(name, draft).await?;
                Ok(Staged::at(folder, self.files.clone()))
            }
        }
    }

    async fn commit(
        &self,
        name: &TableName,
        base: Option<&TableState>,
        requirements: &[TableRequirement],
        updates: &[TableUpdate],
    ) -> Result<Outcome> {
        if let Some(refusal) = base.and_then(|base| base.read_only.clone()) {
            return Err(refusal);
        }
        let versions = self.versions(name);
        let number = hadoop_version_of(base).unwrap_or(0) + 1;
        let current = base.map(|base| &*base.metadata);
        let now_ms = self.context.host().now_ms();
        let last_seen = base.and_then(|base| base.last_seen.as_ref());
        // Building on a version that a Java writer is about to replace would lose that writer's
        // commit.
        let has_waited = base.is_some_and(|base| !base.is_settled)
            && self.try_wait_for_renames(&versions, number - 1).await?;
        let last_seen =
            last_seen.filter(|seen| !has_waited && seen.at_ms.abs_diff(now_ms) < LAST_SEEN_TTL_MS);
        if !requirements.iter().all(|r| TableMetadata::meets(current, r))
            || (last_seen.is_none() && !self.is_next(&versions, base, number).await?)
        {
            return Ok(Outcome::Conflict);
        }
        let next = match base {
            Some(base) => {
                base.metadata.updated(updates, base.metadata_location.as_deref(), now_ms)?
            }
            None => TableMetadata::create(updates, now_ms)?,
        };
        let outcome = self.publish(&versions, base, last_seen, number, next).await?;
        let Outcome::Committed(state) = &outcome else { return Ok(outcome) };
        // Version 1 is never compressed, so a table that asks for gzip commits version 2 at once.
        if base.is_none()
            && state.metadata.properties().gzips_metadata().unwrap_or(false)
            && let Ok(gzipped @ Outcome::Committed(_)) =
                self.commit(name, Some(state), &[], &[]).await
        {
            return Ok(gzipped);
        }
        Ok(outcome)
    }

    async fn found_committed(&self, name: &TableName, state: &TableState) -> Result<()> {
        // Other engines read the version that the version hint names, and some look no further.
        match hadoop_version_of(Some(state)) {
            Some(number) => self.versions(name).set_hint(number).await,
            None => Ok(()),
        }
    }

    async fn settle(&self, name: &TableName, state: &TableState) -> Result<Option<TableState>> {
        match hadoop_version_of(Some(state)).filter(|_| !state.is_settled) {
            Some(number) if !self.survives(&self.versions(name), state, number).await? => {
                self.load(name, None).await
            }
            _ => Ok(None),
        }
    }

    fn may_rebase(&self) -> bool {
        false
    }

    async fn list(&self, namespace: &TableName) -> Result<Vec<TableName>> {
        let mut tables = Vec::new();
        let mut pending = vec![namespace.clone()];
        while let Some(name) = pending.pop() {
            let folders = self.files.list(&self.folder(&name)).await?.common_prefixes;
            let folders: Vec<&str> =
                folders.iter().filter_map(|folder| folder.filename()).collect();
            if folders.contains(&"metadata") && self.is_table(&name).await? {
                tables.push(name);
                continue;
            }
            if name.levels().len() < namespace.levels().len() + MAX_LISTING_DEPTH {
                for folder in folders.into_iter().filter(|folder| !folder.starts_with('.')) {
                    pending.push(TableName::new(
                        name.levels().iter().map(String::as_str).chain([folder]),
                    )?);
                }
            }
        }
        tables.sort();
        Ok(tables)
    }

    async fn drop_table(&self, name: &TableName, purge: bool) -> Result<bool> {
        if !purge {
            return Err(Error::invalid("a table in a folder is nothing but its files")
                .with_advice(message!["To delete them, pass ", Setting::Purge, "."]));
        }
        self.versions(name).delete_all().await.map(|()| false)
    }

    fn location_of(&self, name: &TableName) -> Option<String> {
        Some(self.folder(name))
    }

    fn needs_purge(&self) -> bool {
        true
    }

    fn namespaces(&self) -> Option<&dyn Namespaces> {
        Some(self)
    }
}
