//! The catalog is a sorted set at `cocache::catalog`. Each member is an entry as JSON, and is scored
//! with the time at which it expires.

use cocache_api::{CacheDescription, CacheUse, CatalogEntry, KeyLayout};
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) const KEY: &str = "cocache::catalog";

pub(crate) fn encode(entry: &CatalogEntry) -> Option<String> {
    let json = match entry {
        CatalogEntry::Cache(CacheDescription { name, prefix, keys, .. }) => {
            json!({ "cache": name, "key_names": keys.names, "key_parts": keys.parts, "prefix": prefix })
        }
        CatalogEntry::TagKind(kind) => json!({ "tag_kind": kind }),
        CatalogEntry::Use { name, prefix, what } => json!({ word(*what)?: name, "prefix": prefix }),
        CatalogEntry::Off(name) => json!({ "off": name }),
        _ => return None,
    };
    Some(json.to_string())
}

pub(crate) fn decode(member: &str) -> Option<CatalogEntry> {
    let json: Value = serde_json::from_str(member).ok()?;
    if let Some(kind) = json["tag_kind"].as_str() {
        return Some(CatalogEntry::TagKind(kind.to_owned()));
    }
    let prefix = || json["prefix"].as_str().map(str::to_owned);
    for what in CacheUse::ALL {
        if let Some(name) = word(what).and_then(|word| json[word].as_str()) {
            return Some(CatalogEntry::Use { name: name.to_owned(), prefix: prefix()?, what });
        }
    }
    if let Some(name) = json.get("off") {
        return Some(CatalogEntry::Off(Deserialize::deserialize(name).ok()?));
    }
    let mut keys = KeyLayout::default();
    keys.parts = Deserialize::deserialize(&json["key_parts"]).unwrap_or_default();
    keys.names = Deserialize::deserialize(&json["key_names"]).unwrap_or_default();
    Some(CatalogEntry::Cache(CacheDescription::new(json["cache"].as_str()?, prefix()?, keys)))
}

/// The member of the JSON object that holds the cache's name.
fn word(what: CacheUse) -> Option<&'static str> {
    match what {
        CacheUse::Loads => Some("loads"),
        CacheUse::Derives => Some("derived"),
        CacheUse::Sets => Some("sets"),
        CacheUse::WritesThrough => Some("writes_through"),
        _ => None,
    }
}
