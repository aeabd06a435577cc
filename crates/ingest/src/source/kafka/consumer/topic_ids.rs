//! Asks a broker for the ids of topics, which the `rdkafka` crate has no safe call for.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::time::Duration;

use rdkafka::bindings as rd;
use rdkafka::consumer::Consumer;

use super::client::Client;

/// The name and the id of each of `topics`, or `None` if the broker did not answer for them all.
/// Brokers before Kafka 2.8 give every topic the same id.
pub(super) fn topic_ids(
    client: &Client,
    topics: &[String],
    timeout: Duration,
) -> Option<Vec<(String, String)>> {
    let names: Vec<CString> =
        topics.iter().map(|topic| CString::new(topic.as_str()).ok()).collect::<Option<_>>()?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let (handle, mut ids) = (client.client().native_ptr(), Vec::new());
    // SAFETY: `handle` lives as long as `client`, and `names` outlive the call that copies them.
    // Each object made here is destroyed once, after its last use. The descriptions belong to the
    // event, and are copied before it is destroyed.
    unsafe {
        let (queue, collection) = (
            rd::rd_kafka_queue_new(handle),
            rd::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len()),
        );
        rd::rd_kafka_DescribeTopics(handle, collection, std::ptr::null(), queue);
        let event = rd::rd_kafka_queue_poll(queue, timeout.as_millis() as i32);
        if !event.is_null() {
            let (result, mut count) = (rd::rd_kafka_event_DescribeTopics_result(event), 0);
            if !result.is_null()
                && rd::rd_kafka_event_error(event)
                    == rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
            {
                let descriptions =
                    rd::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
                for topic in (0..count)
                    .map(|at| *descriptions.add(at))
                    .filter(|topic| rd::rd_kafka_TopicDescription_error(*topic).is_null())
                {
                    let (name, id) = (
                        CStr::from_ptr(rd::rd_kafka_TopicDescription_name(topic)),
                        rd::rd_kafka_TopicDescription_topic_id(topic),
                    );
                    let (high, low) = (
                        rd::rd_kafka_Uuid_most_significant_bits(id),
                        rd::rd_kafka_Uuid_least_significant_bits(id),
                    );
                    ids.push((
                        name.to_string_lossy().into_owned(),
                        format!("{high:016x}{low:016x}"),
                    ));
                }
            }
            rd::rd_kafka_event_destroy(event);
        }
        rd::rd_kafka_TopicCollection_destroy(collection);
        rd::rd_kafka_queue_destroy(queue);
    }
    (ids.len() == topics.len()).then_some(ids)
}
