//! The fuzz targets, on seeded mutations of good inputs.

use calve_core::manifest::{ColumnMetrics, DataFile, ManifestEntry, Metrics, write_manifest};
use calve_core::syntax::parse_schema;
use calve_core::{TableDefinition, TableMetadata, Value};
use fastrand::Rng;
use serde_json::json;

use crate::input::mutated;
use crate::targets;

fn run(target: fn(&[u8]) -> bool, intact: &[u8], alphabet: &[u8], times: usize) {
    assert!(target(intact));
    let rng = &mut Rng::with_seed(1);
    let accepted = (0..times).filter(|_| target(&mutated(rng, intact, alphabet))).count();
    assert!((1..times).contains(&accepted), "{accepted} of {times} were accepted");
}

#[test]
fn csv() {
    for text in [
        "\u{feff}id,name,at\r\n1,\"A \"\"b\"\"\nc\",2026-03-31 03:17:37.5\r\n-2.5,é,\r\n",
        "Title\n\nn;on;ok\n1;25/04/2026;TRUE\n2;3/4/2026;false",
        "sep=|\na|b\n1|x\n",
    ] {
        run(targets::csv, text.as_bytes(), b",;\t|\"\r\n 0.-e/:\x00\xff", 1000);
    }
}

#[test]
fn json() {
    let record = r#"{"a":-1.5e3,"s":"\ud83d\ude00\n","l":[{"k":[1,null]},{}],"t":"2026-03-31"}"#;
    for text in [format!("{record}\n{record}\n"), format!("[{record},\n{record}]")] {
        run(targets::json, text.as_bytes(), b"{}[]\",:\\ \n0-.eu\x00\xff", 1000);
    }
}

#[test]
fn manifest() {
    for codec in ["none", "gzip", "snappy", "zstd"] {
        let mut definition = TableDefinition::default();
        definition.partition_by = Some("id".into());
        definition.properties.insert("write.manifest.compression-codec".into(), codec.into());
        let updates =
            definition.updates(&parse_schema("id long").unwrap(), "t", Default::default());
        let table = TableMetadata::create(&updates.unwrap(), 0).unwrap();

        let (mut file, mut column) = (DataFile::default(), ColumnMetrics::default());
        (column.values, column.lower) = (Some(300), Some(vec![1; 8]));
        (file.path, file.partition) = ("t/a.parquet".into(), vec![Some(Value::Int(1))]);
        (file.metrics, file.split_offsets) = (Metrics::new(&[(1, column)].into()), vec![4, 900]);
        let entries = vec![ManifestEntry::added(1, file); 60];
        let (bytes, _) = write_manifest(&table, "m.avro".into(), 1, &entries).unwrap();
        run(targets::manifest, &bytes, &Vec::from_iter(0..=u8::MAX), 400);
    }
}

/// Each type refers to the previous type twice, so the last type stands for 2^60 fields.
#[test]
fn a_manifest_schema_that_doubles_at_each_step_is_refused() {
    let step = |n: u32| {
        let half = json!({"type": if n == 0 { "long".to_owned() } else { format!("r{}", n - 1) }});
        json!({"type": {"type": "record", "name": format!("r{n}"), "fields": [half, half]}})
    };
    let schema = json!({"type": "record", "fields": Vec::from_iter((0..60).map(step))}).to_string();
    let length = [(schema.len() << 1) as u8 | 0x80, (schema.len() >> 6) as u8];
    let file = [&b"Obj\x01\x02\x16avro.schema"[..], &length, schema.as_bytes(), &[0; 17]].concat();
    assert!(!targets::manifest(&file));
}
