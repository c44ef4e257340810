//! Tags as inputs. A value inherits the tags of the entries that it was made from, each with its token.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{
    __validity::{Upstream, Validity},
    Dependency,
};
use tokio::time::Instant;

use super::{
    Feed, Inputs, Needs,
    input::{Evidence, Input, Place},
    trail::Trail,
};
use crate::{
    clock::later,
    key::Tag,
    local::{Keep, TagView},
    records::{Freshness, Tokens},
};

/// While the evictions of tags are not being heard, a copy that rests on one lasts no longer than this.
const UNHEARD_LIFE: Duration = Duration::from_secs(1);

pub(crate) struct TagInput {
    tokens: Arc<Tokens>,
    feed: Arc<Feed>,
    place: Option<Place>,
}

impl TagInput {
    pub(crate) fn new(tokens: Arc<Tokens>) -> Self {
        let (TagView { flags, trust }, inbox) = (tokens.view.clone(), tokens.inbox.clone());
        let feed = Arc::new(Feed { flags, trust, inbox, has_tenants: false });
        let store = tokens.reads.shared.digests();
        let place = store.map(|store| (store.address(), tokens.keys.prefix().into()));
        Self { tokens, feed, place }
    }

    /// Gives `tags` to the enclosing load, if there is one.
    pub(crate) async fn depend_on(&self, tags: Vec<Tag>) {
        let Some(read) = (!tags.is_empty()).then(Inputs::begin_read).flatten() else { return };
        let Needs { digests, life, replica_lag, .. } = read.needs();
        let (validity, keep) = self.tokens.take(&tags, life, replica_lag).await;
        let mut trail = read.trail();
        // Without dependencies, the shared tier could not tell that a tag has been evicted.
        trail.limit(keep.stricter(if digests { Keep::Everywhere } else { Keep::Locally }));
        if !validity.needs_trust || keep == Keep::Briefly {
            trail.end(later(read.began, UNHEARD_LIFE));
        }
        self.note(&mut trail, &validity);
        drop(trail);
        read.finish();
    }

    /// Adds the tags of an entry that a load has read.
    pub(super) fn note(&self, trail: &mut Trail, Validity { flags, tokens, .. }: &Validity) {
        trail.watch(self.upstream(), flags.iter().cloned());
        for (at, flag) in flags.iter().enumerate() {
            let token =
                || tokens.get(at).filter(|_| tokens.len() == flags.len()).map(|it| Some(*it));
            trail.depend(self.place.as_ref(), &flag.name, token);
        }
    }
}

#[async_trait]
impl Input for TagInput {
    fn place(&self) -> Option<&Place> {
        self.place.as_ref()
    }

    fn upstream(&self) -> Arc<dyn Upstream> {
        self.feed.clone()
    }

    fn is_closed(&self) -> bool {
        self.tokens.tier.is_closed()
    }

    async fn confirm(
        &self,
        dependencies: &[&Dependency],
        evidence: Evidence,
    ) -> Vec<Option<Instant>> {
        let freshness = match evidence {
            Evidence::Copies { .. } => Freshness::Known,
            Evidence::Store => Freshness::FromStore,
        };
        let recorded: Vec<_> = dependencies.iter().map(|it| (&*it.key, it.digest)).collect();
        let current = self.tokens.are_current(&recorded, freshness).await;
        // The entries that have these tags are inputs too, and bound a copy's life.
        let never = later(Instant::now(), Duration::MAX);
        current.into_iter().map(|is_current| is_current.then_some(never)).collect()
    }
}
