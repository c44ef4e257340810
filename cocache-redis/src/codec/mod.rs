//! The codecs that come with the backend.

#[cfg(feature = "bincode")]
mod bincode;
mod checks;
#[cfg(feature = "compression")]
mod compressed;
mod json;
mod raw;

#[cfg(feature = "bincode")]
pub use self::bincode::Bincode;
#[cfg(feature = "compression")]
pub use self::compressed::Compressed;
pub use self::{
    checks::{Comparable, Unchecked},
    json::Json,
    raw::{RawBytes, Text},
};
