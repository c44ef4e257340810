mod document;
mod fields;
mod path;
mod shape;

use std::io;

use cocache_api::{BoxError, Codec, CodecExt, FieldDiff};
use serde::{Serialize, de::DeserializeOwned};

use self::shape::Shape;
use super::{Comparable, Unchecked};

/// Plain JSON, the default. Other languages read it, and a rolling deploy can change the type.
///
/// A value is cached only if it comes back equal. So one with a field that serde skips is not,
/// unless that field has its default. JSON also has no infinity or NaN, writes `Some(None)` and
/// `Some(())` as it writes `None`, and is read only 127 levels deep.
///
/// An entry that lacks one of the reader's fields is a miss, even where serde would fill in `None`
/// or a default. Extra fields, their order and white space do not matter.
///
/// Serde does not name the fields of a struct with a `flatten`. So a cache that any instance loads takes such
/// an entry only from the same build of the program, and loads it again after a deploy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

impl<V: Serialize + DeserializeOwned> Codec<V> for Unchecked<Json> {
    fn encode(&self, value: &V) -> Result<Vec<u8>, BoxError> {
        let mut bytes = serde_json::to_vec(value)?;
        fields::append_trailer::<V>(&Shape::of(value)?, &mut bytes);
        Ok(bytes)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
        // Serde's own message quotes the data.
        serde_json::from_slice(bytes).map_err(|error| {
            let fault = if error.is_data() { "JSON of another shape" } else { "not JSON" };
            format!("{fault}, at line {} column {}", error.line(), error.column()).into()
        })
    }

    fn encoded_size(&self, value: &V) -> usize {
        let mut counter = ByteCounter(0);
        serde_json::to_writer(&mut counter, value).map_or(0, |()| counter.0)
    }

    fn verify(&self, _: &V, bytes: &[u8]) -> Result<(), BoxError> {
        Codec::<V>::decode(self, bytes).map(drop)
    }
}

impl<V: Serialize + DeserializeOwned + Comparable> Codec<V> for Json {
    fn encode(&self, value: &V) -> Result<Vec<u8>, BoxError> {
        Unchecked(Self).encode(value)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
        Unchecked(Self).decode(bytes)
    }

    fn encoded_size(&self, value: &V) -> usize {
        Unchecked(Self).encoded_size(value)
    }

    fn verify(&self, value: &V, bytes: &[u8]) -> Result<(), BoxError> {
        self.reads_back(value, bytes)
    }

    fn encode_with_fields(&self, value: &V) -> Result<Vec<u8>, BoxError> {
        self.encode(value).map(fields::with_some_trailer)
    }

    fn decode_with_fields(&self, bytes: &[u8]) -> Result<(V, FieldDiff), BoxError> {
        let value: V = self.decode(bytes)?;
        // A string or a number has no fields.
        if !matches!(bytes.trim_ascii_start().first(), Some(b'{' | b'[')) {
            return Ok((value, FieldDiff::default()));
        }
        let diff = fields::compare(bytes, &value)?;
        Ok((value, diff))
    }
}

struct ByteCounter(usize);

impl io::Write for ByteCounter {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
