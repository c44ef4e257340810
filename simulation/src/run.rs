//! One run: traffic and faults for a while, then calm, and then a last read of everything.

use std::sync::Arc;

use cocache_core::Error;
use futures_util::future::join_all;
use tokio::task::JoinSet;

use crate::{
    client::Client,
    history::{History, Key, Millis, Stampede},
    link::Weather,
    world::{KEYS, Rule, World, pause},
};

const TRAFFIC: Millis = 12_000;
/// Long enough for every fault to end, and every fence and delayed eviction after it.
const CALM: Millis = 25_000;
/// How long after bad weather a late request can land, or a breaker stay open.
const AFTERMATH: Millis = 3000;
const CALLERS: usize = 2;

pub fn run(seed: u64, without: Option<Rule>) -> History {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime").block_on(async {
        let world = World::new(seed, without);
        Fleet::start(&world).await.expect("valid settings").live().await.expect("valid settings");
        let mut state = world.state();
        state.links.clear();
        std::mem::take(&mut state.history)
    })
}

struct Instance {
    client: Client,
    callers: JoinSet<()>,
}

impl Instance {
    async fn start(world: &Arc<World>) -> Result<Self, Error> {
        let client = Client::start(world).await?;
        let callers = (0..CALLERS).map(|_| client.clone().work()).collect();
        Ok(Self { client, callers })
    }
}

struct Fleet {
    world: Arc<World>,
    instances: Vec<Instance>,
    unread_key: Key,
}

impl Fleet {
    async fn start(world: &Arc<World>) -> Result<Self, Error> {
        let mut instances = Vec::new();
        for _ in 0..world.roll(2..=4) {
            instances.push(Instance::start(world).await?);
        }
        Ok(Self { world: Arc::clone(world), instances, unread_key: KEYS })
    }

    async fn live(mut self) -> Result<(), Error> {
        let rarity = [3, 10, 40][self.world.pick(3)];
        while self.world.millis() < TRAFFIC {
            self.tick(100).await;
            if self.world.one_in(rarity) {
                self.strike().await?;
            }
            if self.world.one_in(20) {
                self.stampede();
            }
        }
        for instance in &mut self.instances {
            instance.callers.abort_all();
        }
        while self.world.millis() < TRAFFIC + CALM {
            self.tick(1000).await;
        }
        for Instance { client, .. } in &self.instances {
            client.read(&(0..KEYS).collect::<Vec<_>>()).await;
            if client.cache.stats().degraded {
                self.world
                    .state()
                    .history
                    .failures
                    .push("an instance that stays degraded".to_owned());
            }
        }
        Ok(())
    }

    async fn tick(&self, millis: Millis) {
        pause(millis).await;
        for Instance { client, .. } in &self.instances {
            let (now, history) = (self.world.millis(), &mut self.world.state().history);
            if client.cache.stats().degraded {
                history.trouble.push((now - millis, now + millis));
            } else {
                history.idle.push((client.link.id, now));
            }
        }
    }

    async fn strike(&mut self) -> Result<(), Error> {
        let (world, victim) = (Arc::clone(&self.world), self.world.pick(self.instances.len()));
        let (link, now, duration) =
            (self.instances[victim].client.link.clone(), world.millis(), world.roll(1..=5000));
        let trouble = |lasting| world.state().history.trouble.push((now, now + lasting));
        match world.roll(0..=9) {
            0 | 1 => drop(tokio::spawn(async move { link.deafen(duration).await })),
            // Whatever of it still runs can reach neither the store, the bus nor a commit.
            2 | 3 => {
                link.state().crashed = true;
                self.instances[victim] = Instance::start(&world).await?;
                trouble(0);
            }
            // With a lagging replica, a fence that is lost after the write lets an old value in.
            4 if world.replica_lag() == 0 => {
                world.lose(world.pick(KEYS)).await?;
            }
            _ => {
                let weather = || {
                    [Weather::Calm, Weather::Down, Weather::Stormy, Weather::Stormy][world.pick(4)]
                };
                let (store, bus) = (weather(), weather());
                trouble(duration + AFTERMATH);
                link.set_weather(store, bus);
                tokio::spawn(async move {
                    pause(duration).await;
                    link.set_weather(Weather::Calm, Weather::Calm);
                });
            }
        }
        Ok(())
    }

    /// Each instance asks for two new keys, alone and in a batch, in an order of its own.
    fn stampede(&mut self) {
        let (world, keys) = (Arc::clone(&self.world), [self.unread_key, self.unread_key + 1]);
        self.unread_key += 2;
        let clients: Vec<_> =
            self.instances.iter().map(|instance| instance.client.clone()).collect();
        tokio::spawn(async move {
            let began = world.millis();
            let reads = clients.iter().flat_map(|client| {
                let first = world.pick(2);
                [vec![keys[first], keys[1 - first]], vec![keys[first]]]
                    .map(|keys| async move { client.read(&keys).await })
            });
            join_all(reads).await;
            let (ended, mut state) = (world.millis(), world.state());
            for key in keys {
                let loads = state.loads[&key];
                state.history.stampedes.push(Stampede { began, ended, loads });
            }
        });
    }
}
