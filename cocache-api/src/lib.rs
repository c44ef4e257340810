//! The contracts of CoCache, a two-level coherent cache: traits and value types, nothing else.
//!
//! Applications use `cocache-core`, which re-exports what they need of this. Depend on this crate directly to
//! write a part of your own, and check that part with `cocache-tck`.
//!
//! | to provide | implement |
//! | --- | --- |
//! | a shared tier | [`CacheStore`] and [`DistributedCache`] |
//! | a journal in that shared tier | [`JournalStream`] |
//! | a format for values | [`Codec`] |
//! | a local tier | [`ClientSideCache`] |
//! | a bus | [`CacheEvictedEventBus`] |
//! | a shared tier and a bus as one | [`Backend`] |
//! | all of a service's caches from one URL | [`Deployment`] |
//! | the data behind the cache | [`CacheSource`] |
//!
//! These traits are dyn-compatible. Their asynchronous methods are spelled with one lifetime per
//! reference, which is the form that `#[async_trait]` expands to: put that attribute on your `impl`
//! and write `async fn`.

#[doc(hidden)]
#[path = "validity.rs"]
pub mod __validity;
mod backend;
mod bus;
mod cache;
mod codec;
mod error;
mod event;
mod join;
mod journal;
mod key;
mod local;
mod source;
mod store;
mod tick;
mod ttl;
mod value;

pub use backend::{Backend, Deployment};
pub use bus::{CacheEvictedEventBus, CacheEvictedSubscriber, CaughtUp, Reach, WeakSubscriber};
pub use cache::{Cache, CacheGetter, CacheSetter, NamedCache, WriteOutcome};
pub use codec::{Codec, CodecExt, FieldDiff};
pub use error::{BoxError, Error, ErrorKind};
pub use event::{CacheEvictedEvent, ClientId};
pub use join::{JoinCache, JoinKeyExtractor, JoinValue};
pub use journal::{
    Append, AppendLimits, Appended, CounterState, CounterTicket, Epoch, Flushed, Increment,
    JournalEntry, JournalStream, Loss, Position, PutError, ReadLimits, Replayed, Risk, StreamId,
    StreamState,
};
pub use key::{KeyConverter, KeyFilter};
pub use local::{ClientSideCache, Deadline, LocalCopy};
pub use source::{CacheSource, Loaded};
pub use store::{
    BuiltCaches, CacheDescription, CacheIdentity, CacheStore, CacheUse, Capabilities, CatalogEntry,
    CatalogStore, Claim, ClearCursor, Dependency, DigestStore, DigestedLookup, DistributedCache,
    Intent, IntentStore, KeyLayout, Lookup, Marker, MarkerStore, Metadata, Partition,
    PublishingStore, Record, RecordStore, RecordWrite, ReplicatedStore, Seen, ServerState,
    ServerStates, SizedLookup, SourceIdentity, StoreWrite, Stored, TagToken, Token, TokenStore,
};
pub use tick::Tick;
pub use ttl::TtlAt;
pub use value::CacheValue;

/// The future that the methods of dyn-compatible traits return.
pub type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
