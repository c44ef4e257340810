//! Rules from the command line and from a file.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    str::FromStr,
};

use anyhow::{Context, Error, Result, anyhow, ensure};
use cocache_postgres::Rule;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    pub key: Vec<KeyRule>,
    pub tag: Vec<TagRule>,
    /// Their templates give a tenant in place of a key.
    pub tenant: Vec<KeyRule>,
    /// By the cache's name.
    pub prefix: BTreeMap<String, String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyRule {
    table: String,
    cache: String,
    template: String,
    /// For a column's text, what the key may have in its place.
    #[serde(default)]
    spellings: BTreeMap<String, String>,
    #[serde(default)]
    unchecked: bool,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TagRule {
    table: String,
    kind: String,
    template: String,
    /// For a column's text, what the key may have in its place.
    #[serde(default)]
    spellings: BTreeMap<String, String>,
    #[serde(default)]
    unchecked: bool,
}

impl Rules {
    pub fn read(path: &Path) -> Result<Self> {
        let rules = || {
            let text = std::fs::read_to_string(path)?;
            // The error's own message quotes the line, where someone may have put a URL's password.
            toml::from_str(&text).map_err(|error| {
                let before = text.bytes().take(error.span().map_or(0, |span| span.start));
                let line = before.filter(|byte| *byte == b'\n').count() + 1;
                anyhow!("line {line}: {}", error.message())
            })
        };
        rules().with_context(|| format!("cannot read the rules in {}", path.display()))
    }

    pub fn caches(&self) -> BTreeSet<&str> {
        self.key.iter().chain(&self.tenant).map(|rule| &*rule.cache).collect()
    }

    pub fn parse(&self) -> Result<Vec<Rule>> {
        ensure!(
            self.key.len() + self.tag.len() + self.tenant.len() > 0,
            "give at least one rule, with `--key`, `--tag`, `--tenant` or `--rules`"
        );
        for (cache, prefix) in &self.prefix {
            // A slip here would leave the cache with its default prefix, and nothing would be evicted.
            ensure!(
                self.caches().contains(&**cache),
                "there is a prefix for the cache {cache:?}, which no rule names"
            );
            ensure!(
                !prefix.is_empty(),
                "the prefix of {cache:?} is empty, so a clear would match every key in Redis"
            );
        }
        let keys = self
            .key
            .iter()
            .map(|it| (Rule::key(&it.table, &it.cache, &it.template), &it.spellings, it.unchecked));
        let tags = self
            .tag
            .iter()
            .map(|it| (Rule::tag(&it.table, &it.kind, &it.template), &it.spellings, it.unchecked));
        let tenants = self.tenant.iter().map(|it| {
            (Rule::tenant(&it.table, &it.cache, &it.template), &it.spellings, it.unchecked)
        });
        let complete = |(rule, spellings, unchecked): (Result<Rule, _>, &BTreeMap<_, _>, bool)| {
            let rule = spellings
                .iter()
                .fold(rule?, |rule, (stored, in_key)| rule.spelling(stored, in_key));
            Ok::<_, cocache_core::Error>(if unchecked { rule.unchecked() } else { rule })
        };
        Ok(keys.chain(tags).chain(tenants).map(complete).collect::<Result<_, _>>()?)
    }
}

impl FromStr for KeyRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let [table, cache, template] =
            split(text).context("write it like `products=product:{id}`")?;
        Ok(Self { table, cache, template, spellings: BTreeMap::new(), unchecked: false })
    }
}

impl FromStr for TagRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let [table, kind, template] =
            split(text).context("write it like `products=seller:{seller_id}`")?;
        Ok(Self { table, kind, template, spellings: BTreeMap::new(), unchecked: false })
    }
}

/// `TABLE=NAME:TEMPLATE`. A table's name may have a `=` within its double quotes.
fn split(text: &str) -> Option<[String; 3]> {
    let (equals, _) = text
        .match_indices('=')
        .find(|(at, _)| text[..*at].matches('"').count().is_multiple_of(2))?;
    let (table, (name, template)) = (text[..equals].trim(), text[equals + 1..].split_once(':')?);
    let name = name.trim();
    (!table.is_empty() && !name.is_empty() && !name.contains('{'))
        .then(|| [table, name, template].map(str::to_owned))
}
