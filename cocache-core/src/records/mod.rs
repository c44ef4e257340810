//! Entries with tags, grace, refresh or a schema version: what is recorded with them, and when they count.

mod prepared;
mod tokens;

use std::{sync::Arc, time::Duration};

use cocache_api::{
    __validity::{Life, Validity},
    CacheValue, Error, ErrorKind, Metadata, Stored,
};

use self::tokens::{Held, State, Wanted};
pub(crate) use self::{
    prepared::Prepared,
    tokens::{Freshness, HeldTags, Tokens},
};
use crate::{
    clock::Clock,
    entropy::Entropy,
    key::{MAX_TAGS, Tag},
    local::{Declared, Found, Keep, Provenance},
    observe::Monitor,
    settings::Settings,
};

pub(crate) type TagsOf<T> = Box<dyn Fn(&T) -> Vec<Tag> + Send + Sync>;

/// How a cache with tags finds them and their tokens.
pub(crate) struct Tagging<V> {
    pub(crate) tokens: Arc<Tokens>,
    pub(crate) of_value: Option<TagsOf<V>>,
}

/// A cache that has none of these has no recorder, and never pays for one.
pub(crate) struct Recorder<V> {
    pub(crate) keys: crate::key::KeySpace,
    pub(crate) tagging: Option<Tagging<V>>,
    /// Whether there is a shared tier to write metadata to.
    pub(crate) is_shared: bool,
    pub(crate) clock: Clock,
    pub(crate) settings: Arc<Settings>,
    pub(crate) entropy: Arc<Entropy>,
    pub(crate) monitor: Arc<Monitor>,
}

impl<V> Recorder<V> {
    /// The tags that `entry` has to record for a reader who declares these, in order.
    pub(crate) fn required(
        &self,
        key: &str,
        declared: &Declared<'_, V>,
        entry: Option<&CacheValue<V>>,
    ) -> Vec<Tag> {
        let Some(tagging) = &self.tagging else { return Vec::new() };
        let mut tags = declared.tags.to_vec();
        if let Some(value) = entry.and_then(CacheValue::value) {
            tags.extend(tagging.of_value.iter().flat_map(|of_value| of_value(value)));
            let key = self.keys.bare(key);
            tags.extend(declared.of_value.iter().flat_map(|of_value| of_value(value, key)));
        }
        tags.sort_unstable();
        tags.dedup();
        tags
    }

    /// Gets hold of the tokens of each entry's tags, unless those are past a limit.
    pub(crate) async fn hold(
        &self,
        entries: &[&Vec<Tag>],
        freshness: Freshness,
        held: &mut HeldTags,
    ) {
        let entries = entries.iter().copied().filter(|tags| check(tags).is_ok());
        let tags = entries.flat_map(|tags| Wanted::of_entry(tags)).collect();
        self.hold_as(freshness, tags, held).await;
    }

    /// Asks the store for each token that is known here and differs from a record's. The record
    /// may be the newer of the two, and loading again would then replace it with a worse one.
    pub(crate) async fn confirm(&self, records: &[&Metadata], held: &mut HeldTags) {
        let differs = |(tag, recorded): &(Arc<str>, Option<_>)| {
            let (tag, held) = held.get_key_value(&Tag::from_text(tag))?;
            let recorded = (*recorded)?;
            matches!(held.state, State::Token { token, is_local: true, .. } if token != recorded)
                .then(|| Wanted { tag: tag.clone(), is_kept: true })
        };
        let tags = records.iter().flat_map(|metadata| &metadata.tags).filter_map(differs).collect();
        self.hold_as(Freshness::FromStore, tags, held).await;
    }

    /// What is `stored`, if it records every `required` tag and all its tokens match. It may have expired.
    pub(crate) fn verify(
        &self,
        stored: &Stored<V>,
        required: &[Tag],
        held: &HeldTags,
    ) -> Option<Found<V>> {
        let (entry, recorded, life) = match stored {
            Stored::Plain(entry) => (entry, &[][..], None),
            Stored::Record(record) => {
                (&record.entry, &record.metadata.tags[..], self.life(&record.entry, record.age))
            }
            _ => return None,
        };
        let is_recorded =
            |tag: &Tag| recorded.binary_search_by(|(text, _)| (**text).cmp(tag.as_str())).is_ok();
        let matching = |(tag, recorded): &(Arc<str>, Option<_>)| {
            held.get(&Tag::from_text(tag)).filter(
                |held| matches!(held.state, State::Token { token, .. } if Some(token) == *recorded),
            )
        };
        let tags: Vec<_> = recorded.iter().map(matching).collect::<Option<_>>()?;
        let found = || Found::new(entry.clone(), Some(validity(&tags, life)), Provenance::Shared);
        required.iter().all(is_recorded).then(found)
    }

    /// The entry that is `stored`, if it is fresh and its tags match.
    pub(crate) async fn entry_of(&self, stored: &Stored<V>) -> Option<CacheValue<V>> {
        let mut held = HeldTags::new();
        if let Stored::Record(record) = stored {
            self.hold(&[&recorded_tags(&record.metadata)], Freshness::Known, &mut held).await;
        }
        let entry = self.verify(stored, &[], &held)?.entry;
        (!entry.ttl_at().is_expired(self.clock.now())).then_some(entry)
    }

