//! Columns that a reader does not want, or that a file or a batch lacks.

use std::sync::{Arc, Mutex};

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use calve_core::Value;
use calve_core::filter::Filter;
use calve_core::rows::{FileReader, Opened, Projection, batches};
use calve_core::syntax::parse_schema;
use calve_core::text::json_rows;
use futures::TryStreamExt;
use futures::executor::block_on;
use iceberg::spec::{FormatVersion, NestedField, PrimitiveType, Schema, StructType, Type};

use crate::fixture::{Folder, definition, write};

const SCHEMA: &str =
    "id long, n long default 5, p struct<x int default 1, y int default 2> default '{}'";

fn longs(columns: &[(&str, Option<i64>)]) -> RecordBatch {
    let array = |value| Arc::new(Int64Array::from(vec![value])) as ArrayRef;
    RecordBatch::try_from_iter(columns.iter().map(|(name, value)| (name, array(*value)))).unwrap()
}

async fn with_two_rows(folder: &Folder) -> calve_table::Table {
    let mut definition = definition(&[]);
    definition.format_version = Some(FormatVersion::V3);
    let mut table = folder.stage(&parse_schema(SCHEMA).unwrap(), &definition).await;
    let batches = [longs(&[("id", Some(1))]), longs(&[("id", Some(2)), ("n", None)])];
    table.append(write(&table, batches).await).await.unwrap();
    table
}

#[test]
fn a_batch_that_lacks_a_column_gets_its_write_default() {
    block_on(async {
        let table = with_two_rows(&Folder::new()).await;
        let batches = table.scan().batches().await.unwrap();
        let rows = batches.map_ok(|batch| json_rows(&batch, table.schema().as_struct()).unwrap());
        assert_eq!(
            rows.try_concat().await.unwrap(),
            [r#"{"id":1,"n":5,"p":{"x":1,"y":2}}"#, r#"{"id":2,"n":null,"p":{"x":1,"y":2}}"#]
        );
    });
}

#[test]
fn only_the_wanted_leaves_are_fetched() {
    block_on(async {
        let folder = Folder::new();
        let table = with_two_rows(&folder).await;
        let file = table.scan().plan().await.unwrap().remove(0).file;
        let bytes = folder.get(&file.path).await;

        let field = |name| table.schema().field_by_name(name).unwrap().clone();
        let only_y = Type::Struct(StructType::new(vec![field("p.y")]));
        let p = NestedField::optional(field("p").id, "p", only_y);
        let row_id = NestedField::optional(2_147_483_540, "_row_id", PrimitiveType::Long.into());
        for (fields, leaves, row) in [
            (vec![], 0, "{}"),
            (vec![row_id.into(), p.into()], 1, r#"{"_row_id":null,"p":{"y":2}}"#),
        ] {
            let schema = Schema::builder().with_fields(fields).build().unwrap();
            let projection = Arc::new(Projection::new(table.metadata(), &schema).unwrap());
            let open =
                |len: usize| FileReader::open(bytes.slice(bytes.len() - len..), &file, &projection);
            let Ok(Opened::NeedsTail(len)) = open(8) else { panic!("the footer is longer") };
            let Ok(Opened::Ready(reader)) = open(len as usize) else { panic!("it is all there") };
            assert_eq!((reader.blocks(&Filter::default()), reader.positions(0)), (vec![0], 0..2));

            assert_eq!(reader.ranges(0).unwrap().len(), leaves);
            let batches = first_block(&reader, &bytes).into_iter();
            let rows = batches.flat_map(|batch| json_rows(&batch, schema.as_struct()).unwrap());
            assert_eq!(Vec::from_iter(rows), [row; 2]);
        }
    });
}

#[test]
fn a_partition_value_stands_for_its_column_only_where_the_footer_agrees() {
    block_on(async {
        let (folder, schema) = (Folder::new(), parse_schema("loc string").unwrap());
        let mut by_loc = definition(&[]);
        by_loc.partition_by = Some("loc".into());
        let partitioned = Folder::new().stage(&schema, &by_loc).await;
        let projection = Arc::new(Projection::new(partitioned.metadata(), &schema).unwrap());
        let plain = folder.stage(&schema, &definition(&[])).await;
        for (values, stated, leaves) in [
            ([Some("oslo"), Some("oslo")], Some("oslo"), 0),
            ([Some(""), Some("")], Some(""), 0),
            ([Some("oslo"), Some("oslo")], Some("lima"), 1),
            ([Some("oslo"), Some("oslo")], None, 1),
            ([Some("oslo"), Some("lima")], Some("oslo"), 1),
            ([Some("oslo"), Some("rome")], Some("oslo"), 1),
            ([Some("oslo"), None], Some("oslo"), 1),
        ] {
            let column = Arc::new(StringArray::from(values.to_vec())) as ArrayRef;
            let batch = RecordBatch::try_from_iter([("loc", column.clone())]).unwrap();
            let mut file = write(&plain, [batch]).await.remove(0);
            file.spec_id = partitioned.metadata().spec().spec_id();
            file.partition = vec![stated.map(|text: &str| Value::Bytes(text.as_bytes().into()))];
            let bytes = folder.get(&file.path).await;
            let opened = FileReader::open(bytes.clone(), &file, &projection);
            let Ok(Opened::Ready(reader)) = opened else { panic!("it is all there") };
            assert_eq!(reader.ranges(0).unwrap().len(), leaves, "{values:?} as {stated:?}");
            assert_eq!(first_block(&reader, &bytes)[0].column(0), &column);
        }
    });
}

/// The rows of the first row group, all of whose bytes must be fetched at once.
fn first_block(reader: &FileReader, bytes: &bytes::Bytes) -> Vec<RecordBatch> {
    let ranges = reader.ranges(0).unwrap().into_iter();
    let parts = ranges.map(|range| bytes.slice(range.start as usize..range.end as usize));
    let decoder = reader.reader(0, parts.collect(), Arc::new(Mutex::new(Vec::new()))).unwrap();
    batches(Box::new(decoder), |_| panic!("a second fetch")).map(Result::unwrap).collect()
}
