//! Filters return the rows that SQL's three-valued logic selects, whatever was pruned on the way.

use std::cmp::Ordering;

use calve_core::properties::RowOperation;
use calve_core::syntax::{parse_filter, parse_schema};
use calve_table::ScanTask;
use fastrand::Rng;
use futures::TryStreamExt;
use futures::executor::block_on;

use crate::fixture::{Folder, definition, read, read_ids, write};
use crate::model::{Cell, Real, Row};
use crate::random::{batch_of, pick};

/// A value in SQL, and in the model.
type Literal = (String, Cell);
/// A condition in SQL, and its truth for each row.
type Condition = (String, Vec<Option<bool>>);

fn compare(a: &Cell, b: &Cell) -> Option<Ordering> {
    match (a, b) {
        (Cell::Null, _) | (_, Cell::Null) => None,
        (Cell::Float(a), Cell::Float(b)) if a.0 == b.0 => Some(Ordering::Equal),
        _ => Some(a.cmp(b)),
    }
}

/// `decisive` is true for OR, and false for AND.
fn join(decisive: bool, a: Option<bool>, b: Option<bool>) -> Option<bool> {
    if [a, b].contains(&Some(decisive)) { Some(decisive) } else { a.and(b) }
}

fn condition(rng: &mut Rng, pool: &[Literal], rows: &[Row], depth: u32) -> Condition {
    let at = pick(rng, &[0, 0, 0, 1]);
    let (name, (a, x), (b, y)) = (["v", "w"][at], pick(rng, pool), pick(rng, pool));
    let each = |test: &dyn Fn(&Cell) -> Option<bool>| {
        Vec::from_iter(rows.iter().map(|row| test(&row[at])))
    };
    let is = |v: &Cell, other: &Cell, test: fn(Ordering) -> bool| compare(v, other).map(test);
    match (rng.u8(..if depth == 0 { 7 } else { 12 }), &x) {
        (0, _) => (format!("{name} is null"), each(&|v| Some(*v == Cell::Null))),
        (1, _) => (
            format!("{name} in ({a}, {b})"),
            each(&|v| join(true, is(v, &x, Ordering::is_eq), is(v, &y, Ordering::is_eq))),
        ),
        (2, _) => (
            format!("{name} between {a} and {b}"),
            each(&|v| join(false, is(v, &x, Ordering::is_ge), is(v, &y, Ordering::is_le))),
        ),
        (3 | 4, Cell::Bytes(prefix)) if a.starts_with('\'') => {
            let starts =
                |v: &Cell| if let Cell::Bytes(v) = v { Some(v.starts_with(prefix)) } else { None };
            (format!("{name} like {}%'", &a[..a.len() - 1]), each(&starts))
        }
        (..7, _) => {
            let tests = [
                Ordering::is_lt,
                Ordering::is_le,
                Ordering::is_eq,
                Ordering::is_ne,
                Ordering::is_ge,
                Ordering::is_gt,
            ];
            let op = rng.usize(..6);
            (
                format!("{name} {} {a}", ["<", "<=", "=", "!=", ">=", ">"][op]),
                each(&|v| is(v, &x, tests[op])),
            )
        }
        (7..10, _) => {
            let (text, truth) = condition(rng, pool, rows, depth - 1);
            (format!("not ({text})"), truth.into_iter().map(|truth| Some(!truth?)).collect())
        }
        (kind, _) => {
            let [(a, x), (b, y)] = [0; 2].map(|_| condition(rng, pool, rows, depth - 1));
            let truth = x.into_iter().zip(y).map(|(x, y)| join(kind == 10, x, y));
            (format!("({a}) {} ({b})", if kind == 10 { "or" } else { "and" }), truth.collect())
        }
    }
}

fn check(ty: &str, layouts: &[&str], pool: impl IntoIterator<Item = Literal>) {
    let pool = Vec::from_iter(pool.into_iter().chain([("null".to_owned(), Cell::Null)]));
    let schema = parse_schema(&format!("v {ty}, w {ty}, id long")).unwrap();
    for (layout, seed) in layouts.iter().map(Some).chain([None]).zip(0..) {
        let (rng, folder) = (&mut Rng::with_seed(seed), Folder::new());
        let mut definition = definition(&[("write.parquet.row-group-size-bytes", "1")]);
        definition.partition_by = layout.map(|layout| layout.to_string());
        block_on(async {
            let (mut table, mut rows) = (folder.stage(&schema, &definition).await, Vec::new());
            // Neighbours share a commit and a row group, so that bounds are tight at every level.
            for values in pool.chunks(3) {
                let first = rows.len();
                for (_, value) in values.iter().chain(values) {
                    rows.push(vec![
                        value.clone(),
                        pick(rng, &pool).1,
                        Cell::Int(rows.len() as i128),
                    ]);
                }
                let files =
                    write(&table, rows[first..].chunks(2).map(|rows| batch_of(&schema, rows)))
                        .await;
                table.append(files).await.unwrap();
            }
            let (all_files, mut pruned) = (table.scan().plan().await.unwrap().len(), 0);
            let mut dropped = 0;
            for _ in 0..50 {
                let (text, truth) = condition(rng, &pool, &rows, 2);
                let predicate = parse_filter(&text, &schema).unwrap();
                let scan = table.scan().filter(&predicate).unwrap();
                let mut found = read(&scan).await.unwrap();
                found.sort_by_key(|row| row[2].int());
                let expected = rows.iter().zip(truth).filter(|(_, truth)| *truth == Some(true));
                assert_eq!(
                    found,
                    Vec::from_iter(expected.map(|(row, _)| row.clone())),
                    "{ty} by {layout:?}: {text}"
                );
                let planned = scan.plan().await.unwrap();
                pruned += usize::from(planned.len() < all_files);

                let mut change = table.change_rows(RowOperation::Delete).await.unwrap();
                let to_read = change.search(&predicate, true).unwrap();
                let is_dropped =
                    |task: &ScanTask| to_read.iter().all(|other| other.file.path != task.file.path);
                let whole = Vec::from_iter(planned.into_iter().filter(is_dropped));
                let held: u64 = whole.iter().map(|task| task.file.record_count).sum();
                let batches: Vec<_> = scan.read(whole).unwrap().try_collect().await.unwrap();
                let matching: usize = batches.iter().map(|batch| batch.num_rows()).sum();
                assert_eq!(matching as u64, held, "{ty} by {layout:?}: {text} drops other rows");
                dropped += held;
            }
            assert!(pruned >= 10, "{ty} by {layout:?}: only {pruned} filters pruned a file");
            assert!(dropped > 0, "{ty} by {layout:?}: no delete covered a file");
        });
    }
}

