//! Finds the fields of a JSON document, without reading its values.
//!
//! Every shared hit does this, and a second pass of the parser would cost as much as the decoding.

use memchr::memchr2;
use smallvec::SmallVec;

use super::path::Path;

/// Gives `visit` the path of each field in `document`, which `serde_json` has accepted.
pub(super) fn for_each_field(document: &[u8], mut visit: impl FnMut(Path)) {
    let mut objects = SmallVec::<[Path; 8]>::new();
    // Where the next value stands, and the last string.
    let (mut path, mut string, mut rest) = (Path::ROOT, Quoted::default(), document);
    while let Some((byte, after)) = rest.split_first() {
        rest = match byte {
            b'"' => {
                string = Quoted::at_start_of(rest);
                &rest[string.bytes.len()..]
            }
            b':' => {
                path = string.as_field_of(objects.last().copied().unwrap_or(Path::ROOT));
                visit(path);
                after
            }
            b'{' => {
                objects.push(path);
                after
            }
            b'}' => {
                path = objects.pop().unwrap_or(Path::ROOT);
                after
            }
            _ => after,
        };
    }
}

/// A string as it stands in a document, with its quotes.
#[derive(Default)]
struct Quoted<'d> {
    bytes: &'d [u8],
    has_escapes: bool,
}

impl<'d> Quoted<'d> {
    #[inline]
    fn at_start_of(text: &'d [u8]) -> Self {
        let mut from = 1;
        while let Some(found) = text.get(from..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
            if text[from + found] == b'"' {
                return Self { bytes: &text[..=from + found], has_escapes: from > 1 };
            }
            from += found + 2;
        }
        Self { bytes: text, has_escapes: true }
    }

    #[inline]
    fn as_field_of(&self, parent: Path) -> Path {
        match self.bytes {
            [_, name @ .., _] if !self.has_escapes => parent.child(name),
            // Only a name that the reader has ignored can fail here.
            quoted => parent.child(serde_json::from_slice::<String>(quoted).unwrap_or_default()),
        }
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
