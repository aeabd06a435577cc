//! The operations on the table at a location in a store.

use std::sync::Arc;

use calve_browser::{JsHost, supplied_catalog};
use calve_core::{Error, ErrorKind, Result};
use calve_table::{Catalog, Context, Table, TableName, inspect};
use futures::stream::{self, LocalBoxStream};
use futures::{StreamExt, TryFutureExt};
use js_sys::{Array, Function, Promise, Uint8Array};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;

use crate::call::Call;
use crate::options::{CreateOptions, FilesOptions, ScanOptions, parse};
use crate::{ipc, values};

/// The location of an existing or a future table. Each `Address` serves one call.
#[wasm_bindgen]
pub struct Address {
    location: String,
    catalog: Arc<dyn Catalog>,
    context: Context,
}

#[wasm_bindgen]
impl Address {
    #[wasm_bindgen(constructor)]
    pub fn new(store: JsValue, location: String) -> Self {
        let context = Context::new(Arc::new(JsHost));
        Self { catalog: supplied_catalog(store, &location, &context), location, context }
    }

    /// Fails unless there is a table.
    pub fn open(self) -> Call {
        Call::once(async move { self.load().await.map(|_| JsValue::UNDEFINED) })
    }

    /// Creates a table with no rows.
    pub fn create(self, options: String) -> Call {
        Call::once(async move {
            let (schema, definition) = parse::<CreateOptions>(&options)?.define()?;
            if self.find().await?.is_some() {
                let message = format!("there is already a table at {}", self.location);
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            let name = TableName::default();
            let staged = Table::stage(self.catalog, name, &self.context, &schema, &definition);
            staged.await?.create().await.map(|()| JsValue::UNDEFINED)
        })
    }

    /// Returns an array of snapshots.
    pub fn snapshots(self) -> Call {
        Call::once(async move {
            let all = inspect::snapshots(&self.load().await?);
            Ok(Array::from_iter(all.into_iter().map(values::snapshot)))
        })
    }

    /// Returns an array of files.
    pub fn files(self, options: String) -> Call {
        Call::once(async move {
            let options = parse::<FilesOptions>(&options)?;
            let table = self.load().await?;
            let all = inspect::files(&table, &options.point(&table)?).await?;
            Ok(Array::from_iter(all.into_iter().map(values::file)))
        })
    }

    /// Returns the number of matching rows.
    pub fn count(self, options: String) -> Call {
        Call::once(async move {
            let scan = parse::<ScanOptions>(&options)?.scan(&self.load().await?)?;
            Ok(scan.count().await? as f64)
        })
    }

    /// Yields the matching rows, as the pieces of an Arrow IPC stream.
    pub fn scan(self, options: String) -> Call {
        let pieces = async move {
            let scan = parse::<ScanOptions>(&options)?.scan(&self.load().await?)?;
            ipc::encode(&scan.schema()?, scan.batches().await?)
        };
        Call::each(pieces.try_flatten_stream())
    }

    /// Appends the Arrow IPC stream whose pieces `next` returns. Returns the new snapshot's id,
    /// unless there were no rows.
    pub fn append(
        self,
        #[wasm_bindgen(unchecked_param_type = "() => Promise<Uint8Array | undefined>")]
        next: Function,
    ) -> Call {
        Call::once(async move {
            let mut table = self.load().await?;
            let mut writer = table.writer()?;
            let written = async {
                writer.write_all(ipc::decode(pieces(next))).await?;
                writer.finish().await
            };
            match written.await {
                Ok(files) if files.is_empty() => Ok(None),
                Ok(files) => Ok(Some(table.append(files).await?.snapshot_id())),
                Err(error) => {
                    writer.abort().await;
                    Err(error)
                }
            }
        })
    }

    async fn find(&self) -> Result<Option<Table>> {
        Table::load(self.catalog.clone(), TableName::default(), &self.context).await
    }

    async fn load(&self) -> Result<Table> {
        self.find().await?.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("there is no table at {}", self.location))
        })
    }
}

/// Streams the pieces that `next` returns. If `next` throws, the JavaScript caller keeps the
/// exception, and rethrows it in place of this stream's error.
fn pieces(next: Function) -> LocalBoxStream<'static, Result<Vec<u8>>> {
    let step = |next: Function| async {
        let asked = async { JsFuture::from(Promise::resolve(&next.call0(&JsValue::NULL)?)).await };
        let piece = asked.await.map_err(|_| Error::bad_input("the rows could not be read"))?;
        Ok((!piece.is_undefined()).then(|| (piece.unchecked_into::<Uint8Array>().to_vec(), next)))
    };
    stream::try_unfold(next, step).boxed_local()
}
