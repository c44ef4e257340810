//! The commands that the store sends.

use std::{sync::LazyLock, time::Duration};

use cocache_api::Token;
use redis::{Cmd, Pipeline};

use crate::connection::{Request, Script};

const SOURCE: &str = include_str!("entry.lua");
static SCRIPT: LazyLock<redis::Script> = LazyLock::new(|| redis::Script::new(SOURCE));

/// A thousand years. Redis refuses an expiry that overflows, and Lua counts in floating point.
const LONGEST_MILLIS: u128 = 1000 * 365 * 86_400_000;

/// Redis refuses an expiry of zero, which here stands for none.
pub(super) fn millis(ttl: Duration) -> u128 {
    ttl.as_millis().clamp(1, LONGEST_MILLIS)
}

/// The hit path: two plain commands, which cost far less than a script or a transaction. If the key
/// changes between them, its event follows.
pub(super) struct Read<'a>(pub(super) &'a str);

impl Request<2> for Read<'_> {
    fn key(&self) -> &[u8] {
        self.0.as_bytes()
    }

    fn write(&self, command: usize, _: Script, pipeline: &mut Pipeline) {
        let name = ["GET", "PTTL"][command];
        let mut read = Cmd::with_capacity(2, name.len() + self.0.len());
        read.arg(name).arg(self.0);
        pipeline.add_command(read);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Lease,
    Replace,
    Fill,
    Set,
    Fence,
    Hold,
    Unfence,
    /// [`Set`](Self::Set) without the script, for a store that has no leases or fences.
    PlainSet,
}

/// The arguments of `entry.lua`.
pub(super) struct Write<'a> {
    pub(super) key: &'a [u8],
    pub(super) operation: Operation,
    pub(super) token: Option<Token>,
    pub(super) ttl_millis: u128,
    pub(super) value: Option<Vec<u8>>,
}

impl<'a> Write<'a> {
    pub(super) fn new(key: &'a [u8], operation: Operation, token: Option<Token>) -> Self {
        Self { key, operation, token, ttl_millis: 0, value: None }
    }

    pub(super) fn lasting(self, ttl: Duration) -> Self {
        Self { ttl_millis: millis(ttl), ..self }
    }

    fn write_plain(&self, pipeline: &mut Pipeline) {
        match (&self.value, self.ttl_millis) {
            (None, _) => pipeline.cmd("DEL").arg(self.key),
            (Some(value), 0) => pipeline.cmd("SET").arg(self.key).arg(value),
            (Some(value), ttl) => pipeline.cmd("SET").arg(self.key).arg(value).arg("PX").arg(ttl),
        };
    }
}

impl Request<1> for Write<'_> {
    fn key(&self) -> &[u8] {
        self.key
    }

    fn write(&self, _: usize, script: Script, pipeline: &mut Pipeline) {
        let operation = match self.operation {
            Operation::PlainSet => return self.write_plain(pipeline),
            Operation::Lease => "lease",
            Operation::Replace => "replace",
            Operation::Fill => "fill",
            Operation::Set => "set",
            Operation::Fence => "fence",
            Operation::Hold => "hold",
            Operation::Unfence => "unfence",
        };
        match script {
            Script::ByHash => pipeline.cmd("EVALSHA").arg(SCRIPT.get_hash()),
            Script::InFull => pipeline.cmd("EVAL").arg(SOURCE),
        };
        let token = self.token.map(|token| token.to_string()).unwrap_or_default();
        pipeline
            .arg(1)
            .arg(self.key)
            .arg(operation)
            .arg(token)
            .arg(self.ttl_millis)
            .arg(&self.value);
    }
}
