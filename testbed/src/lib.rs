//! Private servers for tests, on loopback, and a table in memory. Each is stopped when it is dropped.
//!
//! A server that cannot be started fails the test with a message that says what is missing.
#![allow(clippy::missing_panics_doc, reason = "every failure here is meant to fail the test")]

mod authority;
mod cluster;
#[cfg(feature = "containers")]
mod container;
mod logs;
mod managed;
mod port;
mod postgres;
mod process;
mod proxy;
mod sentinel;
mod server;
mod table;
mod terminal;
mod tls;
mod wait;

#[cfg(feature = "containers")]
pub use crate::container::RedisContainer;
pub use crate::{
    authority::Authority,
    cluster::Cluster,
    logs::Logs,
    managed::{Behaviour, Managed},
    port::Port,
    postgres::Postgres,
    process::Process,
    proxy::{Proxy, Traffic},
    sentinel::Sentinel,
    server::RedisServer,
    table::{Table, TableState},
    terminal::on_terminal,
    tls::TlsServer,
    wait::{block_until, eventually, within},
};
