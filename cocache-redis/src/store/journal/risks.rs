//! The settings under which Redis can lose a journal's entries.

use cocache_api::Error;

use super::RedisStream;
use crate::{
    connection::{Delivery, Info, Lane},
    wire::Commands,
};

impl<C> RedisStream<C> {
    /// From `INFO`, since managed services seldom allow `CONFIG`.
    pub(super) async fn server_risks(&self) -> Result<Vec<String>, Error> {
        let delivery = Delivery::new(Lane::Changes, self.timeout);
        let layout = self.router.layout_within(delivery).await?;
        let master = layout.master(self.keys[0].as_bytes());
        let sections =
            || Commands::of(&[&["INFO", "server"], &["INFO", "persistence"], &["INFO", "memory"]]);
        let Some(info) = Info::parse(master.address(), &master.send(delivery, sections).await?)?
        else {
            return Ok(vec!["Redis does not allow INFO, so its settings and a change of server go unnoticed; grant `+info`".to_owned()]);
        };
        let mut risks = Vec::new();
        if info.get("aof_enabled") != Some("1") {
            risks.push(
                "Redis has no append-only file, so a restart loses them; set `appendonly yes`"
                    .to_owned(),
            );
        }
        if let Some(policy) =
            info.get("maxmemory_policy").filter(|policy| policy.starts_with("allkeys"))
        {
            let policy = policy.escape_debug();
            risks.push(format!("under `maxmemory-policy {policy}` Redis may drop a whole stream; set `volatile-lru`"));
        }
        Ok(risks)
    }
}
