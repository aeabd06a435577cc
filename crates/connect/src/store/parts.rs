//! Uploads a file's parts in the background, so that the writer can continue encoding.

use std::fmt;

use async_trait::async_trait;
use calve_core::Error;
use futures::{FutureExt, TryFutureExt};
use object_store::{MultipartUpload, PutPayload, PutPayloadMut, PutResult, Result, UploadPart};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;

use super::refusal::{ErrorMapper, to_store_error};

/// A larger payload is cut into equal parts, each over half this size.
pub(super) const MAX_PART_BYTES: usize = 12 << 20;

/// Limits the bytes that all writers together have in flight to stores.
static IN_FLIGHT: Semaphore = Semaphore::const_new(48 << 20);

pub(super) struct Parts {
    upload: Box<dyn MultipartUpload>,
    error_mapper: ErrorMapper,
    sending: JoinSet<Result<()>>,
}

impl Parts {
    pub fn new(upload: Box<dyn MultipartUpload>, error_mapper: ErrorMapper) -> Self {
        Self { upload, error_mapper, sending: JoinSet::new() }
    }
}

impl fmt::Debug for Parts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parts").finish_non_exhaustive()
    }
}

fn split_payload(payload: PutPayload) -> Vec<PutPayload> {
    let total = payload.content_length();
    let size = total.div_ceil(total.div_ceil(MAX_PART_BYTES).max(1));
    let mut parts = Vec::new();
    let mut part = PutPayloadMut::new();
    for mut bytes in payload {
        while !bytes.is_empty() {
            part.push(bytes.split_to(bytes.len().min(size - part.content_length())));
            if part.content_length() == size {
                parts.push(std::mem::take(&mut part).freeze());
            }
        }
    }
    parts.extend((!part.is_empty()).then(|| part.freeze()));
    parts
}

fn flatten(joined: Result<Result<()>, tokio::task::JoinError>) -> Result<()> {
    joined.map_err(|error| to_store_error(Error::internal(error)))?
}

#[async_trait]
impl MultipartUpload for Parts {
    /// The future completes when the part's upload has started. A later call reports any failure.
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        if let Err(error) =
            std::iter::from_fn(|| self.sending.try_join_next()).try_for_each(flatten)
        {
            // The file has a hole now, so it must never be completed.
            self.sending.spawn(async {
                Err(to_store_error(Error::io("a part of the file was not stored")))
            });
            return futures::future::ready(Err(error)).boxed();
        }
        let started = split_payload(payload).into_iter().map(|part| {
            let size = part.content_length() as u32;
            let (start, started) = oneshot::channel::<()>();
            let send = self.upload.put_part(part).map_err(self.error_mapper.mapper());
            self.sending.spawn(async move {
                let _room = IN_FLIGHT.acquire_many(size).await;
                drop(start);
                send.await
            });
            started
        });
        futures::future::join_all(Vec::from_iter(started)).map(|_| Ok(())).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        while let Some(joined) = self.sending.join_next().await {
            flatten(joined)?;
        }
        self.upload.complete().await.map_err(self.error_mapper.mapper())
    }

    async fn abort(&mut self) -> Result<()> {
        self.sending.shutdown().await;
        self.upload.abort().await.map_err(self.error_mapper.mapper())
    }
}
