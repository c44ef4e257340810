use cocache_api::BoxError;
use serde::{Serialize, de::DeserializeOwned};

use super::Codec;

/// Plain JSON, the default. It survives added fields in a rolling deploy, and other languages read
/// it.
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
}
