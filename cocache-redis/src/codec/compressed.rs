use cocache_api::{BoxError, Codec, FieldDiff};

/// Neither JSON, UTF-8 nor `Bincode` begins with the first of these bytes.
const MAGIC: [u8; 4] = *b"\xC1LZ4";
/// The magic, and the length of the inner codec's bytes as a big-endian `u32`.
const HEADER: usize = MAGIC.len() + 4;
/// No LZ4 block inflates by more than this factor.
const LARGEST_RATIO: usize = 255;

/// Another codec, whose larger values are compressed with LZ4.
///
/// It reads both forms, so it can be put around a codec that is already in use. A reader without it
/// cannot: give it to every instance with a [`threshold`](Self::threshold) of `usize::MAX` first.
///
/// ```
/// use cocache_redis::{Compressed, Json, Redis};
///
/// fn compressing(redis: &Redis) -> Redis<Compressed<Json>> {
///     redis.with_codec(Compressed::new(Json).threshold(4096))
/// }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Compressed<C> {
    inner: C,
    threshold: usize,
    max_size: usize,
}

impl<C> Compressed<C> {
    /// Compresses what `inner` writes, where that saves space.
    pub const fn new(inner: C) -> Self {
        Self { inner, threshold: 1024, max_size: 16 << 20 }
    }

    /// Leaves values of fewer bytes than this uncompressed.
    ///
    /// Default: 1,024.
    pub fn threshold(self, bytes: usize) -> Self {
        Self { threshold: bytes, ..self }
    }

    /// Limits the size of a value before compression. A larger one is not compressed, and an entry that
    /// would inflate past this is refused before anything is allocated.
    ///
    /// Default: 16 MiB, like the backend's limit on what is stored.
    pub fn max_size(self, bytes: usize) -> Self {
        Self { max_size: bytes, ..self }
    }

    fn deflate(&self, plain: Vec<u8>) -> Result<Vec<u8>, BoxError> {
        // Such bytes would be taken for a compressed value, so they have to become one.
        let is_ambiguous = plain.starts_with(&MAGIC);
        if !is_ambiguous && !(self.threshold..=self.max_size).contains(&plain.len()) {
            return Ok(plain);
        }
        let block = lz4_flex::block::compress(&plain);
        if !is_ambiguous && HEADER + block.len() >= plain.len() {
            return Ok(plain);
        }
        Ok([&MAGIC[..], &u32::try_from(plain.len())?.to_be_bytes(), &block].concat())
    }

    /// The inner codec's bytes, if `bytes` are compressed.
    fn inflate(&self, bytes: &[u8]) -> Result<Option<Vec<u8>>, BoxError> {
        let Some(rest) = bytes.strip_prefix(&MAGIC) else { return Ok(None) };
        let (length, block) =
            rest.split_first_chunk().ok_or("a compressed value without a length")?;
        let length = usize::try_from(u32::from_be_bytes(*length))?;
        if length > self.max_size {
            let limit = self.max_size;
            return Err(
                format!("it would inflate to {length} bytes, and `max_size` is {limit}").into()
            );
        }
        let inflated = (length <= block.len().saturating_mul(LARGEST_RATIO))
            .then(|| lz4_flex::block::decompress(block, length).ok())
            .flatten();
        let whole = inflated.filter(|inflated| inflated.len() == length);
        Ok(Some(whole.ok_or("a compressed value is damaged")?))
    }
}

impl<V, C: Codec<V>> Codec<V> for Compressed<C> {
    fn encode(&self, value: &V) -> Result<Vec<u8>, BoxError> {
        self.deflate(self.inner.encode(value)?)
    }

    fn encode_with_fields(&self, value: &V) -> Result<Vec<u8>, BoxError> {
        self.deflate(self.inner.encode_with_fields(value)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
        self.inner.decode(self.inflate(bytes)?.as_deref().unwrap_or(bytes))
    }

    fn decode_with_fields(&self, bytes: &[u8]) -> Result<(V, FieldDiff), BoxError> {
        self.inner.decode_with_fields(self.inflate(bytes)?.as_deref().unwrap_or(bytes))
    }

    fn encoded_size(&self, value: &V) -> usize {
        self.inner.encoded_size(value)
    }

    fn size_in(&self, bytes: &[u8]) -> usize {
        let length = bytes.strip_prefix(&MAGIC).and_then(<[u8]>::first_chunk);
        length.map_or(bytes.len(), |length| u32::from_be_bytes(*length) as usize)
    }

    fn verify(&self, value: &V, bytes: &[u8]) -> Result<(), BoxError> {
        self.inner.verify(value, self.inflate(bytes)?.as_deref().unwrap_or(bytes))
    }
}
