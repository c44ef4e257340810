//! Getting hold of the tokens of tags.
//!
//! An entry records the token of each of its tags, and counts only while they all match. To evict a
//! tag is to evict its token. The next reader makes a new one, and no token ever comes back.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cocache_api::{
    __validity::{Flag, Validity},
    Error, ErrorKind, Token,
};
use tokio::time::Instant;

use crate::{
    backlog::{NoReply, SharedReads},
    bus::Inbox,
    clock::later,
    entropy::Entropy,
    key::{KeySpace, Tag},
    local::{Keep, KnownToken, LocalTier, TagView},
    shared::Announcements,
    tasks::Tasks,
};

/// A token outlives the entries that record it, but it has to expire in the end.
const LONGEST_LIFE: Duration = Duration::from_secs(30 * 86_400);
/// A token is read from the store again after this long, which bounds one whose event never came.
const LOCAL_LIFE: Duration = Duration::from_secs(300);
/// A token that is in use is asked for again this often, in the background. A full Redis drops the keys
/// that have been idle longest, and would otherwise drop a token before the entries that record it.
const TOUCH_INTERVAL: Duration = Duration::from_secs(1);
/// The tokens of an entry with more tags are not kept here. They would take more memory than the entry,
/// and save a round trip only if every one of them were known.
const MOST_KEPT_FOR_AN_ENTRY: usize = 16;

/// A tag whose token is needed.
pub(super) struct Wanted {
    pub(super) tag: Tag,
    /// Whether to keep its token for later reads.
    pub(super) is_kept: bool,
}

impl Wanted {
    pub(super) fn of_entry(tags: &[Tag]) -> impl Iterator<Item = Self> {
        let is_kept = tags.len() <= MOST_KEPT_FOR_AN_ENTRY;
        tags.iter().map(move |tag| Self { tag: tag.clone(), is_kept })
    }

    /// The tags whose `recorded` token differs from one that was only known here. The record may be the newer
    /// of the two, and loading again would then replace it with a worse one.
    pub(super) fn in_doubt<'t>(
        recorded: impl Iterator<Item = (&'t str, Option<Token>)>,
        held: &HeldTags,
    ) -> Vec<Self> {
        let differs = |(tag, recorded): (&str, Option<Token>)| {
            let ((tag, held), recorded) = (held.get_key_value(&Tag::from_text(tag))?, recorded?);
            matches!(held.state, State::Token { token, is_local: true, .. } if token != recorded)
                .then(|| Self { tag: tag.clone(), is_kept: true })
        };
        recorded.filter_map(differs).collect()
    }
}

/// The tags that one read or write has in hand.
pub(crate) type HeldTags = BTreeMap<Tag, Held>;

#[derive(Clone)]
pub(crate) struct Held {
    /// Taken before the token was read.
    flag: Arc<Flag>,
    state: State,
    /// Whether the evictions of tags were being heard at that time.
    trusted: bool,
}

impl Held {
    pub(super) fn token(&self) -> Option<Token> {
        if let State::Token { token, .. } = self.state { Some(token) } else { None }
    }
}

#[derive(Clone)]
enum State {
    Token {
        token: Token,
        age: Duration,
        /// Whether it was known here, and so may have been evicted by an event still on its way.
        is_local: bool,
    },
    Fenced,
    /// Its eviction has yet to reach the store, so the token there does not count.
    Queued,
    Unavailable(Error),
}

/// What a copy knows of its `tags`.
pub(super) fn of_tags(tags: &[&Held]) -> Validity {
    Validity {
        needs_trust: !tags.is_empty() && tags.iter().all(|held| held.trusted),
        flags: tags.iter().map(|held| Arc::clone(&held.flag)).collect(),
        tokens: tags.iter().filter_map(|held| held.token()).collect(),
        ..Validity::default()
    }
}

/// Where a value with these `tags` could be kept, if it were loaded now from a source that may lag. It fails if a
/// token is out of reach.
pub(super) fn outlook<'h>(
    tags: impl Iterator<Item = &'h Held>,
    replica_lag: Duration,
) -> Result<Keep, Error> {
    let mut keep = Ok(Keep::Everywhere);
    for held in tags {
        match &held.state {
            // A token that is younger may follow a write that the replica has yet to see.
            State::Token { age, .. } if *age >= replica_lag => {}
            State::Token { .. } | State::Fenced => return Ok(Keep::Nowhere),
            State::Queued => keep = keep.map(|_| Keep::Briefly),
            State::Unavailable(cause) => keep = Err(cause.clone()),
        }
    }
    keep
}

/// The parts of the tags' own instance that a cache uses.
pub(crate) struct Tokens {
    pub(crate) view: TagView,
    pub(crate) tier: Arc<LocalTier<String>>,
    pub(crate) inbox: Option<Arc<Inbox>>,
    pub(crate) keys: KeySpace,
    pub(crate) reads: SharedReads<String>,
    pub(crate) entropy: Arc<Entropy>,
    pub(crate) tasks: Arc<Tasks>,
    pub(crate) announcements: Arc<Announcements>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// A token that is known here will do.
    Known,
    FromStore,
}

