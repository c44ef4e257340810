//! Ordinary values, which the check must let through.

use std::{
    collections::{BinaryHeap, HashMap, HashSet},
    net::IpAddr,
    time::Duration,
};

use cocache_redis::{Json, Unchecked};
use proptest::{
    collection::{hash_map, hash_set, vec},
    prelude::*,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{check, seeded};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Unit,
    Newtype(char),
    Tuple(i8, u128),
    Struct { wide: i128 },
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Profile {
    #[serde(skip)]
    scratch: u8,
    #[serde(skip_serializing, default)]
    password: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tags: Vec<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ratio: Option<f32>,
    contact: Contact,
    #[serde(flatten)]
    rest: HashMap<String, Value>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Contact {
    Phone(u64),
    Mail { address: String },
}

fn shapes() -> impl Strategy<Value = Shape> {
    prop_oneof![
        Just(Shape::Unit),
        any::<char>().prop_map(Shape::Newtype),
        any::<(i8, u128)>().prop_map(|(small, large)| Shape::Tuple(small, large)),
        any::<i128>().prop_map(|wide| Shape::Struct { wide }),
    ]
}

fn documents() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        ".{0,8}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 24, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            hash_map(".{0,3}", inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn collections_in_any_order(
        map in hash_map(any::<i32>(), hash_set(".{0,3}", 0..6), 0..6),
        set: HashSet<(u8, bool)>,
        heap: BinaryHeap<u16>,
    ) {
        check(&Unchecked(Json), &heap).unwrap();
        #[cfg(feature = "bincode")]
        check(&Unchecked(cocache_redis::Bincode::new(1)), &heap).unwrap();
        let value = (map, set);
        check(&Json, &value).unwrap();
        #[cfg(feature = "bincode")]
        check(&cocache_redis::Bincode::new(1), &value).unwrap();
    }

    #[test]
    fn finite_floats_enums_and_standard_types(
        value in (any::<(f32, Option<f64>, IpAddr, Duration, ())>(), vec(shapes(), 0..4)),
    ) {
        check(&Json, &value).unwrap();
        #[cfg(feature = "bincode")]
        check(&cocache_redis::Bincode::new(1), &value).unwrap();
    }

    #[test]
    fn json_documents(document in documents()) {
        check(&Json, &document).unwrap();
    }

    #[test]
    fn skipped_fields_at_their_defaults_and_flattened_and_untagged_ones(
        tags in vec(any::<u8>(), 0..2),
        ratio: Option<f32>,
        phone: Option<u64>,
        rest in hash_map("[A-Z]{1,3}", documents(), 0..4),
    ) {
        let contact = phone.map_or(Contact::Mail { address: "a@b".to_owned() }, Contact::Phone);
        let profile = Profile { scratch: 0, password: String::new(), tags, ratio, contact, rest };
        check(&Json, &profile).unwrap();
    }
}

#[cfg(feature = "bincode")]
#[test]
fn bincode_carries_what_json_cannot() {
    let value = (Some(f64::INFINITY), Some(None::<u8>), Some(()));
    check(&cocache_redis::Bincode::new(1), &value).unwrap();
    // A NaN equals nothing, so only the unchecked codec takes one.
    check(&cocache_redis::Bincode::new(1), &f32::NAN).unwrap_err();
    check(&Unchecked(cocache_redis::Bincode::new(1)), &f32::NAN).unwrap();
}
