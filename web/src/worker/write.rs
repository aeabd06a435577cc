//! The changes that the page can make. Each goes through the same commit loop as in the binary.

use calve_browser::Text;
use calve_core::{Error, Result};
use calve_decode::Format;
use calve_table::{At, RefKind, RefRetention, Table};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::Blob;

use crate::protocol::Write;

/// The size limit of an appended file. The file is held whole in memory, and a browser allows
/// little memory.
const MAX_FILE_BYTES: f64 = (256 << 20) as f64;

pub async fn apply(table: &mut Table, change: &Write, attachment: JsValue) -> Result<String> {
    table.refresh().await?;
    match change {
        Write::Tag { snapshot, name } => {
            let at = At::Snapshot(snapshot.0);
            let retention = RefRetention::default();
            table.create_ref(RefKind::Tag, name, &at, &retention).await?;
            Ok(format!("Tagged snapshot {snapshot} as {name}"))
        }
        Write::RollBack { snapshot, keep_positions } => {
            table.roll_back(&At::Snapshot(snapshot.0), *keep_positions).await?;
            Ok(format!("Rolled main back to snapshot {snapshot}"))
        }
        Write::Append { name } => {
            let text = read(name, attachment.unchecked_ref()).await?;
            let files = text.write(table, table.writer()?).await?;
            let rows: u64 = files.iter().map(|file| file.record_count).sum();
            if rows == 0 {
                return Err(Error::bad_input(format!("{name} has no rows")));
            }
            let id = table.append(files).await?.snapshot_id();
            Ok(format!("Appended {rows} row{} in snapshot {id}", if rows == 1 { "" } else { "s" }))
        }
    }
}

async fn read(name: &str, file: &Blob) -> Result<Text> {
    let refused = |why: &str| {
        Error::bad_input(format!("{name} {why}")).with_hint("Load it with `calve ingest`.")
    };
    let format = match name.to_lowercase().rsplit('.').next() {
        Some("csv") => Format::Csv,
        Some("tsv") => Format::Tsv,
        Some("json" | "jsonl" | "ndjson") => Format::Json,
        _ => return Err(refused("does not end in .csv, .tsv, .json, .jsonl or .ndjson")),
    };
    if file.size() > MAX_FILE_BYTES {
        return Err(refused("is larger than the 256 MiB that the page can append"));
    }
    let buffer =
        JsFuture::from(file.array_buffer()).await.map_err(|_| refused("cannot be read"))?;
    Text::new(name, format, &js_sys::Uint8Array::new(&buffer).to_vec())
}
