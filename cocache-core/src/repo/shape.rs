//! What generated code finds out about keys from their types alone.

use std::{borrow::Cow, marker::PhantomData, sync::Arc};

use cocache_api::KeyLayout;

use crate::CacheKey;

/// Makes a type that is no key an error at the expression.
#[inline]
pub fn part<K: CacheKey + ?Sized>(part: &K) -> &K {
    part
}

/// Has `check` compiled.
#[inline]
pub fn never(_check: impl FnOnce()) {}

pub fn imagine<T>() -> T {
    unreachable!("only named in closures that are never called")
}

pub fn imagine_item<I: Iterator>(_: I) -> I::Item {
    imagine()
}

/// The type of a part of a key. `peel` takes off what makes no difference to its text: the inherent
/// methods apply where they can, and the trait's everywhere else.
pub struct Shape<T: ?Sized>(PhantomData<T>);

impl<T: ?Sized> Shape<T> {
    pub const NEW: Self = Self(PhantomData);

    pub fn of(_: &T) -> Self {
        Self::NEW
    }

    /// The type of what `make` would return. It is never called.
    pub fn returned_by(_make: impl FnOnce() -> Self) -> Self {
        Self::NEW
    }
}

impl<T> Shape<T> {
    #[must_use]
    pub fn sized(self) -> Self {
        self
    }
}

impl<T: CacheKey> Shape<T> {
    pub fn layout(self) -> KeyLayout {
        T::layout()
    }
}

/// Takes a function from which the types of a value and of its first field are inferred. That field
/// is all of the value if it is as large.
pub const fn is_newtype<Whole, Field>(_: fn() -> (Shape<Whole>, Shape<Field>)) -> bool {
    size_of::<Whole>() == size_of::<Field>()
}

macro_rules! peel {
    ($(<$($T:ident)?> $Outer:ty => $Inner:ty;)+) => {$(
        impl<$($T: ?Sized)?> Shape<$Outer> {
            #[must_use]
            pub fn peel(self) -> Shape<$Inner> {
                Shape::NEW
            }
        }
    )+};
}

peel! {
    <T> &T => T;
    <T> &mut T => T;
    <T> Box<T> => T;
    <T> Arc<T> => T;
    <> String => str;
}

impl<T: ToOwned + ?Sized> Shape<Cow<'_, T>> {
    #[must_use]
    pub fn peel(self) -> Shape<T> {
        Shape::NEW
    }
}

pub trait Peel: Sized {
    #[must_use]
    fn peel(self) -> Self {
        self
    }

    /// A first field that has no size is also the last one.
    fn sized(self) -> Shape<()> {
        Shape::NEW
    }

    fn layout(self) -> KeyLayout {
        KeyLayout::default()
    }
}

impl<T: ?Sized> Peel for Shape<T> {}

#[diagnostic::on_unimplemented(
    message = "this part of the key is `{Self}`, but the first read of these entries has `{Read}` in its place",
    label = "write an expression of type `{Read}`",
    note = "keys of another kind need a family: `key = (\"email\", email)`"
)]
pub trait SameKey<Read: ?Sized> {}

impl<T: ?Sized> SameKey<T> for T {}

/// Takes both as one value, or the compiler would infer the second from the first.
pub fn same<T: SameKey<Read> + ?Sized, Read: ?Sized>(_: (Shape<T>, Shape<Read>)) {}

#[diagnostic::on_unimplemented(
    message = "this is `{Self}`, but the kind of tag is declared with `{Declared}` in its place",
    label = "write an expression of type `{Declared}`"
)]
pub trait AsDeclared<Declared: ?Sized> {}

impl<T: ?Sized> AsDeclared<T> for T {}

pub fn as_declared<T: AsDeclared<D> + ?Sized, D: ?Sized>(_: (Shape<T>, Shape<D>)) {}

#[diagnostic::on_unimplemented(
    message = "a key that begins with `{Self}` could be taken for one of this trait's keys that have a family",
    label = "give this key a family too: `key = (\"id\", id)`"
)]
pub trait NotText {}

macro_rules! not_text {
    ($($Type:ty),+) => { $(#[diagnostic::do_not_recommend] impl NotText for $Type {})+ };
}

not_text!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
#[cfg(feature = "uuid")]
not_text!(uuid::Uuid);

pub fn not_text<T: NotText + ?Sized>(_: Shape<T>) {}
