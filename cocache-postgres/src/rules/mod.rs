//! Which keys and tags a row stands for.

mod row;
mod template;

use std::{fmt, sync::Arc};

use cocache_core::{BoxError, CacheKey, Error};

pub use self::row::Row;
use self::template::Template;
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
/// `\` before `:`, `{`, `}` or `\` makes it plain text. A template's columns have to be integers,
/// `text`, `varchar`, `uuid`, `bool`, enums or domains of these, since only those have the same text
/// in PostgreSQL and in Rust.
#[derive(Clone)]
#[must_use = "pass it to `FollowerBuilder::rule`"]
pub struct Rule {
    pub(crate) table: String,
    pub(crate) target: Target,
    pub(crate) columns: Vec<String>,
    mapping: Mapping,
}

/// What a rule evicts from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Cache(String),
    Tags(String),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cache(name) => write!(f, "the cache {name:?}"),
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

    fn by_template(table: &str, target: Target, text: &str) -> Result<Self, Error> {
        let (template, columns) = Template::parse(text)
            .map_err(|fault| invalid(format!("the template {text:?} {fault}")))?;
        if columns.is_empty() && !text.is_empty() {
            tracing::warn!(
                "the template {text:?} has no column in braces, so it stands for that very text in every row"
            );
        }
        Ok(Self { table: table.to_owned(), target, columns, mapping: Mapping::Template(template) })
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
        let columns = columns.into_iter().map(Into::into).collect();
        Self { table: table.to_owned(), target, columns, mapping }
    }

    pub(crate) fn has_template(&self) -> bool {
        matches!(self.mapping, Mapping::Template(_))
    }

    /// The texts of the keys for the `values` of its columns, or `None` if its closure has failed.
    pub(crate) fn texts(&self, values: &[Option<&str>]) -> Option<Vec<String>> {
        match &self.mapping {
            Mapping::Template(template) => Some(template.render(values).into_iter().collect()),
            Mapping::Closure(keys) => {
                let row = Row { columns: &self.columns, values };
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| keys(&row))).ok()?.ok()
            }
        }
    }

    /// A text that changes whenever the rule does, as far as that can be seen.
    pub(crate) fn describe(&self) -> String {
        let mapping = match &self.mapping {
            Mapping::Template(template) => template.text(),
            Mapping::Closure(_) => "a closure",
        };
        format!("{}, by {mapping:?} of {:?}", self.target, self.columns)
    }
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
