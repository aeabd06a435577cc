//! The folder catalog: version numbers, their file names, and the cleanup of old versions.

use calve_core::syntax::parse_schema;
use calve_core::{ErrorKind, TableMetadata};
use calve_table::{Table, TableName};
use futures::FutureExt;
use futures::executor::block_on;

use crate::faulty::{COMMIT, Fault, LIST};
use crate::fixture::{Folder, HINT, add, definition, version};

const KEEP_ONE: (&str, &str) = ("write.metadata.previous-versions-max", "1");

async fn set_hint(folder: &Folder, hint: Option<&'static str>) {
    match hint {
        Some(text) => folder.put(HINT, text).await,
        None => folder.delete(HINT).await,
    }
}

/// The writer means to create version 2. While it stalls, the table moves on to version 7.
#[test]
fn a_stalled_writer_never_succeeds_on_a_dead_version() {
    let cleanups: [&[u64]; 5] = [&[], &[1, 2], &[1, 2, 3, 4, 5], &[2], &[2, 3, 4, 5]];
    for (at, deleted) in [LIST, COMMIT].into_iter().flat_map(|at| cleanups.map(|c| (at, c))) {
        for hint in [Some("7"), Some("1"), Some(""), None] {
            block_on(async {
                let mut folder = Folder::with_ids(&[KEEP_ONE]).await;
                let (others, first) = (folder.clone(), folder.get(&version(1)).await);
                let stall = async move {
                    others.add_each(1..7).await;
                    // Java's cleanup spares the versions from before the cleanup was switched on.
                    if deleted.first() == Some(&2) {
                        others.put(&version(1), first).await;
                    }
                    for number in deleted {
                        others.delete(&version(*number)).await;
                    }
                    set_hint(&others, hint).await;
                };
                // When the version hint names the writer's base, only the elapsed time shows that
                // the hint may be stale.
                folder.now_ms += if hint == Some("1") { 3_600_000 } else { 0 };
                let faulty = folder.with_faults([(at, Fault::Stalls(stall.boxed()))]);
                add(&mut faulty.load().await, 7).await.unwrap();
                assert_eq!(folder.ids().await, Vec::from_iter(0..8), "{at} {deleted:?} {hint:?}");
                assert_eq!(folder.get(HINT).await, "8");
            });
        }
    }
}

#[test]
fn the_newest_version_is_found_whatever_the_hint_says() {
    block_on(async {
        for hint in [Some(""), Some("1"), Some("3"), Some("99"), Some("x"), None] {
            let folder = Folder::with_ids(&[KEEP_ONE]).await;
            let mut old = folder.load().await;
            folder.add_each(1..5).await;
            set_hint(&folder, hint).await;
            assert_eq!(folder.ids().await, Vec::from_iter(0..5));
            add(&mut old, 5).await.unwrap();
            assert_eq!(folder.ids().await, Vec::from_iter(0..6));
            assert_eq!(folder.get(HINT).await, "6");
        }
    });
}

#[test]
fn a_version_under_a_gzip_name_takes_its_number() {
    for name in ["metadata/v2.gz.metadata.json", "metadata/v2.metadata.json.gz"] {
        for at in [LIST, COMMIT] {
            block_on(async {
                let folder = Folder::with_ids(&[]).await;
                let other = folder.clone();
                let race = async move {
                    other.add_each([1]).await;
                    let metadata =
                        TableMetadata::from_bytes(&other.get(&version(2)).await).unwrap();
                    other.put(name, metadata.to_bytes(true).unwrap()).await;
                    other.delete(&version(2)).await;
                    other.put(HINT, "1").await;
                };
                let faulty = folder.with_faults([(at, Fault::Stalls(race.boxed()))]);
                add(&mut faulty.load().await, 2).await.unwrap();
                assert_eq!(folder.ids().await, [0, 1, 2], "{name} {at}");
                assert!(!folder.files().await.contains(&version(2)));
            });
        }
    }
}

#[test]
fn the_metadata_codec_is_honoured() {
    block_on(async {
        let folder = Folder::with_ids(&[("write.metadata.compression-codec", "gzip")]).await;
        folder.add_each([1]).await;
        assert!(folder.get("metadata/v3.gz.metadata.json").await.starts_with(&[0x1f, 0x8b]));
        assert_eq!(folder.ids().await, [0, 1]);
    });
}

#[test]
fn old_versions_become_stubs_which_go_days_later_and_oldest_first() {
    const YEAR_2200: i64 = 7_258_118_400_000;
    block_on(async {
        for (now_ms, oldest_left) in [(1_000_000_000_000, 1), (YEAR_2200, 40)] {
            let mut folder = Folder::with_ids(&[KEEP_ONE]).await;
            // Stubs are swept at every hundredth version.
            folder.put(&version(99), folder.get(&version(1)).await).await;
            for number in 1..99 {
                folder.put(&version(number), if number == 40 { "{}" } else { "" }).await;
            }
            folder.now_ms = now_ms;
            folder.add_each(1..4).await;
            let files = folder.files().await;
            let left = (1..=102).filter(|number| files.contains(&version(*number)));
            assert_eq!(Vec::from_iter(left), Vec::from_iter(oldest_left..=102));
            for number in 99..=102 {
                assert_eq!(folder.get(&version(number)).await.is_empty(), number <= 100);
            }
        }
    });
}

#[test]
fn a_table_that_is_dropped_and_made_again_takes_no_commit_of_the_old_one() {
    // The new table has fewer versions than the old one, as many, or more.
    for (at, new_versions) in
        [LIST, COMMIT].into_iter().flat_map(|at| [0, 1, 2, 3, 4].map(|n| (at, n)))
    {
        block_on(async {
            let folder = Folder::with_ids(&[]).await;
            folder.add_each([1]).await;
            let other = folder.clone();
            let remake = async move {
                for file in other.files().await {
                    other.delete(&file).await;
                }
                if new_versions > 0 {
                    add(&mut other.stage_ids(&[]).await, 100).await.unwrap();
                    other.add_each(101..100 + new_versions).await;
                }
            };
            let faulty = folder.with_faults([(at, Fault::Stalls(remake.boxed()))]);
            let error = add(&mut faulty.load().await, 2).await.unwrap_err();
            assert_ne!(error.kind(), ErrorKind::Internal, "{at} {new_versions}: {error}");
            match new_versions {
                0 => assert!(folder.try_load().await.unwrap().is_none()),
                _ => {
                    assert_eq!(folder.ids().await, Vec::from_iter(100..100 + new_versions), "{at}")
                }
            }
        });
    }
}

#[test]
fn a_folder_of_other_files_does_not_become_a_table() {
    const LEFT_BY_A_LOAD: &str = "data/p=1/0b5e4d2c-8a4e-4f0e-9d57-1c2b3a4d5e6f.parquet";
    block_on(async {
        for (file, is_vacant) in [
            ("data/people.csv", false),
            ("data/2026/part-00000.parquet", false),
            ("metadata/columns.json", false),
            ("notes.txt", false),
            ("data/_SUCCESS", true),
            (LEFT_BY_A_LOAD, true),
        ] {
            let folder = Folder::new();
            folder.put(file, "x").await;
            let ((catalog, context), schema) = (folder.writer(), parse_schema("id long").unwrap());
            match Table::stage(catalog, TableName::default(), &context, &schema, &definition(&[]))
                .await
            {
                Ok(_) => assert!(is_vacant, "{file}"),
                Err(error) => assert!(!is_vacant && error.to_string().contains(file), "{error}"),
            }
        }
    });
}
