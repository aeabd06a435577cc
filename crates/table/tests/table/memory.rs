//! Scans of more than fits in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{RecordBatch, StringArray};
use calve_core::schema::arrow_schema;
use calve_core::syntax::parse_schema;
use calve_table::{Commit, CompactOptions, Table};
use futures::TryStreamExt;
use futures::executor::block_on;

use crate::fixture::{Folder, definition, read, write};
use crate::keyed::{EQUALITY, write_changes};
use crate::model::Cell;

/// The rows of the table, and the memory of its largest batch.
async fn measure(table: &Table) -> (usize, usize) {
    let add = async |(rows, largest): (usize, usize), batch: RecordBatch| {
        Ok((rows + batch.num_rows(), largest.max(batch.get_array_memory_size())))
    };
    table.scan().batches().await.unwrap().try_fold((0, 0), add).await.unwrap()
}

#[test]
fn a_long_value_that_repeats_is_read_and_compacted_in_small_batches() {
    for format in ["parquet", "orc"] {
        block_on(async {
            let (folder, schema) = (Folder::new(), parse_schema("s string").unwrap());
            let mut table =
                folder.stage(&schema, &definition(&[("write.format.default", format)])).await;
            let column = StringArray::from_iter_values(vec!["x".repeat(100_000); 20]);
            let batch =
                RecordBatch::try_new(arrow_schema(&schema).unwrap(), vec![Arc::new(column)]);
            for _ in 0..2 {
                let files = write(&table, vec![batch.as_ref().unwrap().clone(); 20]).await;
                table.append(files).await.unwrap();
            }
            for _ in 0..2 {
                let (rows, largest) = measure(&table).await;
                assert!(
                    rows == 800 && largest < 17 << 20,
                    "{format}: {rows} rows, {largest} bytes"
                );
                table.compact(&CompactOptions::default()).await.unwrap();
            }
        });
    }
}

#[test]
fn equality_deletes_that_do_not_fit_give_the_same_rows() {
    type KeyOf = fn(u64) -> Cell;
    let keys: [(&str, KeyOf); 2] = [
        ("long", |id| Cell::Int(id.into())),
        // The later keys are longer, so that the buckets are fuller than was planned.
        ("string", |id| Cell::text(&format!("{id:05}").repeat(1 + (id as usize / 3000) * 40))),
    ];
    for (ty, key) in keys {
        block_on(async {
            let (mut folder, mut layout) = (Folder::new(), definition(&[EQUALITY]));
            layout.key = Some("id".to_owned());
            let schema = parse_schema(&format!("id {ty} not null, round long")).unwrap();
            let (mut table, mut model) = (folder.stage(&schema, &layout).await, BTreeMap::new());
            for (round, ids) in [0..6000, 0..2000, 1000..5000, 4000..7000].into_iter().enumerate() {
                let changes = Vec::from_iter(ids.filter(|id| id % 5 != round as u64).map(|id| {
                    let (row, is_delete) =
                        (vec![key(id), Cell::Int(round as i128)], id % 7 == round as u64);
                    model.insert(id, (!is_delete).then(|| row.clone()));
                    (row, is_delete)
                }));
                for changes in changes.chunks(400) {
                    let mut commit = Commit::default();
                    commit.files = write_changes(&table, [changes]).await;
                    table.commit(commit).await.unwrap();
                }
            }
            let mut expected = Vec::from_iter(model.into_values().flatten());
            expected.sort();
            // Whole numbers take one pass, a few passes, and buckets.
            for memory in [256 << 20, 512 << 10, 40 << 10] {
                folder.memory = memory;
                let mut rows = read(&folder.load().await.scan()).await.unwrap();
                rows.sort();
                assert!(rows == expected, "{ty} keys in {memory} bytes");
            }
        });
    }
}
