//! An entry is a Redis string: the codec's bytes, or the sentinel if it is missing.
//!
//! A payload that is the sentinel, after any number of zero bytes, is stored with one more zero
//! byte in front. No other payload is touched.

use std::sync::Arc;

use cocache_api::{Error, ErrorKind};

use crate::Codec;

const ESCAPE: u8 = 0;

pub(crate) struct ValueFormat<C> {
    pub(crate) codec: Arc<C>,
    pub(crate) sentinel: Arc<[u8]>,
    pub(crate) max_size: usize,
}

impl<C> ValueFormat<C> {
    pub(crate) fn encode<V>(&self, value: Option<&V>) -> Result<Vec<u8>, Error>
    where
        C: Codec<V>,
    {
        let Some(value) = value else { return Ok(self.sentinel.to_vec()) };
        let mut bytes =
            self.codec.encode(value).map_err(|cause| Error::new(ErrorKind::Unencodable, cause))?;
        if bytes.len() > self.max_size {
            let cause = format!(
                "the encoded value has {} bytes, and `max_value_size` is {}",
                bytes.len(),
                self.max_size
            );
            return Err(Error::new(ErrorKind::TooLarge, cause));
        }
        self.codec.verify(value, &bytes).map_err(|cause| {
            Error::new(ErrorKind::Unencodable, format!("it would not read back: {cause}"))
        })?;
        if self.escapes(&bytes).is_some() {
            bytes.insert(0, ESCAPE);
        }
        Ok(bytes)
    }

    pub(crate) fn decode<V>(&self, bytes: &[u8]) -> Result<Option<V>, Error>
    where
        C: Codec<V>,
    {
        let payload = match self.escapes(bytes) {
            Some(0) => return Ok(None),
            Some(_) => &bytes[1..],
            None => bytes,
        };
        self.codec.decode(payload).map(Some).map_err(Error::undecodable)
    }

    /// How many escape bytes stand before the sentinel, if that is all there is.
    fn escapes(&self, bytes: &[u8]) -> Option<usize> {
        let front = bytes.strip_suffix(&*self.sentinel)?;
        front.iter().all(|byte| *byte == ESCAPE).then_some(front.len())
    }
}

impl<C> Clone for ValueFormat<C> {
    fn clone(&self) -> Self {
        Self {
            codec: Arc::clone(&self.codec),
            sentinel: Arc::clone(&self.sentinel),
            max_size: self.max_size,
        }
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
            let format = ValueFormat { codec: Arc::new(RawBytes), sentinel: sentinel.into(), max_size: 16 };
            for value in [Some(payload), None] {
                let stored = format.encode(value.as_ref()).unwrap();
                prop_assert_eq!(format.decode::<Vec<u8>>(&stored).unwrap(), value);
            }
        }
    }
}
