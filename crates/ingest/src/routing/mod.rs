//! A job that writes many tables, each record to the one that it names.
//!
//! ```text
//! Source -> Router -> Spool -> Lane -> the table's own job -> commit
//!                               '---> every lane has committed -> Floor
//! ```
//!
//! Each table stores its own positions, and skips the records below them. The job resumes from the
//! floor, which moves only once all the tables have committed, new ones too.

mod batches;
mod floor;
mod frame;
mod intake;
mod lane;
mod lane_source;
mod lanes;
mod offsets;
mod pass;
mod registry;
mod rewind;
mod round;
mod router;
mod spool;
mod table_job;
mod template;
mod typed;

use std::sync::Arc;
use std::time::Duration;

use calve_core::positions::JobPositions;
use calve_core::{Result, Setting, message};
use floor::Floor;
pub(crate) use floor::is_job_table;
pub(crate) use lane::Lane;
use lane::{Outcome, Shared};
use lanes::Lanes;
pub use offsets::reset_routed_tables;
use pass::{RoutedPass, State};
pub use registry::{job_table_of, routed_complete_through, routed_tables};
use router::Router;
use template::Placeholder;
pub use template::TableTemplate;
use tokio::sync::{mpsc, watch};

use crate::driver::pass::MAX_QUEUED_STREAM_STEPS;
use crate::input::{Input, Routing, check_rules};
use crate::job::Job;
use crate::sink::Background;
use crate::source::{PayloadKind, Purpose, ReadRequest, SourceStream};
use crate::{JobSpec, Mode, Report, RoutedSpec};

/// Each table is checked for a rollback about this often, or else with a tenth of the time.
const AUDIT_INTERVAL: Duration = Duration::from_secs(20);

/// Fails unless the source of `spec` can be routed so, and has `input` keep what routing needs.
pub(crate) fn check(spec: &JobSpec, routed: &RoutedSpec, input: &mut Input) -> Result<()> {
    let uses = |is_it: fn(&Placeholder) -> bool| routed.template.placeholders().any(is_it);
    let uses_headers = uses(|it| matches!(it, Placeholder::Header(_)));
    input.keeps_envelopes |= uses_headers;
    let mode_of_changes = routed.tables.mode.unwrap_or(Mode::Upsert);
    let capabilities = input.capabilities;
    let mut modes = routed.settings.iter().filter_map(|settings| settings.mode);
    let upserts = modes.clone().chain(routed.tables.mode).any(|mode| mode == Mode::Upsert);
    input.routing = Some(Routing { upserts: upserts || spec.format.has_changes() });
    check_rules([
        (
            (uses_headers || uses(|it| *it == Placeholder::Topic))
                && capabilities.payload != PayloadKind::Messages,
            "{topic} and {header:NAME} are for messages, such as Kafka's".into(),
        ),
        (
            uses(|it| matches!(it, Placeholder::Schema | Placeholder::Table))
                && !spec.format.has_changes(),
            message!["{schema} and {table} are for ", Setting::Format.to("debezium")],
        ),
        (
            uses(|it| *it == Placeholder::Type) && spec.format.registry().is_none(),
            message!["{type} is for messages with a ", Setting::SchemaRegistry],
        ),
        (
            capabilities.marks_unchanged
                || (capabilities.payload == PayloadKind::Rows && capabilities.can_replay),
            "a source of typed rows with positions of its own cannot be routed".into(),
        ),
        (
            routed.tables.definition.location.is_some(),
            message![Setting::Location, " is for one table"],
        ),
        (routed.tables.allow_empty, message![Setting::AllowEmpty, " is for one table"]),
        (
            modes.clone().any(|mode| mode.overwrite_scope().is_some()),
            "an overwrite is for all the tables of a job, and not for some".into(),
        ),
        (
            spec.format.has_changes() && modes.any(|mode| mode != mode_of_changes),
            message![Setting::Format.to("debezium"), " has one mode for every table"],
        ),
        (routed.max_tables == 0, message![Setting::MaxTables, " cannot be zero"]),
    ])
}

/// Runs `job`, and creates its tables as their records come.
pub(crate) async fn run(job: &Job, routed: &RoutedSpec) -> Result<Report> {
    let (background, background_tasks) = Background::new();
    let input = &job.input;
    let request = ReadRequest {
        schema: input.stated_schema()?.map(|it| input.payload_schema(&it)).transpose()?,
        applies_tombstones: true,
        decodes_keys: Some(
            routed.template.fields().next().is_some()
                && !router::skips_stray_tombstones(job, routed),
        ),
        is_replacement: !job.is_stream()
            && routed.tables.mode.is_some_and(|it| it.overwrite_scope().is_some()),
        ..ReadRequest::new(Purpose::Load, &input.options)
    };
    let mut source = SourceStream::start(input, Arc::new(request), &job.stop);
    let load = Box::pin(async {
        let floor = Floor::open(job, routed, &background).await?;
        let router = Router::new(job, routed, floor.reserved_names())?;
        let (sender, outcomes) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared::new(
            job.context(),
            router,
            sender,
            floor.dead_letter_table().cloned(),
        ));
        let (audited, positions) = watch::channel(JobPositions::new());
        let pass = RoutedPass {
            job,
            source: source.link.clone(),
            lanes: Lanes::new(job, routed, &background, &shared),
            shared: shared.clone(),
            outcomes,
            floor,
            audited,
            state: State::new(job),
        };
        let (sender, steps) = mpsc::channel(MAX_QUEUED_STREAM_STEPS);
        let intake = async {
            intake::run(&shared, &mut source, sender).await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            result = Box::pin(pass.run(steps)) => result,
            never = intake => never,
            never = Box::pin(audit(job, routed, &shared, positions)), if job.is_stream() && job.can_replay() => never,
        }
    });
    let result = tokio::select! {
        biased;
        result = load => result,
        failure = background_tasks => failure,
    };
    source.close().await;
    result
}

/// Looks at each table in turn, since a quiet one makes no commit that would show a rollback.
async fn audit(
    job: &Job,
    routed: &RoutedSpec,
    shared: &Shared,
    floor: watch::Receiver<JobPositions>,
) -> Result<Report> {
    let host = job.context().host();
    loop {
        let names = Vec::from_iter(registry::parse(&floor.borrow())?.into_keys());
        if names.is_empty() {
            host.sleep(AUDIT_INTERVAL).await;
        }
        for name in &names {
            let started = host.monotonic();
            let registered = floor
                .borrow()
                .get(&registry::key(name))
                .map(|it| registry::Registration::parse(it).epoch);
            // A table that cannot be read is its lane's to report.
            if let Ok((_, epoch)) = rewind::inspect(job, &routed.tables, name).await
                && registered.is_some_and(|registered| Some(registered) != epoch)
            {
                shared.send(Outcome::Regressed(name.clone()));
            }
            let rest = 9 * host.monotonic().saturating_sub(started);
            host.sleep(rest.max(AUDIT_INTERVAL / names.len() as u32)).await;
        }
    }
}
