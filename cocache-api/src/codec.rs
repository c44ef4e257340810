//! From values to bytes and back.

use std::any::type_name;

use crate::{BoxError, Error, ErrorKind};

/// Writes values of `V` as bytes. Any bytes will do, the missing sentinel included.
///
/// `decode` meets whatever other releases and other programs have stored. It must not panic, and
/// should fail rather than misread; a failure is a miss. Errors are logged, so keep values out of
/// them.
#[diagnostic::on_unimplemented(
    note = "the default JSON codec needs `#[derive(PartialEq, Serialize, Deserialize)]` on `{V}`"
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
    /// `value`. It runs before each value is stored.
    ///
    /// Call [`reads_back`](CodecExt::reads_back), or return `Ok(())` if the format cannot lose
    /// anything.
    ///
    /// # Errors
    ///
    /// If another instance would read something else, or nothing. The value then is not cached.
    fn verify(&self, value: &V, bytes: &[u8]) -> Result<(), BoxError>;

    /// How many bytes `value` takes before any compression, which a cache takes for the size of its
    /// local copy. Override it if that can be told without encoding.
    fn encoded_size(&self, value: &V) -> usize {
        self.encode(value).map_or(0, |bytes| bytes.len())
    }

    /// The [`encoded_size`](Self::encoded_size) of the value in `bytes`. Override it in a codec that
    /// compresses.
    fn size_in(&self, bytes: &[u8]) -> usize {
        bytes.len()
    }

    /// [`decode`](Self::decode) that also says whether the writer's type had the same fields as `V`.
    ///
    /// Override it if `decode` makes up a field that is absent, or ignores one that it does not
    /// know, as serde does in formats that name their fields.
    ///
    /// # Errors
    ///
    /// As for `decode`.
    fn decode_with_fields(&self, bytes: &[u8]) -> Result<(V, FieldDiff), BoxError> {
        Ok((self.decode(bytes)?, FieldDiff::default()))
    }

    /// [`encode`](Self::encode) for a cache that nobody loads, which serves an entry that only
    /// [may lack](FieldDiff::may_have_missing) a field. Override it if a few more bytes spare a later reader that doubt.
    ///
    /// # Errors
    ///
    /// As for `encode`.
    fn encode_with_fields(&self, value: &V) -> Result<Vec<u8>, BoxError> {
        self.encode(value)
    }
}

/// How stored bytes differ from what the reader's type would write. The default is no difference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FieldDiff {
    /// The reader has a field that the writer lacked, so the decoded value has a made-up part.
    pub has_missing: bool,
    /// The reader leaves out a field, or may do so, and the entry does not say whether its writer knew
    /// that field. If it did not, the decoded value has a made-up part.
    pub may_have_missing: bool,
    /// The writer had a field that the reader lacks, so the decoded value has lost a part.
    pub has_unknown: bool,
}

/// The checks around a [`Codec`]. A store that encodes values calls these, and not the codec itself.
pub trait CodecExt<V>: Codec<V> {
    /// The usual [`verify`](Codec::verify): decodes `bytes`, and compares the result with `value`.
    ///
    /// Nothing but `==` can tell that a value came back whole, since serde hides a skipped field
    /// from every format.
    ///
    /// # Errors
    ///
    /// If they do not decode, or decode to another value.
    fn reads_back(&self, value: &V, bytes: &[u8]) -> Result<(), BoxError>
    where
        V: PartialEq,
    {
        if self.decode(bytes)? == *value {
            return Ok(());
        }
        Err("it decodes to another value; look for a field with `#[serde(skip)]`, \
             `skip_serializing` or a `serialize_with` that masks it, `untagged` variants of one \
             shape, a float that is not finite, or a `Some` around something written as null"
            .into())
    }

    /// The bytes to store for `value`.
    ///
    /// # Errors
    ///
    /// [`TooLarge`](ErrorKind::TooLarge) past `max_size` bytes, and
    /// [`Unencodable`](ErrorKind::Unencodable) if the value would not read back.
    fn encode_checked(&self, value: &V, max_size: usize) -> Result<Vec<u8>, Error> {
        check_encoded(self, value, self.encode(value), max_size)
    }

    /// [`encode_checked`](Self::encode_checked) for a [lenient](crate::DistributedCache::lenient) store.
    ///
    /// # Errors
    ///
    /// The same.
    fn encode_lenient(&self, value: &V, max_size: usize) -> Result<Vec<u8>, Error> {
        check_encoded(self, value, self.encode_with_fields(value), max_size)
    }

    /// The value of a stored entry.
    ///
    /// # Errors
    ///
    /// [`Undecodable`](ErrorKind::Undecodable), which a cache takes for a miss, if the bytes do not
    /// decode, or lack or may lack one of the fields of `V`.
    fn decode_checked(&self, bytes: &[u8]) -> Result<V, Error> {
        decode_unless(self, bytes, |diff| diff.has_missing || diff.may_have_missing)
    }

    /// [`decode_checked`](Self::decode_checked) for a [lenient](crate::DistributedCache::lenient)
    /// store.
    ///
    /// # Errors
    ///
    /// The same, unless the bytes only [may lack](FieldDiff::may_have_missing) a field.
    fn decode_lenient(&self, bytes: &[u8]) -> Result<V, Error> {
        decode_unless(self, bytes, |diff| diff.has_missing)
    }
}

impl<V, C: Codec<V> + ?Sized> CodecExt<V> for C {}

fn check_encoded<V>(
    codec: &(impl Codec<V> + ?Sized),
    value: &V,
    encoded: Result<Vec<u8>, BoxError>,
    max_size: usize,
) -> Result<Vec<u8>, Error> {
    let unencodable = |fault: &str, cause: BoxError| {
        Error::new(ErrorKind::Unencodable, format!("a `{}` {fault}: {cause}", type_name::<V>()))
    };
    let bytes = encoded.map_err(|cause| unencodable("cannot be written", cause))?;
    if bytes.len() > max_size {
        let size = bytes.len();
        let cause = format!(
            "the encoded value has {size} bytes, and the limit is {max_size}: cache less, or raise it, on Redis with `with_max_value_size`"
        );
        return Err(Error::new(ErrorKind::TooLarge, cause));
    }
    codec.verify(value, &bytes).map_err(|cause| unencodable("would not read back", cause))?;
    Ok(bytes)
}

fn decode_unless<V>(
    codec: &(impl Codec<V> + ?Sized),
    bytes: &[u8],
    lacks_a_field: fn(FieldDiff) -> bool,
) -> Result<V, Error> {
    let (value, diff) = codec.decode_with_fields(bytes).map_err(Error::undecodable)?;
    if lacks_a_field(diff) {
        let cause = format!("it lacks a field that `{}` has", type_name::<V>());
        return Err(Error::undecodable(cause));
    }
    Ok(value)
}
