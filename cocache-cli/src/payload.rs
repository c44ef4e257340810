//! Shows a stored value without knowing its codec, by how its bytes begin.

use cocache_redis::{Codec, Compressed, RawBytes};
use serde::de::IgnoredAny;

/// The first byte of what `Bincode` writes.
const BINCODE: u8 = 0xBC;

pub struct Payload {
    pub encoding: &'static str,
    pub is_compressed: bool,
    /// The value itself if it is text, or else its bytes in hexadecimal.
    pub shown: String,
}

impl Payload {
    pub fn new(stored: &[u8]) -> Self {
        let inflated: Result<Vec<u8>, _> = Compressed::new(RawBytes).decode(stored);
        let bytes = inflated.as_deref().unwrap_or(stored);
        let hex = || bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat();
        let (encoding, shown) = match str::from_utf8(bytes) {
            Ok(text) if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
                ("json", text.to_owned())
            }
            Ok(text) => ("text", text.to_owned()),
            Err(_) if bytes[0] == BINCODE => ("bincode", hex()),
            Err(_) => ("bytes", hex()),
        };
        Self { encoding, is_compressed: bytes != stored, shown }
    }
}
