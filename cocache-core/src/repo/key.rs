use crate::{
    AsKey, CacheKey,
    key::{KeyFormat, KeyRef},
};

/// The key type of the cache behind a `#[cocache]` trait, whose methods may have keys of several
/// shapes. Pass that cache any [`CacheKey`], written as in the attribute: `&7`, `&("email", email)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RepoKey(String);

impl RepoKey {
    /// The key's text, as it follows the prefix in the storage key.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn write_text(&self, out: &mut String) {
        out.push_str(&self.0);
    }
}

#[diagnostic::do_not_recommend]
impl<Q: CacheKey + Sync + ?Sized> AsKey<RepoKey> for Q {
    #[inline]
    fn write(&self, _: &KeyFormat<RepoKey>, out: &mut String) {
        self.write_key(out);
    }

    #[inline]
    fn key_ref(&self, _: &KeyFormat<RepoKey>) -> Option<KeyRef<'_>> {
        self.as_key_ref()
    }

    fn to_key(&self) -> RepoKey {
        let mut text = String::new();
        self.write_key(&mut text);
        RepoKey(text)
    }
}
