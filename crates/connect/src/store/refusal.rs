//! Says in a few words why a store failed.
//!
//! The client's own errors quote the request's URL and the whole reply, and either may hold a
//! token. The client reports a reply's status only in that text, so this module alone parses the
//! text, and turns it into a typed error.

use calve_core::Error;
use object_store::Error as StoreError;

use super::lease::VendedCredentials;
use super::{Bucket, Service};
use crate::settings::root_cause;

#[derive(Clone)]
pub(super) struct ErrorMapper {
    pub bucket: Bucket,
    pub vended: Option<VendedCredentials>,
}

/// Wraps `error` so that it passes through `object_store` with its kind and its hint.
pub(super) fn to_store_error(error: Error) -> StoreError {
    StoreError::Generic { store: "calve", source: Box::new(error) }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    text.split_once(start)?.1.split(end).next()
}

/// Whether the store answered that it lacks a feature of the request.
pub(super) fn is_not_implemented(error: &StoreError) -> bool {
    between(&error.to_string(), "status code: ", ":") == Some("501 Not Implemented")
}

fn is_overloaded(status: &str) -> bool {
    ["408", "429", "500", "502", "503", "504"].iter().any(|code| status.starts_with(code))
}

impl ErrorMapper {
    pub fn mapper(&self) -> impl Fn(StoreError) -> StoreError + Send + use<> {
        let mapper = self.clone();
        move |error| mapper.explain(error)
    }

    fn explain(&self, error: StoreError) -> StoreError {
        let mut causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        if let Some(inner) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
            return to_store_error(inner.clone());
        }
        let message = error.to_string();
        let name = &self.bucket.authority;
        let status = between(&message, "status code: ", ":");
        let code = between(&message, "<Code>", "<");
        let answer = Vec::from_iter(status.into_iter().chain(code)).join(", ");
        let is_expired = matches!(code, Some("ExpiredToken" | "InvalidToken"));
        // A denied listing has no error variant of its own, so the status is checked too.
        let is_denied = matches!(
            error,
            StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. }
        ) || matches!(status, Some("401 Unauthorized" | "403 Forbidden"));
        to_store_error(match error {
            _ if matches!(code, Some("NoSuchBucket" | "ContainerNotFound")) => {
                Error::io(format!("there is no bucket {name}")).refusal()
            }
            StoreError::NotFound { path, .. } => {
                return StoreError::NotFound { path, source: answer.into() };
            }
            StoreError::AlreadyExists { path, .. } => {
                return StoreError::AlreadyExists { path, source: answer.into() };
            }
            StoreError::Precondition { path, .. } => {
                return StoreError::Precondition { path, source: answer.into() };
            }
            StoreError::NotImplemented { .. } | StoreError::NotSupported { .. } => return error,
            _ if is_denied || is_expired => {
                self.vended.as_ref().inspect(|vended| vended.invalidate());
                let error = Error::io(format!(
                    "the store refused the credentials, or they lack the right ({answer})"
                ));
                if is_expired { error } else { error.refusal() }
            }
            _ if message.contains("redirect without LOCATION")
                || code == Some("AuthorizationHeaderMalformed") =>
            {
                Error::io(format!("the bucket {name} is in another region"))
                    .with_hint("Set AWS_REGION, or the property s3.region.")
            }
            _ if status.is_some_and(is_overloaded) => {
                Error::io(format!("the store answered {answer}")).transient(None)
            }
            _ if status.is_some() => Error::io(format!("the store answered {answer}")),
            // A name node's refusal comes with its stack trace.
            _ if self.bucket.service == Service::Hdfs && message.contains("Exception") => {
                let error = Error::io(format!(
                    "HDFS refused: {}",
                    between(&message, "Exception", "\n")
                        .unwrap_or_default()
                        .trim_start_matches([':', ' '])
                ));
                if message.contains("AccessControlException") { error.refusal() } else { error }
            }
            _ if self.bucket.service == Service::Hdfs || message.contains("HTTP error") => {
                let host = between(&message, "://", "/").unwrap_or(name);
                Error::io(format!("{host} cannot be reached: {}", root_cause(&error)))
                    .transient(None)
            }
            _ => Error::io(root_cause(&error)),
        })
    }
}
