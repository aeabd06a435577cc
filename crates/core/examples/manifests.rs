//! Summarizes each manifest of a local table's current snapshot, with no runtime and no other crate.
//!
//! `cargo run --example manifests -- warehouse/db/people/metadata/v1.metadata.json`

use std::collections::BTreeMap;

use calve_core::TableMetadata;
use calve_core::manifest::{read_manifest, read_manifest_list};
use calve_core::partition::describe_partition;

fn read(location: &str) -> Result<Vec<u8>, String> {
    let path = location.strip_prefix("file:").unwrap_or(location);
    std::fs::read(path).map_err(|error| format!("{location}: {error}"))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let location = std::env::args().nth(1).ok_or("usage: manifests METADATA_FILE")?;
    let table = TableMetadata::from_bytes(&read(&location)?)?;
    let snapshot = table.current_snapshot().ok_or("the table has no snapshot")?;

    for manifest in read_manifest_list(&read(snapshot.manifest_list())?)? {
        let spec = table.spec_by_id(manifest.spec_id)?;
        let mut entries = Vec::new();
        read_manifest(&read(&manifest.path)?, &manifest, spec, |entry| entries.push(entry))?;

        let mut partitions = BTreeMap::<_, (u64, u64, u64)>::new();
        for file in entries.iter().filter(|entry| entry.is_live()).map(|entry| &entry.file) {
            let sums = partitions.entry(describe_partition(&table, file)?).or_default();
            *sums = (sums.0 + 1, sums.1 + file.record_count, sums.2 + file.size);
        }
        println!("{} {}", if manifest.has_deletes { "deletes" } else { "data" }, manifest.path);
        for (partition, (files, records, bytes)) in partitions {
            print!("  files={files} records={records} bytes={bytes}");
            for (name, value) in partition {
                print!(" {name}={}", value.as_deref().unwrap_or("NULL"));
            }
            println!();
        }
    }
    Ok(())
}