impl Tokens {
    /// Adds `tags` to `held`, in at most one round trip. Their tokens last at least `life`.
    pub(super) async fn hold(
        self: &Arc<Self>,
        mut tags: Vec<Wanted>,
        life: Duration,
        freshness: Freshness,
        held: &mut HeldTags,
    ) {
        tags.sort_unstable_by(|a, b| (&a.tag, !a.is_kept).cmp(&(&b.tag, !b.is_kept)));
        tags.dedup_by(|a, b| a.tag == b.tag);
        let life = life.min(LONGEST_LIFE);
        let (trusted, now) = (self.view.trust.holds(), Instant::now());
        let is_usable = |known: &KnownToken| {
            trusted
                && freshness == Freshness::Known
                && now < later(known.read_at, LOCAL_LIFE)
                && later(now, life) <= known.expires
        };
        let (mut keys, mut asked, mut idle) = (Vec::new(), Vec::new(), Vec::new());
        for Wanted { tag, is_kept } in &tags {
            let (flag, known) = self.view.flags.watch(tag.as_str());
            let state = match known.filter(is_usable) {
                Some(KnownToken { token, read_at, age, asked_at, .. }) => {
                    if now - asked_at >= TOUCH_INTERVAL
                        && self.view.flags.ask_again(tag.as_str(), asked_at, now)
                    {
                        idle.push(Wanted { tag: tag.clone(), is_kept: true });
                    }
                    State::Token { token, age: age.saturating_add(now - read_at), is_local: true }
                }
                None => match self.readable_key(tag) {
                    Ok(key) => {
                        self.announcements.add_tag_kind(&tag.kind());
                        keys.push(key);
                        asked.push((tag, flag, *is_kept || known.is_some()));
                        continue;
                    }
                    Err(cause) => State::Unavailable(cause),
                },
            };
            held.insert(tag.clone(), Held { flag, state, trusted });
        }
        self.renew(idle, life, Freshness::FromStore);
        if keys.is_empty() {
            return;
        }

        let ttl = life + LOCAL_LIFE;
        let answers = self.reads.tokens(&keys, || self.entropy.token(), ttl).await;
        let (read_at, expires) = (Instant::now(), later(now, ttl));
        for ((tag, flag, is_kept), answer) in asked.into_iter().zip(answers) {
            let found = answer.as_ref().ok().copied().flatten();
            let known = found.filter(|_| is_kept).map(|found| KnownToken {
                token: found.token,
                read_at,
                age: found.age,
                expires,
                asked_at: read_at,
            });
            self.view.flags.remember(&flag, known);
            let state = match answer {
                Ok(Some(found)) => {
                    State::Token { token: found.token, age: found.age, is_local: false }
                }
                Ok(None) => State::Fenced,
                Err(NoReply::Failed(cause)) => State::Unavailable(cause),
                Err(NoReply::Queued) => State::Queued,
            };
            held.insert(tag.clone(), Held { flag, state, trusted });
        }
    }

    /// The flags and tokens of `tags` for a load that is about to read its source, and where they let it keep its result.
    pub(crate) async fn take(
        self: &Arc<Self>,
        tags: &[Tag],
        life: Duration,
        replica_lag: Duration,
    ) -> (Validity, Keep) {
        if !tags.iter().all(Tag::fits) {
            return (Validity::default(), Keep::Nowhere);
        }
        let mut held = HeldTags::new();
        self.hold(Wanted::of_entry(tags).collect(), life, Freshness::Known, &mut held).await;
        let keep = outlook(held.values(), replica_lag).unwrap_or(Keep::Briefly);
        (of_tags(&held.values().collect::<Vec<_>>()), keep)
    }

    /// Whether each of the `recorded` tags still has that token.
    pub(crate) async fn are_current(
        self: &Arc<Self>,
        recorded: &[(&str, Option<Token>)],
        freshness: Freshness,
    ) -> Vec<bool> {
        let tags: Vec<_> = recorded.iter().map(|(tag, _)| Tag::from_text(tag)).collect();
        let mut held = HeldTags::new();
        // The entries that have these tags keep their tokens alive.
        self.hold(Wanted::of_entry(&tags).collect(), Duration::ZERO, freshness, &mut held).await;
        let in_doubt = Wanted::in_doubt(recorded.iter().copied(), &held);
        self.hold(in_doubt, Duration::ZERO, Freshness::FromStore, &mut held).await;
        let is_current = |(tag, (_, token)): (&Tag, &(_, Option<Token>))| {
            token.is_some() && held.get(tag).and_then(Held::token) == *token
        };
        tags.iter().zip(recorded).map(is_current).collect()
    }

    /// Keeps the tokens of `tags` in the store for at least `life`, in the background. If that fails,
    /// their entries only end early.
    pub(super) fn renew(self: &Arc<Self>, tags: Vec<Wanted>, life: Duration, freshness: Freshness) {
        if !tags.is_empty() {
            let tokens = Arc::clone(self);
            let hold =
                async move { tokens.hold(tags, life, freshness, &mut HeldTags::new()).await };
            self.tasks.tracked(hold).start();
        }
    }

    pub(crate) fn is_degraded(&self) -> bool {
        !self.view.trust.holds() || self.reads.is_degraded()
    }

    fn readable_key(&self, tag: &Tag) -> Result<Arc<str>, Error> {
        let key = self.keys.storage_key(tag.as_str())?;
        if self.tier.is_closed() {
            return Err(Error::new(ErrorKind::Closed, "the cache's `Tags` are closed"));
        }
        Ok(key)
    }
}
