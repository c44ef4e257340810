use std::sync::Arc;

use cocache_api::KeyConverter;

use super::{CacheKey, reference::KeyRef};

/// How one cache writes its keys. Users cannot name it, which seals [`AsKey`].
#[expect(missing_debug_implementations, reason = "not reachable by name")]
pub enum KeyFormat<K> {
    /// By [`CacheKey`], whose text is the same for the borrowed forms of a key. A number comes back in
    /// registers, where a whole [`KeyRef`] would go through memory and slow the hit.
    Natural {
        write: fn(&K, &mut String),
        as_number: fn(&K) -> Option<u64>,
    },
    Custom(Arc<dyn KeyConverter<K>>),
}

impl<K> Clone for KeyFormat<K> {
    fn clone(&self) -> Self {
        match self {
            &Self::Natural { write, as_number } => Self::Natural { write, as_number },
            Self::Custom(converter) => Self::Custom(Arc::clone(converter)),
        }
    }
}

/// A key of type `K`, or a borrowed form of one: `&str` for `String`, also as a part of a pair.
///
/// A borrowed key is only copied when it has to be loaded. This trait is sealed.
#[diagnostic::on_unimplemented(
    message = "this cache's keys are `{K}`, not `{Self}`",
    label = "expected `&{K}`"
)]
pub trait AsKey<K>: Sync {
    #[doc(hidden)]
    fn write(&self, format: &KeyFormat<K>, out: &mut String);

    #[doc(hidden)]
    fn key_ref(&self, format: &KeyFormat<K>) -> Option<KeyRef<'_>>;

    #[doc(hidden)]
    fn to_key(&self) -> K;
}

impl<K: Clone + Sync> AsKey<K> for K {
    #[inline]
    fn write(&self, format: &KeyFormat<K>, out: &mut String) {
        match format {
            KeyFormat::Natural { write, .. } => write(self, out),
            KeyFormat::Custom(converter) => converter.write_key(self, out),
        }
    }

    #[inline]
    fn key_ref(&self, format: &KeyFormat<K>) -> Option<KeyRef<'_>> {
        match format {
            KeyFormat::Natural { as_number, .. } => as_number(self).map(KeyRef::Number),
            KeyFormat::Custom(_) => None,
        }
    }

    fn to_key(&self) -> K {
        self.clone()
    }
}

macro_rules! borrowed_keys {
    ($(<$($Other:ident)?> $Borrowed:ty => $Owned:ty, |$key:ident| $to_key:expr;)+) => {$(
        impl<$($Other: CacheKey + Clone + Sync)?> AsKey<$Owned> for $Borrowed {
            #[inline]
            fn write(&self, format: &KeyFormat<$Owned>, out: &mut String) {
                match format {
                    KeyFormat::Natural { .. } => self.write_key(out),
                    KeyFormat::Custom(converter) => converter.write_key(&AsKey::<$Owned>::to_key(self), out),
                }
            }

            #[inline]
            fn key_ref(&self, format: &KeyFormat<$Owned>) -> Option<KeyRef<'_>> {
                self.as_key_ref().filter(|_| matches!(format, KeyFormat::Natural { .. }))
            }

            fn to_key(&self) -> $Owned {
                let $key = self;
                $to_key
            }
        }
    )+};
}

borrowed_keys! {
    <> str => String, |key| key.to_owned();
    <> &str => String, |key| (*key).to_owned();
    <> (&str, &str) => (String, String), |key| (key.0.to_owned(), key.1.to_owned());
    <B> (&str, B) => (String, B), |key| (key.0.to_owned(), key.1.clone());
    <A> (A, &str) => (A, String), |key| (key.0.clone(), key.1.to_owned());
}
