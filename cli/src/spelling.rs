//! Spells the remedies in errors and notes as flags and commands.

use calve_core::{Remedy, Setting};

/// The flag or the command for `remedy`.
pub fn as_flag(remedy: &Remedy) -> Option<String> {
    let command = |words: String| Some(format!("`calve {words}`"));
    match remedy {
        Remedy::Set(Setting::Table, Some(placeholders)) => Some(placeholders.clone()),
        Remedy::Set(setting, None) => flag(*setting).map(str::to_owned),
        Remedy::Set(setting, Some(value)) => {
            Some(format!("{} {}", flag(*setting)?, argument(*setting, value)))
        }
        Remedy::Compact => command("compact".into()),
        Remedy::Rollback => command("rollback".into()),
        Remedy::ReplaceBranch => command("branch TABLE replace".into()),
        Remedy::FixTimes => command("fix-times TABLE".into()),
        Remedy::ConfirmJob { job } => command(format!("job TABLE confirm {}", quoted(job))),
        Remedy::SetPositions { job, positions } => {
            let positions = positions.iter().map(|(key, position)| format!(" {key}={position}"));
            command(format!("job TABLE set {}{}", quoted(job), String::from_iter(positions)))
        }
        Remedy::DropPositions { job, topic } => {
            let topic = topic.as_ref().map_or(String::new(), |topic| format!(" {topic}"));
            command(format!("job TABLE drop {}{topic}", quoted(job)))
        }
        Remedy::ExportRows => command("read --format json".into()),
        Remedy::LoadStdin => command("ingest -".into()),
        _ => None,
    }
}

/// The spelling for `calve sql`: a SQL option, or else a flag that this command has.
#[cfg(feature = "sql")]
pub fn as_sql_option(remedy: &Remedy) -> Option<String> {
    use Setting::{Catalog, CatalogProperty, Memory};
    calve_sql::as_option(remedy).or_else(|| match remedy {
        Remedy::Set(Catalog | CatalogProperty | Memory, _) => as_flag(remedy),
        Remedy::Set(..) => None,
        _ => as_flag(remedy),
    })
}

fn flag(setting: Setting) -> Option<&'static str> {
    Some(match setting {
        Setting::Schema => "--schema",
        Setting::PartitionBy => "--partition-by",
        Setting::SortBy => "--sort-by",
        Setting::Key => "--key",
        Setting::FormatVersion => "--format-version",
        Setting::Location => "--location",
        Setting::Branch => "--branch",
        Setting::Mode => "--mode",
        Setting::AllowEmpty => "--allow-empty",
        Setting::Transform => "--select",
        Setting::Format => "--format",
        Setting::Header => "--header",
        Setting::NoHeader => "--no-header",
        Setting::Delimiter => "--delimiter",
        Setting::Quote => "--quote",
        Setting::Escape => "--escape",
        Setting::Comment => "--comment",
        Setting::Encoding => "--encoding",
        Setting::Null => "--null",
        Setting::SkipRows => "--skip-rows",
        Setting::TimeFormat => "--time-format",
        Setting::TimeZone => "--timezone",
        Setting::TruncateTimes => "--truncate-times",
        Setting::DecimalSeparator => "--decimal-separator",
        Setting::TimeUnit => "--time-unit",
        Setting::Decimals => "--decimals",
        Setting::Scale => "--scale",
        Setting::Binary => "--binary",
        Setting::ColumnType => "--type",
        Setting::SoftDelete => "--soft-delete",
        Setting::Message => "--message",
        Setting::WithHeaders => "--with-headers",
        Setting::Constant => "--set",
        Setting::IgnoreUnknown => "--ignore-unknown",
        Setting::Evolve => "--evolve",
        Setting::MaxNewColumns => "--max-new-columns",
        Setting::DeadLetters => "--dead-letter",
        Setting::MaxRejected => "--max-bad-percent",
        Setting::JobName => "--job",
        Setting::CommitInterval => "--commit-every",
        Setting::OnChanged => "--on-changed",
        Setting::Settle => "--settle",
        Setting::Start => "--start",
        Setting::Group => "--group",
        Setting::WithMetadata => "--with-metadata",
        Setting::SchemaRegistry => "--schema-registry",
        Setting::KafkaProperty => "-X",
        Setting::Catalog => "--catalog",
        Setting::CatalogProperty => "--catalog-property",
        Setting::Memory => "--memory",
        Setting::Purge => "--purge",
        Setting::Changes => "--changes",
        Setting::AppendsOnly => "--appends-only",
        Setting::Columns => "--columns",
        Setting::MaxTables => "--max-tables",
        Setting::MergeSources => "--merge-sources",
        Setting::IncludeRolledBack => "--include-rolled-back",
        Setting::EventTime => "--event-time",
        _ => return None,
    })
}

/// `value` as it is typed in a shell. It may come from the input, so it is quoted unless it is a
/// plain word or one of Calve's own choices.
fn argument(setting: Setting, value: &str) -> String {
    let is_word = value.starts_with(|c: char| c.is_ascii_alphanumeric())
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.=".contains(c));
    let is_bare = match setting {
        Setting::DecimalSeparator | Setting::Decimals | Setting::Binary => true,
        Setting::TimeUnit => !value.contains('='),
        Setting::Null | Setting::Comment => false,
        _ => is_word,
    };
    if is_bare { value.to_owned() } else { quoted(value) }
}

fn quoted(text: &str) -> String {
    match text {
        "'" => "\"'\"".to_owned(),
        _ => format!("'{}'", text.replace('\'', "'\\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_each_value_back_as_it_was() {
        for value in ["", "'", "\"", "\\", "a b", "it's", "$(x)", "a|b", ";", "%d/%m", "n/a", "-"] {
            for setting in [Setting::Null, Setting::Delimiter, Setting::Constant, Setting::Schema] {
                let spelled = as_flag(&setting.to(value)).unwrap();
                assert_eq!(shlex::split(&spelled).unwrap(), [flag(setting).unwrap(), value]);
                assert!(spelled.ends_with(['\'', '"']), "{spelled}");
            }
        }
    }
}
