//! The fields of a record that the client writes. The script adds the times.

use std::{collections::BTreeMap, sync::Arc};

use cocache_api::{Dependency, Metadata, Token};
use serde::{Deserialize, Serialize};

/// From each tag or key to its token or digest.
type Tokens<Text> = BTreeMap<Text, Option<String>>;

/// The dependencies on one cache.
#[derive(Serialize, Deserialize)]
struct Inputs<Text: Ord> {
    /// It is left out for the record's own store, which each process may call by another name.
    #[serde(skip_serializing_if = "Option::is_none")]
    store: Option<Text>,
    prefix: Text,
    keys: Tokens<Text>,
}

/// What the field `tags` holds.
#[derive(Default)]
pub(crate) struct Conditions {
    pub(crate) tags: Vec<(Arc<str>, Option<Token>)>,
    pub(crate) dependencies: Arc<[Dependency]>,
}

/// Empty if there is none.
pub(crate) fn encode_version(version: Option<u32>) -> String {
    version.map(|version| version.to_string()).unwrap_or_default()
}

/// For a record in the store at the `own` address: a JSON object from each tag to its token, or to `null`.
///
/// With dependencies it is an array of that and of those. Format 2 cannot read an array, and so takes the record
/// for a miss, where it would otherwise serve it unchecked.
pub(crate) fn encode_conditions<'m>(metadata: &'m Metadata, own: &str) -> String {
    let text = |name: &'m Arc<str>, token: Option<Token>| (&**name, token.map(|it| it.to_string()));
    let tags: Tokens<_> = metadata.tags.iter().map(|(tag, token)| text(tag, *token)).collect();
    let of_cache = |all: &'m [Dependency]| Inputs {
        store: Some(&*all[0].store).filter(|store| *store != own),
        prefix: &*all[0].prefix,
        keys: all.iter().map(|it| text(&it.key, it.digest)).collect(),
    };
    let inputs: Vec<_> =
        metadata.dependencies.chunk_by(Dependency::is_beside).map(of_cache).collect();
    let json = if inputs.is_empty() {
        serde_json::to_string(&tags)
    } else {
        serde_json::to_string(&(tags, inputs))
    };
    json.expect("every map has texts for keys")
}

pub(crate) fn decode_conditions(json: &[u8], own: &Arc<str>) -> Option<Conditions> {
    let (tags, inputs): (Tokens<String>, Vec<Inputs<String>>) = if json.starts_with(b"[") {
        serde_json::from_slice(json).ok()?
    } else {
        (serde_json::from_slice(json).ok()?, Vec::new())
    };
    let parse = |(name, token): (String, Option<String>)| {
        Some((Arc::from(name), token.map(|token| token.parse()).transpose().ok()?))
    };
    let mut dependencies = Vec::new();
    for Inputs { store, prefix, keys } in inputs {
        let (store, prefix) = (store.map_or_else(|| Arc::clone(own), Arc::from), Arc::from(prefix));
        for entry in keys {
            let (key, digest) = parse(entry)?;
            dependencies.push(Dependency::new(
                Arc::clone(&store),
                Arc::clone(&prefix),
                key,
                digest,
            ));
        }
    }
    let dependencies = if dependencies.is_empty() { Arc::default() } else { dependencies.into() };
    Some(Conditions { tags: tags.into_iter().map(parse).collect::<Option<_>>()?, dependencies })
}
