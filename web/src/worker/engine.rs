//! Answers the questions that need manifests and data files.

use std::collections::BTreeMap;

use calve_core::partition::describe_partition;
use calve_core::{Error, Result};
use calve_table::inspect::{self, Contents, Difference, PartitionInfo, RewriteInfo, Totals};
use calve_table::{At, Explanation, Table};
use wasm_bindgen::JsValue;

use super::rows::{self, Cursor, Rows};
use super::session::{point, version};
use super::{Answer, Answerer, Kept, Session, layout, page_of, sample, say, write};
use crate::protocol::{
    Chunk, DiffSummary, Heavy, Light, ListedFile, Pair, Preview, Question, Request, RowsOf, SAMPLE,
};

#[derive(Default)]
pub struct Engine {
    session: Session,
    /// The cached results, keyed by the table's name and its version.
    results: Kept<(String, String), Results>,
}

#[derive(Default)]
struct Results {
    /// The snapshot's contents, keyed by point in history.
    contents: Kept<String, Contents>,
    /// The numbers, in `contents`, of the files that a question selects.
    numbers: Kept<Heavy, Vec<usize>>,
    partitions: Kept<String, Vec<PartitionInfo>>,
    chunks: Kept<Heavy, Vec<Chunk>>,
    rows: Kept<RowsOf, Cursor>,
    diff: Kept<Pair, Difference>,
    rewrites: Kept<u64, Vec<RewriteInfo>>,
    explanation: Kept<(String, String), Explanation>,
}

impl Answerer for Engine {
    async fn answer(&mut self, request: &Request, attachment: JsValue) -> Result<Answer> {
        if request.table == SAMPLE && self.session.sample.is_none() {
            self.session.sample = Some(sample::build().await?);
        }
        match &request.question {
            Question::Metadata(question) => {
                self.results.0.take_if(|_| *question == Light::UseFolder);
                self.session.answer(request, attachment).await
            }
            Question::Write(change) => {
                say(&write::apply(self.session.table(request).await?, change, attachment).await?)
            }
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
    let own = contents.manifests().iter().find(|(info, _)| info.path == manifest);
    let in_partition = |file| {
        let values = describe_partition(table.metadata(), file).into_iter().flatten();
        let values = BTreeMap::from_iter(values);
        let alone = values.clone().into_iter().map(|pair| BTreeMap::from([pair]));
        alone.chain([values]).any(|values| inspect::format_partition(&values) == search)
    };
    let files = contents.files().enumerate().filter(|(number, file)| {
        let is_listed = manifest.is_empty() || own.is_some_and(|(_, all)| all.contains(number));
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
        question: &Heavy,
    ) -> Result<Answer> {
        match question {
            Heavy::Manifests { at }
            | Heavy::Damage { at }
            | Heavy::Files { at, .. }
            | Heavy::File { at, .. }
            | Heavy::Related { at, .. }
            | Heavy::RowGroups { at, .. }
            | Heavy::Layout { at }
            | Heavy::Partitions { at } => self.of_snapshot(table, at, request, question).await,
            Heavy::FileHistory { path } => say(&inspect::file_history(table, path).await?),
            Heavy::Columns(of) => say(&Rows::of(table, of)?.columns()?),
            Heavy::Rows(of) => {
                let open =
                    async { Cursor::open(Rows::of(table, of)?, request.undecodable.clone()).await };
                self.rows.get(of.clone(), open).await?.page(request.page).await
            }
            Heavy::Download(of) => rows::download(Rows::of(table, of)?).await,
            Heavy::Diff(pair) | Heavy::DiffFiles(pair) | Heavy::DiffPartitions(pair) => {
                let (from, to) = ends(table, pair)?;
                let found = self.diff.get(pair.clone(), inspect::diff(table, from.as_ref(), &to));
                of_diff(found.await?, request, question)
            }
            Heavy::Health => say(&inspect::health(table).await?),
            Heavy::Compaction { size } | Heavy::Rewrites { size } => {
                let target_bytes = layout::target_bytes(table, size)?;
                let all = self
                    .rewrites
                    .get(target_bytes, inspect::compaction(table, target_bytes))
                    .await?;
                if let Heavy::Rewrites { .. } = question {
                    return page_of(request, all, Ok);
                }
                let sum = |part: fn(&RewriteInfo) -> u64| all.iter().map(part).sum();
                let (files, files_after) = (sum(|task| task.files), sum(|task| task.files_after));
                say(&Preview {
                    target_bytes,
                    tasks: all.len(),
                    files,
                    files_after,
                    bytes: sum(|task| task.bytes),
                })
            }
            Heavy::Explain { at, filter } | Heavy::Verdicts { at, filter } => {
                let explain = async { rows::scan(table, at, filter)?.explain().await };
                let found = self.explanation.get((at.clone(), filter.clone()), explain).await?;
                if let Heavy::Verdicts { .. } = question {
                    return page_of(request, &found.steps, Ok);
                }
                let steps = std::mem::take(&mut found.steps);
                let answer = say(found);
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
        question: &Heavy,
    ) -> Result<Answer> {
        let load = async { Contents::load(table, &point(table, at)?).await };
        let contents = &*self.contents.get(at.to_owned(), load).await?;
        match question {
            Heavy::Manifests { .. } => page_of(request, contents.manifests(), |(info, _)| Ok(info)),
            Heavy::Files { manifest, search, .. } => {
                let find = async { Ok(matching(table, contents, manifest, search.trim())) };
                page_of(request, self.numbers.get(question.clone(), find).await?, |n| {
                    listed(contents, *n)
                })
            }
            Heavy::Related { path, .. } => {
                let find = async { contents.related(contents.find(path)?) };
                page_of(request, self.numbers.get(question.clone(), find).await?, |n| {
                    listed(contents, *n)
                })
            }
            Heavy::File { path, .. } => say(&contents.file(contents.find(path)?)?),
            Heavy::RowGroups { path, .. } => {
                let read = async {
                    let groups =
                        contents.row_groups(contents.find(path)?).await?.into_iter().enumerate();
                    let chunks = groups
                        .flat_map(|(n, g)| g.columns.into_iter().map(move |c| (n, g.rows, c)));
                    Ok(chunks.collect())
                };
                page_of(request, self.chunks.get(question.clone(), read).await?, Ok)
            }
            Heavy::Layout { .. } | Heavy::Partitions { .. } => {
                let all =
                    self.partitions.get(at.to_owned(), async { layout::by_size(contents) }).await?;
                match question {
                    Heavy::Layout { .. } => say(&layout::of(table, contents, all)),
                    _ => page_of(request, all, Ok),
                }
            }
            _ => {
                say(&Vec::from_iter(contents.manifests().iter().flat_map(|(info, _)| &info.damage)))
            }
        }
    }
}

fn of_diff(found: &Difference, request: &Request, question: &Heavy) -> Result<Answer> {
    match question {
        Heavy::DiffFiles(_) => {
            let added = found.added_files.iter().map(|file| (file, true));
            let removed = found.removed_files.iter().map(|file| (file, false));
            page_of(request, &Vec::from_iter(added.chain(removed)), Ok)
        }
        Heavy::DiffPartitions(_) => page_of(request, &found.partitions, Ok),
        _ => say(&DiffSummary {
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
