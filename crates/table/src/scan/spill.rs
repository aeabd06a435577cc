//! A scratch file to which a scan adds pieces, and from which it reads them back in any order.

use std::io::{self, SeekFrom};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use calve_core::rows::Spill;
use calve_core::{Error, Result};

use crate::{Context, SpillFile};

type NewFile = io::Result<Box<dyn SpillFile>>;

/// A [`Spill`] whose file is made only when a piece is added.
pub struct FileSpill {
    new_file: Box<dyn Fn() -> NewFile + Send + Sync>,
    file: Mutex<Option<Box<dyn SpillFile>>>,
}

impl FileSpill {
    /// An empty spill that takes its file from `new_file`.
    pub fn new(new_file: impl Fn() -> NewFile + Send + Sync + 'static) -> Self {
        Self { new_file: Box::new(new_file), file: Mutex::default() }
    }

    /// An empty spill in one of the host's scratch files.
    pub fn of(context: &Context) -> Self {
        let context = context.clone();
        Self::new(move || context.host().spill_file())
    }

    fn with_file<T>(&self, access: impl FnOnce(&mut dyn SpillFile) -> io::Result<T>) -> Result<T> {
        let mut slot = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let file = slot.take().map_or_else(&self.new_file, Ok);
        file.and_then(|file| access(&mut **slot.insert(file))).map_err(|error| {
            Error::io(format!("could not spill rows to a temporary file: {error}"))
                .with_hint("Set TMPDIR to a folder with more room.")
        })
    }
}

impl std::fmt::Debug for FileSpill {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("FileSpill").finish_non_exhaustive()
    }
}

impl Spill for FileSpill {
    fn add(&self, piece: &[u8]) -> Result<Range<u64>> {
        self.with_file(|file| {
            let start = file.seek(SeekFrom::End(0))?;
            file.write_all(piece).map(|()| start..start + piece.len() as u64)
        })
    }

    fn read(&self, place: &Range<u64>) -> Result<Vec<u8>> {
        let mut piece = vec![0; (place.end - place.start) as usize];
        self.with_file(|file| {
            file.seek(SeekFrom::Start(place.start))?;
            file.read_exact(&mut piece).map(|()| piece)
        })
    }
}
