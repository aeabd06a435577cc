//! Reads one file, pipe or connection to its end.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;

use calve_core::{Error, Result};
use calve_decode::{Chunk, Format, Inference, Splitter};

use super::again::SecondReading;
use super::drain::{Draining, POLL};
use super::parquet::read_parquet;
use super::{CHUNK_BYTES, Halt, Outlet, Piece};
use crate::input::{self, Input};
use crate::{Source, hive};

/// How a text input arrives.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    /// All of it is wanted before anything is committed, so it is read in full chunks.
    Bulk,
    /// Each record is passed on as soon as it is whole.
    Live,
}

pub(super) fn read(outlet: &Outlet, source: &Source) -> Result<(), Halt> {
    let (job, size) = (&outlet.job, source.size());
    let is_pipe = size.is_none() && !matches!(source, Source::Object(_));
    let pace = if is_pipe && job.interval().is_some() { Pace::Live } else { Pace::Bulk };
    let open = || {
        if let Source::Object(object) = source {
            return input::open(
                source,
                Box::new(object.open()),
                job.format,
                job.encoding,
                &outlet.shared.bytes,
            );
        }
        outlet.shared.is_waiting.store(is_pipe && *source != Source::Stdin, Ordering::SeqCst);
        let file = match source {
            Source::File(path) => File::open(path),
            _ => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        };
        outlet.shared.is_waiting.store(false, Ordering::SeqCst);
        let raw: Box<dyn Read + Send> =
            if is_pipe { Box::new(Draining::new(outlet, file?)) } else { Box::new(file?) };
        input::open(source, raw, job.format, job.encoding, &outlet.shared.bytes)
    };
    match attempt(outlet, source, pace, open)? {
        Input::Text(format, mut text) => {
            let new_splitter = || splitter(outlet, &source.to_string(), format, pace);
            let splitter = match is_pipe {
                true => new_splitter(),
                false => new_splitter().with_second_reading(SecondReading::new(
                    source,
                    format,
                    job.encoding,
                    new_splitter(),
                )),
            };
            read_text(outlet, splitter, size, format, pace, |buffer| {
                if pace == Pace::Bulk {
                    return attempt(outlet, source, pace, || fill(&mut text, buffer));
                }
                match attempt(outlet, source, pace, || text.read(buffer))? {
                    // Ctrl-C also kills the pipe's writer, perhaps in the middle of a record.
                    0 => outlet.pause(POLL).map(|()| 0),
                    len => Ok(len),
                }
            })
        }
        Input::Parquet(file) => read_parquet(outlet, source, file),
    }
}

/// Runs a read, unless a stopping job does not want it.
pub(super) fn attempt<T>(
    outlet: &Outlet,
    source: &dyn Display,
    pace: Pace,
    read: impl FnOnce() -> io::Result<T>,
) -> Result<T, Halt> {
    // A stream of whole files ends the one that it has begun.
    let ends_file = outlet.job.name.is_some() && outlet.job.interval().is_some();
    if outlet.should_stop() && !ends_file && pace == Pace::Bulk {
        return Err(Halt::Unwanted);
    }
    read().map_err(|error| match error.kind() {
        _ if outlet.should_stop() && !ends_file => Halt::Unwanted,
        io::ErrorKind::UnexpectedEof => {
            Error::bad_input("the compressed data is cut short").at(source).into()
        }
        _ => Error::io(error).at(source).into(),
    })
}

/// The splitter of the input called `name`.
pub(super) fn splitter(outlet: &Outlet, name: &str, format: Format, pace: Pace) -> Splitter {
    let splitter = Splitter::new(name, format, &outlet.job.options, outlet.schema.as_deref());
    if pace == Pace::Live { splitter.live() } else { splitter }
}

/// Splits what `read` gives into chunks. In bulk, a short read is the last.
pub(super) fn read_text(
    outlet: &Outlet,
    mut splitter: Splitter,
    mut size: Option<u64>,
    format: Format,
    pace: Pace,
    mut read: impl FnMut(&mut [u8]) -> Result<usize, Halt>,
) -> Result<(), Halt> {
    let (mut buffer, mut block) =
        (Vec::new(), vec![0; if pace == Pace::Live { CHUNK_BYTES / 2 } else { 0 }]);
    // Fields that go by position fill every column.
    let mut is_checked =
        outlet.job.options.header == Some(false) && matches!(format, Format::Csv | Format::Tsv);
    loop {
        let is_last = if pace == Pace::Live {
            let len = read(&mut block)?;
            buffer.extend_from_slice(&block[..len]);
            len == 0
        } else {
            // The read doubles with a record that goes on, so that rescanning it stays linear.
            let (start, wanted) = (buffer.len(), buffer.len().clamp(CHUNK_BYTES, 8 << 20));
            // A small file gets a small buffer, since thousands may be in flight.
            let wanted = size.take().map_or(wanted, |size| (size + 1).min(wanted as u64) as usize);
            buffer.resize(start + wanted, 0);
            let len = read(&mut buffer[start..])?;
            buffer.truncate(start + len);
            len < wanted
        };
        let chunk = if is_last {
            Some(splitter.finish(&mut buffer)?)
        } else {
            splitter.split(&mut buffer)?
        };
        splitter.take_notes().into_iter().try_for_each(|note| outlet.send(Piece::Note(note)))?;
        if let Some(chunk) = chunk {
            check_encoding(outlet, &chunk)?;
            if chunk.has_records() && !std::mem::replace(&mut is_checked, true) {
                check_folders(outlet, &chunk)?;
            }
            outlet.send(Piece::Text(chunk))?;
        }
        if is_last {
            return Ok(());
        }
    }
}

fn check_folders(outlet: &Outlet, first: &Chunk) -> Result<()> {
    let options = &outlet.job.options;
    hive::check(&outlet.job, outlet.schema.as_deref(), first.source(), || {
        let valued = Inference::of_good_records(first, options)?.valued_fields(options);
        let fields = valued.into_iter().chain(first.stated_columns(true).into_iter().flatten());
        Ok(fields.map(|field| field.name.clone()).collect())
    })
}

fn check_encoding(outlet: &Outlet, chunk: &Chunk) -> Result<()> {
    let is_legacy =
        outlet.job.encoding.is_some_and(|encoding| encoding.lacks_replacement_character());
    if is_legacy && memchr::memmem::find(chunk.bytes(), "\u{fffd}".as_bytes()).is_some() {
        return Err(Error::bad_input(
            "some bytes are not valid in the encoding given with --encoding",
        )
        .at(chunk.source()));
    }
    Ok(())
}

/// Reads until `buffer` is full or the input ends.
fn fill(input: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut len = 0;
    while len < buffer.len() {
        match input.read(&mut buffer[len..]) {
            Ok(0) => break,
            Ok(more) => len += more,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(len)
}
