//! Asks a broker for the ids of topics.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};

use rdkafka::bindings as rd;

use super::admin::Admin;

/// The name and the id of each of `topics`, or `None` if the broker did not answer for them all.
/// Brokers before Kafka 2.8 give every topic the same id.
pub(super) fn topic_ids(admin: Admin<'_>, topics: &[String]) -> Option<Vec<(String, String)>> {
    let names: Vec<CString> =
        topics.iter().map(|topic| CString::new(topic.as_str()).ok()).collect::<Option<_>>()?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: `names` outlive the call that copies them, and the collection is destroyed after the
    // request has copied it. The descriptions belong to the event, and are copied while it lasts.
    let ids = unsafe {
        let asked =
            rd::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let send =
            |handle, options, queue| rd::rd_kafka_DescribeTopics(handle, asked, options, queue);
        let ids = admin.request(send, |event| {
            let (result, mut count) =
                (rd::rd_kafka_event_DescribeTopics_result(event).as_ref()?, 0);
            let answers = rd::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
            let found = (0..count)
                .map(|at| *answers.add(at))
                .filter(|topic| rd::rd_kafka_TopicDescription_error(*topic).is_null());
            Some(Vec::from_iter(found.map(|topic| {
                let name = CStr::from_ptr(rd::rd_kafka_TopicDescription_name(topic));
                let id = rd::rd_kafka_TopicDescription_topic_id(topic);
                let high = rd::rd_kafka_Uuid_most_significant_bits(id);
                let low = rd::rd_kafka_Uuid_least_significant_bits(id);
                (name.to_string_lossy().into_owned(), format!("{high:016x}{low:016x}"))
            })))
        });
        rd::rd_kafka_TopicCollection_destroy(asked);
        ids
    };
    ids.filter(|ids| ids.len() == topics.len())
}
