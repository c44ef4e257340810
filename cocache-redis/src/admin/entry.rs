//! What one key holds.

use std::{sync::Arc, time::Duration};

use cocache_api::{Dependency, DigestStore, Error, Seen, Token};

use super::{Admin, TAG_PREFIX, delivery};
use crate::{
    format::record::{self, Conditions},
    store::script::Lua,
    topology::{Request, Script},
    wire::{Commands, Reply, outcome, parsed, text, unexpected},
};

static DESCRIBE: Lua =
    Lua::new(concat!(include_str!("../store/key.lua"), include_str!("describe.lua")));

/// More than a tag's token and its time take.
const TOKEN_BYTES: usize = 64;

pub struct Entry {
    pub content: Content,
    /// `None` if the key never expires.
    pub ttl: Option<Duration>,
    /// The bytes of the value as it is stored.
    pub size: u64,
    /// `None` in format 1.
    pub record: Option<RecordInfo>,
}

pub enum Content {
    /// The codec's bytes, unless there are more than were asked for.
    Value(Option<Vec<u8>>),
    Missing,
    Lease {
        token: String,
        age: Duration,
    },
    Fence {
        writers: u64,
    },
    /// Something of this Redis type that no cache has written.
    Foreign(String),
}

pub struct RecordInfo {
    pub schema_version: Option<u32>,
    /// They are sent only with the value.
    pub tags: Vec<(Arc<str>, Option<Token>)>,
    /// So are these.
    pub dependencies: Arc<[Dependency]>,
    pub age: Duration,
    /// `None` if it never expires. From zero on, it is under grace.
    pub fresh_for: Option<Duration>,
    /// Whether a load has the lease to replace it.
    pub is_leased: bool,
}

/// Whether a tag still vouches for an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TagState {
    Current,
    Evicted,
    Fenced,
    /// The entry only names it, for the next load.
    Unproven,
}

/// Whether an entry that a record was made from is still the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InputState {
    Current,
    Changed,
    /// It was evicted, has expired, or is being written.
    Gone,
    /// It is in another store.
    Elsewhere,
}

struct Describe<'a> {
    key: &'a [u8],
    largest: &'a str,
}

impl Request<1> for Describe<'_> {
    fn key(&self) -> &[u8] {
        self.key
    }

    fn write(&self, _: usize, script: Script, commands: &mut Commands) {
        DESCRIBE.call(script, &[self.key], [self.largest.as_bytes()], commands);
    }
}

impl Admin {
    /// The key in Redis, with its namespace.
    pub fn full_key(&self, storage_key: &str) -> String {
        self.0.namespace.apply(storage_key).into_owned()
    }

    pub async fn entry(&self, storage_key: &str) -> Result<Option<Entry>, Error> {
        Ok(self.describe(&[self.full_key(storage_key).into()], usize::MAX).await?.pop().flatten())
    }

    /// For keys from a scan. It leaves the values in Redis.
    pub async fn outlines(&self, full_keys: &[Vec<u8>]) -> Result<Vec<Option<Entry>>, Error> {
        self.describe(full_keys, self.0.format.sentinel.len()).await
    }

    pub async fn tag_states(
        &self,
        tags: &[(Arc<str>, Option<Token>)],
    ) -> Result<Vec<TagState>, Error> {
        let key = |(tag, _): &(Arc<str>, _)| self.full_key(&[TAG_PREFIX, tag].concat()).into();
        let held = self.describe(&tags.iter().map(key).collect::<Vec<_>>(), TOKEN_BYTES).await?;
        let judge = |((_, recorded), held): (&(_, Option<Token>), Option<Entry>)| match (
            recorded,
            held.map(|held| held.content),
        ) {
            (None, _) => TagState::Unproven,
            (_, Some(Content::Fence { .. })) => TagState::Fenced,
            (Some(token), Some(Content::Value(Some(held))))
                if held.starts_with(format!("{token} ").as_bytes()) =>
            {
                TagState::Current
            }
            _ => TagState::Evicted,
        };
        Ok(tags.iter().zip(held).map(judge).collect())
    }

