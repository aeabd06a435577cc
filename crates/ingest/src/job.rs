//! A job as it runs: its checked spec, and its links to the caller. Nothing here changes in a run.

use std::sync::{Arc, Mutex};

use calve_core::{Error, ErrorKind, Message, Result, Setting, message};
use calve_decode::{Inference, Options};
use calve_table::Context;
use tokio_util::sync::CancellationToken;

use crate::event_time::{EventColumn, EventTimes};
use crate::format::OnBadRecord;
use crate::inference::infer_from_all;
use crate::input::{Input, check_rules};
use crate::metrics::TableMetrics;
use crate::routing::Lane;
use crate::{Event, InputFile, JobSpec, Mode, SinkSpec, SourceSpec};

pub(crate) type Listener = dyn Fn(&Event<'_>) + Send + Sync;

pub(crate) struct Job {
    pub spec: JobSpec,
    pub input: Arc<Input>,
    pub stop: CancellationToken,
    pub listener: Arc<Listener>,
    /// The metrics of the job's table, or of a routed job's job table.
    pub metrics: Arc<TableMetrics>,
    /// The event times of the records that were taken since they were last asked for.
    pub event_times: Arc<Mutex<EventTimes>>,
    /// It is set in the job that writes one of a routed job's tables.
    pub lane: Option<Arc<Lane>>,
}

/// Checks `spec`, and returns its reading half.
pub(crate) fn check(spec: &JobSpec, context: &Context) -> Result<Input> {
    let mut source = spec.source.clone();
    if let SourceSpec::DeadLetters(replay) = &mut source {
        replay.has_query = spec.transform.is_some();
        replay.detects_format = matches!(spec.format, crate::FormatSpec::Detect(_));
    }
    let mut input = Input::new(&source, &spec.format, &spec.records, context)?;
    input.job_name = spec.name.clone().or(input.job_name);
    input.commit_interval = spec.commit_every.or(input.commit_interval);

    let table = spec.sink.table();
    input.keeps_envelopes |= table.dead_letters.is_some() || table.soft_delete;
    input.merges_sources = spec.merge_sources;
    input.options.keeps_history = spec.format.has_changes() && table.mode == Some(Mode::Append);
    input.metadata.keeps_history = input.options.keeps_history;
    input.event_column = spec.event_time.as_ref().map(|column| Arc::new(EventColumn::new(column)));
    if let SinkSpec::Routed(routed) = &spec.sink {
        crate::routing::check(spec, routed, &mut input)?;
    }
    let can_replay = input.capabilities.can_replay;
    let overwrites = table.mode.and_then(Mode::overwrite_scope).is_some();
    let has_stored_files =
        matches!(&spec.source, SourceSpec::Files(files) if files.iter().any(InputFile::is_stored));
    check_rules([
        (
            spec.name.is_some() && !can_replay,
            message![
                Setting::JobName,
                " is for Kafka and files: a socket or a pipe cannot be read again"
            ],
        ),
        (
            can_replay && input.job_name.is_none(),
            message![
                "this source needs ",
                Setting::JobName,
                ", the name under which the table keeps its positions"
            ],
        ),
        (
            spec.event_time.is_some() && !can_replay,
            message![Setting::EventTime, " is for Kafka, and for files with ", Setting::JobName],
        ),
        (
            spec.merge_sources
                && !spec.format.has_changes()
                && matches!(spec.sink, SinkSpec::Table(_)),
            message![
                Setting::MergeSources,
                " is for ",
                Setting::Format.to("debezium"),
                ", or a table's name with placeholders"
            ],
        ),
        (spec.name.as_deref() == Some(""), message![Setting::JobName, " needs a name"]),
        (
            spec.commit_every.is_some_and(|interval| interval.is_zero()),
            message![Setting::CommitInterval, " cannot be zero"],
        ),
        (
            spec.format.has_changes() && overwrites,
            message![
                Setting::Format.to("debezium"),
                " upserts, or keeps a history with ",
                Setting::Mode.to("append"),
            ],
        ),
        (
            table.allow_empty && !overwrites,
            message![Setting::AllowEmpty, " needs ", Setting::Mode.to("overwrite")],
        ),
        (
            table.allow_empty && input.is_stream(),
            message![
                Setting::AllowEmpty,
                " is for an overwrite that is one commit; a stream replaces nothing until it has rows"
            ],
        ),
        (
            overwrites && input.is_stream() && has_stored_files,
            message![
                "an overwrite from files is one commit: leave ",
                Setting::CommitInterval,
                " out, or pass ",
                Setting::JobName,
                " to make it a stream"
            ],
        ),
        (table.branch.as_deref() == Some(""), message![Setting::Branch, " needs a name"]),
    ])?;
    Ok(input)
}

impl Job {
    /// The name under which the table keeps the job's positions, if the job has positions.
    pub fn name(&self) -> Option<&str> {
        self.input.job_name.as_deref()
    }

    pub fn is_stream(&self) -> bool {
        self.input.is_stream()
    }

    /// Whether the source can resume from the table's positions.
    pub fn can_replay(&self) -> bool {
        self.input.capabilities.can_replay
    }

    pub fn context(&self) -> &Context {
        &self.input.context
    }

    pub fn emit(&self, event: &Event<'_>) {
        (self.listener)(event);
    }

    pub fn note(&self, note: impl Into<Message>) {
        self.emit(&Event::Note(&note.into()));
    }

    /// Whether a rejected record is set aside, and does not end the job.
    pub fn continues_after_rejection(&self) -> bool {
        self.spec.sink.table().dead_letters.is_some() || self.input.capabilities.is_replay
    }

    /// What inference does with a bad record. With dead letters, one must not end the job.
    pub fn on_bad_record(&self) -> OnBadRecord {
        if self.continues_after_rejection() { OnBadRecord::Skip } else { OnBadRecord::Fail }
    }

    /// What every record of a source that [can restart](Input::can_restart) shows of its columns.
    pub async fn infer_from_all(&self, options: &Options) -> Result<Inference> {
        let inference =
            infer_from_all(&self.input, options, self.on_bad_record(), &self.stop).await?;
        self.check_not_stopped().map(|()| inference)
    }

    /// Fails if a bounded load was asked to stop.
    pub fn check_not_stopped(&self) -> Result<()> {
        if !self.is_stream() && self.stop.is_cancelled() {
            return Err(Error::new(ErrorKind::Interrupted, "the load was interrupted"));
        }
        Ok(())
    }
}
