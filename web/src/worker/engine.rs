//! Answers the questions that need manifests and data files.

use std::collections::BTreeMap;

use calve_core::partition::describe_partition;
use calve_core::{Error, Result};
use calve_table::inspect::{self, Contents, Difference, PartitionInfo, RewriteInfo, Totals};
use calve_table::{At, ScanExplanation, Table};
use wasm_bindgen::JsValue;

use super::rows::{self, Cursor, Rows};
use super::session::{point, version};
use super::{Answer, Answerer, Cached, Session, layout, page_of, sample, to_answer, write};
use crate::protocol::{
    Chunk, DiffSummary, FilesQuestion, ListedFile, MetadataQuestion, Pair, Preview, Question,
    Request, RowsOf, SAMPLE,
};

#[derive(Default)]
pub struct Engine {
    session: Session,
    /// The cached results, keyed by the table's name and its version.
    results: Cached<(String, String), Results>,
}

#[derive(Default)]
struct Results {
    /// The snapshot's contents, keyed by point in history.
    contents: Cached<String, Contents>,
    /// The numbers, in `contents`, of the files that a question selects.
    numbers: Cached<FilesQuestion, Vec<usize>>,
    partitions: Cached<String, Vec<PartitionInfo>>,
    chunks: Cached<FilesQuestion, Vec<Chunk>>,
    rows: Cached<RowsOf, Cursor>,
    diff: Cached<Pair, Difference>,
    rewrites: Cached<u64, Vec<RewriteInfo>>,
    explanation: Cached<(String, String), ScanExplanation>,
}

impl Answerer for Engine {
    async fn answer(&mut self, request: &Request, attachment: JsValue) -> Result<Answer> {
        if request.table == SAMPLE && self.session.sample.is_none() {
            self.session.sample = Some(sample::build().await?);
        }
        match &request.question {
            Question::Metadata(question) => {
                self.results.0.take_if(|_| *question == MetadataQuestion::UseFolder);
                self.session.answer(request, attachment).await
            }
            Question::Write(change) => to_answer(
                &write::apply(self.session.table(request).await?, change, attachment).await?,
            ),
            Question::Files(question) => {
                let table = self.session.table(request).await?;
                let key = (request.table.clone(), version(table));
                let results = self.results.get(key, async { Ok(Results::default()) }).await?;
                results.answer(table, request, question).await
            }
        }
    }
}

/// Resolves the two points of `pair`. A snapshot with no parent is compared with an empty table.
pub(super) fn ends(table: &Table, pair: &Pair) -> Result<(Option<At>, At)> {
    let to = point(table, &pair.to)?;
    if !pair.from.trim().is_empty() {
        return Ok((Some(point(table, &pair.from)?), to));
    }
    match table.resolve(&to)?.0.and_then(|snapshot| snapshot.parent_snapshot_id()) {
        Some(parent) if table.metadata().snapshot(parent).is_none() => {
            Err(Error::invalid(format!("the snapshot's parent, {parent}, has expired"))
                .with_hint("Choose another snapshot to compare it with."))
        }
        parent => Ok((parent.map(At::Snapshot), to)),
    }
}

/// Returns the numbers of the files whose path contains `search`, or whose partition equals it.
/// Unless `manifest` is empty, only that manifest's files are searched.
fn matching(table: &Table, contents: &Contents, manifest: &str, search: &str) -> Vec<usize> {
    let chosen = contents.manifests().iter().find(|(info, _)| info.path == manifest);
    let in_partition = |file| {
        let values = describe_partition(table.metadata(), file).into_iter().flatten();
        let values = BTreeMap::from_iter(values);
        let alone = values.clone().into_iter().map(|pair| BTreeMap::from([pair]));
        alone.chain([values]).any(|values| inspect::format_partition(&values) == search)
    };
    let files = contents.files().enumerate().filter(|(number, file)| {
        let is_listed = manifest.is_empty() || chosen.is_some_and(|(_, all)| all.contains(number));
        // `id=1` must not find the files of `id=10`.
        let has_value = search.contains('=');
        let in_path = (!has_value || search.contains('/')) && file.path.contains(search);
        is_listed && (in_path || has_value && in_partition(file))
    });
    files.map(|(number, _)| number).collect()
}

fn listed(contents: &Contents, number: usize) -> Result<ListedFile> {
    let mut file = contents.file(number)?;
    file.columns.clear();
    Ok(ListedFile { file, deletes: contents.deletes_of(number)?.len() })
}

