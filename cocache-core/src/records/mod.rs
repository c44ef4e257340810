//! Entries with tags, grace, refresh, a schema version or dependencies: what is recorded with them, and when they count.

mod prepared;
mod tokens;

use std::{sync::Arc, time::Duration};

use cocache_api::{
    __validity::{Life, Lineage, Validity},
    CacheValue, Error, ErrorKind, Metadata, Record, Stored,
};

use self::tokens::{Wanted, of_tags, outlook};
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

/// A cache that has none of these never calls its recorder.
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

    /// Asks the store for each token that is known here and differs from a record's.
    pub(crate) async fn confirm(&self, records: &[&Metadata], held: &mut HeldTags) {
        let recorded = records.iter().flat_map(|metadata| &metadata.tags);
        let tags = Wanted::in_doubt(recorded.map(|(tag, token)| (&**tag, *token)), held);
        self.hold_as(Freshness::FromStore, tags, held).await;
    }

    /// What is `stored`, if it records every `required` tag and all its tokens match. It may have expired.
    /// A record with dependencies also needs the `lineage` that their check has given.
    pub(crate) fn verify(
        &self,
        stored: &Stored<V>,
        required: &[Tag],
        held: &HeldTags,
        lineage: Option<Arc<Lineage>>,
    ) -> Option<Found<V>> {
        let (entry, recorded, life, digest) = match stored {
            Stored::Plain(entry) => (entry, &[][..], None, None),
            Stored::Record(Record { entry, metadata, age, .. })
                if metadata.dependencies.is_empty() || lineage.is_some() =>
            {
                (entry, &metadata.tags[..], self.life(entry, *age), Some(metadata.id))
            }
            _ => return None,
        };
        let is_recorded =
            |tag: &Tag| recorded.binary_search_by(|(text, _)| (**text).cmp(tag.as_str())).is_ok();
        let matching = |(tag, recorded): &(Arc<str>, Option<_>)| {
            held.get(&Tag::from_text(tag))
                .filter(|it| recorded.is_some() && it.token() == *recorded)
        };
        let tags: Vec<_> = recorded.iter().map(matching).collect::<Option<_>>()?;
        let validity = || Arc::new(Validity { life, digest, lineage, ..of_tags(&tags) });
        let found = || Found::new(entry.clone(), Some(validity()), Provenance::Shared);
        required.iter().all(is_recorded).then(found)
    }

    /// Where a value with these tags could be kept, if it were loaded now. It fails if a token is out
    /// of reach.
    pub(crate) fn outlook(&self, tags: &[Tag], held: &HeldTags) -> Result<Keep, Error> {
        outlook(tags.iter().filter_map(|tag| held.get(tag)), self.settings.replica_lag)
    }

    /// For an entry from the source. `held` must date from before the source was read: a token
    /// that is fetched afterwards could be newer than a write which the load has missed.
    pub(crate) fn prepare(
        &self,
        key: &str,
        entry: CacheValue<V>,
        declared: &Declared<'_, V>,
        held: &HeldTags,
        lineage: Option<Arc<Lineage>>,
    ) -> Prepared<V> {
        let tags = self.required(key, declared, Some(&entry));
        let rejected = check(&tags).err().map(|cause| self.monitor.uncacheable(cause));
        let in_hand: Option<Vec<_>> = tags.iter().map(|tag| held.get(tag)).collect();
        let (mut validity, keep) = match in_hand {
            _ if rejected.is_some() => (self.unproven(&[]), Keep::Nowhere),
            // Only the names of its tags are stored, so that the next load can get their tokens first.
            None => (self.unproven(&tags), Keep::Everywhere),
            Some(in_hand) => (
                Validity { life: self.life(&entry, Duration::ZERO), ..of_tags(&in_hand) },
                self.outlook(&tags, held).unwrap_or(Keep::Briefly),
            ),
        };
        let dependencies =
            lineage.as_ref().map(|it| Arc::clone(&it.dependencies)).unwrap_or_default();
        let is_plain = tags.is_empty() && !self.settings.needs_records() && dependencies.is_empty();
        let metadata = (self.is_shared && !is_plain).then(|| {
            let token = |tag| held.get(tag)?.token().filter(|_| !validity.unproven);
            let mut metadata = Metadata::new(self.entropy.token());
            metadata.grace = self.settings.grace;
            metadata.version = self.settings.schema_version;
            metadata.tags = tags.iter().map(|tag| (tag.as_str().into(), token(tag))).collect();
            metadata.dependencies = dependencies;
            Arc::new(metadata)
        });
        (validity.digest, validity.lineage) = (metadata.as_ref().map(|it| it.id), lineage);
        let found = Found::new(entry, Some(Arc::new(validity)), Provenance::Loaded);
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

    fn unproven(&self, tags: &[Tag]) -> Validity {
        let flag = |tag: &Tag| Some(self.tagging.as_ref()?.tokens.view.flags.watch(tag.as_str()).0);
        Validity {
            unproven: true,
            flags: tags.iter().filter_map(flag).collect(),
            ..Validity::default()
        }
    }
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
