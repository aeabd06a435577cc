//! Protocol Buffers: definitions from `.proto` text or from descriptors, and messages on the wire.
//!
//! Only what decides how a message is read is kept. So proto2, proto3 and the editions differ only
//! in whether a field has presence: a repeated field is read both packed and expanded, and a message
//! both with a length and as a group.

mod definitions;
mod descriptor;
mod link;
mod parser;
mod tokens;
mod well_known;
mod wire;

pub use definitions::ProtoFile;
pub use link::ProtoSchema;
