//! Virtual time, and the scheduler that it drives.
//!
//! Time moves only when every task is waiting, and then to the next event. All chance comes from
//! one generator, so a seed fixes the order of everything.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use calve_table::{Host, SpillFile};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;

/// No run that makes progress takes this long.
const MAX_RUN_MS: i64 = 24 * 3_600_000;

type Event = Box<dyn FnOnce() + Send>;

/// What happened in a run, and when.
pub type Trace = Vec<(i64, &'static str, String)>;

struct State {
    now_ms: i64,
    end_ms: i64,
    random: fastrand::Rng,
    /// By time, and within one time in the order that they were scheduled.
    events: BTreeMap<(i64, u64), Event>,
    scheduled: u64,
    trace: Trace,
}

#[derive(Clone)]
pub struct Clock(Arc<Mutex<State>>);

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Clock {
    pub fn new(seed: u64, now_ms: i64) -> Self {
        Self(Arc::new(Mutex::new(State {
            now_ms,
            end_ms: now_ms + MAX_RUN_MS,
            random: fastrand::Rng::with_seed(seed),
            events: BTreeMap::new(),
            scheduled: 0,
            trace: Trace::new(),
        })))
    }

    /// The true time, which a machine's own clock may be ahead of or behind.
    pub fn now_ms(&self) -> i64 {
        self.state().now_ms
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn pick(&self, range: impl RangeBounds<i64>) -> i64 {
        self.state().random.i64(range)
    }

    pub fn one_in(&self, count: i64) -> bool {
        self.pick(0..count) == 0
    }

    pub fn note(&self, what: &'static str, detail: impl ToString) {
        let mut state = self.state();
        let now_ms = state.now_ms;
        state.trace.push((now_ms, what, detail.to_string()));
    }

    pub fn take_trace(&self) -> Trace {
        std::mem::take(&mut self.state().trace)
    }

    /// Runs `work` after a delay, whether or not anyone still waits for its result.
    pub fn after<T, F>(&self, delay_ms: i64, work: F) -> BoxFuture<'static, T>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let ((sender, receiver), mut state) = (oneshot::channel(), self.state());
        state.scheduled += 1;
        let key = (state.now_ms + delay_ms, state.scheduled);
        state.events.insert(key, Box::new(move || drop(sender.send(work()))));
        receiver.map(Result::unwrap).boxed()
    }

    pub async fn wait(&self, range_ms: impl RangeBounds<i64>) {
        self.after(self.pick(range_ms), || ()).await;
    }

    /// Runs the next event, if there is one.
    fn tick(&self) -> bool {
        let mut state = self.state();
        let Some(((at_ms, _), event)) = state.events.pop_first() else { return false };
        let last = &state.trace[state.trace.len().saturating_sub(30)..];
        assert!(at_ms < state.end_ms, "the run makes no progress after {last:?}");
        state.now_ms = at_ms;
        drop(state);
        event();
        true
    }

    /// Runs `task` to its end, and then lets every request that is still on its way arrive.
    pub fn run<T>(&self, task: impl Future<Output = T>) -> T {
        let (mut task, woken) = (std::pin::pin!(task), Arc::new(Woken(true.into())));
        let waker = Waker::from(woken.clone());
        loop {
            while !woken.0.swap(false, Ordering::Relaxed) {
                assert!(self.tick(), "every task waits for ever");
            }
            if let Poll::Ready(output) = task.as_mut().poll(&mut Context::from_waker(&waker)) {
                while self.tick() {}
                return output;
            }
        }
    }
}

/// A machine whose own clock is wrong by `skew_ms`.
pub struct Machine {
    pub clock: Clock,
    pub skew_ms: i64,
}

impl Host for Machine {
    fn now_ms(&self) -> i64 {
        self.clock.now_ms() + self.skew_ms
    }

    fn random(&self) -> u128 {
        self.clock.state().random.u128(..)
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        self.clock.after(duration.as_millis() as i64, || ())
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        job();
    }

    fn parallelism(&self) -> usize {
        1
    }

    fn spill_file(&self) -> std::io::Result<Box<dyn SpillFile>> {
        Ok(Box::new(std::io::Cursor::new(Vec::new())))
    }
}
