//! The commit loop: each batch lands once, and files are deleted only when nothing can refer to
//! them.

use std::task::Poll;

use calve_core::ErrorKind;
use calve_core::syntax::parse_schema;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::executor::block_on;
use futures::future::BoxFuture;

use crate::faulty::{COMMIT, Fault, LIST, MANIFEST, Reply};
use crate::fixture::{Folder, add, definition, write_ids};

const FAILURES: [Reply; 3] = [Reply::Unavailable, Reply::Timeout, Reply::Exists];

/// Another writer commits each of `ids`.
fn rival(folder: &Folder, ids: std::ops::Range<i128>) -> BoxFuture<'static, ()> {
    let folder = folder.clone();
    async move { folder.add_each(ids).await }.boxed()
}

/// Lets the other futures of the task run once.
async fn yield_now() {
    let mut has_yielded = false;
    futures::future::poll_fn(|context| {
        context.waker().wake_by_ref();
        if std::mem::replace(&mut has_yielded, true) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// Checks that the table holds ids `0..count`, one per snapshot, and that the folder holds no
/// unused file.
async fn assert_each_once(folder: &Folder, count: usize) {
    assert_each_once_with_spare_lists(folder, count, 0).await;
}

/// As `assert_each_once`, but allows the manifest lists of attempts that got no answer.
async fn assert_each_once_with_spare_lists(folder: &Folder, count: usize, spare: usize) {
    assert_eq!(folder.ids().await, Vec::from_iter(0..count as i128));
    assert_eq!(folder.load().await.metadata().snapshots().count(), count);
    let files = folder.files().await;
    for (kind, count) in [(".parquet", count), ("-m0.avro", count), (LIST, count + spare)] {
        assert_eq!(files.iter().filter(|name| name.contains(kind)).count(), count, "{files:?}");
    }
}

#[test]
fn a_commit_whose_reply_is_lost_lands_once() {
    block_on(async {
        for (reply, others) in FAILURES.into_iter().flat_map(|reply| [(reply, 0), (reply, 3)]) {
            let folder = Folder::with_ids(&[]).await;
            let fault = Fault::Lands(rival(&folder, 2..2 + others), reply);
            add(&mut folder.with_faults([(COMMIT, fault)]).load().await, 1).await.unwrap();
            assert_each_once(&folder, 2 + others as usize).await;
        }
    });
}

#[test]
fn a_creation_whose_reply_is_lost_lands_once() {
    block_on(async {
        for reply in FAILURES {
            let folder = Folder::new();
            let fault = Fault::Lands(rival(&folder, 1..2), reply);
            add(&mut folder.with_faults([(COMMIT, fault)]).stage_ids(&[]).await, 0).await.unwrap();
            assert_each_once(&folder, 2).await;
        }
    });
}

#[test]
fn a_request_that_lands_during_the_retry_lands_once() {
    block_on(async {
        for (reply, before) in
            FAILURES.into_iter().flat_map(|reply| [(reply, LIST), (reply, COMMIT)])
        {
            let folder = Folder::with_ids(&[]).await;
            let faulty = folder.with_faults([(COMMIT, Fault::LandsLate(reply, before))]);
            add(&mut faulty.load().await, 1).await.unwrap();
            assert_each_once_with_spare_lists(&folder, 2, 1).await;
        }
    });
}

#[test]
fn a_request_that_is_lost_is_sent_again() {
    block_on(async {
        let folder = Folder::with_ids(&[]).await;
        let faulty = folder.with_faults(FAILURES.map(|reply| (COMMIT, Fault::Fails(reply))));
        add(&mut faulty.load().await, 1).await.unwrap();
        assert_each_once_with_spare_lists(&folder, 2, FAILURES.len()).await;
    });
}

#[test]
fn an_outcome_that_stays_unknown_keeps_all_that_a_late_request_needs() {
    block_on(async {
        for reply in FAILURES {
            let no_retries =
                [("commit.retry.num-retries", "0"), ("commit.status-check.num-retries", "0")];
            let folder = Folder::with_ids(&no_retries).await;
            let faulty = folder.with_faults([(COMMIT, Fault::LandsLate(reply, LIST))]);
            let error = add(&mut faulty.load().await, 1).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::UnknownOutcome, "{reply:?}");
            assert_eq!(folder.ids().await, [0]);

            add(&mut faulty.load().await, 2).await.unwrap_err();
            assert_eq!(folder.ids().await, [0, 1]);
        }
    });
}

#[test]
fn a_store_that_never_answers_is_given_up_on() {
    block_on(async {
        let folder = Folder::with_ids(&[]).await;
        let faulty = folder.with_faults((0..100).map(|_| (COMMIT, Fault::Fails(Reply::Timeout))));
        let error = add(&mut faulty.load().await, 1).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnknownOutcome);
        assert_eq!(
            folder.files().await.iter().filter(|name| name.ends_with(".parquet")).count(),
            2
        );
    });
}

#[test]
fn a_commit_that_fails_for_certain_deletes_its_files() {
    block_on(async {
        for (at, reply, kind) in [
            (COMMIT, Reply::NotImplemented, ErrorKind::Unsupported),
            (LIST, Reply::Unavailable, ErrorKind::Io),
        ] {
            let folder = Folder::with_ids(&[]).await;
            let before = folder.files().await;
            let faulty = folder.with_faults([(at, Fault::Fails(reply))]);
            assert_eq!(add(&mut faulty.load().await, 1).await.unwrap_err().kind(), kind);
            assert_eq!(folder.files().await, before);
        }
    });
}

/// A disk finishes a write that nobody waits for, so the file would appear after its deletion.
#[test]
fn a_failed_commit_waits_for_its_other_writes_before_it_deletes_them() {
    block_on(async {
        for (slow, failing) in [(MANIFEST, LIST), (LIST, MANIFEST)] {
            let folder = Folder::with_ids(&[]).await;
            let before = folder.files().await;
            let (end, mut has_ended) = oneshot::channel();
            let stall = yield_now().map(|()| end.send(()).unwrap()).boxed();
            let mut faults =
                [(slow, Fault::Stalls(stall)), (failing, Fault::Fails(Reply::Unavailable))];
            // The script follows the order of the puts, and the list's is last.
            faults.sort_by_key(|(name, _)| *name == LIST);
            add(&mut folder.with_faults(faults).load().await, 1).await.unwrap_err();
            assert_eq!(has_ended.try_recv(), Ok(Some(())), "{slow}");
            assert_eq!(folder.files().await, before);
        }
    });
}

#[test]
fn a_writer_that_runs_out_of_retries_deletes_its_files() {
    block_on(async {
        let folder = Folder::with_ids(&[("commit.retry.num-retries", "1")]).await;
        let races = [1..2, 2..3].map(|ids| (COMMIT, Fault::Stalls(rival(&folder, ids))));
        let error = add(&mut folder.with_faults(races).load().await, 9).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Conflict);
        assert_each_once(&folder, 3).await;
    });
}

