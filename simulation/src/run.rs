//! One run: traffic and faults for a while, then calm, and then a last read of everything.

use std::sync::Arc;

use cocache_core::Error;
use futures_util::future::{OptionFuture, join_all};
use tokio::task::JoinSet;

use crate::{
    client::Client,
    history::{History, Stampede},
    link::Weather,
    notes::Notes,
    units::{Key, Millis},
    world::{KEYS, Plan, TRAFFIC, World, pause},
};

/// Long enough for every fault to end, and every fence and delayed eviction after it.
const CALM: Millis = 33_000;
/// The clear after a restore waits 10 s for each instance that dies with the turn to make it.
const LONGEST_RESTORE: Millis = 20_000;
const CALLERS: usize = 2;

pub fn run(seed: u64, plan: Plan) -> History {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime").block_on(async {
        let world = World::new(seed, plan);
        Fleet::start(&world).await.expect("valid settings").live().await.expect("valid settings");
        std::mem::take(&mut world.state().history)
    })
}

struct Instance {
    client: Client,
    callers: JoinSet<()>,
}

impl Instance {
    async fn start(world: &Arc<World>) -> Result<Self, Error> {
        let client = Client::start(world).await?;
        let callers = if world.setup.derived { 2 * CALLERS } else { CALLERS };
        let mut callers: JoinSet<_> = (0..callers).map(|_| client.clone().work()).collect();
        if world.setup.notes {
            callers.spawn(Notes::start(world, &client.link).await?.work());
        }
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
        if world.setup.derived {
            let Client { derived, link, .. } = &Client::start(world).await?;
            OptionFuture::from(derived.as_ref().map(|it| it.store_books_from_other_inputs(world)))
                .await
                .transpose()?;
            link.state().crashed = true;
        }
        let mut instances = Vec::new();
        for _ in 0..world.roll(2..=4) {
            instances.push(Instance::start(world).await?);
        }
        Ok(Self { world: Arc::clone(world), instances, unread_key: KEYS })
    }

    async fn live(mut self) -> Result<(), Error> {
        let rarity = [3, 10, 40][self.world.pick(3)];
        while self.world.millis() < TRAFFIC {
            pause(100).await;
            if self.world.setup.rolls_back {
                self.world.take_snapshot().await?;
            }
            if self.world.fault_in(rarity) {
                self.strike().await?;
            }
            // With a lagging source, nothing is cached under a tag whose token is new.
            let is_cacheable = !self.world.setup.tags || self.world.replica_lag() == 0;
            let counts_loads = self.world.setup.leases && !self.world.setup.audit;
            if counts_loads && is_cacheable && self.world.one_in(20) {
                self.stampede();
            }
        }
        for instance in &mut self.instances {
            // To leave in the middle of a write is a fault too.
            if self.world.setup.audit {
                while instance.callers.join_next().await.is_some() {}
            }
            instance.callers.abort_all();
        }
        let last = !self.world.setup.audit && !self.world.setup.pages;
        let last = OptionFuture::from(last.then(|| self.instances[0].client.write_last()));
        tokio::join!(biased; last, pause(CALM));
        for Instance { client, .. } in &self.instances {
            if let Some(derived) = &client.derived {
                client.read_all_derived(derived).await;
            }
            client.read(&(0..KEYS).collect::<Vec<_>>()).await;
            if let Some(pages) = &client.pages {
                join_all((0..KEYS).map(|key| client.read_page(pages, key))).await;
            }
            if let Some(journals) = &client.journals
                && let Err(error) = journals.read_everything().await
            {
                self.world
                    .state()
                    .history
                    .failures
                    .push(format!("a journal that fails in the end: {error}"));
            }
            if client.cache.stats().degraded {
                self.world
                    .state()
                    .history
                    .failures
                    .push("an instance that stays degraded".to_owned());
            }
            self.world.state().history.audited += client.cache.stats().audited;
        }
        // Entries that expire within the run are right again before the audit can tell.
        if self.world.setup.audit && !self.world.setup.grace {
            forget_an_eviction(&self.world, &self.instances[0].client).await;
        }
        Ok(())
    }

    async fn strike(&mut self) -> Result<(), Error> {
        let (world, victim) = (Arc::clone(&self.world), self.world.pick(self.instances.len()));
        let (client, duration) = (self.instances[victim].client.clone(), world.roll(1..=5000));
        let link = client.link.clone();
        // The first four leave the store in reach.
        match world.roll(0..=if world.setup.pages { 3 } else { 15 }) {
            0 | 1 => drop(tokio::spawn(async move { link.deafen(duration).await })),
            2 | 3 => self.crash(victim).await?,
            // With a lagging source, a fence that is lost after its write lets an old value in.
            4 if world.replica_lag() == 0 => world.lose(world.pick(KEYS)).await?,
            5 | 6 => drop(tokio::spawn(async move {
                link.freeze(duration * 3 / 2, client.read(&(0..KEYS).collect::<Vec<_>>())).await;
            })),
            7 | 8 => {
                for instance in &self.instances {
                    instance.client.link.state().connection_closed = true;
                }
            }
            kind @ 9..=11 if world.setup.rolls_back => self.replace_server(kind != 11).await?,
            _ => {
                let weather = || {
                    [Weather::Calm, Weather::Down, Weather::Stormy, Weather::Stormy][world.pick(4)]
                };
                link.set_weather(weather(), weather());
                world.impair(link.id, duration);
                tokio::spawn(async move {
                    pause(duration).await;
                    link.set_weather(Weather::Calm, Weather::Calm);
                });
            }
        }
        Ok(())
    }

    /// Whatever of it still runs can reach neither the store, the bus nor a commit.
    async fn crash(&mut self, victim: usize) -> Result<(), Error> {
        let (link, now) = (&self.instances[victim].client.link, self.world.millis());
        link.state().crashed = true;
        self.instances[victim].callers.abort_all();
        self.world.state().history.crashes.push((self.instances[victim].client.link.id, now));
        self.world.state().history.trouble.push((now, now));
        self.instances[victim] = Instance::start(&self.world).await?;
        Ok(())
    }

    /// Every subscription ends with the old server. Now and then the whole fleet does too.
    async fn replace_server(&mut self, by_replica: bool) -> Result<(), Error> {
        if !self.world.replace_server(by_replica).await? {
            return Ok(());
        }
        self.world.disturb(if by_replica { 0 } else { LONGEST_RESTORE });
        for instance in &self.instances {
            let (link, duration) = (instance.client.link.clone(), self.world.roll(1..=1000));
            tokio::spawn(async move { link.deafen(duration).await });
        }
        if !by_replica && self.world.one_in(2) {
            for victim in 0..self.instances.len() {
                self.crash(victim).await?;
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

/// Enough for several tries, since a load can be slow or fail.
const TIME_TO_NOTICE: Millis = 60_000;

/// Takes the alarm that this raises out of the history, so that only false ones are left.
async fn forget_an_eviction(world: &World, client: &Client) {
    let (key, earlier) = (world.pick(KEYS), world.state().history.alarms.len());
    let hits = client.cache.stats().local_hits;
    while client.cache.stats().local_hits == hits {
        client.read(&[key]).await;
    }
    world.commit(key, true);
    let deadline = world.millis() + TIME_TO_NOTICE;
    while world.state().history.alarms.len() == earlier && world.millis() < deadline {
        client.read(&[key]).await;
        pause(100).await;
    }
    let history = &mut world.state().history;
    if history.alarms.drain(earlier..).count() == 0 {
        history.failures.push(format!("an audit that missed a forgotten eviction of {key}"));
    }
}
