//! `calve replay`.

use calve_core::properties::{UPSERT_PROPERTY, upserts_by_default};
use calve_core::syntax::parse_filter;
use calve_core::{Error, Result};
use calve_ingest::{
    CancellationToken, Driver, JobSpec, KafkaSpec, Mode, ReplaySpec, ReplayTally, SinkSpec,
    SourceSpec, TableSpec,
};

use super::format::FormatFlags;
use super::source::kafka_property;
use super::{Display, ModeName, check_flags, summary};
use crate::args::Global;
use crate::commands::refs::use_branch;
use crate::terminal::{self, counted};
use crate::{signals, spelling};

const EXAMPLES: &str = "Examples:
  calve replay warehouse/db/rejected warehouse/db/events --evolve
  calve replay warehouse/db/rejected warehouse/db/events --where \"rejected_at > '2026-03-01'\" --null n/a";

/// Decode a table's dead letters again, and load each one that now fits, once
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Replay {
    /// The dead-letter table
    dead_letters: String,
    /// The table that rejected the records
    table: String,
    /// Replay only the dead letters for which this is true
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    r#where: Option<String>,
    /// Also replay letters from before a rollback or an overwrite, or from another branch or table
    #[arg(long)]
    include_rolled_back: bool,
    /// Also replay the letters of other source tables, or of other values that give the same name
    #[arg(long)]
    merge_sources: bool,
    /// Whether to append or upsert, in a table with a key [default: upsert, if the table says so]
    #[arg(long, value_name = "MODE", hide_possible_values = true)]
    mode: Option<ModeName>,
    /// Reshape the rows with a query, as for ingest
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    select: Option<String>,
    /// The columns of the records, for --select or for CSV with no header
    #[arg(long, value_name = "COLUMNS")]
    schema: Option<String>,
    /// Write to this branch
    #[arg(long, value_name = "NAME", default_value = "main")]
    branch: String,
    /// The Confluent-style registry that holds the messages' schemas
    #[arg(long, value_name = "URL")]
    schema_registry: Option<String>,
    /// Set a property of the registry's client, as for ingest
    #[arg(short = 'X', value_name = "KEY=VALUE", requires = "schema_registry")]
    kafka_property: Vec<String>,
    #[command(flatten)]
    format: FormatFlags,
}

impl Replay {
    pub async fn run(self, global: &Global) -> Result<()> {
        let context = global.context()?;
        let address = global.address(&self.table, &context)?;
        let mut table = address.load(&context).await?;
        use_branch(&mut table, &self.branch)?;
        let is_keyed = table.schema().identifier_field_ids().len() > 0;
        let letters = global.address(&self.dead_letters, &context)?.load(&context).await?;
        let filter = self.r#where.map(|text| parse_filter(&text, letters.schema())).transpose();
        let mut replay = ReplaySpec::new(letters, table.clone());
        replay.merges_sources = self.merge_sources;
        replay.includes_rolled_back = self.include_rolled_back;
        replay.filter = filter.map_err(|error| error.at("--where"))?;

        let mut sink = TableSpec::new(address.catalog, address.name);
        sink.branch = Some(self.branch);
        // A job may have upserted by its own flag, and an append would give a key a second row.
        let upserts =
            upserts_by_default(table.metadata().properties().get(UPSERT_PROPERTY)) == Some(true);
        sink.mode = self.mode.map(Mode::from).or((is_keyed && upserts).then_some(Mode::Upsert));
        check_flags([
            (
                is_keyed && sink.mode.is_none(),
                "the table has a key, and does not say whether jobs upsert into it: pass --mode upsert or --mode append",
            ),
            (
                !matches!(sink.mode, None | Some(Mode::Append | Mode::Upsert)),
                "a replay appends or upserts, and does not overwrite",
            ),
        ])?;
        let mut spec = JobSpec::new(SourceSpec::DeadLetters(replay.clone().into()), sink);
        let mut client = KafkaSpec::new("", "");
        client.properties =
            self.kafka_property.iter().map(|text| kafka_property(text)).collect::<Result<_>>()?;
        spec.format =
            self.format.spec(&spec.source, self.schema_registry.map(|url| client.registry(url)))?;
        // Change events go to a table with no key as a history.
        if let SinkSpec::Table(sink) = &mut spec.sink
            && spec.format.has_changes()
            && !is_keyed
        {
            sink.mode.get_or_insert(Mode::Append);
        }
        spec.records = self.format.record_options()?;
        check_flags([(
            spec.records.encoding.is_some(),
            "dead letters are kept in UTF-8, so leave --encoding out",
        )])?;
        let schema = self.schema.as_deref().map(calve_core::syntax::parse_schema).transpose();
        spec.records.schema = schema.map_err(|error| error.at("--schema"))?;
        spec.transform = self.select.as_deref().map(super::select).transpose()?;
        spec.merge_sources = self.merge_sources && spec.format.has_changes();

        let stop = CancellationToken::new();
        signals::cancel_on_signal(&stop)?;
        let display = std::sync::Arc::new(Display::new(false, spelling::as_flag));
        let listener = display.clone();
        let result = Driver::new(spec, &context)?
            .on_event(move |event| listener.show(event))
            .run(&stop)
            .await;
        display.finish();
        terminal::say(&summary(&result.map_err(|error| display.with_outcome(&error))?, None));
        report(replay.tally())
    }
}

fn report(tally: ReplayTally) -> Result<()> {
    let ReplayTally { replayed, replayed_before, rejected, superseded, refused, .. } = tally;
    terminal::say(&format!(
        "replayed {}; {} still rejected, {superseded} older than the table's row, {replayed_before} replayed before",
        counted(replayed, "dead letter"),
        rejected.0,
    ));
    if let Some(example) = rejected.1 {
        terminal::say(&format!(
            "note: one that is still rejected: {}",
            example.spelled(spelling::as_flag)
        ));
    }
    let refuse = |example: Error| {
        example.at(format!("refused {}, such as", counted(refused.0, "dead letter")))
    };
    refused.1.map(refuse).map_or(Ok(()), Err)
}
