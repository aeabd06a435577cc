//! What must hold of a snapshot: its rows, its totals and its row lineage.

use std::collections::{BTreeMap, BTreeSet};

use calve_core::iceberg::spec::Snapshot;
use calve_core::manifest::{Content, FileFormat};
use calve_core::syntax::parse_filter;
use calve_table::{At, Table};

use super::plain::{ID, Record, row};
use crate::fixture::read;
use crate::keyed::live_entries;

/// Each row's `_row_id` and `_last_updated_sequence_number`, by the row's serial number.
pub type Lineage = BTreeMap<i128, (i128, i128)>;

pub async fn rows(table: &Table, at: &At, records: &[Record]) {
    let scan = table.scan().at(at).unwrap();
    let schema = scan.table_schema().clone();
    let few = parse_filter("id between 3 and 9", &schema).unwrap();
    for (scan, ids) in [(scan.clone(), -99..=99), (scan.filter(&few).unwrap(), 3..=9)] {
        let wanted = records.iter().filter(|record| ids.contains(&record[&ID].int()));
        let mut wanted = Vec::from_iter(wanted.map(|record| row(record, &schema)));
        let mut found = read(&scan).await.unwrap();
        wanted.sort();
        found.sort();
        assert_eq!(found, wanted, "at {at:?}, ids {ids:?}");
        assert_eq!(scan.count().await.unwrap(), wanted.len() as u64, "at {at:?}, ids {ids:?}");
    }
}

pub async fn files(table: &Table, snapshot: &Snapshot) {
    let entries = live_entries(table, snapshot).await;
    let files = |content| entries.iter().map(|e| &e.file).filter(move |f| f.content == content);
    let records = |content| files(content).map(|file| file.record_count).sum::<u64>();
    let data_files = files(Content::Data).count() as u64;
    for (name, total) in [
        ("total-data-files", data_files),
        ("total-delete-files", entries.len() as u64 - data_files),
        ("total-records", records(Content::Data)),
        ("total-position-deletes", records(Content::PositionDeletes)),
        ("total-equality-deletes", records(Content::EqualityDeletes)),
    ] {
        assert_eq!(snapshot.summary().additional_properties[name], total.to_string(), "{name}");
    }
    let mut unclaimed = BTreeSet::from_iter(files(Content::Data).map(|file| &file.path));
    assert_eq!(unclaimed.len() as u64, data_files, "a data file is listed twice");
    for vector in files(Content::PositionDeletes).filter(|file| file.format == FileFormat::Puffin) {
        let target = vector.referenced_data_file.as_ref().unwrap();
        assert!(unclaimed.remove(target), "{target} is gone, or has two deletion vectors");
    }
}

/// Checks that the rows of a v3 snapshot have distinct row ids, and have kept their earlier ids.
pub async fn lineage(table: &Table, snapshot: &Snapshot, known: &mut Lineage) {
    let scan = table.scan().at(&At::Snapshot(snapshot.snapshot_id())).unwrap();
    let columns = ["serial", "_row_id", "_last_updated_sequence_number"];
    let scan = scan.with_lineage().unwrap().select(&columns).unwrap();
    let (next_id, mut ids) = (table.metadata().next_row_id().unwrap().into(), BTreeSet::new());
    for row in read(&scan).await.unwrap() {
        let [serial, id, updated] = [0, 1, 2].map(|at| row[at].int());
        assert_eq!(*known.entry(serial).or_insert((id, updated)), (id, updated), "row {serial}");
        assert!(ids.insert(id), "row id {id} is used twice");
        assert!(id < next_id && updated <= snapshot.sequence_number().into());
    }
}
