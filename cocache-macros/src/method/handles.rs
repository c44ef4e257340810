//! The arguments that are a way to the database: a pool, a connection or a transaction.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Ident, Type};

use super::Method;
use crate::paths::has_word;

const NAMES: &[&str] = &[
    "conn",
    "connection",
    "database",
    "db",
    "exec",
    "executor",
    "pool",
    "transaction",
    "trx",
    "tx",
    "txn",
];
const CONNECTION_TYPES: &[&str] = &["Conn", "Connection"];
const OTHER_TYPES: &[&str] = &[
    "Acquire",
    "ConnectionTrait",
    "Database",
    "Db",
    "Executor",
    "GenericClient",
    "Pool",
    "Transaction",
    "Tx",
    "Txn",
];

/// Such an argument is data, even if it is called `database`.
const DATA_TYPES: &[&str] = &["String", "Uuid", "i32", "i64", "str", "u16", "u32", "u64", "usize"];

/// Whether a name in `tokens` has one of these endings.
fn has_ending(tokens: TokenStream, endings: &[&str]) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(name) => endings.iter().any(|end| name.to_string().ends_with(end)),
        TokenTree::Group(group) => has_ending(group.stream(), endings),
        _ => false,
    })
}

impl Method {
    /// Whether the name or the type of `argument` is that of a database handle.
    pub(crate) fn looks_like_handle(&self, argument: &Ident) -> bool {
        let name = argument.to_string();
        let kind = self.argument(&name).to_token_stream();
        let is_data = DATA_TYPES.iter().any(|data| has_word(&kind, data));
        (NAMES.contains(&name.trim_start_matches('_')) && !is_data)
            || has_ending(kind.clone(), CONNECTION_TYPES)
            || has_ending(kind, OTHER_TYPES)
    }

    /// The arguments that may turn out to be a transaction.
    pub(crate) fn unnamed_arguments(&self) -> impl Iterator<Item = &Ident> {
        self.arguments.iter().map(|(name, _)| name).filter(|name| !self.names(name))
    }

    /// A `&mut` to one type of connection, which is the same type inside a transaction and outside.
    pub(crate) fn connection(&self) -> Option<&Ident> {
        self.lent_mutably().filter(|name| !self.names(name)).find(|name| {
            let Some(Type::Reference(lent)) = self.argument(&name.to_string()) else {
                return false;
            };
            has_ending(lent.elem.to_token_stream(), CONNECTION_TYPES)
        })
    }
}
