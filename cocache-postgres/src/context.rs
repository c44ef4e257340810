//! What a follower keeps from one session to the next.

use std::{sync::Arc, time::Duration};

use cocache_api::DistributedCache;
use tokio::sync::OnceCell;

use crate::{Rule, rules::Targets, server::Address, setup::Settings, status::Monitor};

pub(crate) struct Context {
    pub(crate) address: Address,
    pub(crate) settings: Settings,
    pub(crate) rules: Vec<Rule>,
    pub(crate) targets: Targets,
    pub(crate) store: Arc<dyn DistributedCache<String>>,
    pub(crate) replica_lag: Duration,
    pub(crate) confirm_delay: Duration,
    pub(crate) monitor: Monitor,
    pub(crate) descriptions: OnceCell<Vec<String>>,
}

impl Context {
    /// For each rule, a text that changes whenever its target or its keys do.
    pub(crate) async fn descriptions(&self) -> &[String] {
        let describe = || async move {
            let mut descriptions = Vec::new();
            for rule in &self.rules {
                descriptions.push(rule.describe().await);
            }
            descriptions
        };
        self.descriptions.get_or_init(describe).await
    }
}
