//! Encodings that Calve reads and does not write, in files that are put together byte by byte.

use arrow_array::RecordBatch;
use arrow_cast::display::array_value_to_string;
use bytes::Bytes;
use iceberg::spec::PrimitiveType;
use prost::Message;

use super::{open, read, read_columns};
use crate::orc::proto::StreamKind::{Data, DictionaryData, Length, Present, Secondary};
use crate::orc::proto::{
    ColumnEncoding, ColumnStatistics, Compression, DecimalStatistics, DoubleStatistics, Encoding,
    Footer, IntegerStatistics, Kind, Metadata, PostScript, Stream, StreamKind, StringStatistics,
    StripeFooter, StripeInformation, StripeStatistics, Type,
};
use crate::{ErrorKind, Value};

/// An uncompressed file of one stripe. Its types are in pre-order.
#[derive(Default)]
struct File {
    rows: u64,
    types: Vec<Type>,
    footer: StripeFooter,
    data: Vec<u8>,
    statistics: Vec<Bytes>,
    script: PostScript,
}

impl File {
    fn new(rows: u64, columns: &[u32]) -> Self {
        Self { rows, ..Self::default() }.column(Kind::Struct, columns, Encoding::Direct, &[])
    }

    fn column(
        mut self,
        kind: Kind,
        children: &[u32],
        encoding: Encoding,
        streams: &[(StreamKind, &[u8])],
    ) -> Self {
        let column = self.types.len() as u32;
        self.types.push(Type {
            kind: kind.into(),
            subtypes: children.to_vec(),
            field_names: children.iter().map(|child| format!("c{child}")).collect(),
            precision: Some(9),
            scale: Some(2),
            attributes: Vec::new(),
        });
        self.footer
            .columns
            .push(ColumnEncoding { kind: encoding.into(), dictionary_size: Some(2) });
        for (kind, bytes) in streams {
            self.footer.streams.push(Stream {
                kind: *kind as i32,
                column,
                length: bytes.len() as u64,
            });
            self.data.extend_from_slice(bytes);
        }
        self
    }

    fn bytes(self) -> Bytes {
        let stripe_footer = self.footer.encode_to_vec();
        let stripes = vec![StripeInformation {
            offset: 3,
            index_length: 0,
            data_length: self.data.len() as u64,
            footer_length: stripe_footer.len() as u64,
            number_of_rows: self.rows,
        }];
        let metadata = Metadata { stripes: vec![StripeStatistics { columns: self.statistics }] };
        let footer =
            Footer { stripes, types: self.types, number_of_rows: self.rows, ..Footer::default() };
        let (metadata, footer) = (metadata.encode_to_vec(), footer.encode_to_vec());
        let (footer_length, metadata_length) = (footer.len() as u64, metadata.len() as u64);
        let script = PostScript { footer_length, metadata_length, ..self.script }.encode_to_vec();
        let end = vec![script.len() as u8];
        [b"ORC".to_vec(), self.data, stripe_footer, metadata, footer, script, end].concat().into()
    }
}

/// Each column's values, between bars.
fn text(batches: &[RecordBatch]) -> Vec<String> {
    let [batch] = batches else { panic!("{} batches", batches.len()) };
    let columns = batch.columns().iter().map(|column| {
        let cell = |row| {
            if column.is_null(row) {
                "null".into()
            } else {
                array_value_to_string(column, row).unwrap()
            }
        };
        Vec::from_iter((0..column.len()).map(cell)).join("|")
    });
    columns.collect()
}

/// Signed integers as one run of literals in version 1.
fn literals(values: &[i64]) -> Vec<u8> {
    let mut out = vec![(values.len() as u8).wrapping_neg()];
    values.iter().for_each(|v| prost::encoding::encode_varint((v << 1 ^ v >> 63) as u64, &mut out));
    out
}

#[test]
fn the_runs_of_the_specification() {
    let patched = hex::decode("8e132b2107d01e00147028323c46505a646e78828c96a0aab4befce8").unwrap();
    let after_patch = (2040..2200).step_by(10);
    for (is_v2, bytes, expected) in [
        (false, &[0x61, 0xff, 0x64][..], Vec::from_iter((1..=100).rev())),
        (false, &[0xfb, 2, 3, 6, 7, 11], vec![2, 3, 6, 7, 11]),
        (true, &[0x0a, 0x27, 0x10], vec![10_000; 5]),
        (
            true,
            &[0x5e, 0x03, 0x5c, 0xa1, 0xab, 0x1e, 0xde, 0xad, 0xbe, 0xef],
            vec![23_713, 43_806, 57_005, 48_879],
        ),
        (true, &patched, [2030, 2000, 2020, 1_000_000].into_iter().chain(after_patch).collect()),
        (true, &[0xc6, 9, 2, 2, 0x22, 0x42, 0x42, 0x46], vec![2, 3, 5, 7, 11, 13, 17, 19, 23, 29]),
    ] {
        let decompressor = crate::orc::compress::Decompressor::new(&PostScript::default()).unwrap();
        let stream = crate::orc::read::Stream::new(bytes.to_vec().into(), decompressor);
        let mut integers = crate::orc::read::Integers::new(stream, is_v2, false);
        assert_eq!(integers.read(expected.len()).unwrap(), expected);
        assert!(integers.read(1).is_err());
    }
}

