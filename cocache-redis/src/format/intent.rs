//! A cache's intents are a sorted set at `cocache::intents:` and its prefix. Each member is a token,
//! a space and a prefix, and is scored with the time at which it lapses.

use cocache_api::Intent;

pub(crate) const PREFIX: &str = "cocache::intents:";

pub(crate) fn encode(intent: &Intent) -> String {
    format!("{} {}", intent.token, intent.prefix)
}

pub(crate) fn decode(member: &str) -> Option<Intent> {
    let (token, prefix) = member.split_once(' ')?;
    Some(Intent::new(token.parse().ok()?, prefix))
}
