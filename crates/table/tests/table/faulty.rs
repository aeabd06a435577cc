//! A store whose puts go wrong as a test has scripted.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
pub use calve_simulator::Reply;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::fixture::Folder;

/// What is in the names of metadata files, of manifest lists, and of a commit's first manifest.
pub const COMMIT: &str = ".metadata.json";
pub const LIST: &str = "/snap-";
pub const MANIFEST: &str = "-m0.avro";

pub enum Fault {
    /// The put fails, and changes nothing.
    Fails(Reply),
    /// The put lands, other things happen, and then it reports a failure.
    Lands(BoxFuture<'static, ()>, Reply),
    /// The put reports a failure, and lands just before the next one whose name has this in it.
    LandsLate(Reply, &'static str),
    /// Other things happen before the put is sent.
    Stalls(BoxFuture<'static, ()>),
}

struct Faulty {
    inner: Arc<InMemory>,
    /// Each fault waits its turn, and then for a put whose name has its text in it.
    script: Mutex<VecDeque<(&'static str, Fault)>>,
}

impl Folder {
    pub fn with_faults(&self, script: impl IntoIterator<Item = (&'static str, Fault)>) -> Self {
        self.through(Arc::new(Faulty {
            inner: self.store.clone(),
            script: Mutex::new(script.into_iter().collect()),
        }))
    }
}

impl std::fmt::Debug for Faulty {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("faulty")
    }
}

impl std::fmt::Display for Faulty {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

#[async_trait]
impl ObjectStore for Faulty {
    async fn put_opts(
        &self,
        path: &Path,
        bytes: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let due =
            self.script.lock().unwrap().pop_front_if(|(name, _)| path.as_ref().contains(*name));
        let (inner, own_path) = (self.inner.clone(), path.clone());
        let put = async move { inner.put_opts(&own_path, bytes, options).await };
        match due.map(|(_, fault)| fault) {
            None => put.await,
            Some(Fault::Fails(reply)) => Err(reply.error(path)),
            Some(Fault::Lands(others, reply)) => {
                put.await.unwrap();
                others.await;
                Err(reply.error(path))
            }
            Some(Fault::LandsLate(reply, before)) => {
                let late = Fault::Stalls(Box::pin(async { drop(put.await.unwrap()) }));
                self.script.lock().unwrap().push_front((before, late));
                Err(reply.error(path))
            }
            Some(Fault::Stalls(others)) => {
                others.await;
                put.await
            }
        }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.inner.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}
