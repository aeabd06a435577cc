//! What the page asks its workers, and what they answer. Both travel as JSON.
//!
//! A message is `[id, json, attachment]`, where the attachment is a file, a folder or nothing. A
//! point in history is a snapshot id, a ref or a time, or empty for the current snapshot.

use calve_table::inspect::{Changed, FileInfo, Overview, SnapshotId, SnapshotInfo, Totals};
use serde::{Deserialize, Serialize};

/// The id of the message by which a worker says that it has died.
pub const CRASH: u32 = 0;

/// How many items of a list travel together.
pub const PAGE: usize = 100;

/// The name of the sample table.
pub const SAMPLE: &str = "sample:";

/// What the name of a table in a picked folder starts with.
pub const FOLDER: &str = "folder:";

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub table: String,
    /// Whether the page came from `calve view`.
    pub is_served: bool,
    /// The metadata file that the page shows.
    pub version: String,
    pub question: Question,
    /// Which page of a list is wanted.
    pub page: usize,
    /// The data files that have crashed a worker.
    pub undecodable: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Question {
    Metadata(MetadataQuestion),
    Files(FilesQuestion),
    Write(Write),
}

impl From<MetadataQuestion> for Question {
    fn from(question: MetadataQuestion) -> Self {
        Self::Metadata(question)
    }
}

impl From<FilesQuestion> for Question {
    fn from(question: FilesQuestion) -> Self {
        Self::Files(question)
    }
}

impl From<Write> for Question {
    fn from(question: Write) -> Self {
        Self::Write(question)
    }
}

/// The questions that the metadata file alone can answer.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum MetadataQuestion {
    /// Takes the attached folder.
    UseFolder,
    /// Only loads the table, in the engine.
    Open,
    /// A list of the names of the tables of the server, or of the folder.
    Tables,
    /// A [`Head`], or nothing if the table is still at the request's version.
    Head,
    /// A list of [`Commit`].
    Timeline,
    /// A [`SnapshotInfo`], or nothing if the table is empty.
    Snapshot(String),
    Columns,
    Schemas,
    Refs,
}

/// The questions that need manifests or data files.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum FilesQuestion {
    Manifests {
        at: String,
    },
    /// The errors of the manifests that cannot be read.
    Damage {
        at: String,
    },
    /// A list of [`ListedFile`].
    Files {
        at: String,
        manifest: String,
        search: String,
    },
    File {
        at: String,
        path: String,
    },
    Related {
        at: String,
        path: String,
    },
    /// A list of [`Chunk`].
    RowGroups {
        at: String,
        path: String,
    },
    FileHistory {
        path: String,
    },
    /// The [`Column`]s of some rows.
    Columns(RowsOf),
    /// A list of [`Row`].
    Rows(RowsOf),
    /// The number of rows, with a CSV file of them attached.
    Download(RowsOf),
    Diff(Pair),
    /// A list of a [`FileInfo`], with whether it was added.
    DiffFiles(Pair),
    DiffPartitions(Pair),
    /// A [`Layout`].
    Layout {
        at: String,
    },
    Partitions {
        at: String,
    },
    Health,
    /// A [`Preview`].
    Compaction {
        size: String,
    },
    Rewrites {
        size: String,
    },
    /// An explanation without its steps.
    Explain {
        at: String,
        filter: String,
    },
    Verdicts {
        at: String,
        filter: String,
    },
}

/// Two points in history. An empty `from` is the parent of `to`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub from: String,
    pub to: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum RowsOf {
    Snapshot { at: String, filter: String },
    Diff(Pair),
}

/// A change to the table. The answer says in words what was done.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Write {
    Tag {
        snapshot: SnapshotId,
        name: String,
    },
    RollBack {
        snapshot: SnapshotId,
        keep_positions: bool,
    },
    /// Appends the rows of the attached file.
    Append {
        name: String,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    pub hint: Option<String>,
}

impl Failure {
    pub fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), hint: None }
    }
}

