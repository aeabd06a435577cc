//! Reads ORC data files. Each stripe is a block.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef};
use bytes::Bytes;
use iceberg::spec::PrimitiveType;

use super::plan::{Plan, Skips};
use super::{Blocks, Decoders, FileReader, Limits, Opened, Projection, Spill};
use crate::Result;
use crate::filter::Bounds;
use crate::manifest::DataFile;
use crate::orc::{OrcFile, Tail};

struct Stripes {
    file: OrcFile,
    plan: Arc<Plan>,
    limits: Limits,
}

pub(super) fn open(tail: &Bytes, entry: &DataFile, projection: &Projection) -> Result<Opened> {
    let file = match OrcFile::open(tail, entry.size)? {
        Tail::Ready(file) => file,
        Tail::Needs(len) => return Ok(Opened::NeedsTail(len)),
    };
    let plan = Plan::new(projection, file.fields(), entry, Skips::Roots)?.into();
    FileReader::ready(Stripes { file, plan, limits: projection.limits }, entry, projection)
}

/// Returns the path to the leaf that comes after `skip` other leaves, as an index into each nested
/// struct.
fn path_to(fields: &[FieldRef], skip: &mut usize) -> Option<Vec<usize>> {
    fields.iter().enumerate().find_map(|(index, field)| {
        let rest = match field.data_type() {
            DataType::Struct(inner) => path_to(inner, skip)?,
            DataType::List(item) | DataType::Map(item, _) => {
                path_to(std::slice::from_ref(item), skip)?
            }
            _ if *skip == 0 => Vec::new(),
            _ => {
                *skip -= 1;
                return None;
            }
        };
        Some([vec![index], rest].concat())
    })
}

impl Blocks for Stripes {
    fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    fn row_counts(&self) -> Result<Vec<u64>> {
        Ok(self.file.stripe_rows().collect())
    }

    fn bounds(&self, block: usize, mut leaf: usize, ty: &PrimitiveType) -> Bounds<'_> {
        let path = path_to(self.file.fields(), &mut leaf);
        path.map_or(Bounds::UNKNOWN, |path| self.file.bounds(block, &path, ty))
    }

    fn footer_ranges(&self) -> Vec<Range<u64>> {
        let is_narrow = (1..self.file.fields().len()).contains(&self.plan.roots.len());
        let is_needed = is_narrow || self.file.has_large_stripe(&self.plan.roots, self.limits);
        if is_needed { self.file.missing_footers() } else { Vec::new() }
    }

    fn add_footers(&mut self, bytes: Vec<Bytes>) -> Result<()> {
        if bytes.is_empty() { Ok(()) } else { self.file.add_footers(bytes) }
    }

    fn ranges(&self, block: usize) -> Result<Vec<Range<u64>>> {
        self.file.ranges(block, &self.plan.roots, self.limits)
    }

    fn decoders(&self, block: usize, bytes: Vec<Bytes>, _: &Arc<dyn Spill>) -> Result<Decoders> {
        self.file.decoders(block, &self.plan.roots, self.limits, bytes)
    }
}
