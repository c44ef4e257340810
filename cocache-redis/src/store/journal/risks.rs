//! The settings under which Redis can lose a journal's entries.

use cocache_api::{Error, ErrorKind, Loss, Risk};

use super::RedisStream;
use crate::{
    connection::{Delivery, Info, Lane},
    wire::Commands,
};

impl<C> RedisStream<C> {
    /// From `INFO`, since managed services seldom allow `CONFIG`.
    pub(super) async fn server_risks(&self) -> Result<Vec<Risk>, Error> {
        let delivery = Delivery::new(Lane::Changes, self.timeout);
        let layout = self.router.layout_within(delivery).await?;
        let master = layout.master(self.keys.entries.as_bytes());
        let sections =
            || Commands::of(&[&["INFO", "server"], &["INFO", "persistence"], &["INFO", "memory"]]);
        let info = Info::parse(master.address(), &master.send(delivery, sections).await?)?;
        // Two servers would otherwise go on in one epoch, and each pass the other's entries.
        let Some(info) = info.filter(|info| info.get("run_id").is_some_and(|id| !id.is_empty()))
        else {
            let cause = "a journal has to tell one Redis from another, by the `run_id` in INFO: grant `+info`";
            return Err(Error::new(ErrorKind::Denied, cause));
        };
        let mut risks = Vec::new();
        if info.get("aof_enabled") != Some("1") {
            let cause = "Redis has no append-only file, so a restart loses them";
            risks.push(Risk::new(Loss::OnRestart, cause, "set `appendonly yes`"));
        }
        if let Some(policy) =
            info.get("maxmemory_policy").filter(|policy| policy.starts_with("allkeys"))
        {
            let policy = policy.escape_debug();
            let cause = format!("under `maxmemory-policy {policy}` Redis may drop a whole stream");
            let remedy = "set `maxmemory-policy volatile-lru` or `noeviction`";
            risks.push(Risk::new(Loss::OnEviction, cause, remedy));
        }
        Ok(risks)
    }
}
