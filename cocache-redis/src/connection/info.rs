//! What a server says about itself in `INFO`.

use std::str::FromStr;

use cocache_api::{Error, ErrorKind};

use crate::wire::{Address, Commands, Refusal, Reply, text};

/// A replica that has acknowledged nothing for more seconds than this has lost its master.
const LONGEST_LAG: u64 = 2;

/// One or more sections of `INFO`.
#[derive(Clone, Default)]
pub(crate) struct Info(String);

impl Info {
    /// Asks for the sections with the server's identity and role. Redis 6 takes one at a time.
    pub(crate) fn request() -> Commands {
        Commands::of(&[&["INFO", "server"], &["INFO", "replication"]])
    }

    /// `None` if the server or the user's rights do not allow `INFO`.
    pub(crate) fn parse(address: &Address, replies: &[Reply]) -> Result<Option<Self>, Error> {
        let mut sections = String::new();
        for reply in replies {
            if let Some(refusal) = Refusal::of(reply) {
                let forbidden = refusal.code == "NOPERM" || refusal.kind() == ErrorKind::Refused;
                return if forbidden { Ok(None) } else { Err(refusal.error(address)) };
            }
            sections.extend([text(reply).unwrap_or_default(), "\n"]);
        }
        Ok(Some(Self(sections)))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    pub(crate) fn is_replica(&self) -> bool {
        self.get("role") == Some("slave")
    }

    /// A replica that has lost its link is not counted, and may still answer reads. The backlog stays
    /// for an hour after the last one has gone.
    pub(super) fn may_have_replicas(&self) -> bool {
        self.get("connected_slaves") != Some("0") || self.get("repl_backlog_active") == Some("1")
    }

    /// How many replicas are keeping up with this master.
    pub(crate) fn replicas_in_touch(&self) -> usize {
        let lags = self.0.lines().filter(|line| line.contains(",state=online,"));
        let lags =
            lags.filter_map(|line| line.split(',').find_map(|part| part.strip_prefix("lag=")));
        lags.filter(|lag| lag.parse().is_ok_and(|lag: u64| lag <= LONGEST_LAG)).count()
    }

    /// `standalone`, `cluster` or `sentinel`.
    pub(crate) fn mode(&self) -> Option<&str> {
        self.get("redis_mode").or_else(|| self.get("server_mode"))
    }

    pub(crate) fn run_id(&self) -> Option<&str> {
        self.get("run_id").filter(|id| !id.is_empty())
    }

    /// The best id that the server has for its process. Dragonfly has only the second, and Kvrocks none.
    pub(super) fn process(&self) -> &str {
        self.run_id().or_else(|| self.get("master_replid")).unwrap_or_default()
    }

    /// Whether this server still has every write that the server `earlier` took, as far as `INFO` shows.
    pub(super) fn continues(&self, earlier: &Self) -> bool {
        // A master draws a new id when it gains its first replica, too. Only a promotion, which
        // follows a time as a replica, leaves the former id behind.
        let was_promoted = self.get("master_replid2").is_some_and(|id| id.contains(|c| c != '0'));
        let has_same_writes = self.get("master_replid") == earlier.get("master_replid")
            || !(self.is_replica() || was_promoted);
        self.process() == earlier.process() && has_same_writes
    }
}
