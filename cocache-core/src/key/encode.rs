use std::{any::type_name, borrow::Cow, cell::RefCell, collections::BTreeSet, sync::Arc};

use cocache_api::KeyLayout;

use super::reference::KeyRef;

/// A type that can be a key. Its text follows the cache's prefix in the storage key.
///
/// | type | text |
/// | --- | --- |
/// | strings, `char` | as they are |
/// | integers, `bool`, `Uuid` (feature `uuid`) | as they display |
/// | `()` | nothing |
/// | `Option` | `-`, or `+` and the value |
/// | tuples | the parts joined by `:`, with a `\` before each `:` and `\` inside a part |
///
/// Equal keys must give equal text and different keys different text, on every instance and in
/// every release of the application. For a type of your own, derive it. A newtype then has the text
/// of its field, a struct that of the tuple of its fields, and a variant that of a tuple which starts
/// with its name. So reordering fields or renaming a variant changes the keys. `build` refuses a
/// cache whose key has its named fields in another order than the store has from an earlier release.
///
/// ```
/// # #[cfg(feature = "macros")] {
/// #[derive(Clone, cocache_core::CacheKey)]
/// struct OrderKey { shop: String, number: u64 }
/// # }
/// ```
///
/// For a foreign type, see [`builder_with_keys`](crate::CoherentCache::builder_with_keys).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a cache key",
    label = "not a `CacheKey`",
    note = "use an integer, a string or a tuple of keys, or derive `cocache_core::CacheKey` for your type",
    note = "in `#[cache]`, leave an argument that is no part of the key out with `skip(name)`",
    note = "`Uuid` needs the `uuid` feature of cocache-core"
)]
pub trait CacheKey {
    /// The length of a tuple, and 1 for any other type.
    #[doc(hidden)]
    const TUPLE_LENGTH: usize = 1;

    /// Appends this key's text to `out`.
    fn write_key(&self, out: &mut String);

    /// The key, if it can be looked up without writing its text.
    #[doc(hidden)]
    #[inline]
    fn as_key_ref(&self) -> Option<KeyRef<'_>> {
        None
    }

    /// What the text of every key is made of. Tools use it to refuse a key that could never be one,
    /// and `build` to refuse a release that has reordered its parts. By default, nothing is known.
    fn layout() -> KeyLayout {
        KeyLayout::default()
    }
}

/// Implements the trait for each of the types with one body. Their text has no `:`.
macro_rules! keys {
    ($($type:ty),+ => |$key:pat_param, $out:pat_param| $write:expr, $number:expr) => {$(
        impl CacheKey for $type {
            #[inline]
            fn write_key(&self, out: &mut String) {
                let ($key, $out) = (self, out);
                $write;
            }

            #[inline]
            fn as_key_ref(&self) -> Option<KeyRef<'_>> {
                $number(*self).map(KeyRef::Number)
            }

            fn layout() -> KeyLayout {
                KeyLayout::with_parts(1)
            }
        }
    )+};
}

keys!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize => |key, out| out.push_str(itoa::Buffer::new().format(*key)), as_number);
keys!(bool => |key, out| out.push_str(if *key { "true" } else { "false" }), |_| None);
#[cfg(feature = "uuid")]
keys!(uuid::Uuid => |key, out| out.push_str(key.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer())), |_| None);

#[inline]
fn as_number(integer: impl TryInto<u64>) -> Option<u64> {
    integer.try_into().ok()
}

macro_rules! text_keys {
    ($($type:ty),+) => {$(
        impl CacheKey for $type {
            #[inline]
            fn write_key(&self, out: &mut String) {
                out.push_str(self);
            }

            #[inline]
            fn as_key_ref(&self) -> Option<KeyRef<'_>> {
                Some(KeyRef::of_text(self))
            }
        }
    )+};
}

text_keys!(str, String, Cow<'_, str>);

impl CacheKey for char {
    fn write_key(&self, out: &mut String) {
        out.push(*self);
    }
}

impl CacheKey for () {
    const TUPLE_LENGTH: usize = 0;

    fn write_key(&self, _: &mut String) {}

    fn layout() -> KeyLayout {
        KeyLayout::with_parts(0)
    }
}

macro_rules! pointer_keys {
    ($($pointer:ty),+) => {$(
        #[diagnostic::do_not_recommend]
        impl<K: CacheKey + ?Sized> CacheKey for $pointer {
            #[inline]
            fn write_key(&self, out: &mut String) {
                K::write_key(self, out);
            }

            #[inline]
            fn as_key_ref(&self) -> Option<KeyRef<'_>> {
                K::as_key_ref(self)
            }

            fn layout() -> KeyLayout {
                layout_behind_pointer::<K>()
            }
        }
    )+};
}

/// A key can contain itself behind a pointer, where nothing more is known of it.
fn layout_behind_pointer<K: CacheKey + ?Sized>() -> KeyLayout {
    thread_local!(static ENTERED: RefCell<BTreeSet<&'static str>> = RefCell::default());
    if !ENTERED.with_borrow_mut(|entered| entered.insert(type_name::<K>())) {
        return KeyLayout::default();
    }
    let layout = K::layout();
    ENTERED.with_borrow_mut(|entered| entered.remove(type_name::<K>()));
    layout
}

pointer_keys!(&K, Box<K>, Arc<K>);

impl<K: CacheKey> CacheKey for Option<K> {
    fn write_key(&self, out: &mut String) {
        out.push(if self.is_some() { '+' } else { '-' });
        if let Some(key) = self {
            key.write_key(out);
        }
    }

    fn layout() -> KeyLayout {
        K::layout().names_only()
    }
}

macro_rules! tuple_keys {
    ($(($($Part:ident $position:tt),+))+) => {$(
        impl<A: CacheKey, $($Part: CacheKey),+> CacheKey for (A, $($Part),+) {
            const TUPLE_LENGTH: usize = 1 + [$($position),+].len();

            #[inline]
            fn write_key(&self, out: &mut String) {
                write_part(&self.0, out);
                $(
                    out.push(':');
                    write_part(&self.$position, out);
                )+
            }

            fn layout() -> KeyLayout {
                KeyLayout::tuple(&[], [A::layout(), $($Part::layout()),+])
            }
        }
    )+};
}

tuple_keys! {
    (B 1)
    (B 1, C 2)
    (B 1, C 2, D 3)
    (B 1, C 2, D 3, E 4)
    (B 1, C 2, D 3, E 4, F 5)
    (B 1, C 2, D 3, E 4, F 5, G 6)
    (B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

/// Appends one of several parts of a key, with its separators escaped.
#[inline]
pub fn write_part(part: &impl CacheKey, out: &mut String) {
    let start = out.len();
    part.write_key(out);
    if out.as_bytes()[start..].iter().any(|byte| matches!(byte, b':' | b'\\')) {
        escape_from(start, out);
    }
}

/// The first of the parts that [`write_part`] has written, without its escapes.
pub(crate) fn first_part(text: &str) -> impl Iterator<Item = char> {
    let mut rest = text.chars();
    std::iter::from_fn(move || match rest.next()? {
        ':' => None,
        '\\' => rest.next(),
        character => Some(character),
    })
}

/// Appends the escaped text and then removes the plain one, which needs no second buffer.
fn escape_from(start: usize, out: &mut String) {
    let end = out.len();
    let mut at = start;
    while let Some(character) = out[at..end].chars().next() {
        if matches!(character, ':' | '\\') {
            out.push('\\');
        }
        out.push(character);
        at += character.len_utf8();
    }
    out.drain(start..end);
}
