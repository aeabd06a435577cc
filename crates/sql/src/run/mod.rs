//! One module for each kind of statement.

mod assignment;
mod change;
mod create;
mod define;
mod follow;
mod inputs;
mod insert;
mod merge_query;
mod query;
mod show;

use calve_core::Result;
use calve_core::iceberg::spec::{NestedFieldRef, Snapshot};
use calve_core::schema::find_field;
use calve_ingest::CancellationToken;
use datafusion::sql::sqlparser::ast::Ident;

use crate::error::{interrupted, mistake};

/// Runs `work`, or fails as interrupted if `stop` is cancelled first.
fn unless_stopped<T>(
    stop: &CancellationToken,
    work: impl Future<Output = Result<T>>,
) -> impl Future<Output = Result<T>> {
    // An `async fn` would hold room for `work` twice, in every caller.
    let work = Box::pin(work);
    async move {
        tokio::select! {
            biased;
            () = stop.cancelled() => Err(interrupted()),
            result = work => result,
        }
    }
}

/// The number of rows that a statement has changed in one way.
#[derive(Clone, Copy)]
struct RowCount {
    rows: u64,
    /// What happened to the rows, such as "inserted".
    verb: &'static str,
}

/// Returns the line that reports a statement's row counts and its snapshot.
fn summary(counts: &[RowCount], snapshot: Option<&Snapshot>) -> String {
    let count = |RowCount { rows, verb }: &RowCount| {
        format!("{rows} row{} {verb}", if *rows == 1 { "" } else { "s" })
    };
    let snapshot = snapshot.map_or("no new snapshot".to_owned(), |snapshot| {
        format!("snapshot {}", snapshot.snapshot_id())
    });
    Vec::from_iter(counts.iter().map(count).chain([snapshot])).join(", ")
}

/// Returns the fields that `names` refer to. Fails if a field is named twice.
fn resolve_fields<'a>(
    fields: &[NestedFieldRef],
    names: impl IntoIterator<Item = &'a Ident>,
) -> Result<Vec<NestedFieldRef>> {
    let mut resolved = Vec::new();
    for name in names {
        let column_error =
            |what: &str| mistake(name.span.start, format!("{what} {:?}", name.value));
        let index = find_field(fields.iter().map(|field| field.name.as_str()), &name.value);
        let field = &fields[index.ok_or_else(|| column_error("there is no column"))?];
        if resolved.contains(field) {
            return Err(column_error("there are two values for column"));
        }
        resolved.push(field.clone());
    }
    Ok(resolved)
}