#[test]
fn integers() {
    for (ty, low, high) in [("int", i32::MIN.into(), i32::MAX.into()), ("long", i64::MIN, i64::MAX)]
    {
        let values = [low, low + 1, -11, -10, -1, 0, 9, 10, high - 1, high];
        check(
            ty,
            &["v", "bucket(3, v)", "truncate(10, v)"],
            values.map(|v| (v.to_string(), Cell::Int(v.into()))),
        );
    }
}

#[test]
fn decimals() {
    let values = [-99_999, -129, -128, -51, -50, 0, 49, 50, 128, 99_999];
    for ty in ["decimal(5, 2)", "decimal(30, 2)"] {
        let pool = values.map(|v| (format!("{:.2}", f64::from(v) / 100.0), Cell::Int(v.into())));
        check(ty, &["v", "bucket(3, v)", "truncate(50, v)"], pool);
    }
}

#[test]
fn floats() {
    let values =
        [f64::NEG_INFINITY, -1.5, -0.0, 0.0, 0.5, 1.5, 2.0, f64::NAN, f64::INFINITY, f64::NAN];
    for ty in ["float", "double"] {
        check(ty, &["v"], values.map(|v| (format!("'{v:?}'"), Cell::Float(Real(v)))));
    }
}

#[test]
fn strings() {
    let long = |c: char, len: usize, last: &str| String::from(c).repeat(len) + last;
    let short = ["", "a", "ab", "abc", "b", "é"].map(String::from);
    let cut = [
        long('é', 16, ""),
        long('é', 16, "a"),
        long('é', 70, "b"),
        long('\u{d7ff}', 17, ""),
        long('😀', 15, "\u{10ffff}z"),
        long(char::MAX, 1, ""),
        long(char::MAX, 16, "a"),
        long(char::MAX, 70, ""),
    ];
    let pool = short.into_iter().chain(cut).map(|v| (format!("'{v}'"), Cell::text(&v)));
    check("string", &["v", "bucket(3, v)", "truncate(2, v)"], pool);
}

#[test]
fn binaries() {
    let values = [&[0][..], &[0, 0], &[1, 255], &[127], &[128], &[254; 17], &[255; 16], &[255; 70]];
    let hex = |v: &[u8]| String::from_iter(v.iter().map(|byte| format!("{byte:02x}")));
    check(
        "binary",
        &["v", "bucket(3, v)", "truncate(1, v)"],
        values.map(|v| (format!("x'{}'", hex(v)), Cell::Bytes(v.into()))),
    );
}

const DAYS: [(&str, i128); 7] = [
    ("1968-12-31", -366),
    ("1969-01-01", -365),
    ("1969-11-30", -32),
    ("1969-12-01", -31),
    ("1969-12-31", -1),
    ("1970-01-01", 0),
    ("1970-02-01", 31),
];

#[test]
fn dates() {
    let pool = DAYS.map(|(text, days)| (format!("'{text}'"), Cell::Int(days)));
    check("date", &["v", "year(v)", "month(v)", "day(v)", "bucket(3, v)"], pool);
}

#[test]
fn timestamps() {
    const DAY: i128 = 86_400_000_000;
    let pool = DAYS.into_iter().flat_map(|(date, days)| {
        [("00:00:00", 0), ("23:59:59.999999", DAY - 1)]
            .map(|(time, micros)| (format!("'{date} {time}'"), Cell::Int(days * DAY + micros)))
    });
    check("timestamptz", &["v", "year(v)", "month(v)", "day(v)", "hour(v)", "bucket(3, v)"], pool);
}

#[test]
fn a_second_filter_narrows_the_first() {
    block_on(async {
        let folder = Folder::with_ids(&[]).await;
        folder.add_each(1..5).await;
        let table = folder.load().await;
        let [low, high] =
            ["id > 1", "id < 4"].map(|text| parse_filter(text, table.schema()).unwrap());
        let scan = table.scan().filter(&low).unwrap().filter(&high).unwrap();
        assert_eq!(read_ids(&scan).await.unwrap(), [2, 3]);
        assert_eq!(scan.count().await.unwrap(), 2);
    });
}
