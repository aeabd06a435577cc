//! The clock, the randomness and the timers of a JavaScript runtime, which has one thread and no
//! disk.

use std::io::Cursor;
use std::time::Duration;

use calve_table::{Host, SpillFile};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use uuid::Uuid;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_name = setTimeout)]
    fn set_timeout(callback: &JsValue, delay_ms: i32);
}

/// The [`Host`] of a JavaScript runtime.
#[derive(Debug)]
pub struct JsHost;

impl Host for JsHost {
    fn now_ms(&self) -> i64 {
        js_sys::Date::now() as i64
    }

    fn random(&self) -> u128 {
        // A UUID has six fixed bits. Rotating the second UUID puts random bits over the fixed bits
        // of the first.
        Uuid::new_v4().as_u128() ^ Uuid::new_v4().as_u128().rotate_left(64)
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        // A promise is not `Send`, so the future holds only the receiver of a channel.
        let (sender, receiver) = oneshot::channel();
        let wake = Closure::once_into_js(move || {
            let _ = sender.send(());
        });
        set_timeout(&wake, duration.as_millis().try_into().unwrap_or(i32::MAX));
        receiver.map(drop).boxed()
    }

    fn spawn(&self, job: Box<dyn FnOnce() + Send>) {
        job();
    }

    fn parallelism(&self) -> usize {
        1
    }

    fn spill_file(&self) -> std::io::Result<Box<dyn SpillFile>> {
        Ok(Box::new(Cursor::new(Vec::new())))
    }
}
