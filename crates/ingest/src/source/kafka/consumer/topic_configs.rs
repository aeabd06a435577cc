//! Asks a broker for the settings of topics.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};

use rdkafka::bindings as rd;

use super::admin::{Admin, OK};

pub(super) type TopicConfig = BTreeMap<String, String>;

/// The settings of those `topics` for which the broker gives them in time.
pub(super) fn topic_configs(admin: Admin<'_>, topics: &[&str]) -> BTreeMap<String, TopicConfig> {
    let names = Vec::from_iter(topics.iter().filter_map(|topic| CString::new(*topic).ok()));
    // SAFETY: each call copies the names and the resources that it is given, and the resources are
    // destroyed after that. The answers belong to the event, and are copied while it lasts.
    unsafe {
        let kind = rd::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
        let asked = names.iter().map(|name| rd::rd_kafka_ConfigResource_new(kind, name.as_ptr()));
        let mut asked = Vec::from_iter(asked.filter(|resource| !resource.is_null()));
        let send = |handle, options, queue| {
            rd::rd_kafka_DescribeConfigs(handle, asked.as_mut_ptr(), asked.len(), options, queue);
        };
        let configs = admin.request(send, |event| {
            let (result, mut count) =
                (rd::rd_kafka_event_DescribeConfigs_result(event).as_ref()?, 0);
            let answers = rd::rd_kafka_DescribeConfigs_result_resources(result, &raw mut count);
            Some((0..count).filter_map(|at| read_resource(*answers.add(at))).collect())
        });
        rd::rd_kafka_ConfigResource_destroy_array(asked.as_mut_ptr(), asked.len());
        configs.unwrap_or_default()
    }
}

/// # Safety
///
/// `resource` must belong to an event that has not been destroyed.
unsafe fn read_resource(
    resource: *const rd::rd_kafka_ConfigResource_t,
) -> Option<(String, TopicConfig)> {
    // SAFETY: the entries belong to `resource`, and each text is null or ends with a zero byte.
    unsafe {
        let text = |text: *const c_char| {
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        if rd::rd_kafka_ConfigResource_error(resource) != OK {
            return None;
        }
        let mut count = 0;
        let entries = rd::rd_kafka_ConfigResource_configs(resource, &raw mut count);
        let config = (0..count).map(|at| *entries.add(at)).filter_map(|entry| {
            text(rd::rd_kafka_ConfigEntry_name(entry))
                .zip(text(rd::rd_kafka_ConfigEntry_value(entry)))
        });
        Some((text(rd::rd_kafka_ConfigResource_name(resource))?, config.collect()))
    }
}
