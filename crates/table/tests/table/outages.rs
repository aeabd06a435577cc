//! A catalog that refuses requests for a while costs a load no rows.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use calve_core::{Error, ErrorKind, Result, TableMetadata};
use calve_table::{Catalog, Context, FolderCatalog, Outcome, Staged, Table, TableName, TableState};
use futures::executor::block_on;
use iceberg::{TableRequirement, TableUpdate};

use crate::fixture::{Folder, add, definition};

/// The outage starts this long after the writer.
const DELAY: Duration = Duration::from_secs(1);

struct Overloaded {
    inner: Arc<FolderCatalog>,
    context: Context,
    outage_ms: Range<i64>,
    retry_after: Option<Duration>,
    refuses_only_commits: bool,
}

impl Overloaded {
    fn new(folder: &Folder, seconds: i64) -> Self {
        let ((inner, context), start_ms) =
            (folder.writer(), folder.now_ms + DELAY.as_millis() as i64);
        let outage_ms = start_ms..start_ms + 1000 * seconds;
        Self { inner, context, outage_ms, retry_after: None, refuses_only_commits: false }
    }

    fn admit(&self, is_commit: bool) -> Result<()> {
        let is_out = self.outage_ms.contains(&self.context.host().now_ms());
        match is_out && (is_commit || !self.refuses_only_commits) {
            true => Err(Error::io("too many requests").transient(self.retry_after)),
            false => Ok(()),
        }
    }

    /// Opens the table before the outage, and adds id 1 during it.
    async fn add(self) -> Result<()> {
        let context = self.context.clone();
        let mut table = Table::load(Arc::new(self), TableName::default(), &context).await?.unwrap();
        context.host().sleep(DELAY).await;
        add(&mut table, 1).await
    }
}

#[async_trait]
impl Catalog for Overloaded {
    async fn load(
        &self,
        name: &TableName,
        known: Option<&TableState>,
    ) -> Result<Option<TableState>> {
        self.admit(false)?;
        self.inner.load(name, known).await
    }

    async fn stage(
        &self,
        name: &TableName,
        draft: &TableMetadata,
        at: Option<&str>,
    ) -> Result<Staged> {
        self.admit(false)?;
        self.inner.stage(name, draft, at).await
    }

    async fn commit(
        &self,
        name: &TableName,
        base: Option<&TableState>,
        requirements: &[TableRequirement],
        updates: &[TableUpdate],
    ) -> Result<Outcome> {
        self.admit(true)?;
        self.inner.commit(name, base, requirements, updates).await
    }

    async fn list(&self, namespace: &TableName) -> Result<Vec<TableName>> {
        self.inner.list(namespace).await
    }

    async fn drop_table(&self, name: &TableName, purge: bool) -> Result<bool> {
        self.inner.drop_table(name, purge).await
    }
}

#[test]
fn an_outage_is_waited_out() {
    block_on(async {
        for (seconds, refuses_only_commits) in [(3, true), (3, false), (900, true), (900, false)] {
            let folder = Folder::with_ids(&[]).await;
            Overloaded { refuses_only_commits, ..Overloaded::new(&folder, seconds) }
                .add()
                .await
                .unwrap();
            assert_eq!(folder.ids().await, [0, 1]);
        }
    });
}

#[test]
fn a_new_table_waits_too() {
    block_on(async {
        let (folder, schema) =
            (Folder::new(), calve_core::syntax::parse_schema("id long").unwrap());
        let catalog = Overloaded::new(&folder, 30);
        let (context, definition) = (catalog.context.clone(), definition(&[]));
        context.host().sleep(DELAY).await;
        let staged =
            Table::stage(Arc::new(catalog), TableName::default(), &context, &schema, &definition);
        add(&mut staged.await.unwrap(), 1).await.unwrap();
        assert_eq!(folder.ids().await, [1]);
    });
}

#[test]
fn the_wait_that_the_catalog_names_is_kept() {
    block_on(async {
        let folder = Folder::with_ids(&[("commit.retry.num-retries", "1")]).await;
        let retry_after = Some(Duration::from_secs(120));
        Overloaded { retry_after, ..Overloaded::new(&folder, 120) }.add().await.unwrap();
        assert_eq!(folder.ids().await, [0, 1]);
    });
}

#[test]
fn the_tables_properties_limit_the_wait() {
    block_on(async {
        for limit in [("commit.retry.num-retries", "2"), ("commit.retry.total-timeout-ms", "10000")]
        {
            let folder = Folder::with_ids(&[limit]).await;
            let before = folder.files().await;
            let error = Overloaded::new(&folder, 60).add().await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Io, "{limit:?}");
            assert_eq!(folder.files().await, before);
        }
    });
}
