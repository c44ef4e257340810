//! Which keys and tags a row stands for, and their eviction.

mod changes;
mod mistakes;
mod row;
mod rule;
mod targets;
mod template;

pub(crate) use self::{
    changes::{Changes, MOST_BYTES_HELD, MOST_BYTES_OF_ONE},
    rule::Target,
    targets::Targets,
};
pub use self::{row::Row, rule::Rule};
