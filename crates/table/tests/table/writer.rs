//! What the writer stores, as the stock Parquet reader sees it.

use std::collections::BTreeMap;

use calve_core::manifest::DataFile;
use calve_core::syntax::parse_schema;
use fastrand::Rng;
use futures::executor::block_on;
use iceberg::spec::{Datum, PrimitiveLiteral as Literal, PrimitiveType, Schema};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;

use crate::fixture::{Folder, definition, read, write};
use crate::model::{self, Cell, Real, Row};
use crate::random::{self, batch_of, pick};

fn assert_within(lower: &Cell, upper: &Cell, column: &[&Cell]) {
    for cell in column.iter().filter(|cell| ***cell != Cell::Null && !cell.is_nan()) {
        assert!(lower <= *cell, "{cell:?} is below {lower:?}");
        assert!(*upper == Cell::Null || *cell <= upper, "{cell:?} is above {upper:?}");
    }
}

fn count(column: &[&Cell], test: impl Fn(&Cell) -> bool) -> i64 {
    column.iter().filter(|cell| test(cell)).count() as i64
}

/// The rows of `file`, once its footer has been checked against them.
async fn stock_rows(folder: &Folder, file: &DataFile) -> Vec<Row> {
    let bytes = folder.get(&file.path).await;
    assert_eq!(bytes.len() as u64, file.size);
    let builder = ParquetRecordBatchReaderBuilder::try_new(bytes).unwrap();
    let (footer, schema) = (builder.metadata().clone(), builder.schema().clone());
    let rows =
        Vec::from_iter(builder.build().unwrap().flat_map(|batch| model::rows(&batch.unwrap())));
    assert_eq!(rows.len() as u64, file.record_count);
    let starts = footer.row_groups().iter().map(|group| group.column(0).byte_range().0 as i64);
    assert_eq!(file.split_offsets, Vec::from_iter(starts));

    for (at, field) in
        schema.fields().iter().enumerate().filter(|(_, f)| !f.data_type().is_nested())
    {
        let stats = StatisticsConverter::try_new(
            field.name(),
            &schema,
            footer.file_metadata().schema_descr(),
        )
        .unwrap();
        let lower = model::cells(&stats.row_group_mins(footer.row_groups()).unwrap());
        let upper = model::cells(&stats.row_group_maxes(footer.row_groups()).unwrap());
        let nulls = stats.row_group_null_counts(footer.row_groups()).unwrap();
        let mut cells = rows.iter().map(|row| &row[at]);
        for (index, group) in footer.row_groups().iter().enumerate() {
            let column = Vec::from_iter(cells.by_ref().take(group.num_rows() as usize));
            assert_within(&lower[index], &upper[index], &column);
            assert_eq!(nulls.value(index) as i64, count(&column, |cell| *cell == Cell::Null));
        }
    }
    rows
}

fn bound(bytes: Option<Vec<u8>>, ty: &PrimitiveType) -> Cell {
    let Some(bytes) = bytes else { return Cell::Null };
    match Datum::try_from_bytes(&bytes, ty.clone()).unwrap().literal() {
        Literal::Boolean(v) => Cell::Int((*v).into()),
        Literal::Int(v) => Cell::Int((*v).into()),
        Literal::Long(v) => Cell::Int((*v).into()),
        Literal::Int128(v) => Cell::Int(*v),
        Literal::Float(v) => Cell::Float(Real(v.0.into())),
        Literal::Double(v) => Cell::Float(Real(v.0)),
        _ => Cell::Bytes(bytes),
    }
}

fn check_metrics(file: &DataFile, schema: &Schema, rows: &[Row]) {
    for (at, field) in schema.as_struct().fields().iter().enumerate() {
        let Some(ty) = field.field_type.as_primitive_type() else { continue };
        let (metrics, column) =
            (file.metrics.column(field.id), Vec::from_iter(rows.iter().map(|row| &row[at])));
        let (nulls, nans) =
            (count(&column, |cell| *cell == Cell::Null), count(&column, Cell::is_nan));
        assert_eq!((metrics.values, metrics.nulls), (Some(rows.len() as i64), Some(nulls)));
        assert_eq!(metrics.nans.unwrap_or(0), nans);
        let is_uuid = *ty == PrimitiveType::Uuid;
        assert_eq!(metrics.lower.is_some(), !is_uuid && nulls + nans < rows.len() as i64);
        assert_within(&bound(metrics.lower, ty), &bound(metrics.upper, ty), &column);
    }
}

