/// What kind of backend a run has.
#[expect(clippy::struct_excessive_bools, reason = "they are drawn one by one")]
pub struct Setup {
    pub leases: bool,
    /// Whether a lease may come without a read before it.
    pub eager_leases: bool,
    pub store_publishes: bool,
    pub self_timed: bool,
    /// Whether the server is ever replaced by one that has less.
    pub rolls_back: bool,
    /// Whether an entry has a tag from its key, which it shares with another, and one from its row.
    pub tags: bool,
    /// Whether entries expire within the run.
    pub short_ttl: bool,
    /// Whether they also have grace and are refreshed, and loads often fail.
    pub grace: bool,
    /// Whether some writes are transactions in a scope. Their long fences leave less in the cache.
    pub transactions: bool,
    /// Whether each instance also has a journal and a shared counter.
    pub journal: bool,
    /// Whether there are pages that are made from the rows, on a store without digests. Each write then fences a row
    /// and its page, and the store never fails: a row's eviction that is late leaves the page stale.
    pub pages: bool,
    /// Whether there are pages and books that know what they were made from, and that no write names.
    pub derived: bool,
    /// Whether each instance also has a cache without a source.
    pub notes: bool,
    /// Whether each instance also has a cache whose value type depends on its release.
    pub releases: bool,
    /// Whether fences are required, and half of the reads are fresh.
    pub fresh: bool,
    /// Whether every hit is audited, in a run that has no faults.
    pub audit: bool,
}
