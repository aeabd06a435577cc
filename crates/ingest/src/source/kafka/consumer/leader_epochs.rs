//! Reads leader epochs, which the `rdkafka` crate has no safe call for.
//!
//! A partition's epoch rises with each election of its leader, and each record has the epoch in which
//! it was written. So epochs never fall along a log.

#![allow(unsafe_code)]

use std::collections::BTreeMap;

use rdkafka::message::BorrowedMessage;
use rdkafka::{TopicPartitionList, bindings as rd};

use crate::Partition;

/// What a broker or a record gives that has no epoch. It is less than every epoch.
pub(super) const NO_EPOCH: i32 = -1;

pub(super) type Epochs = BTreeMap<Partition, i32>;

#[inline]
pub(super) fn of_message(message: &BorrowedMessage<'_>) -> i32 {
    // SAFETY: the pointer is valid for as long as `message` is.
    unsafe { rd::rd_kafka_message_leader_epoch(message.ptr()) }
}

/// The epoch of each partition of `list` that has one.
pub(super) fn of_list(list: &TopicPartitionList) -> Epochs {
    let all = list.elements().into_iter().enumerate().map(|(index, element)| {
        // SAFETY: `elements` has one entry for each element of the list's array, in order.
        let epoch = unsafe {
            rd::rd_kafka_topic_partition_get_leader_epoch((*list.ptr()).elems.add(index))
        };
        (Partition::new(element.topic(), element.partition()), epoch)
    });
    all.filter(|(_, epoch)| *epoch > NO_EPOCH).collect()
}
