use bincode::{config, error::DecodeError, serde::decode_from_slice};
use cocache_api::{BoxError, Codec, CodecExt};
use serde::{Serialize, de::DeserializeOwned};

use super::{Comparable, Unchecked};

/// Neither JSON nor UTF-8 can begin with this byte.
const MAGIC: u8 = 0xBC;

/// Bincode counts a number by its size in memory, which is at most this many times what it takes of the input.
const GROWTH: usize = 16;

/// Compact and fast, and blind to changes of the type. **Raise the schema version with every change
/// to `V`**: swapped fields or a new enum variant would otherwise be misread without an error.
/// Entries of another version are misses.
///
/// It cannot carry `flatten`, `untagged`, `tag`, `skip_serializing_if` or `serde_json::Value`: a
/// value that would not come back equal is not cached. It does not limit nesting, so use JSON
/// for recursive types.
#[derive(Clone, Copy, Debug)]
pub struct Bincode {
    schema_version: u32,
}

impl Bincode {
    /// The codec for this version of your type.
    pub const fn new(schema_version: u32) -> Self {
        Self { schema_version }
    }

    fn header(self) -> [u8; 5] {
        let [a, b, c, d] = self.schema_version.to_be_bytes();
        [MAGIC, a, b, c, d]
    }
}

/// Bincode allocates whatever a corrupt length says, up to a limit that has to be a constant. So this takes the
/// smallest of a few that any true value of this size stays under.
fn decode_bounded<V: DeserializeOwned>(body: &[u8]) -> Result<(V, usize), DecodeError> {
    const SMALL: usize = 1 << 20;
    const MEDIUM: usize = 32 << 20;
    const LARGE: usize = 512 << 20;
    let config = config::standard();
    match body.len().saturating_mul(GROWTH) {
        ..SMALL => decode_from_slice(body, config.with_limit::<SMALL>()),
        SMALL..MEDIUM => decode_from_slice(body, config.with_limit::<MEDIUM>()),
        _ => decode_from_slice(body, config.with_limit::<LARGE>()),
    }
}

impl<V: Serialize + DeserializeOwned> Codec<V> for Unchecked<Bincode> {
    fn encode(&self, value: &V) -> Result<Vec<u8>, BoxError> {
        let mut bytes = self.0.header().to_vec();
        bincode::serde::encode_into_std_write(value, &mut bytes, config::standard())?;
        Ok(bytes)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
        let Some(body) = bytes.strip_prefix(&self.0.header()) else {
            return Err(format!("not bincode of schema version {}", self.0.schema_version).into());
        };
        match decode_bounded(body) {
            Ok((value, read)) if read == body.len() => Ok(value),
            Err(DecodeError::Serde(unsupported)) => {
                Err(format!("bincode cannot carry this type: {unsupported:?}").into())
            }
            // Other messages may quote the data.
            _ => Err("bincode of another shape; did the type change without a new schema version?"
                .into()),
        }
    }

    fn encoded_size(&self, value: &V) -> usize {
        bincode::serde::encode_into_std_write(value, &mut std::io::sink(), config::standard())
            .map_or(0, |body| self.0.header().len() + body)
    }

    fn verify(&self, _: &V, bytes: &[u8]) -> Result<(), BoxError> {
        Codec::<V>::decode(self, bytes).map(drop)
    }
}

impl<V: Serialize + DeserializeOwned + Comparable> Codec<V> for Bincode {
    fn encode(&self, value: &V) -> Result<Vec<u8>, BoxError> {
        Unchecked(*self).encode(value)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
        Unchecked(*self).decode(bytes)
    }

    fn encoded_size(&self, value: &V) -> usize {
        Unchecked(*self).encoded_size(value)
    }

    fn verify(&self, value: &V, bytes: &[u8]) -> Result<(), BoxError> {
        self.reads_back(value, bytes)
    }
}
