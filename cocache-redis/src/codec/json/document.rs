//! Finds the fields of a JSON document, without reading its values.
//!
//! Every shared hit does this, and a second pass of the parser would cost as much as the decoding.

use memchr::memchr2;
use smallvec::SmallVec;

use super::path::Path;

/// Gives `visit` the path of each field in `document`, which `serde_json` has accepted.
pub(super) fn for_each_field(document: &[u8], mut visit: impl FnMut(Path)) {
    let mut objects = SmallVec::<[Path; 8]>::new();
    // Where the next value stands, and the last string with its quotes.
    let (mut path, mut string, mut rest) = (Path::ROOT, &document[..0], document);
    while let Some((byte, after)) = rest.split_first() {
        match byte {
            b'"' => {
                (string, rest) = rest.split_at(string_length(rest));
                continue;
            }
            b':' => {
                path = child(objects.last().copied().unwrap_or(Path::ROOT), string);
                visit(path);
            }
            b'{' => objects.push(path),
            b'}' => path = objects.pop().unwrap_or(Path::ROOT),
            _ => {}
        }
        rest = after;
    }
}

/// That of the string which `text` starts with, including its quotes.
fn string_length(text: &[u8]) -> usize {
    let mut length = 1;
    while let Some(found) = text.get(length..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
        if text[length + found] == b'"' {
            return length + found + 1;
        }
        length += found + 2;
    }
    text.len()
}

fn child(parent: Path, quoted_name: &[u8]) -> Path {
    match quoted_name {
        [_, name @ .., _] if !name.contains(&b'\\') => parent.child(name),
        // Only a name that the reader has ignored can fail here.
        _ => parent.child(serde_json::from_slice::<String>(quoted_name).unwrap_or_default()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*, test_runner::RngSeed};
    use serde_json::Value;

    use super::*;

    fn any_json() -> impl Strategy<Value = Value> {
        let text = || {
            collection::vec(prop::sample::select(&['"', '\\', ':', '{', '}', '\n', 'é', 'a']), 0..4)
                .prop_map(String::from_iter)
        };
        let leaf = prop_oneof![text().prop_map(Value::from), any::<i8>().prop_map(Value::from)];
        leaf.prop_recursive(4, 32, 4, move |inner| {
            prop_oneof![
                collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    fn paths(value: &Value, at: Path) -> Vec<Path> {
        match value {
            Value::Array(items) => items.iter().flat_map(|item| paths(item, at)).collect(),
            Value::Object(fields) => {
                let of_field = |(name, value): (&String, _)| {
                    [vec![at.child(name)], paths(value, at.child(name))].concat()
                };
                fields.iter().flat_map(of_field).collect()
            }
            _ => Vec::new(),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn it_finds_the_fields_that_the_parser_finds(value in any_json()) {
            for document in [value.to_string(), format!("{value:#}")] {
                let mut found = Vec::new();
                for_each_field(document.as_bytes(), |path| found.push(path));
                prop_assert_eq!(found, paths(&value, Path::ROOT), "{}", document);
            }
        }
    }
}
