//! Runs the target that `CALVE_FUZZ` names under libFuzzer. `scripts/dev fuzz` builds and starts it.
//!
//! Each target panics if an invariant is broken, and returns whether the input was accepted.

#![no_main]

mod input;
mod language;
mod messages;
mod stored;
#[allow(dead_code)]
#[path = "../../crates/connect/src/hive/thrift.rs"]
mod thrift;

use std::sync::LazyLock;

use calve_core::{ErrorKind, Result};
use futures::FutureExt;

static TARGET: LazyLock<fn(&[u8]) -> bool> =
    LazyLock::new(|| match std::env::var("CALVE_FUZZ").unwrap().as_str() {
        "avro" => stored::avro,
        "avro-message" => messages::avro,
        "csv" => input::csv,
        "debezium" => messages::debezium,
        "descriptor" => messages::descriptor,
        "flags" => language::flags,
        "json" => input::json,
        "json-schema" => messages::json_schema,
        "manifest" => input::manifest,
        "metadata" => stored::metadata,
        "orc" => stored::orc,
        "protobuf" => messages::protobuf,
        "sql" => language::sql,
        "thrift" => thrift,
        other => panic!("there is no target called {other}"),
    });

/// Whether the inputs are the seed corpus. A seed is of no use unless the target accepts it.
static MUST_ACCEPT: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("CALVE_FUZZ_SEEDS").is_some());

libfuzzer_sys::fuzz_target!(|data: &[u8]| assert!(TARGET(data) || !*MUST_ACCEPT, "refused"));

/// Returns the value of `result`. Panics on an internal error, since a refusal must blame the input.
fn accepted<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::Internal, "{error}")).ok()
}

/// Checks that a metastore's reply, once parsed, is written back in a form that parses again.
fn thrift(data: &[u8]) -> bool {
    let call = |answer: &[u8], arguments| {
        let mut connection = tokio::io::join(answer, Vec::new());
        let answer = thrift::call(&mut connection, "m", arguments).now_or_never().unwrap();
        (answer, connection.into_inner().1)
    };
    let (Ok(record), _) = call(data, thrift::Record::default()) else { return false };
    let (_, mut written) = call(&[], record);
    let sent = written.clone();
    written[3] = 2;
    // An exception is wrapped in a field, which can take the record past the nesting limit.
    if let (Ok(again), _) = call(&written, thrift::Record::default()) {
        assert_eq!(call(&[], again).1, sent);
    } else {
        assert_eq!(data[3], 3);
    }
    true
}
