//! Getting hold of the tokens of tags.
//!
//! An entry records the token of each of its tags, and counts only while they all match. To evict a
//! tag is to evict its token. The next reader makes a new one, and no token ever comes back.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cocache_api::{__terms::TagFlag, Error, ErrorKind, Token};
use tokio::time::Instant;

use crate::{
    backlog::{NoReply, SharedReads},
    clock::later,
    entropy::Entropy,
    key::{KeySpace, Tag},
    local::{KnownToken, TagView},
    shared::Announcements,
    tasks::Tasks,
};

/// A token outlives the entries that record it, but it has to expire in the end.
const LONGEST_LIFE: Duration = Duration::from_secs(30 * 86_400);
/// A token is read from the store again after this long, which bounds one whose event never came.
const LOCAL_LIFE: Duration = Duration::from_secs(300);

/// The tags that one read or write has in hand.
pub(crate) type HeldTags = BTreeMap<Tag, Held>;

#[derive(Clone)]
pub(crate) struct Held {
    /// Taken before the token was read.
    pub(super) flag: Arc<TagFlag>,
    pub(super) state: State,
    /// Whether the evictions of tags were being heard at that time.
    pub(super) trusted: bool,
}

#[derive(Clone)]
pub(super) enum State {
    Token {
        token: Token,
        age: Duration,
        /// Whether it was known here, and so may have been evicted by an event still on its way.
        is_local: bool,
    },
    Fenced,
    Unavailable(Error),
}

/// The parts of the tags' own instance that a cache uses.
pub(crate) struct Tokens {
    pub(crate) view: TagView,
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
        &self,
        mut tags: Vec<Tag>,
        life: Duration,
        freshness: Freshness,
        held: &mut HeldTags,
    ) {
        tags.sort_unstable();
        tags.dedup();
        let life = life.min(LONGEST_LIFE);
        let (trusted, now) = (self.view.tier.is_trusted(), Instant::now());
        let is_usable = |known: &KnownToken| {
            trusted
                && freshness == Freshness::Known
                && now < later(known.read_at, LOCAL_LIFE)
                && later(now, life) <= known.expires
        };
        let (mut keys, mut asked) = (Vec::new(), Vec::new());
        for tag in &tags {
            let (flag, known) = self.view.flags.watch(tag.as_str());
            let state = match known.filter(is_usable) {
                Some(KnownToken { token, read_at, age, .. }) => {
                    State::Token { token, age: age.saturating_add(now - read_at), is_local: true }
                }
                None => match self.readable_key(tag) {
                    Ok(key) => {
                        self.announcements.add_tag_kind(&tag.kind());
                        keys.push(key);
                        asked.push((tag, flag));
                        continue;
                    }
                    Err(cause) => State::Unavailable(cause),
                },
            };
            held.insert(tag.clone(), Held { flag, state, trusted });
        }
        if keys.is_empty() {
            return;
        }

        let ttl = life + LOCAL_LIFE;
        let answers = self.reads.tokens(&keys, || self.entropy.token(), ttl).await;
        let (read_at, expires) = (Instant::now(), later(now, ttl));
        for ((tag, flag), answer) in asked.into_iter().zip(answers) {
            let found = answer.as_ref().ok().copied().flatten();
            let known = found.map(|found| KnownToken {
                token: found.token,
                read_at,
                age: found.age,
                expires,
            });
            self.view.flags.remember(&flag, known);
            let state = match answer {
                Ok(Some(found)) => {
                    State::Token { token: found.token, age: found.age, is_local: false }
                }
                Ok(None) => State::Fenced,
                Err(NoReply::Failed(cause)) => State::Unavailable(cause),
                Err(NoReply::Queued) => {
                    State::Unavailable(Error::unavailable("the eviction of a tag is still queued"))
                }
            };
            held.insert(tag.clone(), Held { flag, state, trusted });
        }
    }

    /// Makes the tokens of `tags` last at least `life`, in the background. If that fails, their
    /// entries only end early.
    pub(super) fn prolong(self: &Arc<Self>, tags: Vec<Tag>, life: Duration) {
        let tokens = Arc::clone(self);
        let hold =
            async move { tokens.hold(tags, life, Freshness::Known, &mut HeldTags::new()).await };
        self.tasks.tracked(hold).start();
    }

    pub(crate) fn is_degraded(&self) -> bool {
        !self.view.tier.is_trusted() || self.reads.is_degraded()
    }

    fn readable_key(&self, tag: &Tag) -> Result<Arc<str>, Error> {
        let key = self.keys.storage_key(tag.as_str())?;
        if self.view.tier.is_closed() {
            return Err(Error::new(ErrorKind::Closed, "the cache's `Tags` are closed"));
        }
        Ok(key)
    }
}
