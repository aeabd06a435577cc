//! Reports errors and panics to JavaScript.

use std::panic::PanicHookInfo;

use calve_core::{Error, ErrorKind, Remedy, Setting};
use js_sys::Function;
use send_wrapper::SendWrapper;
use wasm_bindgen::prelude::*;

use crate::ipc;
use crate::values::record;

#[wasm_bindgen(typescript_custom_section)]
const FAILURE: &str = "export interface Failure { kind: string; message: string; hint?: string }";

/// The option of the package's API for `remedy`, if it has one.
fn as_option(remedy: &Remedy) -> Option<String> {
    match remedy {
        Remedy::Set(Setting::PartitionBy, None) => Some("partitionBy".to_owned()),
        Remedy::Set(Setting::SortBy, None) => Some("sortBy".to_owned()),
        _ => None,
    }
}

pub fn describe(error: &Error) -> JsValue {
    let error = error.spelled(as_option);
    record([
        ("kind", kind_name(error.kind()).into()),
        ("message", error.to_string().into()),
        ("hint", error.hint().into()),
    ])
}

/// Returns the name of `kind` in the `ErrorKind` type of `npm/src/error.ts`.
fn kind_name(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Conflict => "Conflict",
        ErrorKind::UnknownOutcome => "UnknownOutcome",
        ErrorKind::BadInput => "BadInput",
        ErrorKind::InvalidArgument => "InvalidArgument",
        ErrorKind::Unsupported => "Unsupported",
        ErrorKind::NotFound => "NotFound",
        ErrorKind::Corrupt => "Corrupt",
        ErrorKind::Io => "Io",
        _ => "Internal",
    }
}

/// Registers `listener` to be called with the cause of a panic, just before the panic traps.
#[wasm_bindgen(js_name = onPanic)]
pub fn on_panic(
    #[wasm_bindgen(unchecked_param_type = "(failure: Failure) => void")] listener: Function,
) {
    let listener = SendWrapper::new(listener);
    std::panic::set_hook(Box::new(move |panic| {
        let _ = listener.call1(&JsValue::UNDEFINED, &describe(&cause(panic)));
    }));
}

/// Returns the error for a panic. The Parquet and Arrow decoders both panic on some damaged input,
/// which is not reported as an internal error.
fn cause(panic: &PanicHookInfo<'_>) -> Error {
    #[cfg(panic = "abort")]
    if let Some(file) = calve_table::undecodable_file() {
        return Error::corrupt("the file cannot be decoded").at(file);
    }
    match panic.payload_as_str() {
        Some(why) if ipc::was_decoding() => ipc::malformed(why),
        _ => Error::internal(panic),
    }
}
