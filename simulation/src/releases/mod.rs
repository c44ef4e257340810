//! Two releases whose value types differ, on one store of JSON.
//!
//! Every field of a profile follows from its version. So however old an answer is, the checker can
//! tell whether the source ever had it.

mod store;

use std::{io, sync::Arc};

use cocache_core::{CoherentCache, Error};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use self::store::JsonLink;
use crate::{
    history::{Key, Version},
    link::Link,
    world::{KEYS, World},
};

/// The older release's.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Old {
    version: Version,
    #[serde(skip)]
    suspended: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct New {
    version: Version,
    #[serde(skip)]
    suspended: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    banned_since: Option<Version>,
}

trait Profile:
    std::fmt::Debug + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static
{
    fn of(version: Version) -> Self;

    fn version(&self) -> Version;
}

impl Profile for Old {
    fn of(version: Version) -> Self {
        Self { version, suspended: version % 5 == 4 }
    }

    fn version(&self) -> Version {
        self.version
    }
}

impl Profile for New {
    fn of(version: Version) -> Self {
        let banned_since = (version % 2 == 1).then_some(version);
        Self { version, suspended: Old::of(version).suspended, banned_since }
    }

    fn version(&self) -> Version {
        self.version
    }
}

/// What a reader got, and what the source had at that version.
#[derive(Debug, PartialEq)]
pub struct ProfileRead {
    pub got: String,
    pub source: String,
}

#[derive(Clone)]
pub enum Profiles {
    Old(CoherentCache<Key, Old>),
    New(CoherentCache<Key, New>),
}

impl Profiles {
    /// Every other instance is of the newer release.
    pub async fn start(world: &Arc<World>, link: &Link) -> Result<Self, Error> {
        Ok(match link.id % 2 {
            0 => Self::Old(build(world, link).await?),
            _ => Self::New(build(world, link).await?),
        })
    }

    pub async fn operate(&self, world: &World) {
        match self {
            Self::Old(cache) => operate(world, cache).await,
            Self::New(cache) => operate(world, cache).await,
        }
    }
}

async fn build<P: Profile>(
    world: &Arc<World>,
    link: &Link,
) -> Result<CoherentCache<Key, P>, Error> {
    let source = Arc::clone(world);
    CoherentCache::builder("profile")
        .store(Arc::new(JsonLink::new(world, link)))
        .bus(Arc::new(link.clone()))
        .source(move |key| std::future::ready(io::Result::Ok(Some(P::of(source.latest(key))))))
        .clock(world.clock)
        .seed(world.roll(0..=u64::MAX))
        .build()
        .await
}

async fn operate<P: Profile>(world: &World, cache: &CoherentCache<Key, P>) {
    let key = world.pick(KEYS);
    match world.pick(6) {
        0 => drop(cache.evict(&key).await),
        1 => drop(cache.set(&key, P::of(world.latest(key))).await),
        _ => match cache.get(&key).await {
            Ok(Some(got)) => {
                let source = format!("{:?}", P::of(got.version()));
                world
                    .state()
                    .history
                    .profiles
                    .push(ProfileRead { got: format!("{got:?}"), source });
            }
            other => world.state().history.failures.push(format!("a profile that is {other:?}")),
        },
    }
}
