//! Which master has which keys.

use std::{ops::RangeInclusive, sync::Arc};

use cocache_api::Error;

use crate::{
    connection::Node,
    format::{
        namespace::Namespace,
        slots::{TAGS, slot_of},
    },
};

/// What a search for the masters has come to.
pub(super) enum Found {
    Masters(Layout),
    /// Nobody could be asked. The masters that were found last stay in use.
    Nothing(Error),
    /// This instance may be cut off together with a master that has been replaced.
    CutOff(Error),
}

/// The layout, why there is none, or `None` while requests have to wait: until the first attempt to
/// find it has ended, and between one set of masters and the next.
pub(crate) type Known = Option<Result<Arc<Layout>, Error>>;

pub(crate) struct Layout {
    /// Never empty, and in the order of their addresses.
    masters: Vec<Arc<Node>>,
    /// In order, each with the index of its master. Empty outside a cluster.
    slots: Vec<(RangeInclusive<u16>, usize)>,
}

impl Layout {
    pub(super) fn single(master: Arc<Node>) -> Self {
        Self { masters: vec![master], slots: Vec::new() }
    }

    pub(super) fn cluster(mut ranges: Vec<(RangeInclusive<u16>, Arc<Node>)>) -> Option<Self> {
        let mut masters: Vec<_> = ranges.iter().map(|(_, master)| Arc::clone(master)).collect();
        masters.sort_by(|a, b| a.address().cmp(b.address()));
        masters.dedup_by(|a, b| a.address() == b.address());
        ranges.sort_by_key(|(range, _)| *range.start());
        let index =
            |master: &Node| masters.partition_point(|other| other.address() < master.address());
        let slots = ranges.into_iter().map(|(range, master)| (range, index(&master))).collect();
        (!masters.is_empty()).then_some(Self { masters, slots })
    }

    pub(crate) fn masters(&self) -> &[Arc<Node>] {
        &self.masters
    }

    pub(crate) fn is_cluster(&self) -> bool {
        !self.slots.is_empty()
    }

    /// The index of the master for a key or a channel. A slot that nobody serves goes to a
    /// neighbour, which then says so.
    pub(crate) fn shard(&self, key: &[u8]) -> usize {
        if self.masters.len() == 1 {
            return 0;
        }
        let slot = slot_of(key);
        self.slots
            .get(self.slots.partition_point(|(range, _)| *range.end() < slot))
            .map_or(0, |(_, master)| *master)
    }

    pub(crate) fn master(&self, key: &[u8]) -> &Arc<Node> {
        &self.masters[self.shard(key)]
    }

    /// A hash tag whose keys belong to the master `shard`. All instances find the same one.
    pub(crate) fn tag_of(&self, shard: usize) -> Option<u32> {
        (0..TAGS).find(|tag: &u32| self.shard(tag.to_string().as_bytes()) == shard)
    }

    /// Makes this instance keep a note on the master `shard`, beside the markers.
    pub(crate) fn keep_notes(&self, shard: usize, namespace: &Namespace) {
        if let Some(tag) = self.tag_of(shard) {
            self.masters[shard].server.keep_notes(tag, namespace);
        }
    }

    pub(super) fn has_master(&self, node: &Node) -> bool {
        self.masters.iter().any(|master| master.address() == node.address())
    }

    pub(crate) fn has_masters_of(&self, other: &Self) -> bool {
        self.masters
            .iter()
            .map(|master| master.address())
            .eq(other.masters.iter().map(|master| master.address()))
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.has_masters_of(other) && self.slots == other.slots
    }
}
