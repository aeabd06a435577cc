//! `calve inspect`.

mod file;

use calve_core::Error;
use calve_core::text::{Cell, format_millis};
use calve_table::inspect::{
    self, FileInfo, Finding, JobInfo, ManifestContent, ManifestInfo, Overview, PartitionInfo,
    RefInfo, SchemaInfo, SnapshotInfo, format_partition,
};
use calve_table::{At, Table};

use crate::args::{Global, TimeTravel};
use crate::complete::complete_through;
use crate::output::{ListFormat, write_list};
use crate::{Failure, terminal};

const EXAMPLES: &str = "Examples:
  calve inspect warehouse/db/events snapshots --format json
  calve inspect warehouse/db/events files --ref audit";

/// Show a table's settings, snapshots, files, jobs or health
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Inspect {
    /// The table to inspect
    table: String,
    /// What to show [default: the schema and the settings]
    view: Option<View>,
    /// The file that the view `file` shows: its location, or the end of its location
    #[arg(required_if_eq("view", "file"))]
    path: Option<String>,
    /// The output format
    #[arg(long, default_value = "table")]
    format: ListFormat,
    #[command(flatten)]
    time: TimeTravel,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum View {
    /// Every snapshot, oldest first
    Snapshots,
    /// The live files of one snapshot
    Files,
    /// The history, the deletes and the row groups of one file
    File,
    /// The manifests of one snapshot
    Manifests,
    /// The rows, files and deletes of each partition of one snapshot
    Partitions,
    /// Every schema, oldest first
    Schemas,
    /// The branches and the tags
    Refs,
    /// How far each job has read its source, on main or on the branch that --ref names
    Jobs,
    /// The problems that slow the table down, and the command that fixes each problem
    Health,
}

impl Inspect {
    async fn jobs(&self, table: &Table, global: &Global) -> Result<Vec<JobInfo>, Error> {
        let (mut jobs, context) = (inspect::jobs(table)?, global.context()?);
        for job in jobs.iter_mut().filter(|job| job.complete_through.is_none()) {
            let time = complete_through(table, &self.table, &job.job, global, &context).await?;
            job.complete_through = time.map(format_millis);
        }
        Ok(jobs)
    }

    pub async fn run(self, global: &Global) -> Result<(), Failure> {
        let mut table = global.load_table(&self.table).await?;
        match (self.view, &self.path) {
            (Some(View::File), Some(path)) => {
                return file::print(self.format, &table, self.time.at(), path).await;
            }
            (_, Some(_)) => return Err(Error::invalid("only the view `file` takes a path").into()),
            (_, None) => {}
        }
        match (self.view, self.time.at()) {
            (Some(View::Files), at) => {
                print_files(self.format, &inspect::files(&table, &at).await?)
            }
            (Some(View::Snapshots), At::Current) => {
                let mut snapshots = inspect::snapshots(&table);
                if matches!(self.format, ListFormat::Json) {
                    inspect::read_positions(&table, &mut snapshots).await?;
                }
                print_snapshots(self.format, &snapshots)
            }
            (Some(View::Jobs), At::Current) => {
                print_jobs(self.format, &self.jobs(&table, global).await?)
            }
            (Some(View::Jobs), At::Ref(branch)) => {
                super::refs::use_branch(&mut table, &branch)?;
                print_jobs(self.format, &self.jobs(&table, global).await?)
            }
            (Some(View::Manifests), at) => {
                print_manifests(self.format, &inspect::manifests(&table, &at).await?)
            }
            (Some(View::Partitions), at) => {
                print_partitions(self.format, &inspect::partitions(&table, &at).await?)
            }
            (Some(View::Schemas), At::Current) => {
                print_schemas(self.format, &inspect::schemas(&table))
            }
            (Some(View::Refs), At::Current) => print_refs(self.format, &inspect::refs(&table)),
            (Some(View::Health), At::Current) => {
                self.print_health(global, inspect::health(&table).await?)
            }
            (None, At::Current) => print_overview(self.format, inspect::overview(&table)),
            _ => Err(Error::invalid(
                "this view is of the whole table, so it takes no --snapshot, --as-of or --ref",
            )
            .into()),
        }
    }

    fn print_health(&self, global: &Global, findings: Vec<Finding>) -> Result<(), Failure> {
        if findings.is_empty() && self.format == ListFormat::Table {
            terminal::say("the table is healthy");
            return Ok(());
        }
        let catalog = global.catalog.as_deref().map(calve_connect::without_secrets);
        let line = |finding: Finding| {
            let command = finding.repair.and_then(|repair| {
                let command = match repair {
                    inspect::Repair::Compact => "calve compact".to_owned(),
                    inspect::Repair::Expire => "calve expire".to_owned(),
                    inspect::Repair::ExpireAllBut(keep) => {
                        format!("calve expire --keep {keep} --older-than 0s")
                    }
                };
                let mut words = Vec::from_iter(command.split(' '));
                words.extend(catalog.iter().flat_map(|catalog| ["--catalog", catalog]));
                words.extend(self.table.starts_with('-').then_some("--"));
                words.push(&self.table);
                shlex::try_join(words).ok()
            });
            serde_json::json!({"check": finding.check, "problem": finding.problem, "command": command})
        };
        let names = ["check", "problem", "command"];
        write_list(self.format, &Vec::from_iter(findings.into_iter().map(line)), names, |line| {
            names.map(|name| line[name].as_str().map(str::to_owned))
        })
    }
}

fn cell(value: impl ToString) -> Cell {
    Some(value.to_string())
}

fn print_overview(format: ListFormat, table: Overview) -> Result<(), Failure> {
    if format == ListFormat::Json {
        return write_list(format, &[table], [], |_| []);
    }
    let facts = [
        ("location", Some(table.location)),
        ("uuid", table.uuid),
        ("format version", Some(table.format_version.to_string())),
        ("schema", Some(table.schema)),
        ("partition by", Some(table.partition_by)),
        ("sort by", Some(table.sort_by)),
        ("current snapshot", table.current_snapshot_id.map(|id| id.0.to_string())),
        ("snapshots", Some(table.snapshots.to_string())),
    ];
    let facts = facts.into_iter().filter_map(|(name, value)| {
        Some((name.to_owned(), value.filter(|value| !value.is_empty())?))
    });
    let rows: Vec<(String, String)> = facts.chain(table.properties).collect();
    write_list(format, &rows, ["name", "value"], |(name, value)| {
        [Some(name.clone()), Some(value.clone())]
    })
}

fn print_snapshots(format: ListFormat, snapshots: &[SnapshotInfo]) -> Result<(), Failure> {
    let names = [
        "snapshot_id",
        "parent_id",
        "committed_at",
        "operation",
        "added_records",
        "added_files",
        "total_records",
        "refs",
    ];
    write_list(format, snapshots, names, |snapshot| {
        let from_summary = |name: &str| snapshot.summary.get(name).cloned();
        [
            Some(snapshot.snapshot_id.0.to_string()),
            snapshot.parent_id.map(|id| id.0.to_string()),
            Some(snapshot.committed_at.clone()),
            Some(snapshot.operation.clone()),
            from_summary("added-records"),
            from_summary("added-data-files"),
            from_summary("total-records"),
            Some(snapshot.refs.join(" ")),
        ]
    })
}

fn print_files(format: ListFormat, files: &[FileInfo]) -> Result<(), Failure> {
    write_list(
        format,
        files,
        ["content", "partition", "record_count", "file_size_in_bytes", "file_path"],
        |file| {
            [
                serde_json::json!(file.content).as_str().map(str::to_owned),
                Some(format_partition(&file.partition)),
                Some(file.record_count.to_string()),
                Some(file.file_size_in_bytes.to_string()),
                Some(file.file_path.clone()),
            ]
        },
    )
}

fn print_jobs(format: ListFormat, jobs: &[JobInfo]) -> Result<(), Failure> {
    write_list(format, jobs, ["job", "positions", "complete_through"], |job| {
        let pairs = job.positions.as_ref().map(|positions| {
            Vec::from_iter(positions.iter().map(|(key, position)| format!("{key}={position}")))
                .join(" ")
        });
        [Some(job.job.clone()), pairs, job.complete_through.clone()]
    })
}

fn print_manifests(format: ListFormat, manifests: &[ManifestInfo]) -> Result<(), Failure> {
    let names = ["content", "added_snapshot_id", "added", "existing", "deleted", "length", "path"];
    write_list(format, manifests, names, |manifest| {
        [
            cell(if manifest.content == ManifestContent::Data { "data" } else { "deletes" }),
            cell(manifest.added_snapshot_id.0),
            manifest.added_files_count.and_then(cell),
            manifest.existing_files_count.and_then(cell),
            manifest.deleted_files_count.and_then(cell),
            cell(manifest.length),
            cell(&manifest.path),
        ]
    })
}

fn print_partitions(format: ListFormat, partitions: &[PartitionInfo]) -> Result<(), Failure> {
    let names =
        ["partition", "spec_id", "record_count", "file_count", "bytes", "deletes", "delete_files"];
    write_list(format, partitions, names, |info| {
        [
            Some(format_partition(&info.partition)),
            cell(info.spec_id),
            cell(info.record_count),
            cell(info.file_count),
            cell(info.total_data_file_size_in_bytes),
            cell(info.position_delete_record_count + info.equality_delete_record_count),
            cell(info.position_delete_file_count + info.equality_delete_file_count),
        ]
    })
}

fn print_schemas(format: ListFormat, schemas: &[SchemaInfo]) -> Result<(), Failure> {
    write_list(format, schemas, ["schema_id", "is_current", "key", "schema"], |info| {
        [cell(info.schema_id), cell(info.is_current), cell(info.key.join(", ")), cell(&info.schema)]
    })
}

fn print_refs(format: ListFormat, refs: &[RefInfo]) -> Result<(), Failure> {
    let age = |ms: i64| {
        cell(humantime::format_duration(std::time::Duration::from_millis(ms.max(0) as u64)))
    };
    write_list(
        format,
        refs,
        ["name", "type", "snapshot_id", "max_age", "keep", "older_than"],
        |info| {
            [
                cell(&info.name),
                cell(info.r#type),
                cell(info.snapshot_id.0),
                info.max_reference_age_in_ms.and_then(age),
                info.min_snapshots_to_keep.and_then(cell),
                info.max_snapshot_age_in_ms.and_then(age),
            ]
        },
    )
}
