//! A cache in a static is built on one runtime and used on the next.

use cocache_core::WriteOutcome;
use tokio::runtime::{Builder, Runtime};

use crate::{
    link::{DOWN, Health},
    world::{NEW, World, ms, pass},
};

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

#[test]
fn queued_and_delayed_evictions_go_on_whether_the_first_runtime_has_ended_or_stands_still() {
    for has_ended in [true, false] {
        let first = runtime();
        let (world, (writer, peer)) = first.block_on(async {
            let world = World::new();
            let pair = world.outdated_pair(|builder| builder).await;
            (world, pair)
        });
        let _standing_still = (!has_ended).then_some(first);

        runtime().block_on(async {
            writer.link.state().store = DOWN;
            assert_eq!(writer.evict(&1).await.unwrap(), WriteOutcome::Queued);
            writer.link.state().store = Health::Up;
            pass(2000).await;
            assert_eq!(peer.read(1).await, NEW);

            writer.evict_after(&1, ms(100)).unwrap();
            pass(101).await;
            assert_eq!(world.shared(1).await, None);
            writer.close().await.unwrap();
        });
    }
}
