//! Makes batches of a delivery's frames again, on the host's workers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use arrow_select::concat::concat_batches;
use calve_core::positions::JobPositions;
use calve_core::{Error, ErrorPlace, Result, Setting, message};

use super::frame::{Frame, frames};
use super::lane::Delivery;
use super::router::Router;
use super::spool::{InputKind, SpooledInput};
use super::typed;
use crate::batch::{Payload, RejectedRecord, RowBatch, RowNumbers};
use crate::source::SourceLink;
use crate::{Partition, RawBatch};

/// Each batch, with the input that it is from unless it is of messages.
type Batches = Vec<(Option<Arc<SpooledInput>>, RawBatch)>;

/// Which of a delivery's records its table takes.
pub(super) struct Selection {
    delivery: Arc<Delivery>,
    link: Arc<SourceLink>,
    /// Each partition by its id, with the offset from which the table lacks its messages.
    partitions: foldhash::HashMap<u32, (Partition, i64)>,
    /// The inputs that the table has.
    held_inputs: BTreeSet<u32>,
    /// The routes that have the table's name and other values, each with its records' error.
    strangers: BTreeMap<u32, Error>,
}

fn strangers(records: impl IntoIterator<Item = RejectedRecord>) -> Payload {
    Payload::Rejected(
        records.into_iter().map(|it| RejectedRecord { is_stranger: true, ..it }).collect(),
    )
}

impl Selection {
    /// The table has the messages before `held`, and is for the values `owner`.
    pub fn new(
        delivery: &Arc<Delivery>,
        router: &Router,
        held: &JobPositions,
        held_inputs: BTreeSet<u32>,
        owner: Option<Arc<str>>,
        link: &Arc<SourceLink>,
    ) -> Self {
        let partition = |id: &u32| {
            let partition = router.partition(*id);
            let offset = held.get(&partition.position_key()).and_then(|text| text.parse().ok());
            (*id, (partition, offset.unwrap_or(i64::MIN)))
        };
        let stranger = |id: &u32| {
            let route = router.route(*id);
            let owner = owner.as_ref().filter(|owner| **owner != route.values)?;
            let why =
                format!("{} names the table {}, which is for {owner}", route.values, route.table);
            let advice = message!["If they belong together, pass ", Setting::MergeSources, "."];
            Some((*id, Error::bad_input(why).with_advice(advice)))
        };
        Self {
            partitions: delivery.records.partitions.iter().map(partition).collect(),
            strangers: delivery.records.routes.iter().filter_map(stranger).collect(),
            delivery: delivery.clone(),
            link: link.clone(),
            held_inputs,
        }
    }

    /// The batches of some of the delivery's pieces.
    pub fn batches(&self, pieces: Range<usize>) -> Result<Batches> {
        let records = &self.delivery.records;
        let pieces =
            records.pieces[pieces].iter().map(|piece| piece.read()).collect::<Result<Vec<_>>>()?;
        let all = pieces.iter().flat_map(|piece| frames(piece));
        let mut batches = Batches::new();
        if records.inputs.is_empty() {
            self.add_messages(all, &mut batches);
            return Ok(batches);
        }
        let all = Vec::from_iter(all.filter(|frame| !self.held_inputs.contains(&frame.place)));
        let kind = |frame: &Frame<'_>| (frame.place, self.strangers.contains_key(&frame.route));
        for run in all.chunk_by(|a, b| kind(a) == kind(b)) {
            let input = &records.inputs[&run[0].place];
            batches.push((Some(input.clone()), self.batch_of_input(input, run)?.into()));
        }
        Ok(batches)
    }

    fn add_messages<'a>(&self, all: impl Iterator<Item = Frame<'a>>, batches: &mut Batches) {
        let mut builder = self.link.message_batch();
        for frame in all {
            let (partition, first_offset) = &self.partitions[&frame.place];
            let stranger = self.strangers.get(&frame.route);
            // Such a tombstone is routed by its topic, which may spell the table in another way.
            let is_stray =
                stranger.is_some() && frame.value.is_none() && self.link.input.format.has_changes();
            if frame.position < *first_offset || is_stray {
                continue;
            }
            if stranger.is_none() {
                builder.push_with(partition, frame.message(), |out| {
                    out.extend_from_slice(frame.headers)
                });
            }
            if builder.is_full() || (stranger.is_some() && !builder.is_empty()) {
                batches.push((None, builder.finish()));
            }
            if let Some(error) = stranger {
                let rejected = frame.message().rejected(partition, frame.headers, error.clone());
                let batch = RawBatch::from(strangers([rejected]));
                batches.push((
                    None,
                    batch.with_position(partition.position_key(), frame.position + 1),
                ));
            }
        }
        if !builder.is_empty() {
            batches.push((None, builder.finish()));
        }
    }

    /// The frames of `run` are all the table's, or all strangers'.
    fn batch_of_input(&self, input: &SpooledInput, run: &[Frame<'_>]) -> Result<Payload> {
        let records = run.iter().map(|frame| (frame, frame.value.unwrap_or_default()));
        let error = |frame: &Frame<'_>| self.strangers[&frame.route].clone();
        Ok(match (&input.kind, self.strangers.contains_key(&run[0].route)) {
            (InputKind::Text(chunk), false) => {
                let (mut bytes, mut lines) = (Vec::new(), Vec::with_capacity(run.len()));
                for (frame, record) in records {
                    lines.push((bytes.len() as u32, frame.position as u64));
                    bytes.extend_from_slice(record);
                    bytes.push(b'\n');
                }
                Payload::Text(chunk.with_records(bytes, lines))
            }
            (InputKind::Text(chunk), true) => {
                let reject = |(frame, record): (&Frame<'_>, &[u8])| {
                    let line = frame.position as u64;
                    let error = error(frame)
                        .located(ErrorPlace::Line { input: chunk.source().to_owned(), line });
                    RejectedRecord::of_line(chunk, line, record.to_vec(), error)
                };
                strangers(records.map(reject))
            }
            (InputKind::Rows { name, columns }, false) => {
                let parts =
                    records.map(|(_, bytes)| typed::decode(bytes)).collect::<Result<Vec<_>>>()?;
                let rows =
                    concat_batches(parts[0].0.schema_ref(), parts.iter().map(|(rows, _)| rows));
                Payload::Rows(RowBatch {
                    rows: rows.map_err(Error::internal)?,
                    input: name.clone(),
                    numbers: RowNumbers::Each(
                        parts.into_iter().flat_map(|(_, numbers)| numbers).collect(),
                    ),
                    columns: columns.clone(),
                    marks: None,
                })
            }
            (InputKind::Rows { name, .. }, true) => {
                let mut rejected = Vec::new();
                for (frame, bytes) in records {
                    let (rows, numbers) = typed::decode(bytes)?;
                    for (row, number) in numbers.into_iter().enumerate() {
                        rejected.push(typed::reject(
                            &rows.slice(row, 1),
                            name,
                            number,
                            error(frame),
                        )?);
                    }
                }
                strangers(rejected)
            }
        })
    }
}
