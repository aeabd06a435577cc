//! What a user can do about an error, in a form that each front end spells in its own way.

use std::fmt;

/// An option of a job, a scan or a catalog. The command line spells it as a flag, and SQL as an
/// option. Its `Display` is the name of the field or the method in the Rust API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Setting {
    /// The columns of the input.
    Schema,
    /// The partition spec of a new table.
    PartitionBy,
    /// The sort order.
    SortBy,
    /// The identifier fields of a new table.
    Key,
    /// The format version of a new table.
    FormatVersion,
    /// Where a new table's files go.
    Location,
    /// The branch to write to.
    Branch,
    /// Whether a job appends, overwrites or upserts.
    Mode,
    /// Lets an overwrite have no rows.
    AllowEmpty,
    /// The query that reshapes rows on their way to the table.
    Transform,
    /// The format of the input.
    Format,
    /// Says that CSV input has a header.
    Header,
    /// Says that CSV input has no header.
    NoHeader,
    /// The CSV delimiter.
    Delimiter,
    /// The CSV quote character.
    Quote,
    /// The CSV escape character.
    Escape,
    /// The prefix of CSV comment lines.
    Comment,
    /// The character encoding of the input.
    Encoding,
    /// A text that means null.
    Null,
    /// The number of lines to skip at the start of each input.
    SkipRows,
    /// A pattern for dates and times.
    TimeFormat,
    /// The zone of times that have no offset.
    TimeZone,
    /// Drops the digits of a time that its column cannot hold.
    TruncateTimes,
    /// The sign before a number's fraction.
    DecimalSeparator,
    /// The unit of times in Debezium events that have no schema.
    TimeUnit,
    /// The encoding of decimals in Debezium events that have no schema.
    Decimals,
    /// The scale that a decimal column has in the source of Debezium events.
    Scale,
    /// The encoding of binary values that Debezium sends as strings.
    Binary,
    /// The type of a new column.
    ColumnType,
    /// Keeps a deleted row, with the time of its delete.
    SoftDelete,
    /// The name of the type of bare Protobuf messages.
    Message,
    /// A column that has one value in every row.
    Constant,
    /// Leaves out the columns that the table lacks.
    IgnoreUnknown,
    /// Adds the columns that the table lacks, and widens its types.
    Evolve,
    /// The number of columns that one run may add.
    MaxNewColumns,
    /// The table that keeps rejected records.
    DeadLetters,
    /// The share of records that may be rejected.
    MaxRejected,
    /// The name under which the table keeps a job's positions.
    JobName,
    /// How often a job commits.
    CommitInterval,
    /// What a job does with a file that has changed since it was loaded.
    OnChanged,
    /// How long a watched file must stay unchanged before it is loaded.
    Settle,
    /// Where a new Kafka job starts.
    Start,
    /// The Kafka consumer group.
    Group,
    /// Adds each Kafka message's metadata as columns.
    WithMetadata,
    /// Adds each Kafka message's headers as a column.
    WithHeaders,
    /// The URL of the schema registry.
    SchemaRegistry,
    /// A property of the Kafka client.
    KafkaProperty,
    /// The catalog.
    Catalog,
    /// A property of the catalog or of its stores.
    CatalogProperty,
    /// The memory budget.
    Memory,
    /// Deletes a dropped table's files.
    Purge,
    /// Reads the rows that each snapshot deletes and inserts.
    Changes,
    /// Skips the snapshots that are not appends.
    AppendsOnly,
    /// The columns to read.
    Columns,
    /// The table to write to, whose name may have placeholders.
    Table,
    /// The number of tables that a routed job may write to.
    MaxTables,
    /// Lets the records of several source tables meet in one table.
    MergeSources,
    /// The column that a job's complete time follows.
    EventTime,
    /// Lets a replay take the dead letters of loads that were undone.
    IncludeRolledBack,
}

