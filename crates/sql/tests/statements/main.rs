//! Runs each `.slt` file beside this one in a session of its own, on an empty warehouse.
//!
//! In a file, `$WAREHOUSE` is that folder, and `$INPUTS` the one with the input files.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use calve_connect::{Connector, NativeHost};
use calve_core::Error;
use calve_core::text::cells;
use calve_ingest::CancellationToken;
use calve_sql::{Outcome, Session, parse};
use calve_table::Context;
use futures::TryStreamExt;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

struct Database(Session);

#[async_trait::async_trait]
impl AsyncDB for Database {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let mut output = DBOutput::StatementComplete(0);
        for statement in parse(sql) {
            let Outcome::Rows(mut result) =
                self.0.run(&statement?, &CancellationToken::new()).await?
            else {
                continue;
            };
            let (fields, mut rows) = (result.schema.as_struct().fields(), Vec::new());
            while let Some(batch) = result.batches.try_next().await? {
                let columns = batch.columns().iter().zip(fields);
                let columns = columns.map(|(column, field)| cells(column, &field.field_type));
                let columns = columns.collect::<Result<Vec<_>, _>>()?;
                let cell = |own: &Option<String>| own.as_deref().unwrap_or("NULL").to_owned();
                let row = |at: usize| columns.iter().map(|column| cell(&column[at])).collect();
                rows.extend((0..batch.num_rows()).map(row));
            }
            output = DBOutput::Rows { types: vec![DefaultColumnType::Any; fields.len()], rows };
        }
        Ok(output)
    }

    async fn shutdown(&mut self) {}
}

/// `variables` are replaced in the file too.
async fn check(name: &str, variables: &[(&str, &str)]) -> Result<(), Box<dyn std::error::Error>> {
    let (folder, here) =
        (tempfile::tempdir()?, Path::new(env!("CARGO_MANIFEST_DIR")).join("tests"));
    let (warehouse, inputs) = (folder.path().to_string_lossy(), here.join("inputs"));
    let mut script = std::fs::read_to_string(here.join(format!("statements/{name}.slt")))?;
    let inputs = inputs.to_string_lossy();
    for (variable, value) in
        [("$WAREHOUSE", &*warehouse), ("$INPUTS", &inputs)].iter().chain(variables)
    {
        script = script.replace(variable, value);
    }
    let context = Context::new(Arc::new(NativeHost::new()?));
    let mut runner = Runner::new(|| async {
        Session::new(Connector::new(Some(&warehouse), BTreeMap::new(), &context), &context)
            .map(Database)
    });
    let mut failures = Vec::new();
    for record in sqllogictest::parse_with_name(&script, name)? {
        failures.extend(runner.run_async(record).await.err().map(|error| error.to_string()));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

macro_rules! scripts {
    ($($test:ident: $file:literal $variables:expr;)*) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $test() -> Result<(), Box<dyn std::error::Error>> {
            check($file, &$variables).await
        }
    )*};
}

scripts! {
    catalogs: "catalogs" [];
    create: "create" [];
    alter: "alter" [];
    insert: "insert" [];
    select: "select" [];
    functions: "functions" [];
    nulls: "nulls" [];
    sources: "sources" [];
    mistakes: "mistakes" [];
    copy_on_write: "changes" [("$MODE", "copy-on-write"), ("$FORMAT", "parquet"), ("$VERSION", "2")];
    copy_on_write_v1_orc: "changes" [("$MODE", "copy-on-write"), ("$FORMAT", "orc"), ("$VERSION", "1")];
    merge_on_read_orc: "changes" [("$MODE", "merge-on-read"), ("$FORMAT", "orc"), ("$VERSION", "2")];
    merge_on_read_v3: "changes" [("$MODE", "merge-on-read"), ("$FORMAT", "parquet"), ("$VERSION", "3")];
}
