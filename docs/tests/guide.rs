//! The listings of guide.md, which have their own tests.
#![expect(clippy::unused_async, reason = "a map stands in for the database")]

include!(concat!(env!("OUT_DIR"), "/guide.rs"));