#[test]
fn random_nested_batches_read_back_as_they_were() {
    for seed in 0..120 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let (folder, schema) = (Folder::new(), random::schema(rng));
        let definition = definition(&[
            ("write.parquet.compression-codec", pick(rng, &["zstd", "snappy", "gzip", "none"])),
            ("write.parquet.page-size-bytes", pick(rng, &["1", "300", "1000000"])),
            ("write.parquet.page-row-limit", pick(rng, &["7", "100", "20000"])),
            ("write.parquet.dict-size-bytes", pick(rng, &["0", "200", "2000000"])),
            ("write.parquet.row-group-size-bytes", pick(rng, &["1", "5000", "100000000"])),
            ("write.target-file-size-bytes", pick(rng, &["1", "20000", "100000000"])),
        ]);
        let batches = [0; 3].map(|_| {
            let rows = pick(rng, &[0, 1, 64, 130, 700]);
            random::batch(rng, &schema, rows)
        });
        let expected = Vec::from_iter(batches.iter().flat_map(model::rows));
        block_on(async {
            let mut table = folder.stage(&schema, &definition).await;
            let (files, mut found) = (write(&table, batches).await, Vec::new());
            for file in &files {
                let rows = stock_rows(&folder, file).await;
                check_metrics(file, &schema, &rows);
                found.extend(rows);
            }
            assert!(found == expected, "the stock reader differs");
            table.append(files).await.unwrap();
            assert!(read(&table.scan()).await.unwrap() == expected, "the scan differs");
        });
    }
}

/// Writes some 300 batches. The smaller budget spills each one, so runs merge through two tiers.
fn check_order(partitions: i128, sort_by: Option<&str>, sort: fn(&mut Vec<Row>)) {
    let schema = parse_schema("p int, s string, x double, arrival long").unwrap();
    let rng = &mut Rng::with_seed(1);
    let rows = Vec::from_iter((0..3000).map(|arrival| {
        let p = Cell::Int(rng.i128(0..partitions) - 2);
        let s = Cell::text(pick(rng, &["", "a", "a\0", "a\0b", "a\u{1}", "ab", "é"]));
        let x = Cell::Float(Real(pick(rng, &[f64::NAN, -0.0, 0.0, -1.5, f64::INFINITY])));
        let row = [p, s, x].map(|cell| if rng.u8(..8) == 0 { Cell::Null } else { cell });
        [&row[..], &[Cell::Int(arrival)]].concat()
    }));
    let mut expected = BTreeMap::<Cell, Vec<Row>>::new();
    rows.iter().for_each(|row| expected.entry(row[0].clone()).or_default().push(row.clone()));
    expected.values_mut().for_each(sort);

    for (memory, most_files) in [(4 << 10, usize::MAX), (256 << 20, expected.len())] {
        let (mut folder, mut definition) = (Folder::new(), definition(&[]));
        folder.memory = memory;
        (definition.partition_by, definition.sort_by) = (Some("p".into()), sort_by.map(Into::into));
        block_on(async {
            let table = folder.stage(&schema, &definition).await;
            let files = write(&table, rows.chunks(10).map(|rows| batch_of(&schema, rows))).await;
            assert!(files.len() <= most_files);
            let mut found = BTreeMap::<Cell, Vec<Row>>::new();
            for file in &files {
                let partition = match file.partition[..] {
                    [Some(calve_core::Value::Int(p))] => Cell::Int(p.into()),
                    _ => Cell::Null,
                };
                found.entry(partition).or_default().extend(stock_rows(&folder, file).await);
            }
            assert!(found == expected, "the rows differ with {memory} bytes of memory");
        });
    }
}

#[test]
fn rows_of_many_partitions_keep_their_order() {
    check_order(200, None, |_| {});
}

#[test]
fn sorting_is_stable() {
    check_order(4, Some("s desc nulls last, x asc nulls first"), |rows| {
        rows.sort_by(|a, b| b[1].cmp(&a[1]).then(a[2].cmp(&b[2])));
    });
}
