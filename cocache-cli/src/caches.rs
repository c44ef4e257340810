//! `cocache keys` without a name: the caches, and how many keys each has in Redis.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use cocache_redis::__admin::Admin;
use serde_json::json;

use crate::{
    catalog::Catalog,
    deployment::Deployment,
    output::{Answer, Output, counted},
};

/// What stands before a cache's name, unless it has a prefix of its own.
const ROOT: &str = "cocache:";

pub async fn list(deployment: &Deployment, output: Output) -> Result<Answer> {
    let redis = deployment.connect().await?;
    let (admin, catalog) = (Admin::new(&redis), Catalog::read(&redis, deployment).await?);
    let (mut scan, start) = (admin.scan(ROOT).await?, admin.full_key(ROOT).len());
    let mut caches = BTreeMap::<String, u64>::new();
    while let Some(keys) = scan.next_page().await? {
        for key in keys {
            // Tags and the library's other keys stand under the empty name.
            let key = String::from_utf8_lossy(&key[start..]);
            if let Some((name, _)) = key.split_once(':').filter(|(name, _)| !name.is_empty()) {
                *caches.entry(name.to_owned()).or_default() += 1;
            }
        }
    }
    let announced: BTreeSet<_> = catalog.caches().iter().map(|it| (&it.name, &it.prefix)).collect();
    for (name, prefix) in announced {
        let count = caches.entry(name.clone()).or_default();
        if !prefix.is_empty() && *prefix != format!("{ROOT}{name}:") {
            let mut scan = admin.scan(prefix).await?;
            while let Some(keys) = scan.next_page().await? {
                *count += keys.len() as u64;
            }
        }
    }
    let lines = caches.iter().map(|(name, keys)| format!("{name}: {}", counted(*keys, "key")));
    let total = counted(caches.len() as u64, "cache");
    output.print(&json!({ "caches": caches }), lines.chain([total]))?;
    Ok(Answer::Yes)
}
