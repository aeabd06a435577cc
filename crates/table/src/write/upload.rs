//! Stores one file. A file that grows large is sent as a multipart upload while it is written.

use bytes::Bytes;
use calve_core::Result;
use futures::TryFutureExt;
use futures::lock::Mutex;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};

use crate::storage::store_error;
use crate::{Files, Place, Table};

pub(crate) struct Upload {
    location: String,
    place: Place,
    waiting: Vec<Bytes>,
    /// The lock is never taken. It only makes a writer `Sync`.
    parts: Option<Mutex<Box<dyn MultipartUpload>>>,
}

impl Upload {
    pub fn new(files: &Files, location: String) -> Result<Self> {
        Ok(Self { place: files.locate(&location)?, location, waiting: Vec::new(), parts: None })
    }

    /// The bytes that have not gone to the store yet.
    pub fn memory(&self) -> usize {
        self.waiting.iter().map(Bytes::len).sum()
    }

    pub fn push(&mut self, bytes: impl IntoIterator<Item = Bytes>) {
        self.waiting.extend(bytes);
    }

    /// Sends the buffered bytes, if they are enough for a part.
    pub async fn send(&mut self) -> Result<()> {
        if self.memory() < self.place.min_part_size.max(1) {
            return Ok(());
        }
        let part = PutPayload::from_iter(self.waiting.drain(..));
        let sent = async {
            let parts = match &mut self.parts {
                Some(parts) => parts,
                empty => {
                    empty.insert(self.place.store.put_multipart(&self.place.path).await?.into())
                }
            };
            parts.get_mut().put_part(part).await
        };
        sent.await.map_err(|error| store_error(&self.location, &error))
    }

    /// Sends the rest. The file is durable when this returns.
    pub async fn complete(&mut self, table: &Table) -> Result<()> {
        let rest = PutPayload::from_iter(self.waiting.drain(..));
        let Place { store, path, .. } = &self.place;
        let failed = |error| store_error(&self.location, &error);
        if let Some(parts) = &mut self.parts {
            parts.get_mut().put_part(rest).await.map_err(failed)?;
            parts.get_mut().complete().await.map_err(failed)?;
        } else {
            table.with_retries(|| store.put(path, rest.clone()).map_err(failed)).await?;
        }
        self.parts = None;
        Ok(())
    }

    pub async fn abort(self) {
        if let Some(mut parts) = self.parts
            && let Err(error) = parts.get_mut().abort().await
        {
            tracing::debug!("could not abort the upload of {}: {error}", self.location);
        }
    }
}