    pub async fn input_states(&self, inputs: &[Dependency]) -> Result<Vec<InputState>, Error> {
        let mut states = Vec::with_capacity(inputs.len());
        for run in inputs.chunk_by(Dependency::is_beside) {
            if run[0].store != self.0.address {
                states.extend(run.iter().map(|_| InputState::Elsewhere));
            } else if &*run[0].prefix == TAG_PREFIX {
                let tags: Vec<_> = run.iter().map(|it| (Arc::clone(&it.key), it.digest)).collect();
                states.extend(self.tag_states(&tags).await?.into_iter().map(|state| match state {
                    TagState::Current => InputState::Current,
                    _ => InputState::Gone,
                }));
            } else {
                let keys: Vec<_> =
                    run.iter().map(|it| [&*it.prefix, &it.key].concat().into()).collect();
                let held = DigestStore::<Vec<u8>>::get_digested(&self.0, &keys, None).await;
                for (input, held) in run.iter().zip(held) {
                    let (stored, digest) = held?;
                    let id = if let Seen::Record(id) = stored.seen() { Some(id) } else { None };
                    states.push(match digest.or(id) {
                        digest if digest == input.digest => InputState::Current,
                        Some(_) => InputState::Changed,
                        None => InputState::Gone,
                    });
                }
            }
        }
        Ok(states)
    }

    async fn describe(
        &self,
        full_keys: &[Vec<u8>],
        largest: usize,
    ) -> Result<Vec<Option<Entry>>, Error> {
        let largest = largest.to_string();
        let requests: Vec<_> =
            full_keys.iter().map(|key| Describe { key, largest: &largest }).collect();
        let read = |reply: Result<[Reply; 1], Error>| {
            let [reply] = reply?;
            let entry = self.read(&reply).ok_or_else(|| unexpected("a script"))?;
            Ok(Some(entry).filter(
                |entry| !matches!(&entry.content, Content::Foreign(kind) if kind == "none"),
            ))
        };
        self.0.router.send(delivery(), &requests).await.into_iter().map(read).collect()
    }

    fn read(&self, reply: &Reply) -> Option<Entry> {
        let (kind, [ttl, details @ ..]) = outcome(reply)? else { return None };
        let bare = |content| Entry { content, ttl: millis(ttl), size: 0, record: None };
        Some(match (kind, details) {
            ("string", [size, value]) => Entry { size: count(size)?, ..bare(self.content(value)) },
            ("record", [size, value, version, tags, age, fresh_for, is_leased]) => {
                let decode =
                    |json: &str| record::decode_conditions(json.as_bytes(), &self.0.address);
                let conditions = text(tags).map_or_else(|| Some(Conditions::default()), decode);
                let Some(Conditions { tags, dependencies }) = conditions else {
                    return Some(bare(Content::Foreign("hash".to_owned())));
                };
                let record = RecordInfo {
                    schema_version: parsed(version),
                    tags,
                    dependencies,
                    age: millis(age).unwrap_or_default(),
                    fresh_for: millis(fresh_for),
                    is_leased: count(is_leased)? == 1,
                };
                Entry { size: count(size)?, record: Some(record), ..bare(self.content(value)) }
            }
            ("lease", [token, age]) => bare(Content::Lease {
                token: text(token)?.to_owned(),
                age: millis(age).unwrap_or_default(),
            }),
            ("fence", [writers]) => bare(Content::Fence { writers: count(writers)? }),
            ("other", [kind]) => bare(Content::Foreign(text(kind)?.to_owned())),
            _ => return None,
        })
    }

    fn content(&self, value: &Reply) -> Content {
        match value {
            Reply::BulkString(bytes) => match self.0.format.decode::<Vec<u8>>(bytes) {
                Ok(None) => Content::Missing,
                value => Content::Value(value.ok().flatten()),
            },
            _ => Content::Value(None),
        }
    }
}

/// `None` if it is negative.
fn count(reply: &Reply) -> Option<u64> {
    let Reply::Int(number) = reply else { return None };
    u64::try_from(*number).ok()
}

fn millis(reply: &Reply) -> Option<Duration> {
    count(reply).map(Duration::from_millis)
}
