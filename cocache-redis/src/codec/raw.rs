use bytes::Bytes;
use cocache_api::{BoxError, Codec};

/// A `String` as its UTF-8 bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Text;

impl Codec<String> for Text {
    fn encode(&self, value: &String) -> Result<Vec<u8>, BoxError> {
        Ok(value.as_bytes().to_vec())
    }

    fn decode(&self, bytes: &[u8]) -> Result<String, BoxError> {
        Ok(str::from_utf8(bytes)?.to_owned())
    }

    fn encoded_size(&self, value: &String) -> usize {
        value.len()
    }

    fn verify(&self, _: &String, _: &[u8]) -> Result<(), BoxError> {
        Ok(())
    }
}

/// A `Vec<u8>` or a `bytes::Bytes` as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawBytes;

impl Codec<Vec<u8>> for RawBytes {
    fn encode(&self, value: &Vec<u8>) -> Result<Vec<u8>, BoxError> {
        Ok(value.clone())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        Ok(bytes.to_vec())
    }

    fn encoded_size(&self, value: &Vec<u8>) -> usize {
        value.len()
    }

    fn verify(&self, _: &Vec<u8>, _: &[u8]) -> Result<(), BoxError> {
        Ok(())
    }
}

impl Codec<Bytes> for RawBytes {
    fn encode(&self, value: &Bytes) -> Result<Vec<u8>, BoxError> {
        Ok(value.to_vec())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Bytes, BoxError> {
        Ok(Bytes::copy_from_slice(bytes))
    }

    fn encoded_size(&self, value: &Bytes) -> usize {
        value.len()
    }

    fn verify(&self, _: &Bytes, _: &[u8]) -> Result<(), BoxError> {
        Ok(())
    }
}
