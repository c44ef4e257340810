//! An entry is a Redis string: the codec's bytes, or the sentinel if it is missing.
//!
//! A payload that is the sentinel, after any number of zero bytes, is stored with one more zero
//! byte in front. No other payload is touched.

use std::sync::Arc;

use cocache_api::{Codec, CodecExt, Error};

const ESCAPE: u8 = 0;

pub(crate) struct ValueFormat<C> {
    pub(crate) codec: Arc<C>,
    pub(crate) sentinel: Arc<[u8]>,
    pub(crate) max_size: usize,
    /// Whether it is for a cache that nobody loads.
    pub(crate) is_lenient: bool,
}

impl<C> ValueFormat<C> {
    pub(crate) fn encode<V>(&self, value: Option<&V>) -> Result<Vec<u8>, Error>
    where
        C: Codec<V>,
    {
        let Some(value) = value else { return Ok(self.sentinel.to_vec()) };
        let encode = if self.is_lenient { C::encode_lenient } else { C::encode_checked };
        let mut bytes = encode(&self.codec, value, self.max_size)?;
        if self.escapes(&bytes).is_some() {
            bytes.insert(0, ESCAPE);
        }
        Ok(bytes)
    }

    pub(crate) fn decode<V>(&self, bytes: &[u8]) -> Result<Option<V>, Error>
    where
        C: Codec<V>,
    {
        let decode = if self.is_lenient { C::decode_lenient } else { C::decode_checked };
        self.payload(bytes).map(|payload| decode(&self.codec, payload)).transpose()
    }

    /// The codec's bytes, unless the entry is missing.
    pub(crate) fn payload<'b>(&self, bytes: &'b [u8]) -> Option<&'b [u8]> {
        match self.escapes(bytes) {
            Some(0) => None,
            Some(_) => Some(&bytes[1..]),
            None => Some(bytes),
        }
    }

    /// How many escape bytes stand before the sentinel, if that is all there is.
    fn escapes(&self, bytes: &[u8]) -> Option<usize> {
        let front = bytes.strip_suffix(&*self.sentinel)?;
        front.iter().all(|byte| *byte == ESCAPE).then_some(front.len())
    }
}

impl<C> Clone for ValueFormat<C> {
    fn clone(&self) -> Self {
        Self { codec: Arc::clone(&self.codec), sentinel: Arc::clone(&self.sentinel), ..*self }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::RawBytes;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_payload_is_taken_for_missing_or_for_another(sentinel in vec(0..2_u8, 0..3), payload in vec(0..2_u8, 0..5)) {
            let format = ValueFormat { codec: Arc::new(RawBytes), sentinel: sentinel.into(), max_size: 16, is_lenient: false };
            for value in [Some(payload), None] {
                let stored = format.encode(value.as_ref()).unwrap();
                prop_assert_eq!(format.decode::<Vec<u8>>(&stored).unwrap(), value);
            }
        }
    }
}
