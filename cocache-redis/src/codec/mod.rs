//! From values to bytes and back.

#[cfg(feature = "bincode")]
mod bincode;
#[cfg(feature = "compression")]
mod compressed;
mod fingerprint;
mod json;
mod raw;

use cocache_api::BoxError;

#[cfg(feature = "bincode")]
pub use self::bincode::Bincode;
#[cfg(feature = "compression")]
pub use self::compressed::Compressed;
pub use self::{
    json::Json,
    raw::{RawBytes, Text},
};

/// Writes values of `V` as bytes. Any bytes will do, the missing sentinel included.
///
/// `decode` meets whatever other releases and other programs have stored. It must not panic, and
/// should fail rather than misread; a failure is a miss. Errors are logged, so keep values out of
/// them.
#[diagnostic::on_unimplemented(
    note = "the default JSON codec needs `{V}` to implement `Serialize` and `Deserialize`"
)]
pub trait Codec<V>: Send + Sync + 'static {
    /// The bytes for `value`.
    ///
    /// # Errors
    ///
    /// If the format cannot hold this value, which then is not cached.
    fn encode(&self, value: &V) -> Result<Vec<u8>, BoxError>;

    /// The value in `bytes`.
    ///
    /// # Errors
    ///
    /// If they are not exactly one value.
    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError>;

    /// Checks that `bytes`, which [`encode`](Self::encode) has just made of `value`, read back as
    /// `value`. It runs before each value is stored, and by default checks only that they decode.
    /// Override it to compare the two values, or to do nothing if the format cannot lose anything.
    ///
    /// # Errors
    ///
    /// If another instance would read something else, or nothing. The value then is not cached.
    fn verify(&self, value: &V, bytes: &[u8]) -> Result<(), BoxError> {
        let _ = value;
        self.decode(bytes).map(drop)
    }
}