    /// Where a value with these tags could be kept, if it were loaded now. It fails if a token is out
    /// of reach.
    pub(crate) fn outlook(&self, tags: &[Tag], held: &HeldTags) -> Result<Keep, Error> {
        let mut keep = Ok(Keep::Everywhere);
        for held in tags.iter().filter_map(|tag| held.get(tag)) {
            match &held.state {
                // A token that is younger may follow a write that the replica has yet to see.
                State::Token { age, .. } if *age >= self.settings.replica_lag => {}
                State::Token { .. } | State::Fenced => return Ok(Keep::Nowhere),
                State::Unavailable(cause) => keep = Err(cause.clone()),
            }
        }
        keep
    }

    /// For an entry from the source. `held` must date from before the source was read: a token
    /// that is fetched afterwards could be newer than a write which the load has missed.
    pub(crate) fn prepare(
        &self,
        key: &str,
        entry: CacheValue<V>,
        declared: &Declared<'_, V>,
        held: &HeldTags,
    ) -> Prepared<V> {
        let tags = self.required(key, declared, Some(&entry));
        let rejected = check(&tags).err().map(|cause| self.monitor.uncacheable(cause));
        let in_hand: Option<Vec<_>> = tags.iter().map(|tag| held.get(tag)).collect();
        let (validity, keep) = match in_hand {
            _ if rejected.is_some() => (self.unproven(&[]), Keep::Nowhere),
            // Only the names of its tags are stored, so that the next load can get their tokens first.
            None => (self.unproven(&tags), Keep::Everywhere),
            Some(in_hand) => (
                Some(validity(&in_hand, self.life(&entry, Duration::ZERO))),
                self.outlook(&tags, held).unwrap_or(Keep::Briefly),
            ),
        };
        let found = Found::new(entry, validity, Provenance::Loaded);
        let is_plain = tags.is_empty() && !self.settings.needs_records();
        let metadata = (self.is_shared && !is_plain).then(|| {
            let token = |tag| match held.get(tag)?.state {
                State::Token { token, .. } if !found.is_unproven() => Some(token),
                _ => None,
            };
            let mut metadata = Metadata::new(self.entropy.token());
            metadata.grace = self.settings.grace;
            metadata.version = self.settings.schema_version;
            metadata.tags = tags.iter().map(|tag| (tag.as_str().into(), token(tag))).collect();
            Arc::new(metadata)
        });
        if metadata.is_some() {
            self.prolong_tokens(&found.entry, &tags);
        }
        Prepared { found, metadata, keep, rejected }
    }

    /// Tokens are made to outlast the cache's usual TTL. An entry with a longer one needs more.
    fn prolong_tokens(&self, entry: &CacheValue<V>, tags: &[Tag]) {
        let left = entry.ttl_at().remaining(self.clock.now()).unwrap_or(Duration::MAX);
        let life = left.saturating_add(self.settings.grace);
        if let Some(tagging) = &self.tagging
            && life > self.settings.longest_life()
            && check(tags).is_ok()
        {
            tagging.tokens.renew(Wanted::of_entry(tags).collect(), life, Freshness::Known);
        }
    }

    pub(crate) fn is_degraded(&self) -> bool {
        self.tagging.as_ref().is_some_and(|tagging| tagging.tokens.is_degraded())
    }

    async fn hold_as(&self, freshness: Freshness, tags: Vec<Wanted>, held: &mut HeldTags) {
        if let Some(tagging) = self.tagging.as_ref().filter(|_| !tags.is_empty()) {
            tagging.tokens.hold(tags, self.settings.longest_life(), freshness, held).await;
        }
    }

    fn life(&self, entry: &CacheValue<V>, age: Duration) -> Option<Life> {
        Some(Life { loaded_at: self.clock.now().checked_sub(age)?, expires_at: entry.ttl_at() })
    }

    fn unproven(&self, tags: &[Tag]) -> Option<Arc<Validity>> {
        let flags = &self.tagging.as_ref()?.tokens.view.flags;
        let flags = tags.iter().map(|tag| flags.watch(tag.as_str()).0).collect();
        Some(Arc::new(Validity { unproven: true, flags, ..Validity::default() }))
    }
}

fn validity(tags: &[&Held], life: Option<Life>) -> Arc<Validity> {
    Arc::new(Validity {
        needs_trust: !tags.is_empty() && tags.iter().all(|held| held.trusted),
        life,
        flags: tags.iter().map(|held| Arc::clone(&held.flag)).collect(),
        ..Validity::default()
    })
}

pub(crate) fn recorded_tags(metadata: &Metadata) -> Vec<Tag> {
    metadata.tags.iter().map(|(tag, _)| Tag::from_text(tag)).collect()
}

fn check(tags: &[Tag]) -> Result<(), Error> {
    if tags.len() > MAX_TAGS {
        let cause = format!("an entry has {} tags, and the limit is {MAX_TAGS}", tags.len());
        return Err(Error::new(ErrorKind::TooLarge, cause));
    }
    tags.iter().try_for_each(Tag::check)
}
