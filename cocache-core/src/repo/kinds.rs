//! What generated code does with a declared kind of tag. The macro cannot see which of the two it is.

use std::sync::Arc;

use super::{Shape, imagine};
use crate::{CacheKey, Tag, TagKind, TenantTagKind};

pub trait Kind {
    type Value;

    /// How many parts follow the kind's name.
    const PARTS: usize;

    fn tag(&self, tenant: &impl CacheKey, value: &impl CacheKey) -> Tag;

    fn imagine_value(&self) -> Self::Value {
        imagine()
    }
}

impl<T: CacheKey> Kind for TagKind<T> {
    type Value = T;
    const PARTS: usize = T::TUPLE_LENGTH;

    fn tag(&self, _: &impl CacheKey, value: &impl CacheKey) -> Tag {
        Tag::new(self.name(), value)
    }
}

impl<Tenant: CacheKey, T: CacheKey> Kind for TenantTagKind<Tenant, T> {
    type Value = T;
    const PARTS: usize = 1 + T::TUPLE_LENGTH;

    fn tag(&self, tenant: &impl CacheKey, value: &impl CacheKey) -> Tag {
        Self::tag(self, tenant, value)
    }
}

pub const fn parts_of<K: Kind>(_: &K) -> usize {
    K::PARTS
}

/// Stands for the tenant of a repository that has none.
pub struct NoTenant;

#[diagnostic::on_unimplemented(
    message = "this is a `{Self}`, but the repository's tenant is `{Given}`",
    label = "give `#[cocache]` a `tenant = ...` of that type, or declare a `TagKind`, which all tenants share"
)]
pub trait Suits<Given: ?Sized> {}

impl<T, Given: ?Sized> Suits<Given> for TagKind<T> {}

#[diagnostic::do_not_recommend]
impl<Tenant, T> Suits<Tenant> for TenantTagKind<Tenant, T> {}

macro_rules! text_tenants {
    ($($Text:ty),+) => {
        $(#[diagnostic::do_not_recommend] impl<T> Suits<str> for TenantTagKind<$Text, T> {})+
    };
}

text_tenants!(String, Box<str>, Arc<str>);

/// Takes both as one value, or the compiler would infer the second from the first.
pub fn suits<K: Suits<Given>, Given: ?Sized>(_: (&K, Shape<Given>)) {}

/// The tenant in the text of a key.
pub struct FirstPart<'a>(pub &'a str);

impl CacheKey for FirstPart<'_> {
    fn write_key(&self, out: &mut String) {
        out.extend(crate::key::first_part(self.0));
    }
}
