//! The key that a template makes of a column's text is the key that the Rust type makes.

use cocache_core::CacheKey;
use cocache_postgres::Rule;
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};
use uuid::Uuid;

use crate::tables::Followed;

fn text(key: impl CacheKey) -> String {
    let mut text = String::new();
    key.write_key(&mut text);
    text
}

/// Without quoting, so that the test does not depend on getting that right.
fn literal(text: &str) -> String {
    let bytes: Vec<_> = text.bytes().map(|byte| format!("{byte:02x}")).collect();
    format!("convert_from('\\x{}', 'UTF8')", bytes.concat())
}

#[tokio::test]
async fn for_integers_text_uuids_bools_and_tuples_of_them() {
    let schema = "CREATE TABLE t (a int2, b int4, c int8, d text, e varchar, f uuid, g bool, h text); ALTER TABLE t REPLICA IDENTITY FULL";
    let templates = [
        "{a}",
        "{b}",
        "{c}",
        "{d}",
        "{e}",
        "{f}",
        "{g}",
        "{h?}",
        "{d}:{e}",
        "{c}:{h?}:{f}:{g}:{d}",
    ];
    let followed =
        Followed::start(schema, templates.map(|template| Rule::key("t", "row", template).unwrap()))
            .await;

    let awkward = || prop_oneof!["[^\0]{0,12}", r"[:\\tf +\-{}\n'é]{0,6}"];
    let large = prop_oneof![any::<i64>(), Just(i64::MIN), Just(0)];
    let row = (
        any::<(i16, i32, u128, bool)>(),
        large,
        awkward(),
        awkward(),
        proptest::option::of(awkward()),
    );
    let rows = proptest::collection::vec(row, 500)
        .new_tree(&mut TestRunner::deterministic())
        .unwrap()
        .current();

    let (mut keys, mut values) = (Vec::new(), Vec::new());
    for ((short, int, bits, flag), long, first, second, optional) in rows {
        let id = Uuid::from_u128(bits);
        keys.extend([
            text(short),
            text(int),
            text(long),
            text(&first),
            text(&second),
            text(id),
            text(flag),
            text(&optional),
        ]);
        keys.extend([text((&first, &second)), text((long, &optional, id, flag, &first))]);
        let (first, second) = (literal(&first), literal(&second));
        let optional = optional.as_deref().map_or("NULL".to_owned(), literal);
        values.push(format!(
            "('{short}', '{int}', '{long}', {first}, {second}, '{:X}', {flag}, {optional})",
            id.simple()
        ));
    }
    assert!(!followed.evicts(&keys, &format!("INSERT INTO t VALUES {}", values.join(","))).await);
}
