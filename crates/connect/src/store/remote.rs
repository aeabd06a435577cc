//! What Calve adds to a store's client: plain errors, uploads in the background, and a check that a
//! conditional put is enforced.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, Result,
};
use tokio::sync::OnceCell;

use super::lease::VendedCredentials;
use super::parts::{MAX_PART_BYTES, Parts};
use super::refusal::{ErrorMapper, is_not_implemented};
use super::{Bucket, Service};

pub(super) struct Remote {
    inner: Arc<dyn ObjectStore>,
    error_mapper: ErrorMapper,
    enforces: OnceCell<bool>,
}

impl Remote {
    pub fn new(
        inner: Arc<dyn ObjectStore>,
        bucket: Bucket,
        vended: Option<VendedCredentials>,
    ) -> Self {
        Self { inner, error_mapper: ErrorMapper { bucket, vended }, enforces: OnceCell::new() }
    }

    /// Fails for a web server, which can only be read, and not listed or written.
    fn check_not_web(&self) -> Result<()> {
        match self.error_mapper.bucket.service {
            Service::Http | Service::Https => Err(Error::NotSupported {
                source: "a web server cannot be listed or written to".into(),
            }),
            _ => Ok(()),
        }
    }

    /// Checks, with a probe file beside `path`, that the store enforces create-if-absent. Some
    /// stores ignore the condition.
    async fn try_condition(&self, path: &Path) -> Result<bool> {
        let probe = Path::parse(format!("{path}.{}.probe", uuid::Uuid::new_v4()))?;
        self.inner.put(&probe, "probe".into()).await?;
        let second = self.inner.put_opts(&probe, "probe".into(), PutMode::Create.into()).await;
        let _ = self.inner.delete(&probe).await;
        match second {
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(true),
            Err(error) if is_not_implemented(&error) => Ok(false),
            other => other.map(|_| false),
        }
    }

    async fn put_whole(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        // HDFS needs no check: it creates a file with a rename that never overwrites.
        if options.mode == PutMode::Create
            && self.error_mapper.bucket.service != Service::Hdfs
            && !*self.enforces.get_or_try_init(|| self.try_condition(path)).await?
        {
            return Err(Error::NotImplemented {
                operation: "a conditional put".into(),
                implementer: self.to_string(),
            });
        }
        self.inner.put_opts(path, payload, options).await
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.error_mapper.bucket.authority)
    }
}

/// The client's own `Debug` may show credentials.
impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[async_trait]
impl ObjectStore for Remote {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.check_not_web()?;
        if options.mode != PutMode::Overwrite || payload.content_length() <= MAX_PART_BYTES {
            return self
                .put_whole(path, payload, options)
                .await
                .map_err(self.error_mapper.mapper());
        }
        let mut parts = self.put_multipart(path).await?;
        let stored = async {
            parts.put_part(payload).await?;
            parts.complete().await
        }
        .await;
        if stored.is_err() {
            let _ = parts.abort().await;
        }
        stored
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.check_not_web()?;
        let upload = self
            .inner
            .put_multipart_opts(path, options)
            .await
            .map_err(self.error_mapper.mapper())?;
        Ok(Box::new(Parts::new(upload, self.error_mapper.clone())))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let mut found =
            self.inner.get_opts(path, options).await.map_err(self.error_mapper.mapper())?;
        if let GetResultPayload::Stream(body) = found.payload {
            found.payload =
                GetResultPayload::Stream(body.map_err(self.error_mapper.mapper()).boxed());
        }
        Ok(found)
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        match self.check_not_web() {
            Ok(()) => self.inner.delete_stream(paths).map_err(self.error_mapper.mapper()).boxed(),
            Err(error) => futures::stream::iter([Err(error)]).boxed(),
        }
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        match self.check_not_web() {
            Ok(()) => self.inner.list(prefix).map_err(self.error_mapper.mapper()).boxed(),
            Err(error) => futures::stream::iter([Err(error)]).boxed(),
        }
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.check_not_web()?;
        self.inner.list_with_delimiter(prefix).await.map_err(self.error_mapper.mapper())
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.check_not_web()?;
        self.inner.copy_opts(from, to, options).await.map_err(self.error_mapper.mapper())
    }
}
