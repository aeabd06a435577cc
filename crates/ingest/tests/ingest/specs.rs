//! A spec whose options do not fit one another is refused before anything is read.

use std::time::Duration;

use calve_core::{ErrorKind, Remedy, Setting};
use calve_ingest::{
    DebeziumOptions, Driver, FolderFiles, FolderSpec, FormatSpec, InputFile, JobSpec, Mode,
    RegistrySpec, SinkSpec, SocketSpec, SourceSpec, TableSpec,
};

use crate::lake::Lake;

fn table(job: &mut JobSpec) -> &mut TableSpec {
    let SinkSpec::Table(table) = &mut job.sink else { panic!("the sink is not a table") };
    table
}

/// The settings that the refusal of a load of stdin names, once `change` has been made to it.
fn refused_settings(change: impl FnOnce(&mut JobSpec)) -> Vec<Setting> {
    let error = Lake::new(0).run(async |process| {
        let mut job = JobSpec::new(SourceSpec::Files(vec![InputFile::Stdin]), process.table_spec());
        assert!(Driver::new(job.clone(), &process.context).is_ok());
        change(&mut job);
        Driver::new(job, &process.context).err().expect("the spec was accepted")
    });
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    let setting =
        |remedy: &Remedy| if let Remedy::Set(setting, _) = remedy { Some(*setting) } else { None };
    error.to_message().remedies().filter_map(setting).collect()
}

#[test]
fn a_name_goes_with_a_source_that_can_replay() {
    assert_eq!(refused_settings(|job| job.name = Some("j".into())), [Setting::JobName]);
    let watched = FolderFiles::Watched { patterns: vec!["in".into()], settle: Duration::ZERO };
    let folder = SourceSpec::Folder(FolderSpec::new(watched));
    assert_eq!(refused_settings(|job| job.source = folder), [Setting::JobName]);
}

#[test]
fn a_format_must_suit_the_source_and_the_mode() {
    let avro = FormatSpec::Avro(RegistrySpec::new("http://127.0.0.1:1"));
    assert_eq!(refused_settings(|job| job.format = avro), [Setting::SchemaRegistry]);
    let parquet_socket = |job: &mut JobSpec| {
        job.source = SourceSpec::Socket(SocketSpec::new("127.0.0.1:0"));
        job.format = FormatSpec::Parquet;
    };
    assert_eq!(refused_settings(parquet_socket), []);
    let overwriting_changes = |job: &mut JobSpec| {
        job.format = FormatSpec::Debezium(DebeziumOptions::default());
        table(job).mode = Some(Mode::Overwrite);
    };
    assert_eq!(refused_settings(overwriting_changes), [Setting::Format, Setting::Mode]);
}

#[test]
fn only_a_bounded_overwrite_may_be_empty() {
    let append = |job: &mut JobSpec| table(job).allow_empty = true;
    assert_eq!(refused_settings(append), [Setting::AllowEmpty, Setting::Mode]);
    let stream = |job: &mut JobSpec| {
        job.commit_every = Some(Duration::from_secs(1));
        table(job).mode = Some(Mode::Overwrite);
        table(job).allow_empty = true;
    };
    assert_eq!(refused_settings(stream), [Setting::AllowEmpty]);
}

#[test]
fn a_commit_interval_cannot_be_zero() {
    let never_rests = |job: &mut JobSpec| job.commit_every = Some(Duration::ZERO);
    assert_eq!(refused_settings(never_rests), [Setting::CommitInterval]);
}
