//! Who reads, and what that reader may take from another's flight.

use crate::local::{Found, Provenance, TagSnapshot};

#[derive(Clone, Copy)]
#[expect(clippy::struct_excessive_bools, reason = "they are facts about one read, not states")]
pub(super) struct Caller {
    /// The same for all keys of one batch.
    pub(super) id: u64,
    /// Whether it has a source or a loader.
    pub(super) loads: bool,
    pub(super) basis: Basis,
    /// Whether it has to see every write that has returned on any instance.
    pub(super) is_fresh: bool,
    /// Whether it has waited for another flight. If it is fresh, its load then catches up anew, for those who wait with it.
    pub(super) has_waited: bool,
    /// The evictions of tags that had happened when it began, if the cache has tags.
    pub(super) tags: Option<TagSnapshot>,
    /// Whether it is inside a load whose result is stored with the digests of its inputs.
    pub(super) wants_digests: bool,
    /// Whether it is inside a load at all.
    pub(super) is_in_load: bool,
}

/// What a read's answer may rest on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Basis {
    /// Any tier, and another's flight.
    Copies,
    /// The shared tier or the source, since an event may still be on its way. It shares only a read of its
    /// own kind that began after it.
    Store,
    /// The source alone. The cache is switched off, or the bus does not answer a fresh read, so that the store
    /// may be a master that has been replaced.
    Source,
}

/// A flight as one of its waiters sees it.
#[derive(Clone, Copy)]
pub(super) struct Joined {
    pub(super) leader: Caller,
    /// Whether it is known to have begun after the waiter's read.
    pub(super) is_younger: bool,
}

impl Caller {
    pub(super) fn plain(id: u64) -> Self {
        Self {
            id,
            loads: true,
            basis: Basis::Copies,
            is_fresh: false,
            has_waited: false,
            tags: None,
            wants_digests: false,
            is_in_load: false,
        }
    }

    /// Whether it must ignore what this instance knows, of entries and of tokens.
    pub(super) fn must_ask_store(self) -> bool {
        self.basis != Basis::Copies
    }

    /// Any client can ask for a fresh read, so those that go to the source must not add up to a flood.
    pub(super) fn never_loads_alone(self) -> bool {
        self.is_fresh && self.basis == Basis::Source
    }

    /// A fresh read gets an old entry only if it would have heard of that one's eviction.
    pub(super) fn may_have_grace(self) -> bool {
        match self.basis {
            Basis::Copies => true,
            Basis::Store => !self.is_fresh,
            Basis::Source => false,
        }
    }

    /// Whether it may take what `flight` has found. `tags_admit` says whether no tag is against that, and
    /// `inputs_stand` the same of what it was made from.
    pub(super) fn may_share<V>(
        self,
        flight: Joined,
        found: Option<&Found<V>>,
        tags_admit: impl FnOnce(&Found<V>) -> bool,
        inputs_stand: impl FnOnce(&Found<V>) -> bool,
    ) -> bool {
        let Some(found) = found else {
            // Another reader takes a failure of the store for a miss.
            return self.is_recent(flight) && (flight.leader.is_fresh || !self.is_fresh);
        };
        // Any write since the flight began has moved the stamp, unless the flight met that write's fence.
        let is_watched = !self.must_ask_store() && found.keep.is_lasting();
        // Its load read the source after this caller had arrived, so no tag can be against the result.
        let is_new = flight.is_younger && found.provenance == Provenance::Loaded;
        (is_watched || self.is_recent(flight))
            && (is_new || tags_admit(found))
            && (found.lineage().is_none() || self.may_share_inputs(flight, found, inputs_stand))
    }

    /// A key's stamp does not move with its inputs. And a plain read inside the flight's load may have shared an
    /// uncached load from before a fresh caller arrived, of which no flag tells.
    fn may_share_inputs<V>(
        self,
        flight: Joined,
        found: &Found<V>,
        stand: impl FnOnce(&Found<V>) -> bool,
    ) -> bool {
        let is_proven = found.lineage().is_some_and(|it| !it.is_unproven);
        match (self.is_fresh, self.must_ask_store()) {
            (false, _) => flight.is_younger || (is_proven && stand(found)),
            (true, true) => flight.leader.is_fresh,
            (true, false) => {
                (flight.leader.is_fresh || found.keep.is_lasting())
                    && (is_proven || (flight.is_younger && flight.leader.has_waited))
                    && stand(found)
            }
        }
    }

    /// The reads inside a fresh read's load get less grace than others, so it can fail where they would not. A
    /// plain read refuses that error only once, or a failing source would soon have all waiters load alone.
    ///
    /// An error has no flags. So one that `is_derived` needs inputs that were read late enough for this caller. And
    /// any may be from before the eviction of a tag.
    pub(super) fn may_share_error(self, flight: Joined, is_derived: bool) -> bool {
        let is_alike =
            (self.is_fresh || !flight.leader.is_fresh) && self.tags == flight.leader.tags;
        let has_new_inputs = flight.is_younger && (!self.is_fresh || self.basis == Basis::Source);
        self.is_recent(flight) && (is_alike || flight.is_younger) && (!is_derived || has_new_inputs)
    }

    /// Whether `flight` began late enough for this caller, whatever it has found.
    fn is_recent(self, flight: Joined) -> bool {
        if self.must_ask_store() {
            return flight.is_younger && flight.leader.must_ask_store();
        }
        flight.is_younger || !self.is_fresh
    }
}
