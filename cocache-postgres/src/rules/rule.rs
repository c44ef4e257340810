//! A rule: which keys or tags the rows of one table stand for.

use std::{collections::BTreeMap, fmt, sync::Arc};

use cocache_core::{BoxError, CacheKey, Error};
use heck::ToUpperCamelCase;

use super::{Row, template::Template};
use crate::invalid;

/// Maps the rows of one table to keys of one cache, or to tags of one kind.
///
/// It is applied to a changed row as it was and as it is, so a row that changes its key evicts both.
///
/// A table is named as in SQL: `products`, or `shop."Products"`. A partitioned table stands for all
/// its partitions. A template is the key's text, with columns in braces:
///
/// | template | the Rust key |
/// | --- | --- |
/// | `{id}` | `id`; a row in which it is NULL has no key |
/// | `{tenant}:{id}` | `(tenant, id)` |
/// | `email:{"E-Mail"}` | `("email", email)` |
/// | `{parent_id?}` | an `Option`, which is `None` for NULL |
/// | empty | `()` |
///
/// A `\` makes the next sign plain text. A template's columns have to be integers, `text`, `varchar`,
/// `uuid`, `bool`, enums or domains of these, since only those have the same text in PostgreSQL and in
/// Rust. An enum's label, such as `gold_plus`, also stands for the variant `GoldPlus`.
#[derive(Clone)]
#[must_use = "pass it to `FollowerBuilder::rule`"]
pub struct Rule {
    pub(crate) table: String,
    pub(crate) target: Target,
    pub(crate) columns: Vec<String>,
    mapping: Mapping,
    /// For a column's text, what else the key may have in its place.
    spellings: BTreeMap<String, Vec<String>>,
    version: Option<u32>,
    pub(super) is_checked: bool,
}

/// What a rule evicts from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Cache(String),
    /// The tenants in the cache of this name, each of which is cleared as a whole.
    Tenants(String),
    Tags(String),
}

impl Target {
    pub(super) fn name(&self) -> &str {
        let (Self::Cache(name) | Self::Tenants(name) | Self::Tags(name)) = self;
        name
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cache(name) => write!(f, "the cache {name:?}"),
            Self::Tenants(name) => write!(f, "the tenants in the cache {name:?}"),
            Self::Tags(kind) => write!(f, "the tags of the kind {kind:?}"),
        }
    }
}

