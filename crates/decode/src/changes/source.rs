//! What a change event says of where and when its change happened.

use std::hash::BuildHasher;

use crate::fault::Fault;
use crate::typed::Value;

/// The `source` of the current event. Its buffers are used again for the next one.
#[derive(Default)]
pub(crate) struct Source {
    /// The server, the database, the schema and the table. A part that the connector lacks is empty.
    pub names: [Vec<u8>; 4],
    /// The members of a JSON object that give the place in the source's log, each with a comma.
    position: Vec<u8>,
    time_ms: Option<i64>,
    time_us: Option<i64>,
    /// Whether the connector is known to send whole rows as `before`. PostgreSQL's does not.
    pub sends_whole_rows: bool,
}

impl Source {
    pub(super) fn clear(&mut self) {
        self.names.iter_mut().for_each(Vec::clear);
        self.position.clear();
        (self.time_ms, self.time_us, self.sends_whole_rows) = (None, None, false);
    }

    /// Takes one field of `source`.
    #[inline]
    pub(super) fn set(&mut self, name: &[u8], value: &Value<'_>) -> Result<(), Fault> {
        let part = match name {
            b"name" => 0,
            b"db" => 1,
            b"schema" | b"keyspace" => 2,
            b"table" | b"collection" => 3,
            other => return self.set_other(other, value),
        };
        self.names[part].clear();
        self.names[part].extend_from_slice(&value.text().unwrap_or_default());
        Ok(())
    }

    #[inline]
    fn set_other(&mut self, name: &[u8], value: &Value<'_>) -> Result<(), Fault> {
        match name {
            b"ts_ms" => self.time_ms = value.int(),
            b"ts_us" => self.time_us = value.int(),
            b"connector" => {
                let whole = ["mysql", "mariadb", "sqlserver", "oracle", "db2"].map(str::as_bytes);
                self.sends_whole_rows = value.text().is_some_and(|name| whole.contains(&&*name));
            }
            b"lsn" | b"file" | b"pos" | b"row" | b"gtid" | b"commit_lsn" | b"change_lsn"
            | b"event_serial_no" | b"scn" | b"commit_scn"
                if !value.is_null() =>
            {
                [b"\"", name, b"\":"].iter().for_each(|part| self.position.extend_from_slice(part));
                value.write_json(0, true, &mut self.position)?;
                self.position.push(b',');
            }
            _ => {}
        }
        Ok(())
    }

    pub fn time_us(&self) -> Option<i64> {
        self.time_us.or_else(|| self.time_ms?.checked_mul(1000))
    }

    /// The place in the source's log, as a JSON object.
    pub fn position(&self) -> Option<String> {
        Some(format!("{{{}}}", String::from_utf8_lossy(self.position.strip_suffix(b",")?)))
    }

    /// What the delete and the insert that make one change of key have in common. It is 0 if the
    /// event has no position.
    pub fn origin(&self) -> u64 {
        let hash = || foldhash::quality::FixedState::default().hash_one(&self.position);
        if self.position.is_empty() { 0 } else { hash() | 1 }
    }

    /// The schema of the table, or its database if it has no schema.
    pub fn schema(&self) -> &[u8] {
        &self.names[if self.names[2].is_empty() { 1 } else { 2 }]
    }

    pub fn table(&self) -> &[u8] {
        &self.names[3]
    }
}
