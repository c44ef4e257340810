//! One instance's way to the store and the bus. A request that has left goes on without its sender.

mod bus;
mod digests;
pub mod state;
mod store;
mod tags;

use std::{future::pending, sync::Arc, time::Duration};

use cocache_api::{CacheEvictedSubscriber, WeakSubscriber};
use cocache_core::{Error, ErrorKind};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::timeout;

pub use self::{
    state::{State, Weather},
    tags::TagLink,
};
use crate::{
    rule::Rule,
    units::InstanceId,
    world::{World, pause},
};

/// Whether a request may be sent again when its connection is lost.
#[derive(Clone, Copy, PartialEq)]
enum Delivery {
    Repeatable,
    AtMostOnce,
}

#[derive(Clone)]
pub struct Link {
    pub id: InstanceId,
    world: Arc<World>,
    state: Arc<Mutex<State>>,
    /// Set if the link times its requests, and not the cache.
    limit: Option<Duration>,
}

impl Link {
    pub fn open(world: &Arc<World>) -> Self {
        let mut shared = world.state();
        let server = shared.server.number;
        let state = State { known_server: server, subscribed_to: server, ..State::default() };
        let (id, state) = (shared.links.len(), Arc::new(Mutex::new(state)));
        shared.links.push(Arc::clone(&state));
        Self { id, world: Arc::clone(world), state, limit: None }
    }

    /// Every link that has been opened in this run.
    fn all(world: &Arc<World>) -> Vec<Self> {
        let states = world.state().links.clone().into_iter().enumerate();
        states
            .map(|(id, state)| Self { id, world: Arc::clone(world), state, limit: None })
            .collect()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn set_weather(&self, store: Weather, bus: Weather) {
        let mut state = self.state();
        (state.store, state.bus) = (store, bus);
    }

    /// Returns once the instance is not frozen. All that it does with the outside waits here.
    pub async fn awake(&self) {
        let until = self.state().frozen_until;
        if until > self.world.millis() {
            pause(until - self.world.millis()).await;
        }
    }

    fn self_timed(&self, limit: Duration) -> Option<Self> {
        self.world.setup.self_timed.then(|| Self { limit: Some(limit), ..self.clone() })
    }

    fn tell(&self, call: impl Fn(&dyn CacheEvictedSubscriber)) {
        let subscribers: Vec<_> =
            self.state().subscribers.iter().filter_map(WeakSubscriber::upgrade).collect();
        for subscriber in subscribers {
            call(&*subscriber);
        }
    }

    /// As a new connection does: finds out who the server is, and tells the instance if it is new.
    fn recognise_server(&self) {
        let server = self.world.state().server.number;
        let is_new = std::mem::replace(&mut self.state().known_server, server) != server;
        if is_new && self.world.keeps(Rule::Repeats) {
            self.fail_over();
        }
    }

    fn fail_over(&self) {
        self.world.disturb(0);
        self.tell(|subscriber| subscriber.on_failover());
    }

    async fn send<T: Send + 'static, F>(
        &self,
        weather: fn(&State) -> Weather,
        delivery: Delivery,
        request: impl Fn(Arc<World>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        loop {
            self.awake().await;
            let attempt = self.attempt(weather, request(Arc::clone(&self.world)));
            let answer = match self.limit {
                Some(limit) => timeout(limit, attempt)
                    .await
                    .unwrap_or_else(|_| Some(Err(Error::new(ErrorKind::Timeout, "injected")))),
                None => attempt.await,
            };
            self.awake().await;
            match answer {
                Some(answer) => return answer,
                None if delivery == Delivery::AtMostOnce => self.world.impair(self.id, 0),
                None if self.world.keeps(Rule::Resend) => continue,
                None => {}
            }
            return Err(Error::unavailable("the connection was lost"));
        }
    }

    /// `None` if the connection was lost, before or after the request was executed.
    async fn attempt<T: Send + 'static>(
        &self,
        weather: fn(&State) -> Weather,
        request: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Option<Result<T, Error>> {
        let (world, weather) = (Arc::clone(&self.world), weather(&self.state()));
        if weather == Weather::Down || self.state().crashed {
            return Some(Err(Error::unavailable("injected")));
        }
        let strikes = || weather == Weather::Stormy && self.world.one_in(4);
        if strikes() {
            return pending().await;
        }
        if world.keeps(Rule::Handover) {
            self.recognise_server();
        }
        let closed = std::mem::take(&mut self.state().connection_closed);
        if closed && world.one_in(2) {
            return None;
        }
        let delay = world.roll(0..=if strikes() { 3000 } else { 8 });
        let server = world.state().server.number;
        let answer = tokio::spawn(async move {
            pause(delay).await;
            let is_there = world.state().server.number == server;
            if is_there { Some(request.await) } else { None }
        });
        let answer = answer.await.ok()?;
        self.world.pause(0..=8).await;
        if strikes() { pending().await } else { answer.filter(|_| !closed) }
    }
}
