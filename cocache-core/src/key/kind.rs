//! Kinds of tag that are declared once, with their types.

use std::{fmt, marker::PhantomData};

use super::{AsKey, CacheKey, KeyFormat, Tag};

/// A kind of [`Tag`] whose values are `T`s, and which all tenants share.
///
/// Declare it once, and use it in every crate. A read and a write then cannot differ in its name or its type.
///
/// ```
/// use cocache_core::{Tag, TagKind};
///
/// const PRODUCT: TagKind<u64> = TagKind::new("product");
/// assert_eq!(PRODUCT.of(&7), Tag::new("product", 7));
/// ```
///
/// In `#[cache]`, write `tag = (PRODUCT, id)`.
pub struct TagKind<T> {
    name: &'static str,
    value: PhantomData<fn(T)>,
}

impl<T: CacheKey> TagKind<T> {
    /// The kind that is stored under `name`.
    pub const fn new(name: &'static str) -> Self {
        Self { name, value: PhantomData }
    }

    /// What [`Tags::clear`](crate::Tags::clear) and the follower's rules call it.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// The tag for one value.
    pub fn of(&self, value: &(impl AsKey<T> + ?Sized)) -> Tag {
        Tag::new(self.name, text_of(value))
    }
}

/// A kind of [`Tag`] of which each `Tenant` has its own, with values of the type `T`.
///
/// Evicting one reaches no other tenant's entries. So use it only for rows that belong to one tenant. A row
/// that several can show, such as a product of a common catalogue, needs a [`TagKind`].
///
/// ```
/// use cocache_core::{Tag, TenantTagKind};
///
/// const TICKET: TenantTagKind<String, u64> = TenantTagKind::new("ticket");
/// assert_eq!(TICKET.of("acme", &7), Tag::new("ticket", ("acme", 7)));
/// ```
///
/// In `#[cache]`, write `tag = (TICKET, id)`. The tenant is the repository's.
pub struct TenantTagKind<Tenant, T>(TagKind<(Tenant, T)>);

impl<Tenant: CacheKey, T: CacheKey> TenantTagKind<Tenant, T> {
    /// The kind that is stored under `name`.
    pub const fn new(name: &'static str) -> Self {
        Self(TagKind::new(name))
    }

    /// What [`Tags::clear`](crate::Tags::clear) and the follower's rules call it.
    pub const fn name(&self) -> &'static str {
        self.0.name
    }

    /// The tag for one value of one tenant.
    pub fn of(
        &self,
        tenant: &(impl AsKey<Tenant> + ?Sized),
        value: &(impl AsKey<T> + ?Sized),
    ) -> Tag {
        self.tag(&text_of(tenant), &text_of(value))
    }

    /// The tenant stands before the value's parts, as one more of them.
    pub(crate) fn tag(&self, tenant: &impl CacheKey, value: &impl CacheKey) -> Tag {
        match T::TUPLE_LENGTH {
            0 => Tag::new(self.0.name, tenant),
            1 => Tag::new(self.0.name, (tenant, value)),
            _ => Tag::new(self.0.name, Joined((tenant, ()), value)),
        }
    }
}

/// Two texts, one after the other.
struct Joined<A, B>(A, B);

impl<A: CacheKey, B: CacheKey> CacheKey for Joined<A, B> {
    fn write_key(&self, out: &mut String) {
        self.0.write_key(out);
        self.1.write_key(out);
    }
}

fn text_of<K: CacheKey>(key: &(impl AsKey<K> + ?Sized)) -> String {
    let mut text = String::new();
    key.write(&KeyFormat::Natural { write: K::write_key, as_number: |_| None }, &mut text);
    text
}

impl<T> Clone for TagKind<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for TagKind<T> {}

impl<Tenant, T> Clone for TenantTagKind<Tenant, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Tenant, T> Copy for TenantTagKind<Tenant, T> {}

impl<T> fmt::Debug for TagKind<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TagKind").field(&self.name).finish()
    }
}

impl<Tenant, T> fmt::Debug for TenantTagKind<Tenant, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TenantTagKind").field(&self.0.name).finish()
    }
}
