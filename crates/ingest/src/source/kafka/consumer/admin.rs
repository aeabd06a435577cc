//! Sends an administrative request through a consumer, which the `rdkafka` crate has no safe call for.

#![allow(unsafe_code)]

use std::ffi::c_char;
use std::time::Duration;

use rdkafka::bindings as rd;
use rdkafka::consumer::Consumer;
use rdkafka::metadata::Metadata;

use super::client::Client;

pub(super) const OK: rd::rd_kafka_resp_err_t = rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;

/// Where requests go, and how long each may take.
#[derive(Clone, Copy)]
pub(super) struct Admin<'a> {
    pub client: &'a Client,
    /// By default a request goes to the cluster's controller.
    pub broker: Option<i32>,
    pub timeout: Duration,
}

/// The broker to ask instead of the controller, if `metadata` lists no controller. librdkafka would
/// wait for one, though any broker can answer what is asked here.
pub(super) fn substitute_for_controller(client: &Client, metadata: &Metadata) -> Option<i32> {
    // SAFETY: the handle lives as long as `client`.
    let controller = unsafe { rd::rd_kafka_controllerid(client.client().native_ptr(), 0) };
    let brokers = Vec::from_iter(metadata.brokers().iter().map(|broker| broker.id()));
    let answering = Some(metadata.orig_broker_id()).filter(|id| brokers.contains(id));
    answering.or(brokers.first().copied()).filter(|_| !brokers.contains(&controller))
}

impl Admin<'_> {
    /// Has `send` start a request with the handle, the options and the queue that it is given. Then
    /// has `read` copy the answer out of its event, unless the request fails or times out.
    pub fn request<T>(
        self,
        send: impl FnOnce(
            *mut rd::rd_kafka_t,
            *const rd::rd_kafka_AdminOptions_t,
            *mut rd::rd_kafka_queue_t,
        ),
        read: impl FnOnce(*mut rd::rd_kafka_event_t) -> Option<T>,
    ) -> Option<T> {
        let (handle, mut reason) = (self.client.client().native_ptr(), [0 as c_char; 128]);
        // SAFETY: `handle` lives as long as the client. Each object made here is destroyed once, after
        // its last use.
        unsafe {
            let any = rd::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY;
            let options = rd::rd_kafka_AdminOptions_new(handle, any);
            if let Some(id) = self.broker {
                rd::rd_kafka_AdminOptions_set_broker(
                    options,
                    id,
                    reason.as_mut_ptr(),
                    reason.len(),
                );
            }
            let queue = rd::rd_kafka_queue_new(handle);
            send(handle, options, queue);
            let event = rd::rd_kafka_queue_poll(queue, self.timeout.as_millis() as i32);
            let mut answer = None;
            if !event.is_null() {
                answer = (rd::rd_kafka_event_error(event) == OK).then(|| read(event)).flatten();
                rd::rd_kafka_event_destroy(event);
            }
            rd::rd_kafka_queue_destroy(queue);
            rd::rd_kafka_AdminOptions_destroy(options);
            answer
        }
    }
}