impl Results {
    async fn answer(
        &mut self,
        table: &Table,
        request: &Request,
        question: &FilesQuestion,
    ) -> Result<Answer> {
        match question {
            FilesQuestion::Manifests { at }
            | FilesQuestion::Damage { at }
            | FilesQuestion::Files { at, .. }
            | FilesQuestion::File { at, .. }
            | FilesQuestion::Related { at, .. }
            | FilesQuestion::RowGroups { at, .. }
            | FilesQuestion::Layout { at }
            | FilesQuestion::Partitions { at } => {
                self.of_snapshot(table, at, request, question).await
            }
            FilesQuestion::FileHistory { path } => {
                to_answer(&inspect::file_history(table, path).await?)
            }
            FilesQuestion::Columns(of) => to_answer(&Rows::of(table, of)?.columns()?),
            FilesQuestion::Rows(of) => {
                let open =
                    async { Cursor::open(Rows::of(table, of)?, request.undecodable.clone()).await };
                self.rows.get(of.clone(), open).await?.page(request.page).await
            }
            FilesQuestion::Download(of) => rows::download(Rows::of(table, of)?).await,
            FilesQuestion::Diff(pair)
            | FilesQuestion::DiffFiles(pair)
            | FilesQuestion::DiffPartitions(pair) => {
                let (from, to) = ends(table, pair)?;
                let found = self.diff.get(pair.clone(), inspect::diff(table, from.as_ref(), &to));
                of_diff(found.await?, request, question)
            }
            FilesQuestion::Health => to_answer(&inspect::health(table).await?),
            FilesQuestion::Compaction { size } | FilesQuestion::Rewrites { size } => {
                let target_bytes = layout::target_bytes(table, size)?;
                let all = self
                    .rewrites
                    .get(target_bytes, inspect::compaction(table, target_bytes))
                    .await?;
                if let FilesQuestion::Rewrites { .. } = question {
                    return page_of(request, all, Ok);
                }
                let sum = |part: fn(&RewriteInfo) -> u64| all.iter().map(part).sum();
                let files = sum(|task| task.files);
                let files_after = sum(|task| task.files_after);
                to_answer(&Preview {
                    target_bytes,
                    tasks: all.len(),
                    files,
                    files_after,
                    bytes: sum(|task| task.bytes),
                })
            }
            FilesQuestion::Explain { at, filter } | FilesQuestion::Verdicts { at, filter } => {
                let explain = async { rows::scan(table, at, filter)?.explain().await };
                let found = self.explanation.get((at.clone(), filter.clone()), explain).await?;
                if let FilesQuestion::Verdicts { .. } = question {
                    return page_of(request, &found.steps, Ok);
                }
                let steps = std::mem::take(&mut found.steps);
                let answer = to_answer(found);
                found.steps = steps;
                answer
            }
        }
    }

    async fn of_snapshot(
        &mut self,
        table: &Table,
        at: &str,
        request: &Request,
        question: &FilesQuestion,
    ) -> Result<Answer> {
        let load = async { Contents::load(table, &point(table, at)?).await };
        let contents = &*self.contents.get(at.to_owned(), load).await?;
        match question {
            FilesQuestion::Manifests { .. } => {
                page_of(request, contents.manifests(), |(info, _)| Ok(info))
            }
            FilesQuestion::Files { manifest, search, .. } => {
                let find = async { Ok(matching(table, contents, manifest, search.trim())) };
                page_of(request, self.numbers.get(question.clone(), find).await?, |n| {
                    listed(contents, *n)
                })
            }
            FilesQuestion::Related { path, .. } => {
                let find = async { contents.related(contents.find(path)?) };
                page_of(request, self.numbers.get(question.clone(), find).await?, |n| {
                    listed(contents, *n)
                })
            }
            FilesQuestion::File { path, .. } => to_answer(&contents.file(contents.find(path)?)?),
            FilesQuestion::RowGroups { path, .. } => {
                let read = async {
                    let groups =
                        contents.row_groups(contents.find(path)?).await?.into_iter().enumerate();
                    let chunks = groups.flat_map(|(row_group, group)| {
                        let rows = group.rows;
                        group.columns.into_iter().map(move |column| Chunk {
                            row_group,
                            rows,
                            column,
                        })
                    });
                    Ok(chunks.collect())
                };
                page_of(request, self.chunks.get(question.clone(), read).await?, Ok)
            }
            FilesQuestion::Layout { .. } | FilesQuestion::Partitions { .. } => {
                let all =
                    self.partitions.get(at.to_owned(), async { layout::by_size(contents) }).await?;
                match question {
                    FilesQuestion::Layout { .. } => to_answer(&layout::of(table, contents, all)),
                    _ => page_of(request, all, Ok),
                }
            }
            _ => to_answer(&Vec::from_iter(
                contents.manifests().iter().flat_map(|(info, _)| &info.damage),
            )),
        }
    }
}

fn of_diff(found: &Difference, request: &Request, question: &FilesQuestion) -> Result<Answer> {
    match question {
        FilesQuestion::DiffFiles(_) => {
            let added = found.added_files.iter().map(|file| (file, true));
            let removed = found.removed_files.iter().map(|file| (file, false));
            page_of(request, &Vec::from_iter(added.chain(removed)), Ok)
        }
        FilesQuestion::DiffPartitions(_) => page_of(request, &found.partitions, Ok),
        _ => to_answer(&DiffSummary {
            from: found.from,
            to: found.to,
            added: Totals::of(&found.added_files),
            removed: Totals::of(&found.removed_files),
            damage: found.damage.clone(),
            schema: found.schema.clone(),
            properties: found.properties.clone(),
        }),
    }
}
