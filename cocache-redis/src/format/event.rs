//! An eviction is `key@@publisher` on the cache's own channel. A clear is `name@@publisher` on
//! [`CLEAR_CHANNEL`].

use cocache_api::ClientId;

pub(crate) const CLEAR_CHANNEL: &str = "cocache:clear";

pub(crate) fn encode(subject: &str, publisher: &ClientId) -> String {
    [subject, "@@", publisher.as_str()].concat()
}

/// Splits at the last `@@`, because a key may hold any text and a client id may not.
pub(crate) fn decode(body: &[u8]) -> Option<(&str, ClientId)> {
    let (subject, publisher) = str::from_utf8(body).ok()?.rsplit_once("@@")?;
    Some((subject, ClientId::new(publisher).ok()?))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_key_and_any_accepted_id_round_trip(key in "[@a:\\n\u{e9}]{0,8}", id in "[@ab]{0,4}") {
            if let Ok(id) = ClientId::new(&id) {
                let body = encode(&key, &id);
                prop_assert_eq!(decode(body.as_bytes()), Some((&*key, id)));
            }
        }

        #[test]
        fn whatever_decodes_encodes_to_the_same_bytes(body in prop::collection::vec(prop::sample::select(&b"@@a\xff"[..]), 0..8)) {
            if let Some((key, id)) = decode(&body) {
                prop_assert_eq!(encode(key, &id).into_bytes(), body);
            }
        }
    }
}
