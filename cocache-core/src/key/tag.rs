use std::fmt;

use cocache_api::{Error, ErrorKind};
use ecow::EcoString;

use super::{CacheKey, first_part, with_buffer};

/// What the storage keys of tags start with. It is the default prefix for the empty name, which no
/// cache can have.
pub(crate) const TAG_PREFIX: &str = "cocache::tag:";
/// An entry with more tags than this is not cached.
pub(crate) const MAX_TAGS: usize = 1000;
const MAX_BYTES: usize = 1024;

/// Names something that entries depend on, such as one row. See [`Tags`](crate::Tags).
///
/// Its text is `kind:value`, with a `\` before each `:` and `\` in the kind. That may be any
/// Unicode, up to 1,024 bytes. A longer tag is an error from a write, and makes a read uncached.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(EcoString);

impl Tag {
    /// The tag for one `value` of a `kind`, as in `Tag::new("seller", 7)`.
    pub fn new(kind: &str, value: impl CacheKey) -> Self {
        with_buffer(|text| {
            (kind, ()).write_key(text);
            value.write_key(text);
            Self(text.as_str().into())
        })
    }

    /// Its text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Its kind.
    pub fn kind(&self) -> String {
        first_part(&self.0).collect()
    }

    /// For cocache-postgres: whether it is within the limit. No entry is cached under one that is not.
    #[doc(hidden)]
    pub fn fits(&self) -> bool {
        self.0.len() <= MAX_BYTES
    }

    pub(crate) fn from_text(text: &str) -> Self {
        Self(text.into())
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let length = self.0.len();
        if !self.fits() {
            let cause = format!("a tag has {length} bytes, and the limit is {MAX_BYTES}");
            return Err(Error::new(ErrorKind::TooLarge, cause));
        }
        Ok(())
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tag").field(&self.as_str()).finish()
    }
}
