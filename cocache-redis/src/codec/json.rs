use cocache_api::BoxError;
use serde::{Serialize, de::DeserializeOwned};

use super::{Codec, fingerprint::Fingerprinter};

/// Plain JSON, the default. It survives added fields in a rolling deploy, and other languages read
/// it.
///
/// A value that would not read back the same is not cached. JSON has no infinity or NaN, writes
/// `Some(None)` and `Some(())` as it writes `None`, and is read only 127 levels deep. The check
/// compares what `Serialize` shows of the value before and after. So it does not see a field that
/// is never serialized, or which of two untagged variants with the same content was meant.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

impl<V: Serialize + DeserializeOwned> Codec<V> for Json {
    fn encode(&self, value: &V) -> Result<Vec<u8>, BoxError> {
        Ok(serde_json::to_vec(value)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
        // Serde's own message quotes the data.
        serde_json::from_slice(bytes).map_err(|error| {
            let fault = if error.is_data() { "JSON of another shape" } else { "not JSON" };
            format!("{fault}, at line {} column {}", error.line(), error.column()).into()
        })
    }

    fn verify(&self, value: &V, bytes: &[u8]) -> Result<(), BoxError> {
        Fingerprinter { human_readable: true }.require_same(value, &self.decode(bytes)?)
    }
}
