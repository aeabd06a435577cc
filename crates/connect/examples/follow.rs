//! Prints the column `id` of a table, and then the ids that each later commit adds, until it is
//! stopped.
//!
//! `cargo run --example follow -- warehouse/db/people [SNAPSHOT]`
//!
//! Pass the last snapshot id that it printed to resume from there.

use std::sync::Arc;

use calve_connect::{Connector, NativeHost};
use calve_table::arrow_array::{cast::AsArray, types::Int64Type};
use calve_table::{Context, Start};
use futures::TryStreamExt;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let location = args.next().ok_or("usage: follow TABLE [SNAPSHOT]")?;
    let after = args.next().map(|id| id.parse()).transpose()?;
    let context = Context::new(Arc::new(NativeHost::new()?));
    let address = Connector::new(None, Default::default(), &context).table(&location)?;
    let table = address.load(&context).await?;

    let mut follower = table.follow(after.map_or(Start::Everything, Start::After));
    loop {
        let increment = follower.next().await?;
        let mut batches = increment.scan.select(&["id"])?.batches().await?;
        while let Some(batch) = batches.try_next().await? {
            let ids = batch.column(0).as_primitive_opt::<Int64Type>().ok_or("id is not a long")?;
            ids.iter().flatten().for_each(|id| println!("{id}"));
        }
        println!("snapshot {}", increment.snapshot_id);
    }
}
