//! From the keys that users have to the text that stores see.

mod buffer;
mod encode;
mod kind;
mod lookup;
mod reference;
mod space;
mod tag;

use std::fmt::{Display, Write};

use cocache_api::KeyConverter;

#[cfg(feature = "macros")]
pub use self::encode::write_part;
pub(crate) use self::{
    buffer::with_buffer,
    encode::first_part,
    lookup::KeyFormat,
    space::{KeySpace, MAX_KEY_BYTES, PerKey, StorageKey, Target},
    tag::{MAX_TAGS, TAG_PREFIX},
};
pub use self::{
    encode::CacheKey,
    kind::{TagKind, TenantTagKind},
    lookup::AsKey,
    reference::KeyRef,
    tag::Tag,
};

/// Converts any key through its `Display`, for [`builder_with_keys`](crate::CoherentCache::builder_with_keys).
/// Different keys must display differently.
#[derive(Clone, Copy, Debug, Default)]
pub struct DisplayKeys;

impl<K: Display> KeyConverter<K> for DisplayKeys {
    fn write_key(&self, key: &K, out: &mut String) {
        // A key that is cut short could be taken for another, so this fails as `to_string` does.
        write!(out, "{key}").expect("a Display implementation returned an error unexpectedly");
    }
}