#[test]
fn racing_creators_share_one_table() {
    block_on(async {
        for at in [LIST, COMMIT] {
            let folder = Folder::new();
            let mut first = folder.stage_ids(&[]).await;
            let race = Fault::Stalls(async move { add(&mut first, 0).await.unwrap() }.boxed());
            add(&mut folder.with_faults([(at, race)]).stage_ids(&[]).await, 1).await.unwrap();
            assert_each_once(&folder, 2).await;
        }
    });
}

#[test]
fn a_creator_who_loses_to_another_schema_adds_nothing() {
    block_on(async {
        let folder = Folder::new();
        let mut late = folder.stage(&parse_schema("other int").unwrap(), &definition(&[])).await;
        add(&mut folder.stage_ids(&[]).await, 0).await.unwrap();
        assert_eq!(add(&mut late, 1).await.unwrap_err().kind(), ErrorKind::Conflict);
        assert_each_once(&folder, 1).await;
    });
}

#[test]
fn manifests_merge_as_the_properties_say() {
    block_on(async {
        for (property, expected) in [
            (("format-version", "1"), [2, 3, 1, 2, 3, 1]),
            (("format-version", "2"), [2, 3, 1, 2, 3, 1]),
            (("commit.manifest-merge.enabled", "false"), [2, 3, 4, 5, 6, 7]),
            (("commit.manifest.target-size-bytes", "1"), [2, 3, 4, 5, 6, 7]),
        ] {
            let folder =
                Folder::with_ids(&[("commit.manifest.min-count-to-merge", "4"), property]).await;
            // Every commit takes two attempts, so each merge is made twice.
            for (id, expected) in (1..).zip(expected) {
                let mut table =
                    folder.with_faults([(COMMIT, Fault::Fails(Reply::Timeout))]).load().await;
                add(&mut table, id).await.unwrap();
                let head = table.metadata().current_snapshot().unwrap();
                assert_eq!(table.manifests(head).await.unwrap().len(), expected, "{property:?}");
                assert_eq!(folder.ids().await, Vec::from_iter(0..=id));
            }
        }
    });
}

#[test]
fn files_that_were_removed_as_orphans_are_not_committed() {
    block_on(async {
        for (is_stream, file_count) in [(false, 1), (false, 100), (true, 1)] {
            let folder = Folder::with_ids(&[]).await;
            let (catalog, context) = folder.writer();
            let loaded = calve_table::Table::load(catalog, Default::default(), &context).await;
            let (mut table, mut files) = (loaded.unwrap().unwrap(), Vec::new());
            if is_stream {
                table.set_patient();
            }
            for id in 1..=file_count {
                files.extend(write_ids(&table, [id]).await);
            }
            context.host().sleep(std::time::Duration::from_secs(4 * 86_400)).await;
            folder.delete(&files[0].path).await;
            let error = table.append(files).await.unwrap_err();
            assert!(error.to_string().contains("deleted before it could be committed"), "{error}");
            assert_each_once(&folder, 1).await;
        }
    });
}
