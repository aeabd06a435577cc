//! `calve sql`.

mod shell;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;

use calve_core::{Error, ErrorKind};
use calve_ingest::CancellationToken;
use calve_sql::{Outcome, Rows, Session};
use futures::TryStreamExt;

use super::ingest::Display;
use crate::args::Global;
use crate::output::{RowFormat, RowWriter};
use crate::{Failure, signals, spelling, terminal};

const EXAMPLES: &str = r#"Examples:
  calve sql --catalog ./warehouse "select loc, count(*) from db.events group by loc"
  calve sql "select * from 'people.csv' where age > 60" --format json"#;

/// Run Flink or Spark SQL: one statement, a script, or an interactive shell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Sql {
    /// The statements to run, separated by semicolons [default: read stdin, or start a shell if
    /// stdin is a terminal]
    #[arg(allow_hyphen_values = true, value_parser = statement)]
    statement: Option<String>,
    /// Run the script in this file
    #[arg(short, long, value_name = "FILE", conflicts_with = "statement")]
    file: Option<PathBuf>,
    /// The output format for the rows of a query
    #[arg(long, default_value = "table")]
    format: RowFormat,
}

/// Rejects a mistyped flag. The argument allows a leading hyphen, because a script may start with
/// a `--` comment.
fn statement(text: &str) -> Result<String, &'static str> {
    let is_flag = text.starts_with('-') && !text.contains('\n');
    if is_flag { Err("there is no such flag") } else { Ok(text.to_owned()) }
}

impl Sql {
    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let context = global.context()?.with_spelling(spelling::as_sql_option);
        let mut session = Session::new(global.connector(&context), &context)?;
        let script = match (self.statement, &self.file) {
            (Some(text), _) => Ok(text),
            (_, Some(path)) => std::fs::File::open(path).and_then(read_script),
            _ if io::stdin().is_terminal() => return shell::run(session, self.format).await,
            _ => read_script(io::stdin()),
        };
        let name = self.file.map(|path| path.display().to_string());
        let script =
            script.map_err(|error| Error::from_io(error).at(name.as_deref().unwrap_or("stdin")))?;
        let stop = CancellationToken::new();
        signals::cancel_on_signal(&stop)?;
        match run_script(&mut session, &script, self.format, &stop).await {
            Err(Failure::Error(error)) => {
                Err(Failure::Statement(name.iter().fold(error, |error, name| error.at(name))))
            }
            other => other,
        }
    }
}

/// Reads a script as UTF-8, or in the encoding that its byte order mark names.
fn read_script(input: impl io::Read) -> io::Result<String> {
    io::read_to_string(
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).build(input),
    )
}

/// Runs the statements of `script`, up to its first error.
async fn run_script(
    session: &mut Session,
    script: &str,
    format: RowFormat,
    stop: &CancellationToken,
) -> Result<(), Failure> {
    for statement in calve_sql::parse(script) {
        if stop.is_cancelled() {
            return Err(Error::new(
                ErrorKind::Interrupted,
                "the script was interrupted before its end",
            )
            .into());
        }
        let statement = statement?;
        let display = Arc::new(Display::new(true, spelling::as_sql_option));
        let listener = display.clone();
        session.on_event(move |event| listener.show(event));
        let outcome = session.run(&statement, stop).await;
        display.finish();
        match outcome? {
            // A closed pipe does not end the script, because later statements may write.
            Outcome::Rows(rows) => match print_rows(*rows, format).await {
                Err(Failure::ClosedPipe) => {}
                other => other?,
            },
            Outcome::Done(line) if !line.is_empty() => terminal::say(&line),
            _ => {}
        }
    }
    Ok(())
}

async fn print_rows(mut rows: Rows, format: RowFormat) -> Result<(), Failure> {
    let mut writer = RowWriter::new(format, &rows.schema)?;
    while let Some(batch) = rows.batches.try_next().await? {
        writer.write(&batch, &rows.schema)?;
        if rows.is_endless && batch.num_rows() > 0 {
            writer.flush()?;
        }
    }
    writer.finish()
}
