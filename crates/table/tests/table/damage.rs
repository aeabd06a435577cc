//! A damaged file gives an error that names it, never a panic or fewer rows.
//!
//! Neither format has checksums here, so a flipped bit in a value can go unseen.

use calve_core::Result;
use calve_core::syntax::parse_schema;
use fastrand::Rng;
use futures::executor::block_on;

use crate::fixture::{Folder, definition, read, write};
use crate::random;

const ROWS: usize = 60;

async fn rows_read(folder: &Folder) -> Result<usize> {
    let scan = folder.try_load().await?.unwrap().scan();
    let (counted, rows) = (scan.count().await?, read(&scan).await?.len());
    assert_eq!(counted, rows as u64);
    Ok(rows)
}

/// Replaces the file whose name contains `kind` with damaged copies, and returns the outcome for
/// each copy.
fn outcomes(kind: &str, damage: fn(&mut Vec<u8>, usize)) -> (String, Vec<Result<usize>>) {
    block_on(async {
        let (folder, schema) =
            (Folder::new(), parse_schema("id long, tags list<string>, x double").unwrap());
        let plain = [
            ("write.parquet.compression-codec", "none"),
            ("write.manifest.compression-codec", "none"),
        ];
        let mut table = folder.stage(&schema, &definition(&plain)).await;
        let files = write(&table, [random::batch(&mut Rng::with_seed(3), &schema, ROWS)]).await;
        table.append(files).await.unwrap();

        let name = folder.files().await.into_iter().find(|name| name.contains(kind)).unwrap();
        let (intact, mut outcomes) = (folder.get(&name).await, Vec::new());
        // The end of a file holds its records or its footer, so every byte there is tried.
        for at in (0..intact.len()).filter(|at| at % 13 == 0 || at + 400 > intact.len()) {
            let mut bytes = intact.to_vec();
            damage(&mut bytes, at);
            folder.put(&name, bytes).await;
            outcomes.push(rows_read(&folder).await);
        }
        (name, outcomes)
    })
}

#[test]
fn a_file_that_is_cut_short_is_named() {
    for kind in [".metadata.json", "snap-", "-m0.avro", ".parquet"] {
        let (name, outcomes) = outcomes(kind, Vec::truncate);
        for outcome in outcomes {
            let error = outcome.unwrap_err().to_string();
            assert!(error.contains(&name), "{name}: {error}");
        }
    }
}

#[test]
fn a_flipped_bit_never_loses_rows() {
    for kind in [".metadata.json", "snap-", "-m0.avro", ".parquet"] {
        let (name, outcomes) = outcomes(kind, |bytes, at| bytes[at] ^= 1 << (at % 8));
        for outcome in outcomes {
            match outcome {
                Ok(rows) => assert_eq!(rows, ROWS, "{name}"),
                // Damage to a location or a size shows only in the file that it describes.
                Err(error) if kind != ".parquet" => {
                    assert_ne!(error.kind(), calve_core::ErrorKind::Internal, "{name}: {error}")
                }
                Err(error) => assert!(error.to_string().contains(&name), "{name}: {error}"),
            }
        }
    }
}
