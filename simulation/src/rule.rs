//! The parts of the protocol that a run can do without, to show that the checker notices.

use clap::ValueEnum;

use crate::setup::Setup;

/// Each is taken out between the cache and its backend or its callers, so the cache under test is the real one.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Rule {
    /// A fill needs its lease
    Leases,
    /// A reader is told of another's lease
    Waiting,
    /// A fence stands
    Fences,
    /// A new subscription resets the instance
    Reset,
    /// A lost subscription is noticed
    Heartbeat,
    /// Trust runs out by itself, even in a frozen process
    Deadline,
    /// A request whose idle connection was closed is sent again
    Resend,
    /// A change of server makes an instance repeat its recent changes
    Repeats,
    /// An instance is told of a new server before that gets a request
    Handover,
    /// The subscription follows the commands to a new server
    SameServer,
    /// A marker shows that a server has come back from a snapshot
    Markers,
    /// An event that goes with a change is published after it
    ChangeFirst,
    /// A token counts only if it was in hand before the source was read
    TokenFirst,
    /// A local copy dies when one of its tags is invalidated
    CopiesWatchTags,
    /// A reader refuses another's load if one of its tags was invalidated since
    WaitersCheckTags,
    /// The fence on a tag stands
    TagFences,
    /// An expired entry stands in only if its tags still match
    GraceChecksTags,
    /// Replacing an old entry needs a lease that an eviction takes along
    RefreshLease,
    /// A write in a transaction scope keeps its fence until the scope ends
    ScopeFences,
    /// A read in a transaction scope shares no load and fills nothing
    ScopeReads,
    /// The fences of a long transaction are renewed
    Renewal,
    /// A key whose commit is in doubt is evicted again at doubling intervals
    Doubts,
    /// A read inside a load skips the local tier, and joins no older load
    FreshInputs,
    /// What a load made from cached values lasts no longer than they do
    InputLimits,
    /// A stored value counts only while the digests that it recorded match
    CheckDependencies,
    /// A key whose eviction is still queued matches nothing in the store
    CheckObeysQueue,
    /// A digest covers what its entry was made from
    TokenCoversDependencies,
    /// A value also records the dependencies of what it read
    InheritDependencies,
    /// A local copy ends when a key that it was made from is invalidated
    CopiesWatchFlags,
    /// That holds even if that key's copy was dropped for room
    FlagOutlivesCopy,
    /// A load takes a key's flag before it reads the key
    FlagBeforeRead,
    /// So does the check of a dependency
    FlagBeforeCheck,
    /// A flag is not marked before its key's copy has gone
    MarkWithDrop,
    /// Inherited flags come with the answer, and are not taken anew
    InheritFlags,
    /// A second read of a key does not replace the digest of the first
    EveryToken,
    /// Nor its flag
    EveryFlag,
    /// A reader refuses another's load if one of its inputs was invalidated since
    WaitersCheckFlags,
    /// That holds for an uncached result too
    UncachedHasFlags,
    /// What was made from an uncached answer is not cached
    UncachedSpreads,
    /// The reads inside a fresh read's load are fresh
    FreshSpreads,
    /// A fresh read refuses a later load that may have shared an uncached one from before
    NextLoadSpreads,
    /// A cache without a source leaves receipts, so that a failover evicts only what it lost
    Receipts,
    /// A value is stored only if it comes back equal
    ReadsBack,
    /// An entry that lacks one of the reader's fields is a miss
    Fields,
    /// A journal's sink takes a batch only at the position where it begins
    Positions,
    /// A journal trims only what has been acknowledged
    Acknowledgement,
    /// The store is told which entries a batch leaves out, before the sink gets it
    AgreedSkips,
    /// The start of a counter is refused if another has started it meanwhile
    CounterStart,
    /// A fresh read first waits for the events that are on their way
    CatchUp,
    /// A fresh read refuses a load that was already running under a fence
    NextLoad,
    /// A write whose fence is not up leaves the source alone
    RequiredFences,
    /// The audit lets a difference settle before it reports it
    Settling,
}

impl Rule {
    /// Whether its absence has to be looked for in runs without faults, where the audit is on. A fence
    /// that lapses is a bug only if nothing else went wrong for that long, which is rare otherwise.
    pub fn needs_calm(self) -> bool {
        matches!(
            self,
            Self::Settling
                | Self::Renewal
                | Self::NextLoad
                | Self::FreshSpreads
                | Self::NextLoadSpreads
        )
    }

    /// Whether a run with this setup can miss it.
    pub fn matters_in(self, setup: &Setup) -> bool {
        match self {
            Self::Repeats | Self::Handover | Self::SameServer | Self::Markers => setup.rolls_back,
            Self::TokenFirst | Self::CopiesWatchTags | Self::WaitersCheckTags | Self::TagFences => {
                setup.tags
            }
            Self::GraceChecksTags => setup.tags && setup.grace,
            // Only a fence that fails shows it, and a run with pages closes no connection.
            Self::Resend => setup.leases && !setup.pages,
            Self::RefreshLease => setup.grace,
            Self::ScopeFences | Self::ScopeReads => setup.transactions,
            Self::FreshInputs | Self::InputLimits => setup.pages,
            Self::CatchUp | Self::NextLoad | Self::RequiredFences => setup.fresh,
            Self::CheckDependencies
            | Self::CheckObeysQueue
            | Self::TokenCoversDependencies
            | Self::InheritDependencies
            | Self::CopiesWatchFlags
            | Self::FlagOutlivesCopy
            | Self::FlagBeforeRead
            | Self::FlagBeforeCheck
            | Self::MarkWithDrop
            | Self::InheritFlags
            | Self::EveryToken
            | Self::EveryFlag
            | Self::WaitersCheckFlags
            | Self::UncachedHasFlags
            | Self::UncachedSpreads => setup.derived,
            Self::FreshSpreads | Self::NextLoadSpreads => setup.derived && setup.fresh,
            Self::Receipts => setup.notes,
            Self::ReadsBack | Self::Fields => setup.releases,
            Self::Positions | Self::Acknowledgement | Self::AgreedSkips | Self::CounterStart => {
                setup.journal
            }
            _ => true,
        }
    }
}
