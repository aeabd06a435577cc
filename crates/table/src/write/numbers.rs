//! Which rows a file holds, where a writer numbers the rows in the order of their arrival.

use std::ops::Range;
use std::sync::Arc;

use calve_core::Result;
use calve_core::deletes::Positions;
use calve_core::rows::Spill;
use serde::{Deserialize, Serialize};

use crate::FileSpill;

/// The numbers of a file's rows, in the order of their positions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RowNumbers(Vec<Run>);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Run {
    Ascending(#[serde(with = "as_base64")] Positions),
    /// Numbers in any order, of eight bytes each.
    #[serde(skip)]
    Spilled(Arc<FileSpill>, Range<u64>),
}

impl RowNumbers {
    pub fn of_range(range: Range<u64>) -> Self {
        let mut numbers = Self::default();
        numbers.last_ascending(range.start).insert_range(range);
        numbers
    }

    /// The last run, if it can take numbers from `next` on, and else a new run.
    fn last_ascending(&mut self, next: u64) -> &mut Positions {
        if !matches!(self.0.last(), Some(Run::Ascending(last)) if last.max() < Some(next)) {
            self.0.push(Run::Ascending(Positions::new()));
        }
        match self.0.last_mut() {
            Some(Run::Ascending(last)) => last,
            _ => unreachable!("an ascending run has just been made sure of"),
        }
    }

    /// Adds the numbers of the next rows. Unless they are consecutive, they go to `spill`. With no
    /// spill they must ascend.
    pub fn push(&mut self, numbers: &[u64], spill: Option<&Arc<FileSpill>>) -> Result<()> {
        let Some(&first) = numbers.first() else { return Ok(()) };
        let range = first..first + numbers.len() as u64;
        if numbers.iter().copied().eq(range.clone()) {
            self.last_ascending(first).insert_range(range);
        } else if let Some(spill) = spill {
            let bytes = Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes()));
            self.0.push(Run::Spilled(spill.clone(), spill.add(&bytes)?));
        } else {
            self.last_ascending(first).extend(numbers);
        }
        Ok(())
    }

    /// Adds the numbers of a file that is appended to this one.
    pub fn append(&mut self, later: Self) {
        self.0.extend(later.0);
    }

    pub fn len(&self) -> u64 {
        let len = |run: &Run| match run {
            Run::Ascending(numbers) => numbers.len(),
            Run::Spilled(_, place) => (place.end - place.start) / 8,
        };
        self.0.iter().map(len).sum()
    }

    /// Whether some of the numbers are on this machine's disk, and so cannot be serialized.
    pub fn is_spilled(&self) -> bool {
        self.0.iter().any(|run| matches!(run, Run::Spilled(..)))
    }

    pub fn memory(&self) -> usize {
        let size = |run: &Run| match run {
            Run::Ascending(numbers) => numbers.serialized_size(),
            Run::Spilled(..) => size_of::<Run>(),
        };
        self.0.iter().map(size).sum()
    }

    /// The positions of the rows whose numbers are among `wanted`.
    pub fn positions_of(&self, wanted: &Positions) -> Result<Positions> {
        let mut positions = Positions::new();
        let mut first = 0;
        for run in self.0.iter().filter(|_| !wanted.is_empty()) {
            match run {
                Run::Ascending(numbers) if let Some(range) = as_range(numbers) => {
                    let hits = (numbers & wanted).into_iter();
                    positions.extend(hits.map(|number| first + number - range.start));
                    first += numbers.len();
                }
                Run::Ascending(numbers) => {
                    let mut all = numbers.iter().zip(first..);
                    let position = |hit| Some(all.find(|(number, _)| *number == hit)?.1);
                    positions.extend((numbers & wanted).into_iter().filter_map(position));
                    first += numbers.len();
                }
                Run::Spilled(spill, place) => {
                    for number in spill.read(place)?.as_chunks().0 {
                        positions
                            .extend(wanted.contains(u64::from_le_bytes(*number)).then_some(first));
                        first += 1;
                    }
                }
            }
        }
        Ok(positions)
    }
}

/// The range that `numbers` fill, if they have no gap.
fn as_range(numbers: &Positions) -> Option<Range<u64>> {
    Some(numbers.min()?..numbers.max()? + 1)
        .filter(|range| range.end - range.start == numbers.len())
}

/// Serializes [`Positions`] as the Base64 of their portable form.
pub(crate) mod as_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use calve_core::deletes::Positions;
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(positions: &Positions, out: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        positions.serialize_into(&mut bytes).map_err(ser::Error::custom)?;
        out.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Positions, D::Error> {
        let bytes =
            BASE64_STANDARD.decode(String::deserialize(input)?).map_err(de::Error::custom)?;
        Positions::deserialize_from(&bytes[..]).map_err(de::Error::custom)
    }
}