/// Returns how a user of the page applies `remedy`. The page can only preview a compaction, so it
/// names the command, as its health findings do.
fn as_control(remedy: &calve_core::Remedy) -> Option<String> {
    (*remedy == calve_core::Remedy::Compact).then(|| "`calve compact`".to_owned())
}

impl From<calve_core::Error> for Failure {
    fn from(error: calve_core::Error) -> Self {
        let error = error.spelled(as_control);
        Self { message: error.to_string(), hint: error.hint().map(str::to_owned) }
    }
}

/// Up to [`PAGE`] items of a list.
#[derive(Serialize, Deserialize)]
pub struct Page<T> {
    /// How many items are known. A list of rows grows as it is read.
    pub total: usize,
    pub is_whole: bool,
    pub items: Vec<T>,
}

/// What every view needs of one version of a table.
#[derive(Serialize, Deserialize)]
pub struct Head {
    pub version: String,
    pub overview: Overview,
    pub can_write: bool,
    /// Whether newer versions can appear.
    pub is_live: bool,
    /// Some refs and recent snapshots, each with a label, to suggest as points in history.
    pub points: Vec<(String, String)>,
    /// The totals of the main branch, oldest first, thinned to what a chart can show.
    pub series: Vec<Sample>,
    pub lanes: usize,
}

/// The totals in one snapshot's summary.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sample {
    pub time_ms: i64,
    pub records: Option<u64>,
    pub data_files: Option<u64>,
    pub bytes: Option<u64>,
}

/// A snapshot, and its row of the graph.
#[derive(Serialize, Deserialize)]
pub struct Commit {
    pub snapshot: SnapshotInfo,
    pub graph: Graph,
}

/// The maximum number of lanes that are drawn. The last lane stands for all further lanes.
pub const LANES: usize = 12;

/// One snapshot's row of the commit graph. Lanes are numbered from the left, and newer snapshots
/// are above.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Graph {
    pub lane: usize,
    /// The lanes of the snapshot's children.
    pub children: Vec<usize>,
    /// The lanes that pass the snapshot without touching it.
    pub passing: Vec<usize>,
    pub has_parent: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Column {
    pub id: Option<i32>,
    pub name: String,
    pub ty: String,
    pub is_number: bool,
    pub is_required: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ListedFile {
    pub file: FileInfo,
    /// How many delete files apply to the file.
    pub deletes: usize,
}

/// One column chunk of a Parquet file.
#[derive(Serialize, Deserialize)]
pub struct Chunk {
    pub row_group: usize,
    pub rows: i64,
    pub column: calve_table::inspect::ChunkInfo,
}

#[derive(Serialize, Deserialize)]
pub enum Row {
    Cells(Vec<Option<String>>),
    /// Stands in for rows that cannot be read, and says why.
    Damage(String),
}

/// A difference without its long lists.
#[derive(Serialize, Deserialize)]
pub struct DiffSummary {
    pub from: Option<SnapshotId>,
    pub to: Option<SnapshotId>,
    pub added: Totals,
    pub removed: Totals,
    pub schema: Vec<Changed>,
    pub properties: Option<Vec<Changed>>,
    pub damage: Vec<String>,
}

/// How a snapshot's bytes are spread.
#[derive(Serialize, Deserialize)]
pub struct Layout {
    /// The largest partitions, largest first.
    pub tiles: Vec<Tile>,
    /// A histogram of data file sizes. The bins end at 1 KiB, 4 KiB, 16 KiB and so on.
    pub sizes: Vec<u64>,
    pub target_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Tile {
    pub label: String,
    /// Whether the tile stands for all the smaller partitions together.
    pub is_rest: bool,
    pub bytes: u64,
    pub files: u64,
}

/// The totals of what a compaction would do.
#[derive(Default, Serialize, Deserialize)]
pub struct Preview {
    pub target_bytes: u64,
    pub tasks: usize,
    pub files: u64,
    pub files_after: u64,
    pub bytes: u64,
}
