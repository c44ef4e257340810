//! What the checks of a codec need of a value, and the way to go without them.

/// `PartialEq`, under a name whose absence the compiler explains.
#[diagnostic::on_unimplemented(
    message = "`{Self}` needs `PartialEq` to be cached in Redis",
    label = "add `#[derive(PartialEq)]` to this value's type",
    note = "a value is stored only if it comes back equal from its codec",
    note = "for a type that cannot have it, use `redis.with_codec(Unchecked(Json))`"
)]
pub trait Comparable: PartialEq {}

#[diagnostic::do_not_recommend]
impl<V: PartialEq> Comparable for V {}

/// [`Json`](super::Json) or `Bincode` without their checks, for a type that cannot have `PartialEq`.
///
/// A value is stored if it decodes at all, and an entry that lacks a field is served. So **other
/// instances may read another value than was loaded**, if serde skips or fills in any part of it.
///
/// ```
/// use cocache_redis::{Json, Redis, Unchecked};
///
/// fn unchecked(redis: &Redis) -> Redis<Unchecked<Json>> {
///     redis.with_codec(Unchecked(Json))
/// }
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Unchecked<C>(pub C);
