/// A connection answers in order, so requests that must not wait for each other get one each. It
/// is opened when it is first needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// Heartbeats and the search for masters, on the background thread.
    Control,
    /// Evictions, fences, events, and small values that are set.
    Changes,
    /// Small reads, with their leases and fills.
    Reads,
    LargeReads,
    LargeWrites,
    /// Appends to journals.
    Journal,
    /// The entries that flushers read. Parsing them is most of a flusher's work, and each connection does that
    /// on one task, so a journal's streams are spread over several.
    Pages(u16),
    /// Appends and fences that wait for replicas.
    Replicated,
}

impl Lane {
    /// Whether an old value comes back if the server loses what was sent here.
    pub(super) fn carries_evictions(self) -> bool {
        matches!(self, Self::Changes | Self::LargeWrites)
    }

    pub(super) fn carries_reads(self) -> bool {
        matches!(self, Self::Reads | Self::LargeReads | Self::Pages(_))
    }
}