type Closure = dyn Fn(&Row<'_>) -> Result<Vec<String>, BoxError> + Send + Sync;

#[derive(Clone)]
enum Mapping {
    Template(Template),
    Closure(Arc<Closure>),
}

impl Rule {
    /// Each row of `table` is cached in `cache`, under the key that `template` gives.
    ///
    /// # Errors
    ///
    /// [`Config`](cocache_core::ErrorKind::Config) if the template is malformed.
    pub fn key(table: &str, cache: &str, template: &str) -> Result<Self, Error> {
        Self::by_template(table, Target::Cache(cache.to_owned()), template)
    }

    /// Each row of `table` stands for the tag of this `kind` whose value `template` gives.
    ///
    /// # Errors
    ///
    /// As for [`key`](Self::key).
    pub fn tag(table: &str, kind: &str, template: &str) -> Result<Self, Error> {
        Self::by_template(table, Target::Tags(kind.to_owned()), template)
    }

    /// A row of `table` belongs to the tenant that `template` gives, such as `{org_id}`. When it changes, all
    /// of that tenant's entries in `cache` are [cleared](cocache_core::CoherentCache::clear_under).
    ///
    /// Each clear scans the store, so this is for tables that change seldom, such as a tenant's settings. If more
    /// than 100 tenants change at once, the whole cache is cleared.
    ///
    /// # Errors
    ///
    /// As for [`key`](Self::key), or if the template has several parts.
    pub fn tenant(table: &str, cache: &str, template: &str) -> Result<Self, Error> {
        let rule = Self::by_template(table, Target::Tenants(cache.to_owned()), template)?;
        if rule.template().is_some_and(|template| template.parts() != 1) {
            return Err(invalid(format!(
                "the template {template:?} has to give a tenant, which is one part of a key: write `{{org_id}}`"
            )));
        }
        Ok(rule)
    }

    /// [`key`](Self::key) by a closure, which gives any number of keys from these `columns` of any
    /// type. If it fails or panics, the cache is cleared instead.
    ///
    /// ```
    /// # use cocache_postgres::Rule;
    /// Rule::keys_with("users", "user", ["email"], |row| {
    ///     Ok(row.text("email")?.map(|email| ("email", email.to_lowercase())))
    /// });
    /// ```
    pub fn keys_with<I: IntoIterator<Item: CacheKey>>(
        table: &str,
        cache: &str,
        columns: impl IntoIterator<Item = impl Into<String>>,
        keys: impl Fn(&Row<'_>) -> Result<I, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self::by_closure(table, Target::Cache(cache.to_owned()), columns, keys)
    }

    /// [`keys_with`](Self::keys_with) for the values of tags of one `kind`.
    pub fn tags_with<I: IntoIterator<Item: CacheKey>>(
        table: &str,
        kind: &str,
        columns: impl IntoIterator<Item = impl Into<String>>,
        values: impl Fn(&Row<'_>) -> Result<I, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self::by_closure(table, Target::Tags(kind.to_owned()), columns, values)
    }

    /// For a template: where a column holds `stored`, the key may have `in_key`. Both are evicted.
    ///
    /// ```
    /// # use cocache_postgres::Rule;
    /// Rule::key("plans", "plan", "{tier}")?.spelling("vip", "VIP");
    /// # Ok::<(), cocache_core::Error>(())
    /// ```
    pub fn spelling(mut self, stored: impl Into<String>, in_key: impl Into<String>) -> Self {
        self.spellings.entry(stored.into()).or_default().push(in_key.into());
        self
    }

    /// For a closure: promises that it gives the same keys as long as `version` is the same.
    ///
    /// A rule that has changed costs a clear. The follower cannot see into a closure, so by default it
    /// takes one to have changed with each new build of the program.
    pub fn version(mut self, version: u32) -> Self {
        self.version = Some(version);
        self
    }

    /// Takes the rule on trust, though it does not fit what the caches have announced. That is for a kind
    /// of tag which is new, and is spelt almost as another.
    pub fn unchecked(mut self) -> Self {
        self.is_checked = false;
        self
    }

    fn new(table: &str, target: Target, columns: Vec<String>, mapping: Mapping) -> Self {
        Self {
            table: table.to_owned(),
            target,
            columns,
            mapping,
            spellings: BTreeMap::new(),
            version: None,
            is_checked: true,
        }
    }

    fn by_template(table: &str, target: Target, text: &str) -> Result<Self, Error> {
        let (template, columns) = Template::parse(text)
            .map_err(|fault| invalid(format!("the template {text:?} {fault}")))?;
        Ok(Self::new(table, target, columns, Mapping::Template(template)))
    }

    fn by_closure<I: IntoIterator<Item: CacheKey>>(
        table: &str,
        target: Target,
        columns: impl IntoIterator<Item = impl Into<String>>,
        keys: impl Fn(&Row<'_>) -> Result<I, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let text = |key: I::Item| {
            let mut text = String::new();
            key.write_key(&mut text);
            text
        };
        let mapping =
            Mapping::Closure(Arc::new(move |row| Ok(keys(row)?.into_iter().map(text).collect())));
        Self::new(table, target, columns.into_iter().map(Into::into).collect(), mapping)
    }

    pub(crate) fn template(&self) -> Option<&Template> {
        match &self.mapping {
            Mapping::Template(template) => Some(template),
            Mapping::Closure(_) => None,
        }
    }

    /// The texts of the keys for the `values` of its columns, or `None` if its closure has failed.
    pub(crate) fn texts(
        &self,
        values: &[Option<&str>],
        is_label: impl Fn(usize) -> bool,
    ) -> Option<Vec<String>> {
        match &self.mapping {
            Mapping::Template(template) => {
                let mut keys = Vec::from_iter(template.render(values));
                let others = self.other_spellings(values, is_label);
                let mut rows = if others.is_empty() { Vec::new() } else { vec![values.to_vec()] };
                for (column, text) in &others {
                    for at in 0..rows.len() {
                        let mut row = rows[at].clone();
                        row[*column] = Some(text);
                        keys.extend(template.render(&row));
                        rows.push(row);
                    }
                }
                Some(keys)
            }
            Mapping::Closure(keys) => {
                let row = Row { columns: &self.columns, values };
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| keys(&row))).ok()?.ok()
            }
        }
    }

    /// Each with the position of its column.
    fn other_spellings(
        &self,
        values: &[Option<&str>],
        is_label: impl Fn(usize) -> bool,
    ) -> Vec<(usize, String)> {
        let mut others = Vec::new();
        for (column, value) in
            values.iter().enumerate().filter_map(|(at, value)| Some((at, (*value)?)))
        {
            let variant = is_label(column).then(|| value.to_upper_camel_case());
            let named = self.spellings.get(value).into_iter().flatten().cloned();
            others.extend(
                named.chain(variant).filter(|text| text != value).map(|text| (column, text)),
            );
        }
        others
    }

    /// A text that changes whenever the rule does.
    pub(crate) async fn describe(&self) -> String {
        let mapping = match (&self.mapping, self.version) {
            (Mapping::Template(template), _) => template.text().to_owned(),
            (Mapping::Closure(_), Some(version)) => format!("a closure, version {version}"),
            (Mapping::Closure(_), None) => format!("a closure, build {:x}", build().await),
        };
        let spellings = if self.spellings.is_empty() {
            String::new()
        } else {
            format!(" or {:?}", self.spellings)
        };
        format!("{}, by {mapping:?} of {:?}{spellings}", self.target, self.columns)
    }
}

async fn build() -> u64 {
    let id = tokio::task::spawn_blocking(cocache_build_id::build_id).await;
    id.unwrap_or_else(|_| cocache_build_id::build_id())
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rule")
            .field("table", &self.table)
            .field("target", &self.target)
            .field("columns", &self.columns)
            .finish_non_exhaustive()
    }
}
