//! The tokens of tags.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{Error, ErrorKind, TagToken, Token, TokenStore};

use super::{
    RedisStore,
    record_replies::{duration, token},
    script::millis,
    write::RECORD,
};
use crate::{
    connection::{Delivery, Lane},
    topology::{Request, Script},
    wire::{Commands, Reply, outcome, unexpected},
};

/// The token of one tag, or `None` if the tag is fenced.
type Obtained = Result<Option<TagToken>, Error>;

/// One call of the script.
struct Obtain<'a> {
    /// At least one.
    keys: &'a [Arc<str>],
    unused: &'a str,
    ttl_millis: &'a str,
}

impl Request<1> for Obtain<'_> {
    fn key(&self) -> &[u8] {
        self.keys[0].as_bytes()
    }

    fn write(&self, _: usize, script: Script, commands: &mut Commands) {
        let keys: Vec<_> = self.keys.iter().map(|key| key.as_bytes()).collect();
        let arguments = ["token", self.unused, self.ttl_millis].map(str::as_bytes);
        RECORD.call(script, &keys, arguments, commands);
    }
}

#[async_trait]
impl<C: Send + Sync> TokenStore for RedisStore<C> {
    async fn obtain_tokens(
        &self,
        keys: &[Arc<str>],
        unused: Token,
        ttl: Duration,
    ) -> Vec<Obtained> {
        let keys = self.namespace.apply_to_all(keys);
        let (unused, ttl_millis) = (&unused.to_string(), &millis(ttl).to_string());
        let obtain = async |keys_per_script: usize| {
            let scripts = keys.chunks(keys_per_script);
            let scripts: Vec<_> = scripts.map(|keys| Obtain { keys, unused, ttl_millis }).collect();
            let replies =
                self.router.send(Delivery::new(Lane::Reads, self.timeout), &scripts).await;
            let replies = scripts.iter().zip(replies);
            replies.flat_map(|(script, reply)| tokens(reply, script.keys.len())).collect::<Vec<_>>()
        };
        if keys.len() < 2 || self.router.keeps_slots_apart() {
            return obtain(1).await;
        }
        let together = obtain(keys.len()).await;
        match together[0].as_ref().map_err(Error::kind) {
            // One key can spoil the script for all: it is in another slot, or is new and Redis is full.
            Err(ErrorKind::Refused | ErrorKind::Denied) => obtain(1).await,
            _ => together,
        }
    }
}

/// What a script's reply says of each of its `count` keys.
fn tokens(reply: Result<[Reply; 1], Error>, count: usize) -> Vec<Obtained> {
    let read = |reply: &Reply| match outcome(reply)? {
        ("fenced", []) => Some(None),
        ("token", [found, Reply::Int(age)]) => {
            Some(Some(TagToken::new(token(found)?, duration(*age))))
        }
        _ => None,
    };
    match reply {
        Ok([Reply::Array(each)]) if each.len() == count => {
            each.iter().map(|reply| read(reply).ok_or_else(|| unexpected("a token"))).collect()
        }
        Ok(_) => vec![Err(unexpected("a token")); count],
        Err(error) => vec![Err(error); count],
    }
}
