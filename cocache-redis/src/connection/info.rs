//! What a server says about itself in `INFO`.

use std::str::FromStr;

use cocache_api::{Error, ErrorKind};

use crate::wire::{Address, Commands, Reply, from_server, text};

/// A replica that has acknowledged nothing for more seconds than this has lost its master.
const LONGEST_LAG: u64 = 2;

/// One or more sections of `INFO`.
pub(crate) struct Info(String);

/// Names one unbroken history of writes.
#[derive(PartialEq, Eq)]
pub(super) struct Identity {
    pub(super) run_id: String,
    replication_id: String,
}

impl Info {
    /// Asks for the sections with the server's identity and role. Redis 6 takes one at a time.
    pub(crate) fn request() -> Commands {
        Commands::of(&[&["INFO", "server"], &["INFO", "replication"]])
    }

    /// `None` if the server or the user's rights do not allow `INFO`.
    pub(crate) fn parse(address: &Address, replies: &[Reply]) -> Result<Option<Self>, Error> {
        let mut sections = String::new();
        for reply in replies {
            if let Reply::Error(refusal) = reply {
                let error = from_server(address, refusal);
                let forbidden = refusal.starts_with("NOPERM") || error.kind() == ErrorKind::Refused;
                return if forbidden { Ok(None) } else { Err(error) };
            }
            sections.extend([text(reply).unwrap_or_default(), "\n"]);
        }
        Ok(Some(Self(sections)).filter(|info| info.get("run_id").is_some()))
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

    /// How many replicas are keeping up with this master.
    pub(crate) fn replicas_in_touch(&self) -> usize {
        let lags = self.0.lines().filter(|line| line.contains(",state=online,"));
        let lags =
            lags.filter_map(|line| line.split(',').find_map(|part| part.strip_prefix("lag=")));
        lags.filter(|lag| lag.parse().is_ok_and(|lag: u64| lag <= LONGEST_LAG)).count()
    }

    pub(super) fn identity(&self) -> Identity {
        let get = |name| self.get(name).unwrap_or_default().to_owned();
        Identity { run_id: get("run_id"), replication_id: get("master_replid") }
    }

    /// Whether this server still has every write that the server `earlier` took.
    pub(super) fn continues(&self, earlier: &Identity) -> bool {
        // A master draws a new id when it gains its first replica, too. Only a promotion, which
        // follows a time as a replica, leaves the former id behind.
        let was_promoted = self.get("master_replid2").is_some_and(|id| id.contains(|c| c != '0'));
        let now = self.identity();
        now == *earlier || (now.run_id == earlier.run_id && !self.is_replica() && !was_promoted)
    }
}
