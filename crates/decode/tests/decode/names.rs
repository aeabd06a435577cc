//! Names that repeat in a header, that a column once had, or that no column can have.

use calve_core::evolve::ColumnNames;
use calve_core::syntax::parse_schema;
use calve_core::{TableDefinition, TableMetadata};
use calve_decode::Decoder;
use serde_json::json;

use crate::load::{Input, error_text, input};

/// Makes an input for a table whose columns were `before` and are `now`, matched by position.
fn after_change(text: &str, before: &str, now: &str) -> Input {
    let mut definition = TableDefinition::default();
    definition.partition_by = Some("bucket(4, id)".into());
    let updates = definition.updates(&parse_schema(before).unwrap(), "t", Default::default());
    let table = TableMetadata::create(&updates.unwrap(), 0).unwrap();
    let names = ColumnNames::of(&table, &parse_schema(now).unwrap());
    input(text).with(|options| options.column_names = names.into())
}

#[test]
fn a_repeated_name_gets_a_free_suffix() {
    let file = input("Age,Male,Male\n1,2,3\n");
    file.gives("Age long, Male long, Male_2 long", &json!([[1, 2, 3]]));
    assert!(file.new_table().unwrap().notes.contains("\"Male_2\""));
    input("a,a,a_2,a\n1,2,3,4\n")
        .gives("a long, a_3 long, a_2 long, a_4 long", &json!([[1, 2, 3, 4]]));
}

#[test]
fn a_former_name_fills_the_renamed_column() {
    let now = "id long, customer_id long";
    for text in ["id,customer\n1,7\n", "id,CUSTOMER\n1,7\n", "{\"id\":1,\"customer\":7}"] {
        for (ignore_unknown, evolve) in [(false, false), (true, false), (false, true)] {
            let file = after_change(text, "id long, customer long", now).with(|options| {
                (options.ignore_unknown, options.evolve) = (ignore_unknown, evolve)
            });
            let found = file.existing_table(now).unwrap();
            assert_eq!(found.rows, json!([[1, 7]]));
            assert!(found.notes.contains("go to column \"customer_id\""), "{}", found.notes);
        }
    }
}

#[test]
fn a_former_name_inside_a_struct() {
    let now = "id long, o struct<b long>";
    let file = after_change("{\"id\":1,\"o\":{\"a\":7}}", "id long, o struct<a long>", now);
    assert_eq!(file.existing_table(now).unwrap().rows, json!([[1, {"b": 7}]]));
}

#[test]
fn a_current_name_wins_over_a_former_one() {
    let now = "id long, b long, a long";
    let found = after_change("id,a\n1,7\n", "id long, a long", now).existing_table(now).unwrap();
    assert_eq!((found.rows, found.notes.as_str()), (json!([[1, null, 7]]), ""));
}

#[test]
fn both_names_of_one_column_are_refused() {
    for text in ["id,a,b\n1,7,8\n", "{\"id\":1,\"a\":7,\"b\":8}"] {
        let now = "id long, b long";
        after_change(text, "id long, a long", now).is_refused_by(now, "its former name");
    }
}

#[test]
fn a_key_named_like_a_partition_field_is_a_bad_record_that_asks_for_no_column() {
    let text = "{\"id\":1,\"id_bucket\":2}\n{\"id\":2,\"other\":2}\n";
    let file = after_change(text, "id long", "id long").with(|options| options.evolve = true);
    let decoder = Decoder::new(&parse_schema("id long").unwrap(), &file.options).unwrap();
    let chunk = file.chunk(None).unwrap().0;
    let bad = Vec::from_iter(decoder.decode_isolating(&chunk).filter_map(Result::err));
    assert_eq!(Vec::from_iter(bad.iter().map(|bad| bad.schema_change.is_some())), [false, true]);
    assert!(error_text(&bad[0].error).contains("a partition field"));
}
