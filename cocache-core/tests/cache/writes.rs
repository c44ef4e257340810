//! Fences and the timer.

use std::io;

use cocache_api::Capabilities;
use cocache_core::ErrorKind;
use tokio::runtime::Handle;

use crate::{
    link::{Health, State},
    world::{Instance, NEW, OLD, World, ms, pass, timed},
};

fn without_fences() -> State {
    State { capabilities: Some(Capabilities::BASIC.with_leases()), ..State::default() }
}

/// What an instance serves in the end, if the commit of `write` shows on the replica after 300 ms.
async fn served_after_lag(state: State, setting: u64, write: impl AsyncFnOnce(&Instance)) -> u32 {
    let world = World::new();
    let (writer, reader) = (
        world.instance_on(state, |builder| builder.replica_lag(ms(setting))).await,
        world.instance().await,
    );
    assert_eq!(timed(write(&writer)).await.1, 0, "the caller is not delayed");
    pass(299).await;
    assert_eq!(reader.read(1).await, OLD);
    world.commit(1, NEW);
    pass(202).await;
    let served = reader.read(1).await;
    assert_eq!(world.shared(1).await, Some(served), "caching has resumed");
    served
}

#[tokio::test(start_paused = true)]
async fn a_lagging_replica_is_cached_without_replica_lag_and_not_with_it() {
    let update =
        async |writer: &Instance| writer.update(&1, async { io::Result::Ok(()) }).await.unwrap();
    let evict = async |writer: &Instance| drop(writer.evict(&1).await);
    for (setting, served) in [(0, OLD), (500, NEW)] {
        assert_eq!(served_after_lag(State::default(), setting, update).await, served);
        assert_eq!(served_after_lag(without_fences(), setting, update).await, served);
        assert_eq!(served_after_lag(State::default(), setting, evict).await, served);
    }
    let write_through = async |writer: &Instance| {
        drop(writer.write_through(&1, async { io::Result::Ok(NEW) }).await);
    };
    assert_eq!(served_after_lag(State::default(), 500, write_through).await, NEW);
    let double_delete = async |writer: &Instance| writer.evict_after(&1, ms(500)).unwrap();
    assert_eq!(served_after_lag(State::default(), 0, double_delete).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn replica_lag_repeats_only_what_leaves_a_key_exposed() {
    let writer = World::new().instance_with(|builder| builder.replica_lag(ms(500))).await;
    writer.set(&1, NEW).await.unwrap();
    writer.begin_write([&2]).await.finish().await;
    assert_eq!(writer.stats().delayed_evictions, 0);
    writer.link.state().store = Health::Failing(ErrorKind::Refused);
    writer.set(&1, NEW).await.unwrap();
    assert_eq!(writer.stats().delayed_evictions, 1);
    writer.link.state().store = Health::Up;
    pass(2000).await;
    assert_eq!(writer.stats().delayed_evictions, 0, "a repeat is not repeated");
}

#[tokio::test(start_paused = true)]
async fn delayed_evictions_share_one_task_and_each_keeps_its_time() {
    let world = World::new();
    let (instance, keys) = (world.instance().await, (1..=1000).collect::<Vec<_>>());
    instance.get_many(&keys).await.unwrap();
    instance.evict_after(&0, ms(60_000)).unwrap();
    pass(1).await;
    for key in keys.iter().rev() {
        instance.evict_after(key, ms(u64::from(*key) * 10)).unwrap();
    }
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 1);
    pass(2505).await;
    assert_eq!(
        (instance.stats().delayed_evictions, world.shared(250).await, world.shared(251).await),
        (751, None, Some(OLD))
    );
}

#[tokio::test(start_paused = true)]
async fn without_fences_a_write_of_unknown_fate_soon_evicts_again() {
    let fail =
        async |writer: &Instance| writer.update(&1, async { Err::<(), _>(()) }).await.unwrap_err();
    let abandon = async |writer: &Instance| drop(writer.begin_write([&1]).await);
    for failed in [true, false] {
        let world = World::new();
        let (writer, peer) =
            (world.instance_on(without_fences(), |builder| builder).await, world.instance().await);
        if failed {
            fail(&writer).await;
        } else {
            abandon(&writer).await;
        }
        pass(1).await;
        assert_eq!(peer.read(1).await, OLD);
        world.commit(1, NEW);
        assert_eq!(peer.read(1).await, OLD);
        pass(100).await;
        assert_eq!(peer.read(1).await, NEW);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_leaves_the_fence_up_for_a_commit_after_its_writers_exit() {
    let world = World::new();
    let (writer, peer) = (world.instance().await, world.instance().await);
    writer.update(&1, async { Err::<(), _>(()) }).await.unwrap_err();
    writer.close().await.unwrap();
    assert_eq!(peer.read(1).await, OLD);
    world.commit(1, NEW);
    pass(60_000).await;
    assert_eq!(peer.read(1).await, NEW);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_guard_invalidates_its_own_instance_at_once() {
    let world = World::new();
    let writer = world.local_builder().build().await.unwrap();
    let guard = writer.begin_write([&1]).await;
    writer.get(&1).await.unwrap();
    drop(guard);
    assert_eq!(writer.stats().local_size, 0);
}

#[tokio::test(start_paused = true)]
async fn a_write_through_whose_fence_was_not_acknowledged_stores_nothing() {
    let world = World::new();
    let writer = world.instance().await;
    writer.link.state().store = Health::Slow(ms(600));
    let write = async {
        // The fence is in place, and no retry has touched it yet.
        *writer.link.state() = State::default();
        tokio::task::yield_now().await;
        io::Result::Ok(NEW)
    };
    writer.write_through(&1, write).await.unwrap();
    assert_eq!(world.shared(1).await, None);
}

#[tokio::test(start_paused = true)]
async fn clear_refuses_an_empty_prefix() {
    let world = World::new();
    let instance = world.instance_with(|builder| builder.key_prefix("")).await;
    assert_eq!(instance.clear().await.unwrap_err().kind(), ErrorKind::Config);
    assert_eq!(instance.link.state().clears, 0);
}
