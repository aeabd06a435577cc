//! A file's column metrics, kept in the Avro encoding in which manifests store them.
//!
//! Planning looks at one or two of the many columns that a manifest describes, and merging
//! manifests looks at none. Decoding all metrics would be most of the work, and would be wasted.

use std::collections::BTreeMap;

use bytes::Bytes;
use iceberg::spec::PrimitiveType;
use serde::{Deserialize, Serialize};

use crate::Value;
use crate::avro::{Decoder, Encoder};
use crate::filter::Bounds;
use crate::lineage::{LAST_UPDATED, ROW_ID};

/// The field ids of the maps, in the order in which they are written.
pub(super) const MAP_IDS: [i64; 6] = [108, 109, 110, 137, 125, 128];
const SIZES: usize = 0;
const VALUES: usize = 1;
const NULLS: usize = 2;
const NANS: usize = 3;
/// The maps of lower and upper bounds hold bytes. The earlier maps hold longs.
pub(super) const LOWER: usize = 4;
const UPPER: usize = 5;

/// The metrics of all columns of one file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Metrics {
    /// Each map is an Avro array of key and value pairs, or empty if the map is absent.
    pub(super) maps: [Bytes; 6],
}

/// The metrics of one column of one file.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ColumnMetrics {
    /// The size of the column in the file, in bytes.
    pub size: Option<i64>,
    /// The number of values, including nulls and NaNs.
    pub values: Option<i64>,
    /// The number of nulls.
    pub nulls: Option<i64>,
    /// The number of NaNs.
    pub nans: Option<i64>,
    /// A lower bound of the values, in the spec's binary form.
    pub lower: Option<Vec<u8>>,
    /// An upper bound of the values, in the spec's binary form.
    pub upper: Option<Vec<u8>>,
}

impl Metrics {
    /// Encodes the metrics of each field id.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn new(columns: &BTreeMap<i32, ColumnMetrics>) -> Self {
        fn map<T: Copy>(pairs: Vec<(i32, T)>, write: impl Fn(&mut Encoder, T)) -> Bytes {
            let mut encoder = Encoder::default();
            encoder.array(&pairs, |encoder, (id, value)| {
                encoder.long((*id).into());
                write(encoder, *value);
            });
            encoder.0.into_boxed_slice().into()
        }
        let counts = |get: fn(&ColumnMetrics) -> Option<i64>| {
            map(columns.iter().filter_map(|(id, c)| Some((*id, get(c)?))).collect(), Encoder::long)
        };
        let bounds = |get: fn(&ColumnMetrics) -> Option<&[u8]>| {
            map(columns.iter().filter_map(|(id, c)| Some((*id, get(c)?))).collect(), Encoder::bytes)
        };
        Self {
            maps: [
                counts(|c| c.size),
                counts(|c| c.values),
                counts(|c| c.nulls),
                counts(|c| c.nans),
                bounds(|c| c.lower.as_deref()),
                bounds(|c| c.upper.as_deref()),
            ],
        }
    }

    /// The metrics of the column with this field id.
    pub fn column(&self, id: i32) -> ColumnMetrics {
        let count = |map| self.find(map, id, Decoder::long);
        let bound = |map| self.find(map, id, Decoder::bytes).map(<[u8]>::to_vec);
        ColumnMetrics {
            size: count(SIZES),
            values: count(VALUES),
            nulls: count(NULLS),
            nans: count(NANS),
            lower: bound(LOWER),
            upper: bound(UPPER),
        }
    }

    fn find<'a, T>(
        &'a self,
        map: usize,
        id: i32,
        read: impl Fn(&mut Decoder<'a>) -> Option<T>,
    ) -> Option<T> {
        let mut found = None;
        Decoder(&self.maps[map]).items(|decoder| {
            let (key, value) = (decoder.long()?, read(decoder)?);
            found = (key == i64::from(id)).then_some(value);
            found.is_none().then_some(())
        });
        found
    }

    pub(crate) fn bounds(&self, id: i32, ty: &PrimitiveType) -> Bounds<'_> {
        // The metrics of a lineage column leave out the values that rows inherit.
        if [ROW_ID, LAST_UPDATED].contains(&id) {
            return Bounds::UNKNOWN;
        }
        let count = |map| self.find(map, id, Decoder::long);
        // Java merges the UUID bounds of row groups in signed order, so the merged bounds may be
        // wrong in both signed and byte order.
        let stored =
            |map| self.find(map, id, Decoder::bytes).filter(|_| *ty != PrimitiveType::Uuid);
        let bound = |map| Value::from_bytes(stored(map)?, ty);
        let is_float = matches!(ty, PrimitiveType::Float | PrimitiveType::Double);
        let (nulls, nans) = (count(NULLS), if is_float { count(NANS) } else { Some(0) });
        let without_value = nulls.unwrap_or(0).saturating_add(nans.unwrap_or(0));
        Bounds {
            lower: bound(LOWER),
            upper: bound(UPPER),
            may_have_null: nulls != Some(0),
            may_have_nan: nans != Some(0),
            may_have_value: count(VALUES).is_none_or(|values| values > without_value),
        }
    }
}
