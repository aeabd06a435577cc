//! A stream with retention set does not slow down as it goes on.

use calve_core::positions::Advance;
use calve_simulator::Hazards;
use calve_table::Commit;

use super::world::{JOB, Process, World};
use crate::fixture::write_ids;
use crate::foreign::files_of;

const COMMITS: usize = 10_000;

/// Figures are compared between the second stretch of this many commits and the last.
const STRETCH: usize = 1000;

/// After each commit: the size of the metadata, the number of manifests, and the requests made.
async fn commit_many(world: &World, process: Process) -> Vec<[usize; 3]> {
    let (mut table, mut figures) = (process.table().await.unwrap(), Vec::new());
    let file = write_ids(&table, [0]).await.remove(0);
    for offset in 0..COMMITS {
        let (mut commit, mut advance, mut file) =
            (Commit::default(), Advance::new(JOB), file.clone());
        advance
            .step("0", (offset > 0).then(|| offset.to_string()), Some((offset + 1).to_string()))
            .unwrap();
        // A commit does not open its data files, so these can be empty.
        file.path = format!("{}-{offset}", file.path);
        world.folder.put(&file.path, "").await;
        (commit.files, commit.advance, commit.expire) = (vec![file], Some(advance), true);
        world.clock.take_trace();
        let snapshot = table.commit(commit).await.unwrap();
        let requests = world.clock.take_trace().len();
        let metadata = world.folder.get(table.metadata_location().unwrap()).await;
        figures.push([metadata.len(), table.manifests(&snapshot).await.unwrap().len(), requests]);
    }
    figures
}

#[test]
fn metadata_manifests_and_requests_level_off() {
    let world = World::new(
        0,
        &[
            ("commit.manifest.min-count-to-merge", "100"),
            ("history.expire.min-snapshots-to-keep", "10"),
        ],
    );
    world.clock.run(async {
        let run =
            world.spawn(Hazards::default(), async |process| commit_many(&world, process).await);
        let figures = run.await.unwrap();
        for (at, name) in ["metadata bytes", "manifests", "requests"].into_iter().enumerate() {
            let most =
                |from: usize| figures[from..from + STRETCH].iter().map(|f| f[at]).max().unwrap();
            let (early, late) = (most(STRETCH), most(COMMITS - STRETCH));
            // Counters gain digits.
            assert!(late <= early + early / 20, "{name} grew from {early} to {late}");
        }

        let table = world.folder.load().await;
        assert_eq!(table.scan().count().await.unwrap(), COMMITS as u64);
        let used = files_of(&table, table.metadata().snapshots()).await.unwrap();
        let is_avro = |file: &&String| file.ends_with(".avro");
        let stored = world.folder.files().await;
        assert_eq!(stored.iter().filter(is_avro).count(), used.iter().filter(is_avro).count());
    });
}
