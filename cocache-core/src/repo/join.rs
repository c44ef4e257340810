use std::{convert::Infallible, ops::ControlFlow, sync::Arc};

use cocache_api::JoinValue;

use super::Read;

type Pair<J> = JoinValue<<J as Joined>::First, <J as Joined>::Second>;

/// The return type of a join.
#[diagnostic::on_unimplemented(
    message = "a join cannot return `{Self}`",
    label = "write `Result<Option<JoinValue<First, Second>>, E>` or `Option<JoinValue<First, Second>>`"
)]
pub trait Joined: Sized {
    type First: Send + Sync + 'static;
    type Second: Send + Sync + 'static;
    type Error;

    fn assemble(pair: Result<Option<Pair<Self>>, Self::Error>) -> Self;

    /// The first value, or what the join returns for want of it.
    fn first<R: Read<Self::First, Error: Into<Self::Error>>>(
        read: R,
    ) -> ControlFlow<Self, Arc<Self::First>> {
        match read.split() {
            Ok(Some(first)) => ControlFlow::Continue(first),
            other => ControlFlow::Break(Self::assemble(other.map(|_| None).map_err(Into::into))),
        }
    }

    fn second<R: Read<Self::Second, Error: Into<Self::Error>>>(
        read: R,
    ) -> Result<Option<Arc<Self::Second>>, Self::Error> {
        read.split().map_err(Into::into)
    }

    fn pair(
        first: Arc<Self::First>,
        second: Result<Option<Arc<Self::Second>>, Self::Error>,
    ) -> Self {
        Self::assemble(second.map(|second| Some(JoinValue::new(first, second))))
    }
}

#[diagnostic::do_not_recommend]
impl<A: Send + Sync + 'static, B: Send + Sync + 'static, E> Joined
    for Result<Option<JoinValue<A, B>>, E>
{
    type First = A;
    type Second = B;
    type Error = E;

    fn assemble(pair: Self) -> Self {
        pair
    }
}

#[diagnostic::do_not_recommend]
impl<A: Send + Sync + 'static, B: Send + Sync + 'static> Joined for Option<JoinValue<A, B>> {
    type First = A;
    type Second = B;
    type Error = Infallible;

    fn assemble(Ok(pair): Result<Self, Infallible>) -> Self {
        pair
    }
}
