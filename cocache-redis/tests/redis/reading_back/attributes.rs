//! Serde's attributes and representations, thrown at each codec: every value either comes back equal
//! or is not stored.

use std::{cell::Cell, collections::BTreeMap, fmt::Debug};

use cocache_redis::{Codec, CodecExt, Json};
use proptest::{
    collection::{btree_map, vec},
    option,
    prelude::*,
    sample::select,
    test_runner::TestRunner,
};
use serde::{Deserialize, Serialize, Serializer};

use super::seeded;

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes the field by reference")]
fn lowest_bit<S: Serializer>(value: &u8, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_u8(value & 1)
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes the field by reference")]
fn is_odd(value: &u8) -> bool {
    value % 2 == 1
}

fn one() -> u8 {
    1
}

/// One attribute in each variant, so that many values have none that loses anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Sample {
    Skip(u8, #[serde(skip)] u8),
    SkipWithDefault {
        #[serde(skip, default = "one")]
        field: u8,
    },
    NeverWritten {
        #[serde(skip_serializing, default)]
        field: u8,
    },
    NeverRead {
        #[serde(skip_deserializing)]
        field: u8,
    },
    Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        first: Option<u8>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        second: Vec<Sample>,
    },
    SkipsMoreThanItsDefault {
        #[serde(default = "one", skip_serializing_if = "is_odd")]
        field: u8,
    },
    Masked(#[serde(serialize_with = "lowest_bit")] u8),
    Crossed {
        #[serde(rename(deserialize = "to"))]
        from: u8,
        #[serde(rename(deserialize = "from"))]
        to: u8,
    },
    Flat {
        id: u8,
        #[serde(flatten)]
        rest: BTreeMap<String, u8>,
    },
    Untagged(Untagged),
    Internal(Internal),
    Adjacent(Adjacent),
    Converted(Converted),
    Floats(Option<f64>),
    #[expect(clippy::option_option, reason = "JSON writes two of its values alike")]
    Nested(Option<Option<u8>>),
    Map(BTreeMap<i8, Sample>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    User(u8),
    Team(u8),
    Brief { id: u8 },
    Full { id: u8, rank: u8 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Internal {
    Plain {
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<u8>,
    },
    #[serde(rename(serialize = "plain"))]
    Disguised,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "t", content = "c")]
enum Adjacent {
    Pair(u8, u8),
    Named {
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<u8>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "bool", into = "bool")]
struct Converted(u8);

impl From<bool> for Converted {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Converted> for bool {
    fn from(value: Converted) -> Self {
        value.0 != 0
    }
}

fn samples() -> impl Strategy<Value = Sample> {
    let of_two: [fn(u8, u8) -> Sample; 19] = [
        Sample::Skip,
        |field, _| Sample::SkipWithDefault { field },
        |field, _| Sample::NeverWritten { field },
        |field, _| Sample::NeverRead { field },
        |field, _| Sample::SkipsMoreThanItsDefault { field },
        |a, _| Sample::Masked(a),
        |from, to| Sample::Crossed { from, to },
        |id, b| Sample::Flat {
            id,
            rest: [(["id", "other"][usize::from(b % 2)].to_owned(), b)].into(),
        },
        |a, _| Sample::Untagged(Untagged::User(a)),
        |a, _| Sample::Untagged(Untagged::Team(a)),
        |id, _| Sample::Untagged(Untagged::Brief { id }),
        |id, rank| Sample::Untagged(Untagged::Full { id, rank }),
        |a, _| Sample::Internal(Internal::Plain { note: a.checked_sub(2) }),
        |_, _| Sample::Internal(Internal::Disguised),
        |a, b| Sample::Adjacent(Adjacent::Pair(a, b)),
        |a, _| Sample::Adjacent(Adjacent::Named { note: a.checked_sub(2) }),
        |a, _| Sample::Converted(Converted(a)),
        |a, _| {
            Sample::Floats([None, Some(0.1), Some(f64::INFINITY), Some(f64::NAN)][usize::from(a)])
        },
        |a, _| Sample::Nested(a.checked_sub(1).map(|a| a.checked_sub(1))),
    ];
    let leaf = (select(of_two.to_vec()), 0..4_u8, 0..4_u8).prop_map(|(make, a, b)| make(a, b));
    leaf.prop_recursive(2, 6, 2, |inner| {
        prop_oneof![
            (option::of(0..4_u8), vec(inner.clone(), 0..3))
                .prop_map(|(first, second)| Sample::Sparse { first, second }),
            btree_map(any::<i8>(), inner, 0..3).prop_map(Sample::Map),
        ]
    })
}

fn assert_equal_or_not_stored(codec: &impl Codec<Sample>) {
    let (stored, refused) = (Cell::new(0), Cell::new(0));
    let config = proptest::test_runner::Config { cases: 3000, ..seeded() };
    let outcome = TestRunner::new(config).run(&samples(), |value| {
        if let Ok(bytes) = codec.encode_checked(&value, usize::MAX) {
            prop_assert_eq!(codec.decode_checked(&bytes).ok(), Some(value));
            stored.set(stored.get() + 1);
        } else {
            let read = codec.encode(&value).and_then(|bytes| codec.decode(&bytes));
            prop_assert_ne!(read.ok(), Some(value), "it was refused for nothing");
            refused.set(refused.get() + 1);
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(stored.get() > 300 && refused.get() > 300, "{stored:?} stored, {refused:?} refused");
}

#[test]
fn json() {
    assert_equal_or_not_stored(&Json);
}

#[cfg(feature = "bincode")]
#[test]
fn bincode() {
    assert_equal_or_not_stored(&cocache_redis::Bincode::new(1));
}

#[cfg(feature = "compression")]
#[test]
fn compressed() {
    assert_equal_or_not_stored(&cocache_redis::Compressed::new(Json).threshold(0));
}
