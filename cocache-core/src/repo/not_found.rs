//! Which errors of a read say that there is no such value. Under grace, those are answers.

use std::io;

use cocache_api::{BoxError, Error};

use crate::read::is_not_found;

/// A read's error. The inherent methods take precedence over the trait's, so that a method's error
/// type need not be `'static`.
pub struct Fault<'e, E>(pub &'e E);

pub trait MayHoldIoError: 'static {}

impl MayHoldIoError for io::Error {}
impl MayHoldIoError for BoxError {}
impl MayHoldIoError for Error {}

impl<E: MayHoldIoError> Fault<'_, E> {
    pub fn is_not_found(self) -> bool {
        is_not_found(self.0)
    }
}

pub trait OtherFault: Sized {
    #[expect(clippy::wrong_self_convention, reason = "it has to match the inherent methods")]
    fn is_not_found(self) -> bool {
        false
    }
}

impl<E> OtherFault for Fault<'_, E> {}