impl Setting {
    /// The remedy of giving this setting `value`.
    pub fn to(self, value: impl fmt::Display) -> Remedy {
        Remedy::Set(self, Some(value.to_string()))
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Schema => "schema",
            Self::PartitionBy => "partition_by",
            Self::SortBy => "sort_by",
            Self::Key => "key",
            Self::FormatVersion => "format_version",
            Self::Location => "location",
            Self::Branch => "branch",
            Self::Mode => "mode",
            Self::AllowEmpty => "allow_empty",
            Self::Transform => "transform",
            Self::Format => "format",
            Self::Header => "header = true",
            Self::NoHeader => "header = false",
            Self::Delimiter => "delimiter",
            Self::Quote => "quote",
            Self::Escape => "escape",
            Self::Comment => "comment",
            Self::Encoding => "encoding",
            Self::Null => "nulls",
            Self::SkipRows => "skip_rows",
            Self::TimeFormat => "time_formats",
            Self::TimeZone => "timezone",
            Self::TruncateTimes => "truncate_times",
            Self::DecimalSeparator => "decimal_separator",
            Self::TimeUnit => "time_units",
            Self::WithHeaders => "with_headers",
            Self::Scale => "scales",
            Self::Binary => "binary",
            Self::ColumnType => "column_types",
            Self::SoftDelete => "soft_delete",
            Self::Message => "message",
            Self::Decimals => "decimals",
            Self::Constant => "constants",
            Self::IgnoreUnknown => "UnknownColumns::Ignore",
            Self::Evolve => "UnknownColumns::Evolve",
            Self::MaxNewColumns => "max_new_columns",
            Self::DeadLetters => "dead_letters",
            Self::MaxRejected => "max_rejected_share",
            Self::JobName => "name",
            Self::CommitInterval => "commit_every",
            Self::OnChanged => "on_changed",
            Self::Settle => "settle",
            Self::Start => "start",
            Self::Group => "group",
            Self::WithMetadata => "with_metadata",
            Self::SchemaRegistry => "registry",
            Self::KafkaProperty => "properties",
            Self::Catalog => "catalog",
            Self::CatalogProperty => "properties",
            Self::Memory => "Context::with_memory",
            Self::Purge => "purge",
            Self::Changes => "Follower::next_changes",
            Self::AppendsOnly => "Follower::skipping_changes",
            Self::Columns => "Scan::select",
            Self::Table => "RoutedSpec::new",
            Self::MaxTables => "max_tables",
            Self::MergeSources => "merge_sources",
            Self::EventTime => "event_time",
            Self::IncludeRolledBack => "includes_rolled_back",
        })
    }
}

/// Something that a user can set or run. Its `Display` is for users of the Rust API.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Use a setting, with this value if the right one is known.
    Set(Setting, Option<String>),
    /// Compact the table.
    Compact,
    /// Roll a branch back to one of its ancestors.
    Rollback,
    /// Move a branch to any snapshot.
    ReplaceBranch,
    /// Move the table's times that are in the future back to now.
    FixTimes,
    /// Confirm that the last positions of a job still hold.
    ConfirmJob {
        /// The job's name.
        job: String,
    },
    /// Set positions of a job.
    SetPositions {
        /// The job's name.
        job: String,
        /// Each key and its new position. It is empty if the user must choose them.
        positions: Vec<(String, String)>,
    },
    /// Forget positions of a job.
    DropPositions {
        /// The job's name.
        job: String,
        /// The topic whose positions to forget. Without one, all are forgotten.
        topic: Option<String>,
    },
    /// Print a table's rows as JSON Lines.
    ExportRows,
    /// Load standard input.
    LoadStdin,
}

impl From<Setting> for Remedy {
    fn from(setting: Setting) -> Self {
        Self::Set(setting, None)
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set(setting, None) => write!(f, "`{setting}`"),
            Self::Set(setting, Some(value)) => write!(f, "`{setting}` as {value:?}"),
            Self::Compact => f.write_str("`Table::compact`"),
            Self::Rollback => f.write_str("`Table::roll_back`"),
            Self::ReplaceBranch => f.write_str("`Table::replace_ref`"),
            Self::FixTimes => f.write_str("a correction of its times"),
            Self::ConfirmJob { job } => write!(f, "a confirmation of job {job:?}"),
            Self::SetPositions { job, positions } => {
                write!(f, "a move of the positions of job {job:?}")?;
                positions.iter().try_for_each(|(key, position)| write!(f, ", {key}={position}"))
            }
            Self::DropPositions { job, topic } => {
                write!(f, "a reset of job {job:?}")?;
                topic.iter().try_for_each(|topic| write!(f, " for topic {topic}"))
            }
            Self::ExportRows => f.write_str("a scan of the table"),
            Self::LoadStdin => f.write_str("a load of standard input"),
        }
    }
}
