//! What a key in Redis can hold.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cocache_api::{Codec, Metadata, Token};
use cocache_redis::{Bincode, Compressed, Json, RawBytes, Text};
use cocache_tower::CachedResponse;
use serde::{Deserialize, Serialize};

use crate::format::{record, value::ValueFormat};

const MAX_SIZE: usize = 16 << 20;

/// Has each shape that the check of fields treats in a way of its own.
#[derive(PartialEq, Serialize, Deserialize)]
struct Document {
    id: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(default)]
    children: Vec<Self>,
    #[serde(flatten)]
    more: BTreeMap<String, serde_json::Value>,
}

/// Bincode carries no `flatten`, and no recursive type.
type Row = (u64, String, Vec<Option<i128>>, BTreeMap<u8, String>);

pub(crate) fn entry(bytes: &[u8]) -> bool {
    reads_back::<String>(Text, bytes);
    reads_back::<Vec<u8>>(Compressed::new(RawBytes).threshold(0), bytes);
    reads_back::<Document>(Compressed::new(Json), bytes)
        | reads_back::<CachedResponse>(Json, bytes)
        | reads_back::<Row>(Bincode::new(0), bytes)
}

pub(crate) fn value_format<C>(codec: C) -> ValueFormat<C> {
    let (codec, sentinel) = (Arc::new(codec), b"_nil_"[..].into());
    ValueFormat { codec, sentinel, max_size: MAX_SIZE, is_lenient: false }
}

fn reads_back<V: PartialEq>(codec: impl Codec<V>, bytes: &[u8]) -> bool {
    let format = value_format(codec);
    let lenient = ValueFormat { is_lenient: true, ..format.clone() };
    let read_leniently = lenient.decode::<V>(bytes);
    let Ok(value) = format.decode::<V>(bytes) else { return false };
    assert!(read_leniently.is_ok_and(|lenient| lenient == value));
    for stored in [&format, &lenient].into_iter().flat_map(|it| it.encode(value.as_ref())) {
        assert!(format.decode::<V>(&stored).is_ok_and(|again| again == value));
    }
    true
}

pub(crate) fn record(bytes: &[u8]) -> bool {
    let own = Arc::from("own");
    let Some(read) = record::decode_conditions(bytes, &own) else { return false };
    let mut metadata = Metadata::new("1".parse::<Token>().expect("it is hexadecimal"));
    (metadata.tags, metadata.dependencies) = (read.tags, read.dependencies);
    let stored = record::encode_conditions(&metadata, &own);
    let again = record::decode_conditions(stored.as_bytes(), &own).expect("we have written it");
    assert_eq!(again.tags, metadata.tags);
    // Only a damaged record names one key twice.
    let keys = |all: &[cocache_api::Dependency]| -> BTreeSet<_> {
        all.iter().map(|it| [&it.store, &it.prefix, &it.key].map(Arc::clone)).collect()
    };
    assert_eq!(keys(&again.dependencies), keys(&metadata.dependencies));
    true
}
