//! The catalog is a sorted set at `cocache::catalog`. Each member is an entry as JSON, and is scored
//! with the time at which it expires.

use cocache_api::{CacheDescription, CatalogEntry, KeyLayout};
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) const KEY: &str = "cocache::catalog";

pub(crate) fn encode(entry: &CatalogEntry) -> Option<String> {
    let json = match entry {
        CatalogEntry::Cache(CacheDescription { name, prefix, keys, .. }) => {
            json!({ "cache": name, "key_names": keys.names, "key_parts": keys.parts, "prefix": prefix })
        }
        CatalogEntry::TagKind(kind) => json!({ "tag_kind": kind }),
        CatalogEntry::Derived(name) => json!({ "derived": name }),
        CatalogEntry::Loads { name, prefix } => json!({ "loads": name, "prefix": prefix }),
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
    if let Some(name) = json["derived"].as_str() {
        return Some(CatalogEntry::Derived(name.to_owned()));
    }
    if let Some(name) = json["loads"].as_str() {
        let (name, prefix) = (name.to_owned(), json["prefix"].as_str()?.to_owned());
        return Some(CatalogEntry::Loads { name, prefix });
    }
    if let Some(name) = json.get("off") {
        return Some(CatalogEntry::Off(Deserialize::deserialize(name).ok()?));
    }
    let mut keys = KeyLayout::default();
    keys.parts = Deserialize::deserialize(&json["key_parts"]).unwrap_or_default();
    keys.names = Deserialize::deserialize(&json["key_names"]).unwrap_or_default();
    Some(CatalogEntry::Cache(CacheDescription::new(
        json["cache"].as_str()?,
        json["prefix"].as_str()?,
        keys,
    )))
}
