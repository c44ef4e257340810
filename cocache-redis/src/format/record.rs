//! Format 2: the fields of a record that the client writes. The script adds the times.

use std::{collections::BTreeMap, sync::Arc};

use cocache_api::{Metadata, Token};

/// Empty if there is none.
pub(crate) fn encode_version(version: Option<u32>) -> String {
    version.map(|version| version.to_string()).unwrap_or_default()
}

/// A JSON object from each tag to its token, or to `null`.
pub(crate) fn encode_tags(metadata: &Metadata) -> String {
    let tag = |(tag, token): &(Arc<str>, Option<Token>)| {
        (tag.to_string(), token.map(|token| token.to_string()).into())
    };
    serde_json::Value::Object(metadata.tags.iter().map(tag).collect()).to_string()
}

pub(crate) fn decode_tags(json: &[u8]) -> Option<Vec<(Arc<str>, Option<Token>)>> {
    let tags: BTreeMap<String, Option<String>> = serde_json::from_slice(json).ok()?;
    let tag = |(tag, token): (String, Option<String>)| {
        Some((tag.into(), token.map(|token| token.parse()).transpose().ok()?))
    };
    tags.into_iter().map(tag).collect()
}