pub fn old_hive(zone: &str) -> Bytes {
    let seconds = literals(&[0, 181 * 86_400, -1_420_070_400 - 86_400]);
    let mut file = File::new(3, &[1, 2, 3, 4])
        .column(Kind::Byte, &[], Encoding::Direct, &[(Data, &[0xfd, 0x80, 0, 0x7f])])
        .column(
            Kind::Char,
            &[],
            Encoding::Dictionary,
            &[(Data, &[0xfd, 1, 0, 1]), (Length, &[0xfe, 3, 3]), (DictionaryData, b" a b  ")],
        )
        .column(
            Kind::Decimal,
            &[],
            Encoding::Direct,
            &[(Data, &literals(&[5, -1005, 1004])[1..]), (Secondary, &literals(&[-1, 3, 3]))],
        )
        .column(
            Kind::Timestamp,
            &[],
            Encoding::Direct,
            &[(Data, &seconds), (Secondary, &[0xfd, 0, 0x0a, 5 << 3 | 7])],
        );
    file.footer.writer_timezone = Some(zone.to_owned());
    file.bytes()
}

#[test]
fn version_1_with_padding_and_scales_of_each_value() {
    let columns = text(&read(&old_hive("UTC")).unwrap());
    assert_eq!(columns[..3], ["-128|0|127", "b| a|b", "50.00|-1.01|1.00"]);
}

#[test]
fn a_timestamp_is_what_the_writers_clock_showed() {
    for (zone, summer) in [("", 0), ("GMT+05:45", 0), ("America/New_York", 1)] {
        assert_eq!(
            text(&read(&old_hive(zone)).unwrap())[3],
            format!(
                "2015-01-01T00:00:00|2015-07-01T0{summer}:00:00.000001|1969-12-30T23:59:59.500"
            )
        );
    }
    let error = read(&old_hive("Mars/Olympus")).unwrap_err();
    assert_eq!(
        error.to_string(),
        r#"column "c4": the writer's time zone, "Mars/Olympus", is not known"#
    );
}

pub fn nested() -> Bytes {
    File::new(4, &[1, 4])
        .column(Kind::Struct, &[2], Encoding::Direct, &[(Present, &[0xff, 0b1011_0000])])
        .column(
            Kind::List,
            &[3],
            Encoding::Direct,
            &[(Present, &[0xff, 0b1010_0000]), (Length, &[0xfe, 0, 2])],
        )
        .column(
            Kind::Boolean,
            &[],
            Encoding::Direct,
            &[(Present, &[0xff, 0x40]), (Data, &[0xff, 0x80])],
        )
        .column(Kind::Map, &[5, 6], Encoding::Direct, &[(Length, &[0xfc, 1, 0, 0, 1])])
        .column(Kind::Varchar, &[], Encoding::Direct, &[(Length, &[0xfe, 2, 1]), (Data, b"a b")])
        .column(Kind::Short, &[], Encoding::Direct, &[(Data, &literals(&[-7, 8]))])
        .bytes()
}

#[test]
fn a_null_takes_no_place_in_the_columns_inside_it() {
    assert_eq!(
        text(&read(&nested()).unwrap()),
        ["{c2: []}|null|{c2: }|{c2: [, true]}", "{a : -7}|{}|{}|{b: 8}"]
    );
}

#[test]
fn a_union_and_lzo_are_refused_by_name() {
    let file = || {
        File::new(1, &[1, 3])
            .column(Kind::Union, &[2], Encoding::Direct, &[(Data, &[0xff, 0])])
            .column(Kind::Int, &[], Encoding::Direct, &[(Data, &literals(&[1]))])
            .column(Kind::Int, &[], Encoding::Direct, &[(Data, &literals(&[2]))])
    };
    let bytes = file().bytes();
    let mut lzo = file();
    assert_eq!(text(&read_columns(&open(&bytes).unwrap(), &bytes, &[1]).unwrap()), ["2"]);
    lzo.script.compression = Some(Compression::Lzo.into());
    for (bytes, message) in [
        (bytes, r#"column "c1": ORC's union type is not supported"#),
        (lzo.bytes(), "ORC compression LZO is not supported"),
    ] {
        let error = read(&bytes).unwrap_err();
        assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::Unsupported, message));
    }
}

#[test]
fn bounds_that_may_be_wrong_are_left_out() {
    use PrimitiveType as T;
    let stats = |sum| ColumnStatistics {
        number_of_values: Some(1),
        integers: Some(IntegerStatistics { minimum: Some(1), maximum: Some(2) }),
        doubles: Some(DoubleStatistics { minimum: Some(1.0), maximum: Some(2.0), sum }),
        decimals: Some(DecimalStatistics {
            minimum: Some("1".into()),
            maximum: Some("2.001".into()),
        }),
        strings: Some(StringStatistics { upper_bound: Some("b".into()), ..Default::default() }),
        ..Default::default()
    };
    let decimal = T::Decimal { precision: 9, scale: 2 };
    for (kind, ty, writer_version, sum, upper) in [
        (Kind::Int, T::Long, 1, None, Some(Value::Int(2))),
        (Kind::Int, T::Long, 0, None, None),
        (Kind::Double, T::Double, 9, Some(3.0), Some(Value::Float(2.0))),
        (Kind::Double, T::Double, 9, Some(f64::NAN), None),
        (Kind::Double, T::Double, 9, None, None),
        (Kind::Decimal, decimal.clone(), 7, None, Some(Value::Decimal(201))),
        (Kind::Decimal, decimal, 6, None, None),
        (Kind::Varchar, T::String, 9, None, Some(Value::Bytes(b"b".into()))),
        (Kind::Char, T::String, 9, None, None),
    ] {
        let mut file = File::new(2, &[1]).column(kind, &[], Encoding::Direct, &[]);
        file.statistics = vec![stats(sum).encode_to_vec().into(); 2];
        file.script.writer_version = writer_version;
        let bounds = open(&file.bytes()).unwrap().bounds(0, &[0], &ty);
        assert_eq!(bounds.upper, upper, "{kind:?} of version {writer_version}");
        assert!(bounds.may_have_null && bounds.may_have_value);
    }
}
