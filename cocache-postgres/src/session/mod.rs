//! One time that a follower has the slot, from taking it until a connection fails.
//!
//! ```text
//! receive  the stream → one set of changes for each commit      (relations, changes)
//! finish   wait until it is visible → evict → again after the replicas' lag      (visibility, targets)
//! confirm  the oldest unfinished commit → the checkpoint → the slot      (ledger, checkpoint)
//! ```

mod changes;
mod checkpoint;
mod confirm;
mod finish;
mod ledger;
mod receive;
mod relations;
mod targets;
mod visibility;

use std::{convert::Infallible, pin::Pin, sync::Arc, time::Duration};

use cocache_core::{DistributedCache, Error};
use parking_lot::Mutex;
use pgwire_replication::{Lsn, ReplicationClient};
use tokio::sync::Semaphore;

pub(crate) use self::targets::Targets;
use self::{
    changes::MOST_BYTES_HELD, checkpoint::Checkpoint, ledger::Ledger, visibility::Visibility,
};
use crate::{
    Rule,
    server::{Control, Server, in_time, stream_error},
    setup::{self, Membership, Names, Slot},
    status::Monitor,
};

/// What a follower keeps from one session to the next.
pub(crate) struct Context {
    pub(crate) server: Server,
    pub(crate) names: Names,
    pub(crate) rules: Vec<Rule>,
    pub(crate) targets: Targets,
    pub(crate) store: Arc<dyn DistributedCache<String>>,
    pub(crate) replica_lag: Duration,
    pub(crate) monitor: Monitor,
}

pub(crate) struct Session<'c> {
    stream: ReplicationClient,
    state: State<'c>,
    /// The targets for which changes may have been missed.
    missed: Vec<usize>,
}

/// What the three activities of a session share.
struct State<'c> {
    context: &'c Context,
    control: Control,
    /// The server's process that sends the stream.
    sender: Option<i32>,
    /// One for each rule, which is `None` while it has no table.
    memberships: Vec<Option<Membership>>,
    checkpoint: Checkpoint<'c>,
    visibility: Visibility,
    ledger: Mutex<Ledger>,
    /// In bytes, for the keys of commits that are unfinished.
    room: Semaphore,
}

impl<'c> Session<'c> {
    /// `None` if another follower has the slot.
    pub(crate) async fn open(context: &'c Context, has_run: bool) -> Result<Option<Self>, Error> {
        let Context { server, names, rules, .. } = context;
        let control = Control::connect(server).await?;
        let mut plan = setup::plan(&control, names, rules).await?;
        if has_run {
            plan.tolerate_broken_rules();
        }
        plan.check()?;
        if Slot::read(&control, &names.slot).await?.is_some_and(|slot| slot.holder.is_some()) {
            return Ok(None);
        }
        plan.carry_out(&control).await?;

        let mut stream =
            ReplicationClient::connect_gated(server.stream_config(&names.slot, &names.publication))
                .await
                .map_err(|error| stream_error(&error))?;
        let start = async {
            let system = stream.identify_system().await?;
            stream.start().await?;
            stream.wait_started().await.map(|()| system)
        };
        let system = in_time(async { start.await.map_err(|error| stream_error(&error)) }).await?;

        // Read only now, when no other follower can move the slot or the checkpoint any more.
        let changed = || Error::unavailable("the slot has just changed");
        let slot = Slot::read(&control, &names.slot).await?.ok_or_else(changed)?;
        let memberships = setup::memberships(&control, &names.publication, rules).await?;
        let without_table = memberships.iter().filter(|membership| membership.is_none()).count();
        context.monitor.update(|status| status.rules_without_table = without_table as u64);
        let checkpoint = Checkpoint::new(context, &system, &memberships);
        // This also finds out whether the store can be reached, and allows the checkpoint's key.
        let uncovered = checkpoint.uncovered_rules(slot.confirmed).await?;
        let missed = if plan.creates_slot { (0..rules.len()).collect() } else { uncovered };
        let missed = missed.into_iter().map(|rule| context.targets.of_rule(rule)).collect();
        let state = State {
            context,
            visibility: Visibility::new(&control).await?,
            control,
            sender: slot.holder,
            memberships,
            checkpoint,
            ledger: Mutex::new(Ledger::new(slot.confirmed)),
            room: Semaphore::new(MOST_BYTES_HELD),
        };
        Ok(Some(Self { stream, state, missed }))
    }

    /// Returns `Ok` once `stop` has finished.
    pub(crate) async fn follow(
        self,
        stop: &mut Pin<&mut impl Future<Output = ()>>,
    ) -> Result<(), Error> {
        let Self { mut stream, state, missed } = self;
        let (confirm, confirmed) = tokio::sync::watch::channel(Lsn::ZERO);
        let _following = Following(&state.context.monitor);
        let ended: Result<Infallible, Error> = tokio::select! {
            ended = state.receive(&mut stream, confirmed, &missed) => ended,
            ended = state.visibility.watch(&state.control) => ended,
            ended = state.confirm_forever(&confirm) => ended,
            () = stop => {
                state.confirm_last(&mut stream).await;
                return Ok(());
            }
        };
        let Err(error) = ended;
        Err(error)
    }
}

/// However a session ends, the status then says so.
struct Following<'m>(&'m Monitor);

impl Drop for Following<'_> {
    fn drop(&mut self) {
        self.0.update(|status| (status.following, status.rules_without_table) = (false, 0));
    }
}
