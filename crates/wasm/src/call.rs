//! Asynchronous calls that JavaScript polls.
//!
//! A panic is a wasm trap. Under an executor, the trap would be thrown where nobody can catch it:
//! the promise would never settle, and Node would exit. Thrown from `poll`, a trap fails only its
//! own call.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use calve_core::Result;
use futures::stream::{self, LocalBoxStream};
use futures::{Stream, StreamExt};
use js_sys::Function;
use send_wrapper::SendWrapper;
use wasm_bindgen::prelude::*;

use crate::failure::describe;
use crate::values::record;

/// A stream of values, which ends at the first failure.
#[wasm_bindgen]
pub struct Call(LocalBoxStream<'static, Result<JsValue>>);

struct Callback(SendWrapper<Function>);

impl Wake for Callback {
    fn wake(self: Arc<Self>) {
        let _ = self.0.call0(&JsValue::UNDEFINED);
    }
}

impl Call {
    pub fn each<T: Into<JsValue>>(values: impl Stream<Item = Result<T>> + 'static) -> Self {
        Self(values.map(|value| value.map(Into::into)).boxed_local())
    }

    pub fn once<T: Into<JsValue>>(value: impl Future<Output = Result<T>> + 'static) -> Self {
        Self::each(stream::once(value))
    }
}

#[wasm_bindgen]
impl Call {
    /// Runs the call as far as it can go. If the call must wait, it calls `wake` when it can
    /// continue.
    #[wasm_bindgen(unchecked_return_type = r#""waiting" | "done" | { value: unknown } | Failure"#)]
    pub fn poll(
        &mut self,
        #[wasm_bindgen(unchecked_param_type = "() => void")] wake: Function,
    ) -> JsValue {
        let waker = Waker::from(Arc::new(Callback(SendWrapper::new(wake))));
        match self.0.poll_next_unpin(&mut Context::from_waker(&waker)) {
            Poll::Pending => "waiting".into(),
            Poll::Ready(None) => "done".into(),
            Poll::Ready(Some(Ok(value))) => record([("value", value)]),
            Poll::Ready(Some(Err(error))) => describe(&error),
        }
    }
}
