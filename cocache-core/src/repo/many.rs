//! The types that a batch method can return.

use std::{
    collections::HashMap,
    convert::Infallible,
    hash::{BuildHasher, Hash},
    sync::Arc,
};

/// `V` or `Arc<V>`.
pub trait Held<V> {
    fn into_arc(self) -> Arc<V>;

    fn from_arc(value: Arc<V>) -> Self;
}

impl<V: Clone> Held<V> for V {
    fn into_arc(self) -> Arc<V> {
        Arc::new(self)
    }

    fn from_arc(value: Arc<V>) -> Self {
        Arc::unwrap_or_clone(value)
    }
}

impl<V> Held<V> for Arc<V> {
    fn into_arc(self) -> Arc<V> {
        self
    }

    fn from_arc(value: Arc<V>) -> Self {
        value
    }
}

/// A return type that carries values of `V` by their ids.
#[diagnostic::on_unimplemented(
    message = "a batch read of `{V}` by `{Id}` cannot return `{Self}`",
    label = "write `Result<HashMap<{Id}, {V}>, E>`, so that each value comes with its id",
    note = "for a `Vec` of rows, say where a row has its id: `by = result.id`"
)]
pub trait ReadMany<Id, V>: Sized {
    type Error: Send;

    fn split(self) -> Result<Vec<(Id, Arc<V>)>, Self::Error>;

    fn rebuild(found: Result<impl Iterator<Item = (Id, Arc<V>)>, Self::Error>) -> Self;
}

#[diagnostic::do_not_recommend]
impl<Id: Eq + Hash, V, T: Held<V>, M, E: Send> ReadMany<Id, V> for Result<M, E>
where
    M: IntoIterator<Item = (Id, T)> + FromIterator<(Id, T)>,
{
    type Error = E;

    fn split(self) -> Result<Vec<(Id, Arc<V>)>, E> {
        Ok(self?.into_iter().map(|(id, value)| (id, value.into_arc())).collect())
    }

    fn rebuild(found: Result<impl Iterator<Item = (Id, Arc<V>)>, E>) -> Self {
        Ok(found?.map(|(id, value)| (id, T::from_arc(value))).collect())
    }
}

#[diagnostic::do_not_recommend]
impl<Id: Eq + Hash, V, T: Held<V>, S: BuildHasher + Default> ReadMany<Id, V> for HashMap<Id, T, S> {
    type Error = Infallible;

    fn split(self) -> Result<Vec<(Id, Arc<V>)>, Infallible> {
        Ok::<_, Infallible>(self).split()
    }

    fn rebuild(found: Result<impl Iterator<Item = (Id, Arc<V>)>, Infallible>) -> Self {
        let Ok(map) = Result::rebuild(found);
        map
    }
}

/// Rows, each with its id.
type WithIds<Id, V, E> = Result<Vec<(Id, Arc<V>)>, E>;

/// A return type that carries values of `V`, which hold their own ids.
#[diagnostic::on_unimplemented(
    message = "a batch read of `{V}` with `by` cannot return `{Self}`",
    label = "write `Result<Vec<{V}>, E>` or `Vec<{V}>`"
)]
pub trait ReadRows<V>: Sized {
    type Error: Send;

    fn with_ids<Id>(self, id: impl Fn(&V) -> Id) -> WithIds<Id, V, Self::Error>;

    fn without_ids<Id>(rows: WithIds<Id, V, Self::Error>) -> Self;
}

#[diagnostic::do_not_recommend]
impl<V, T: Held<V>, E: Send> ReadRows<V> for Result<Vec<T>, E> {
    type Error = E;

    fn with_ids<Id>(self, id: impl Fn(&V) -> Id) -> WithIds<Id, V, E> {
        Ok(self?.into_iter().map(T::into_arc).map(|row| (id(&row), row)).collect())
    }

    fn without_ids<Id>(rows: WithIds<Id, V, E>) -> Self {
        Ok(rows?.into_iter().map(|(_, row)| T::from_arc(row)).collect())
    }
}

#[diagnostic::do_not_recommend]
impl<V, T: Held<V>> ReadRows<V> for Vec<T> {
    type Error = Infallible;

    fn with_ids<Id>(self, id: impl Fn(&V) -> Id) -> WithIds<Id, V, Infallible> {
        Ok(self).with_ids(id)
    }

    fn without_ids<Id>(rows: WithIds<Id, V, Infallible>) -> Self {
        let Ok(rows) = Result::<Self, _>::without_ids(rows);
        rows
    }
}
