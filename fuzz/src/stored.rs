//! The targets for a table's data files and metadata files.

use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};

use bytes::Bytes;
use calve_core::filter::Filter;
use calve_core::manifest::{DataFile, FileFormat};
use calve_core::positions::Positions;
use calve_core::rows::{FileReader, Opened, Projection, batches};
use calve_core::syntax::{parse_filter, parse_schema};
use calve_core::{Result, TableDefinition, TableMetadata};

use crate::accepted;

/// The row count of every data file among the seeds.
const ROWS: u64 = 20;

/// The columns of every data file among the seeds.
const COLUMNS: &str = "id long, ok boolean, f float, d double, n decimal(20, 2), day date,
    at timestamp, s string, b binary, l list<int>, m map<string, long>, p struct<x int, y string>";

struct ReadPlan {
    projection: Arc<Projection>,
    filter: Filter,
}

static READ: LazyLock<ReadPlan> = LazyLock::new(|| {
    let schema = parse_schema(COLUMNS).unwrap();
    let updates = TableDefinition::default().updates(&schema, "t", Default::default());
    let table = TableMetadata::create(&updates.unwrap(), 0).unwrap();
    let bounded = "id > 0 and d > 0 and n > 0 and s > '' and at > '2000-01-01'";
    let filter = Filter::bind(&parse_filter(bounded, table.schema()).unwrap(), table.schema());
    let projection = Arc::new(Projection::new(&table, table.schema()).unwrap());
    ReadPlan { projection, filter: filter.unwrap() }
});

pub fn orc(data: &[u8]) -> bool {
    accepted(check_rows(data, FileFormat::Orc)).is_some()
}

pub fn avro(data: &[u8]) -> bool {
    accepted(check_rows(data, FileFormat::Avro)).is_some()
}

/// Checks that a file has as many rows as its manifest states, in valid arrays, or is refused.
fn check_rows(data: &[u8], format: FileFormat) -> Result<()> {
    let bytes = Bytes::copy_from_slice(data);
    let mut file = DataFile::default();
    file.format = format;
    file.size = data.len() as u64;
    file.record_count = ROWS;
    let Opened::Ready(reader) = FileReader::open(bytes.clone(), &file, &READ.projection)? else {
        panic!("the whole file is not enough");
    };
    reader.blocks(&READ.filter);
    let mut row_count = 0;
    for block in reader.blocks(&Filter::default()) {
        let read = |range: Range<u64>| Ok(bytes.slice(range.start as usize..range.end as usize));
        let first = reader.ranges(block)?.into_iter().map(read).collect::<Result<_>>()?;
        let decoder = reader.reader(block, first, Arc::new(Mutex::new(Vec::new())))?;
        for batch in batches(Box::new(decoder), read) {
            let batch = batch?;
            batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
            row_count += batch.num_rows() as u64;
        }
    }
    assert_eq!(row_count, ROWS);
    Ok(())
}

/// Checks that table metadata which parses can be queried, and written in a form that parses again.
pub fn metadata(data: &[u8]) -> bool {
    let Some(table) = accepted(TableMetadata::from_bytes(data)) else { return false };
    for spec in table.specs() {
        accepted(table.partition_types(spec));
    }
    for branch in table.refs().keys() {
        accepted(Positions::of(&table, branch));
    }
    accepted(Projection::new(&table, table.schema()));
    TableMetadata::from_bytes(&table.to_bytes(false).unwrap()).unwrap();
    true
}
