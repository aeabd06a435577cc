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

/// `work`, unless `stop` comes first.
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

/// The line that tells what a statement has done to rows. `counts` has a verb for each.
fn summary(counts: &[(u64, &str)], snapshot: Option<&Snapshot>) -> String {
    let count = |(rows, verb): &(u64, &str)| {
        format!("{rows} row{} {verb}", if *rows == 1 { "" } else { "s" })
    };
    let snapshot = snapshot
        .map_or("no new snapshot".to_owned(), |own| format!("snapshot {}", own.snapshot_id()));
    Vec::from_iter(counts.iter().map(count).chain([snapshot])).join(", ")
}

/// The fields that `names` mean, each of which may be named once.
fn fields_named<'a>(
    fields: &[NestedFieldRef],
    names: impl IntoIterator<Item = &'a Ident>,
) -> Result<Vec<NestedFieldRef>> {
    let mut found = Vec::new();
    for name in names {
        let wrong = |what: &str| mistake(name.span.start, format!("{what} {:?}", name.value));
        let at = find_field(fields.iter().map(|field| field.name.as_str()), &name.value);
        let field = &fields[at.ok_or_else(|| wrong("there is no column"))?];
        if found.contains(field) {
            return Err(wrong("there are two values for column"));
        }
        found.push(field.clone());
    }
    Ok(found)
}
