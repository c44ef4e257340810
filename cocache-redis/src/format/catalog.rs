//! The catalog is a sorted set at `cocache::catalog`. Each member is an entry as JSON, and is scored
//! with the time at which it expires.

use cocache_api::{CacheDescription, CatalogEntry};
use serde_json::{Value, json};

pub(crate) const KEY: &str = "cocache::catalog";

pub(crate) fn encode(entry: &CatalogEntry) -> Option<String> {
    let json = match entry {
        CatalogEntry::Cache(CacheDescription { name, prefix, key_parts, .. }) => {
            json!({ "cache": name, "key_parts": key_parts, "prefix": prefix })
        }
        CatalogEntry::TagKind(kind) => json!({ "tag_kind": kind }),
        _ => return None,
    };
    Some(json.to_string())
}

pub(crate) fn decode(member: &str) -> Option<CatalogEntry> {
    let json: Value = serde_json::from_str(member).ok()?;
    if let Some(kind) = json["tag_kind"].as_str() {
        return Some(CatalogEntry::TagKind(kind.to_owned()));
    }
    let key_parts = json["key_parts"].as_u64().and_then(|parts| parts.try_into().ok());
    Some(CatalogEntry::Cache(CacheDescription::new(
        json["cache"].as_str()?,
        json["prefix"].as_str()?,
        key_parts,
    )))
}
