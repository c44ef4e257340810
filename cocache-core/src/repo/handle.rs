//! Tells from its type whether an argument is a database transaction.
//!
//! A read on a transaction may see an old snapshot or rows that are rolled back, and a write on one
//! commits after it has returned. This crate knows no database, and aliases and generics hide a type
//! from the macro. So the type's name is read at run time.

use std::{any::type_name, ptr, sync::OnceLock};

use super::Cache;
use crate::transaction;

/// What a method runs its statements on, from the safest to the least safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Handle {
    /// Each statement commits by itself, as on a pool.
    Autocommit,
    /// A connection, which may be inside a transaction.
    Either,
    Transaction,
}

impl Handle {
    /// `is_declared` says that the method's attribute or the argument's name marks it as a handle.
    /// `known` is the argument's own, and spares a hit from reading the name of its usual type again.
    #[inline]
    pub fn of<T: ?Sized>(_: &T, is_declared: bool, known: &OnceLock<&'static str>) -> Self {
        let name = type_name::<T>();
        if known.get().is_some_and(|known| ptr::eq(*known, name)) {
            return Self::Autocommit;
        }
        let handle = Self::of_type(name, is_declared);
        if handle == Self::Autocommit {
            known.get_or_init(|| name);
        }
        handle
    }

    /// For `in_transaction = condition`.
    pub fn known(in_transaction: bool) -> Self {
        if in_transaction { Self::Transaction } else { Self::Autocommit }
    }

    /// Whether the read `method` has to pass the cache by. Inside a scope, the cache sees to that itself.
    #[inline]
    pub fn keeps_uncached<V: Send + Sync + 'static>(self, cache: &Cache<V>, method: &str) -> bool {
        let is_uncached = self != Self::Autocommit && !transaction::is_open();
        if is_uncached {
            cache.instance().input.note_bypass(None);
            if self == Self::Either {
                cache.instance().monitor.unclear_handle(method);
            }
        }
        is_uncached
    }

    fn of_type(name: &str, is_declared: bool) -> Self {
        let is_name = |c: char| c.is_alphanumeric() || c == '_';
        let has = |endings: &[&str]| {
            name.split(|c| !is_name(c)).any(|word| endings.iter().any(|end| word.ends_with(end)))
        };
        // Many rows, as in `&[Transaction]`, are data whatever they are called.
        let is_data = name.contains('[') || has(&["Vec", "Map", "Set"]);
        if is_data && !is_declared {
            Self::Autocommit
        } else if has(&["Transaction", "Tx", "Txn"]) {
            // A method that owns its transaction probably commits it, and an `Option` may hold none.
            let is_lent = name.starts_with('&') && !has(&["Option"]);
            if is_lent { Self::Transaction } else { Self::Either }
        } else if name.contains("&mut ")
            || (name.contains("dyn ") && (is_declared || has(&["Connection", "Conn", "Executor"])))
        {
            Self::Either
        } else {
            Self::Autocommit
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Handle::{self, Autocommit, Either, Transaction};

    #[test]
    fn the_types_of_common_database_crates_are_told_apart() {
        for (name, is_declared, handle) in [
            ("&sqlx_core::pool::Pool<sqlx_postgres::database::Postgres>", true, Autocommit),
            ("&mut sqlx_core::transaction::Transaction<'_, Postgres>", false, Transaction),
            ("&mut sqlx_postgres::connection::PgConnection", false, Either),
            ("&sea_orm::database::db_connection::DatabaseConnection", true, Autocommit),
            ("&sea_orm::database::transaction::DatabaseTransaction", true, Transaction),
            ("&tokio_postgres::transaction::Transaction<'_>", true, Transaction),
            ("&mut diesel_async::pg::AsyncPgConnection", true, Either),
            ("core::option::Option<&mut app::Transaction>", true, Either),
            ("&dyn app::Executor", false, Either),
            ("&mut mongodb::client::session::ClientSession", false, Either),
            ("&mut alloc::vec::Vec<app::Order>", false, Autocommit),
            ("&[bank::Transaction]", false, Autocommit),
            ("&app::transaction::Note", false, Autocommit),
        ] {
            assert_eq!(Handle::of_type(name, is_declared), handle, "{name}");
        }
    }
}
