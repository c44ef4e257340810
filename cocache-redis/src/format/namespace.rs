//! A namespace stands in front of every key and every cache's channel, followed by `:`.

use std::{borrow::Cow, sync::Arc};

use cocache_api::Error;

use crate::wire::invalid;

const MAX_BYTES: usize = 64;

/// The default adds nothing.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Namespace(Arc<str>);

impl Namespace {
    /// Without `:`, none is the start of another. Without braces, none picks a cluster's slot.
    pub(crate) fn new(name: &str) -> Result<Self, Error> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
        if !(1..=MAX_BYTES).contains(&name.len()) || !name.chars().all(is_allowed) {
            return Err(invalid(format!(
                "a `namespace` has 1 to {MAX_BYTES} ASCII letters, digits, `-`, `_` or `.`"
            )));
        }
        if name == "cocache" {
            return Err(invalid("the `namespace` \"cocache\" would overlap the default keys"));
        }
        Ok(Self(format!("{name}:").into()))
    }

    pub(crate) fn apply<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if self.0.is_empty() { text.into() } else { [&self.0, text].concat().into() }
    }

    pub(crate) fn apply_to_all<'k>(&self, keys: &'k [Arc<str>]) -> Cow<'k, [Arc<str>]> {
        if self.0.is_empty() {
            keys.into()
        } else {
            keys.iter().map(|key| self.apply(key).into()).collect()
        }
    }
}
