//! Reads the command line, and takes the flags that it lacks from the `--config` file.
//!
//! The file's values become flags, so they are checked as flags are.

use std::ffi::OsString;
use std::path::PathBuf;

use calve_core::{Error, Result};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, CommandFactory, Parser};
use toml::{Table, Value};

use crate::args::Args;

/// Parses the arguments of the process. A usage error ends the process with status 2.
pub fn parse_args() -> Args {
    let mut words = Vec::from_iter(std::env::args_os());
    let mentions_file = words.iter().any(|word| word.as_encoded_bytes().starts_with(b"--config"));
    let mut root = Args::command().ignore_errors(true);
    if mentions_file
        && let Ok(given) = root.try_get_matches_from_mut(&words)
        && let Some((name, given)) = given.subcommand()
        && let (Some(command), Some(path)) =
            (root.find_subcommand(name), given.get_one::<PathBuf>("config"))
    {
        let text = std::fs::read_to_string(path).map_err(Error::invalid);
        let added = text.and_then(|text| insert_config_flags(&mut words, &text, command, given));
        if let Err(error) = added.map_err(|error| error.at(path.display())) {
            let message = crate::terminal::printable(&error.to_string());
            Args::command().error(clap::error::ErrorKind::InvalidValue, message).exit();
        }
    }
    Args::parse_from(words)
}

/// Inserts the values of the config file `text` into `words`, except where the command line
/// overrides them.
fn insert_config_flags(
    words: &mut Vec<OsString>,
    text: &str,
    command: &clap::Command,
    given: &ArgMatches,
) -> Result<()> {
    // The TOML parser's full message quotes the line, which may hold a secret.
    let mut file: Table = text.parse().map_err(|error: toml::de::Error| {
        let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
        Error::invalid(error.message()).at(format!("line {line}"))
    })?;
    let is_given =
        |arg: &Arg| given.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    let conflicts = |a: &Arg, b: &Arg| command.get_arg_conflicts_with(a).contains(&b);
    let is_overridden = |arg: &Arg| {
        let mut typed = command.get_arguments().filter(|other| is_given(other));
        typed.any(|other| other == arg || conflicts(other, arg) || conflicts(arg, other))
    };
    let has_positionals = command.get_positionals().any(is_given);
    let mut flags = Vec::new();
    let mut positionals = Vec::new();
    for arg in command.get_arguments().filter(|arg| arg.get_id() != "config") {
        let key =
            arg.get_long().map_or_else(|| arg.get_id().as_str().replace('_', "-"), str::to_owned);
        let Some(value) = file.remove(&key) else { continue };
        let flag = arg
            .get_long()
            .map(|long| format!("--{long}"))
            .or(arg.get_short().map(|short| format!("-{short}")));
        match (flag, value) {
            (None, _) if has_positionals => {}
            (None, value) => positionals.extend(flag_values(&value)),
            // Its sections are named by globs, so they cannot be flattened into dotted keys.
            (Some(flag), value) if key == "route" => {
                flags.push(format!("{flag}={}", serde_json::json!(value)))
            }
            (Some(_), value) if is_overridden(arg) && !value.is_table() => {}
            (Some(flag), Value::Boolean(is_on)) if !arg.get_action().takes_values() => {
                let name = format!("no-{key}");
                let opposite = command
                    .get_arguments()
                    .find(|other| other.get_long() == Some(&name) && !is_overridden(other));
                let flag = if is_on { Some(flag) } else { opposite.map(|_| format!("--{name}")) };
                flags.extend(flag.filter(|flag| !flags.contains(flag)))
            }
            (Some(flag), value) => {
                let typed = given.get_raw(arg.get_id().as_str()).filter(|_| is_given(arg));
                let typed = Vec::from_iter(
                    typed.into_iter().flatten().map(|pair| key_of(&pair.to_string_lossy())),
                );
                let kept =
                    flag_values(&value).into_iter().filter(|pair| !typed.contains(&key_of(pair)));
                flags.extend(kept.map(|text| format!("{flag}={text}")))
            }
        }
    }
    if let Some(key) = file.keys().next() {
        return Err(Error::invalid(format!("calve {} has no flag --{key}", command.get_name())));
    }
    let after_name =
        words.iter().position(|word| word == command.get_name()).map_or(1, |at| at + 1);
    words.splice(after_name..after_name, flags.into_iter().chain(positionals).map(OsString::from));
    Ok(())
}

/// Returns the values of a flag: each item of an array, or each `KEY=VALUE` of a table.
pub fn flag_values(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Integer(number) => vec![number.to_string()],
        Value::Float(number) => vec![number.to_string()],
        Value::Boolean(truth) => vec![truth.to_string()],
        Value::Datetime(time) => vec![time.to_string()],
        Value::Array(items) => items.iter().flat_map(flag_values).collect(),
        Value::Table(pairs) => Vec::from_iter(pairs.iter().flat_map(|(key, value)| {
            let separator = if value.is_table() { '.' } else { '=' };
            flag_values(value).into_iter().map(move |text| format!("{key}{separator}{text}"))
        })),
    }
}

fn key_of(pair: &str) -> String {
    pair.split('=').next().unwrap_or_default().to_owned()
}
