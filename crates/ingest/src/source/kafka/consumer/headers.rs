//! Reads the headers of a message. The `rdkafka` crate's own call panics on a name that is not UTF-8.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr;

use rdkafka::bindings as rd;
use rdkafka::message::BorrowedMessage;

use crate::Header;

/// The headers of `message`, without those whose names are not text.
pub(super) fn headers<'a>(message: &'a BorrowedMessage<'_>) -> Vec<Header<'a>> {
    const OK: rd::rd_kafka_resp_err_t = rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
    let (mut all, mut list) = (Vec::new(), ptr::null_mut());
    // SAFETY: the list, its names and its values belong to the message, and live as long as it does.
    // A name ends with a zero byte, and a value that is not null has `size` bytes.
    unsafe {
        if rd::rd_kafka_message_headers(message.ptr(), &raw mut list) != OK {
            return all;
        }
        for index in 0..rd::rd_kafka_header_cnt(list) {
            let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
            if rd::rd_kafka_header_get_all(
                list,
                index,
                &raw mut name,
                &raw mut value,
                &raw mut size,
            ) == OK
                && let Ok(name) = CStr::from_ptr(name).to_str()
            {
                all.push((
                    name,
                    (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size)),
                ));
            }
        }
    }
    all
}
