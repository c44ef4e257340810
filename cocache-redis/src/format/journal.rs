//! The keys of one stream of a journal. Their braces keep them in one slot.

use cocache_api::StreamId;

use super::namespace::Namespace;

pub(crate) const PREFIX: &str = "cocache::journal:";

pub(crate) struct Keys {
    pub(crate) entries: String,
    pub(crate) meta: String,
    pub(crate) dead_letters: String,
    pub(crate) index: String,
}

impl Keys {
    pub(crate) fn new(namespace: &Namespace, id: &StreamId) -> Self {
        let entries = namespace.apply(&format!("{PREFIX}{{{id}}}")).into_owned();
        let [meta, dead_letters, index] =
            ["meta", "dead", "index"].map(|suffix| format!("{entries}:{suffix}"));
        Self { entries, meta, dead_letters, index }
    }

    pub(crate) fn counter(&self, key: &str) -> String {
        format!("{}:counter:{key}", self.entries)
    }
}
