//! Lets mini-moka, which looks keys up as `Arc<K>`, be asked with a `&str` and no allocation.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    sync::Arc,
};

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Key(pub(crate) Box<str>);

pub(crate) trait KeyView {
    fn text(&self) -> &str;
}

impl KeyView for Key {
    fn text(&self) -> &str {
        &self.0
    }
}

impl KeyView for &str {
    fn text(&self) -> &str {
        self
    }
}

impl<'a> Borrow<dyn KeyView + 'a> for Arc<Key> {
    fn borrow(&self) -> &(dyn KeyView + 'a) {
        &**self
    }
}

impl Hash for dyn KeyView + '_ {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text().hash(state);
    }
}

impl PartialEq for dyn KeyView + '_ {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Eq for dyn KeyView + '_ {}
