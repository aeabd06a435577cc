//! The interactive shell: lines are gathered up to a semicolon, and an error ends only its statement.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use calve_core::Error;
use calve_ingest::CancellationToken;
use calve_sql::Session;
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::{CompletionType, Config, Editor, Helper, Highlighter, Hinter, Validator};
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use super::run_script;
use crate::output::RowFormat;
use crate::{Failure, terminal};

const KEYWORDS: &str = "alter and between case cast catalog catalogs column comment create database databases \
    delete describe distinct drop exists explain from group having insert into join limit matched merge \
    order overwrite partitioned primary rename select set show table tables tblproperties timestamp \
    truncate update use using values version when where with";

/// The longest wait for names from the catalog. After it, only keywords are completed.
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Helper, Highlighter, Hinter, Validator)]
struct NameCompleter {
    session: Arc<Mutex<Session>>,
    /// The lines of the statement so far.
    earlier_lines: String,
}

impl Completer for NameCompleter {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let start =
            line[..cursor].trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len();
        let typed = &line[start..cursor];
        let text = format!("{}{line}", self.earlier_lines);
        let names = async { self.session.lock().await.completions(&text).await };
        let mut candidates = Handle::current()
            .block_on(async { tokio::time::timeout(COMPLETION_TIMEOUT, names).await })
            .unwrap_or_default();
        let is_upper = typed.starts_with(char::is_uppercase);
        candidates.extend(
            KEYWORDS
                .split(' ')
                .map(|word| if is_upper { word.to_uppercase() } else { word.to_owned() }),
        );
        candidates.retain(|name| {
            name.to_lowercase().starts_with(&typed.to_lowercase())
                && terminal::printable(name) == *name
        });
        candidates.sort();
        candidates.dedup();
        Ok((start, candidates))
    }
}

fn history_file() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let folder = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("calve");
    std::fs::create_dir_all(&folder).ok().map(|()| folder.join("sql-history"))
}

fn may_hold_secret(statement: &str) -> bool {
    let lower = statement.to_lowercase();
    ["secret", "password", "token", "credential", "account-key"]
        .iter()
        .any(|word| lower.contains(word))
}

pub async fn run(session: Session, format: RowFormat) -> Result<(), Failure> {
    let session = Arc::new(Mutex::new(session));
    let history = history_file();
    let config = Config::builder().completion_type(CompletionType::List).build();
    let mut editor = Editor::with_config(config).map_err(Error::from_io)?;
    // There is no history before the first run, and the shell works without a history.
    let _ = history.as_ref().map(|path| editor.load_history(path));
    terminal::say("End a statement with ; and leave with Ctrl-D. Tab completes.");
    let mut text = String::new();
    loop {
        editor.set_helper(Some(NameCompleter {
            session: session.clone(),
            earlier_lines: text.clone(),
        }));
        let prompt = if text.is_empty() { "calve> " } else { "    -> " };
        match tokio::task::block_in_place(|| editor.readline(prompt)) {
            Ok(line) => text += &(line + "\n"),
            Err(ReadlineError::Interrupted) => text.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(Error::io(error).into()),
        }
        if ["quit", "exit"].contains(&text.trim().trim_end_matches(';').to_lowercase().as_str()) {
            return Ok(());
        }
        if !calve_sql::is_complete(&text) {
            continue;
        }
        let script = std::mem::take(&mut text);
        let stop = CancellationToken::new();
        if !may_hold_secret(&script) && editor.add_history_entry(script.trim()).is_ok() {
            let _ = history.as_ref().map(|path| editor.append_history(path));
        }
        let stopper = stop.clone();
        let on_interrupt =
            tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| stopper.cancel()) });
        let result = run_script(&mut *session.lock().await, &script, format, &stop).await;
        on_interrupt.abort();
        match result {
            Err(Failure::Error(error)) => {
                terminal::report_error(&error.spelled(crate::spelling::as_sql_option))
            }
            other => other?,
        }
    }
}
