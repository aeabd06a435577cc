//! The way from one process to the store. Every request takes virtual time, and may go wrong.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::channel::oneshot;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::{Clock, Reply};

/// What goes wrong for one process.
#[derive(Clone, Copy, Default)]
pub struct Hazards {
    /// Whether requests fail, stall, lose their replies and land late.
    pub is_unreliable: bool,
    /// How many requests it sends before the one at which it crashes.
    pub crash_after: Option<i64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Read,
    Write,
    Create,
}

#[derive(Clone)]
pub struct Network {
    store: Arc<InMemory>,
    clock: Clock,
    is_unreliable: bool,
    fuse: Arc<Mutex<Fuse>>,
}

struct Fuse {
    requests_left: i64,
    crash: Option<oneshot::Sender<()>>,
}

impl Network {
    /// A network, and what completes when its process crashes.
    pub fn new(
        store: Arc<InMemory>,
        clock: Clock,
        hazards: Hazards,
    ) -> (Self, oneshot::Receiver<()>) {
        let (crash, crashed) = oneshot::channel();
        let fuse =
            Fuse { requests_left: hazards.crash_after.unwrap_or(i64::MAX), crash: Some(crash) };
        let fuse = Arc::new(Mutex::new(fuse));
        (Self { store, clock, is_unreliable: hazards.is_unreliable, fuse }, crashed)
    }

    fn crashes_now(&self) -> bool {
        let mut fuse = self.fuse.lock().unwrap();
        fuse.requests_left -= 1;
        let is_due = fuse.requests_left < 0;
        if let Some(crash) = fuse.crash.take_if(|_| is_due) {
            crash.send(()).unwrap();
        }
        is_due
    }

    async fn request<T: Send + 'static>(
        &self,
        verb: Verb,
        path: &Path,
        work: impl AsyncFnOnce(&InMemory, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (clock, store, own_path) = (&self.clock, self.store.clone(), path.clone());
        let send = |delay_ms| {
            clock.after(delay_ms, move || work(&store, &own_path).now_or_never().unwrap())
        };
        clock.note("request", path);
        if self.crashes_now() {
            if clock.one_in(2) {
                drop(send(clock.pick(1..1000)));
            }
            return std::future::pending().await;
        }
        // A commit is mostly reads, and its one create is the request that matters most.
        let odds = match verb {
            Verb::Read => 200,
            Verb::Write => 15,
            Verb::Create => 4,
        };
        if !(self.is_unreliable && clock.one_in(odds)) {
            return send(clock.pick(1..20)).await;
        }
        match clock.pick(0..4) {
            0 => {
                clock.note("stall", path);
                return send(clock.pick(0..if clock.one_in(10) { 120_000 } else { 3000 })).await;
            }
            1 => clock.note("lost request", path),
            2 => {
                clock.note("late request", path);
                drop(send(clock.pick(20..3000)));
            }
            _ => {
                clock.note("lost reply", path);
                drop(send(clock.pick(1..20)).await);
            }
        }
        clock.wait(1..200).await;
        // A client that repeats a create by itself is told that the file exists.
        let is_repeated = verb == Verb::Create && clock.one_in(3);
        Err(if is_repeated { Reply::Exists } else { Reply::Timeout }.error(path))
    }
}

impl std::fmt::Debug for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("network")
    }
}

impl std::fmt::Display for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

#[async_trait]
impl ObjectStore for Network {
    async fn put_opts(
        &self,
        path: &Path,
        bytes: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let verb = if options.mode == PutMode::Create { Verb::Create } else { Verb::Write };
        self.request(verb, path, async move |store, path| {
            store.put_opts(path, bytes, options).await
        })
        .await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Err(Reply::NotImplemented.error(path))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.request(Verb::Read, path, async move |store, path| store.get_opts(path, options).await)
            .await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let network = self.clone();
        let delete = move |path: Path| {
            let network = network.clone();
            async move {
                network
                    .request(Verb::Write, &path, async |store, path| store.delete(path).await)
                    .await?;
                Ok(path)
            }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (network, prefix) = (self.clone(), prefix.cloned().unwrap_or_default());
        let listed = async move {
            let list = async |store: &InMemory, path: &Path| Ok(store.list(Some(path)));
            network.request(Verb::Read, &prefix, list).await
        };
        listed.try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let prefix = prefix.cloned().unwrap_or_default();
        self.request(Verb::Read, &prefix, async |store, path| {
            store.list_with_delimiter(Some(path)).await
        })
        .await
    }

    async fn copy_opts(&self, from: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(Reply::NotImplemented.error(from))
    }
}
