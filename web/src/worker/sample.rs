//! The sample table: two days of made-up orders, written in memory by the real writer.
//!
//! Its clock and its random numbers are fixed, so that links to its snapshots keep working.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use calve_browser::Text;
use calve_core::positions::Advance;
use calve_core::syntax::parse_schema;
use calve_core::text::format_millis;
use calve_core::{Result, TableDefinition};
use calve_decode::Format;
use calve_table::{
    At, Catalog, Commit, CompactOptions, Context, FolderCatalog, InlineHost, OneStore, RefKind,
    RefRetention, Table, TableName, Writer,
};
use object_store::memory::InMemory;

const LOCATION: &str = "memory:///shop/orders";
const SCHEMA: &str =
    "id long not null, at timestamptz, loc string, product string, age int, amount decimal(9, 2)";

/// 2026-03-01, in milliseconds since the epoch.
const START_MS: i64 = 1_772_323_200_000;

/// Each city, with its cumulative percentage of the orders.
const PLACES: [(&str, u64); 7] = [
    ("tokyo", 34),
    ("lima", 56),
    ("oslo", 72),
    ("cairo", 84),
    ("perth", 92),
    ("quito", 97),
    ("nuuk", 100),
];
const PRODUCTS: [&str; 6] = ["parka", "crampons", "thermos", "ice axe", "lantern", "snowshoes"];

struct Shop {
    table: Table,
    context: Context,
    /// The id of the next order, which is also the next offset of the made-up topic.
    next: u64,
}

impl Shop {
    async fn files(&self, ids: std::ops::Range<u64>, writer: Writer) -> Result<Commit> {
        let host = self.context.host();
        host.sleep(Duration::from_secs(60 * (70 + host.random() as u64 % 40))).await;
        let now_ms = host.now_ms() / 1000 * 1000;
        let mut csv = "id,at,loc,product,age,amount\n".to_owned();
        let oldest = 25 + host.random() as u64 % 55;
        for id in ids.clone() {
            let draw = |below: u64| host.random() as u64 % below;
            let place =
                PLACES.iter().find(|(_, end)| id * 37 % 100 < *end).map_or("", |place| place.0);
            let at = format_millis(now_ms - 1000 * (ids.end - id) as i64);
            let product = PRODUCTS[draw(6) as usize];
            let age = 18 + draw(oldest - 18);
            let _ = writeln!(
                csv,
                "{id},{at},{place},{product},{age},{}.{:02}",
                5 + draw(400),
                draw(100)
            );
        }
        let mut commit = Commit::default();
        commit.files =
            Text::new("orders", Format::Csv, csv.as_bytes())?.write(&self.table, writer).await?;
        Ok(commit)
    }

    async fn stream(&mut self, commits: usize) -> Result<()> {
        for _ in 0..commits {
            let ids = self.next..self.next + 200 + self.context.host().random() as u64 % 900;
            let mut commit = self.files(ids.clone(), self.table.writer()?).await?;
            let advance = commit.advance.insert(Advance::new("orders"));
            advance.step(
                "orders/0",
                (ids.start > 0).then(|| ids.start.to_string()),
                Some(ids.end.to_string()),
            )?;
            self.table.commit(commit).await?;
            self.next = ids.end;
        }
        Ok(())
    }

    async fn correct(&mut self, branch: &str, first: u64) -> Result<()> {
        self.table.set_branch(branch)?;
        let commit = self.files(first..first + 120, self.table.upsert_writer()?).await?;
        self.table.commit(commit).await?;
        self.table.set_branch("main")
    }
}

pub async fn build() -> Result<Arc<dyn Catalog>> {
    let context = Context::new(Arc::new(InlineHost::new(START_MS, 1)));
    let storage = Arc::new(OneStore::new("memory://", Arc::new(InMemory::new())));
    let catalog = Arc::new(FolderCatalog::new(LOCATION, storage.clone(), &context));
    let mut definition = TableDefinition::default();
    (definition.partition_by, definition.key) = (Some("loc".to_owned()), Some("id".to_owned()));
    let table =
        Table::stage(catalog, TableName::default(), &context, &parse_schema(SCHEMA)?, &definition)
            .await?;
    let mut shop = Shop { table, context, next: 0 };
    shop.stream(12).await?;
    shop.table.compact(&CompactOptions::default()).await?;
    shop.table.create_ref(RefKind::Tag, "nightly", &At::Current, &RefRetention::default()).await?;
    shop.stream(4).await?;
    shop.correct("audit", 100).await?;
    shop.stream(1).await?;
    shop.correct("audit", 700).await?;
    shop.correct("main", 1500).await?;
    shop.stream(2).await?;
    Ok(Arc::new(FolderCatalog::new(LOCATION, storage, &super::session::context())))
}
