//! All features together, in real processes, under faults.
//!
//! Three instances of today's release and one of the last share a Redis Cluster and a PostgreSQL.
//! Clients read and write through them while one fault follows another. Afterwards, each answer is
//! held against the commits that the database has recorded.
//!
//! `SOAK_SEED` picks the requests and the faults. Their timing differs from run to run.

mod check;
mod clients;
mod database;
mod faults;
mod instance;

use std::{
    env,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use fleet::protocol::{Reply, Request, View};
use testbed::block_until;

use crate::{
    check::History,
    clients::{Client, Workload},
    faults::{Fault, Fleet},
};

const CLIENTS_PER_INSTANCE: usize = 3;

/// One round has each kind of fault once.
#[test]
fn no_promise_is_broken_in_one_round_of_faults() {
    soak(1, 1000);
}

#[test]
#[ignore = "takes 20 minutes"]
fn no_promise_is_broken_in_a_hundred_thousand_writes_and_memory_stands_still() {
    let memory = soak(12, 100_000);
    // The first third of the run fills the local tiers, and what is kept for a minute or for five.
    let thirds: Vec<_> =
        memory.chunks(memory.len().div_ceil(3)).map(|third| third.iter().max().unwrap()).collect();
    assert!(*thirds[2] <= thirds[1] + thirds[1] / 20, "the most KiB in each third: {thirds:?}");
}

/// Runs for at least so many rounds and commits, and checks the promises. Returns the memory, after
/// each round, of the instance that is never killed.
fn soak(rounds: usize, commits: usize) -> Vec<u64> {
    let seed = env::var("SOAK_SEED").map_or(1, |seed| seed.parse().expect("a number in SOAK_SEED"));
    let mut random = fastrand::Rng::with_seed(seed);
    let mut fleet = Fleet::start();
    let (workload, mut faults, mut memory) = (Workload::new(), Vec::new(), Vec::new());
    let is_over = AtomicBool::new(false);

    let calls = thread::scope(|scope| {
        let _ends_the_clients = SetOnDrop(&is_over);
        let mut clients = Vec::new();
        for instance in &fleet.instances {
            for _ in 0..CLIENTS_PER_INSTANCE {
                let (client, random) = (Client::of(instance), random.fork());
                clients.push(scope.spawn(|| workload.run(client, random, &is_over)));
            }
        }
        while memory.len() < rounds || fleet.database.commit_count() < commits {
            assert!(memory.len() < 4 * rounds, "the fleet commits too little");
            let mut round = Fault::ALL;
            random.shuffle(&mut round);
            faults.extend(round.map(|fault| fleet.suffer(fault, &mut random)));
            memory.push(fleet.instances[0].resident_kib());
            println!("{} commits, {} KiB", fleet.database.commit_count(), memory.last().unwrap());
        }
        // Long enough for what the last fault has left stale to be told from a late event.
        thread::sleep(check::MAX_STALENESS + Duration::from_secs(2));
        is_over.store(true, Ordering::Relaxed);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    assert_eq!(
        Client::of(&fleet.instances[0]).call(Request::Flush).reply,
        Reply::Versions(Vec::new())
    );

    let database = &fleet.database;
    let history = History::new(calls, faults, database.commits(), database.totals());
    let (breaches, tally, loads) = (history.breaches(), history.tally(), database.load_count());
    println!("seed {seed}: {} commits, {loads} loads, {tally:?}", database.commit_count());
    assert!(breaches.is_empty(), "{}", history.describe(&breaches));
    assert!(fleet.instances.iter().all(|instance| !instance.log().contains("panicked at")));

    // A fleet that refuses everything, or caches nothing, would break no promise either.
    assert!(tally.fresh_reads > 0 && tally.grace_answers > 0);
    assert!(tally.failures_without_fault < tally.counted / 100);
    block_until("pages are cached and shared again", || are_pages_shared(&fleet));
    memory
}

/// Whether the pages that one instance has read are in Redis, and cost another no load.
fn are_pages_shared(fleet: &Fleet) -> bool {
    let read_on = |instance: usize| {
        let mut client = Client::of(&fleet.instances[instance]);
        for id in 0..10 {
            client.call(Request::Read { view: View::Page, key: (0, id), in_fresh_scope: false });
        }
        fleet.database.load_count()
    };
    let is_stored =
        |key: String| fleet.cluster.nodes[fleet.cluster.owner(&key)].query(&["EXISTS", &key]);
    read_on(0) == read_on(1) && (0..10).all(|id| is_stored(format!("cocache:page:0:{id}")))
}

/// Sets a flag, also in a panic.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
