//! Begins a session: checks the database, takes a slot, and works out what may have been missed.

use std::{convert::Infallible, pin::Pin, time::Duration};

use cocache_core::Error;
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use super::{
    checkpoint::{Checkpoint, servers},
    confirm::{Confirmer, check_forever, send_feedback},
    coverage::{Coverage, Past},
    ledger::Ledger,
    migrate::follow_migrations,
    receive::receive,
    state::State,
    visibility::Visibility,
};
use crate::{
    context::Context,
    invalid,
    rules::MOST_BYTES_HELD,
    server::{Control, Feedback, Replication, in_time},
    setup::{self, History, Limits, Membership, Plan, Slot},
};

/// How long the holder of a slot gets to note its rules, before they are taken to be others.
const TIME_TO_NOTE: Duration = Duration::from_secs(5);
/// How long a follower that stops tries to note what it has done.
const LAST_CHANCE: Duration = Duration::from_secs(2);

/// While a new slot waits, values can be this old.
const CLEAR_INTERVAL: Duration = Duration::from_secs(5);

/// Opens one session after another.
pub(crate) struct Opener<'c> {
    context: &'c Context,
    /// Whether the first check has passed. From then on, a fault of one rule stops no other.
    has_passed: bool,
    /// Since when the slot has been held by a follower that does not apply our rules.
    unserved_since: Option<Instant>,
}

pub(crate) struct Session<'c> {
    stream: Replication,
    feedback: Feedback,
    state: State<'c>,
    /// The rules for which changes may have been missed.
    missed: Vec<usize>,
}

impl<'c> Opener<'c> {
    pub(crate) fn new(context: &'c Context) -> Self {
        Self { context, has_passed: false, unserved_since: None }
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.has_passed
    }

    /// `None` if another follower is applying our rules.
    pub(crate) async fn open(&mut self) -> Result<Option<Session<'c>>, Error> {
        let Context { address, settings, rules, monitor, .. } = self.context;
        let control = Control::connect(address).await?;
        let slots = Slot::all(&control).await?;
        let main = slots.iter().find(|slot| slot.name == settings.slot);
        monitor.update(|status| status.retained_wal_bytes = main.map_or(0, |it| it.retained_bytes));

        let mut plan = setup::plan(&control, address, settings, rules).await?;
        let checkpoint = Checkpoint::new(self.context, History::read(&control).await?).await;
        self.check(&plan, &checkpoint).await?;
        let Some(slot) = self.choose_slot(&slots, &checkpoint).await? else {
            self.has_passed = true;
            return Ok(None);
        };
        if slot != settings.slot {
            monitor.warn_once(&format!(
                "a follower with other rules has the slot, so this one takes the temporary slot {slot}. If it is another service, give each a `slot` of its own"
            ));
            (plan.keeps_slot, plan.creates_slot) = (false, true);
            plan.slot_steps = vec![Slot::create_temporary(&slot)];
        }
        plan.warn(monitor);
        let session = Session::start(self.context, control, checkpoint, slot, &plan).await?;
        self.has_passed = true;
        Ok(Some(session))
    }

    /// Fails before anything is changed. That includes a store which cannot be used, for which a slot
    /// would only grow.
    async fn check(&self, plan: &Plan, checkpoint: &Checkpoint<'_>) -> Result<(), Error> {
        let note = checkpoint.read(&self.context.settings.slot).await;
        // A rule that has worked before is no mistake, so a restart during its trouble stops no other.
        let has_run = |rule| matches!(&note, Ok(Some(note)) if checkpoint.has_rule(note, rule));
        plan.check(|rule| !self.has_passed && !has_run(rule))?;
        // Format 2 has run its rules without these checks.
        let checked = note?.filter(|note| !note.is_format_2());
        let Context { targets, rules, .. } = self.context;
        if !self.has_passed {
            let is_new =
                |rule| checked.as_ref().is_none_or(|note| !checkpoint.has_rule(note, rule));
            targets.check_rules(rules, is_new).await?;
        }
        Ok(())
    }

    /// The main slot if that is free. Otherwise, one beside it if nobody is applying our rules.
    async fn choose_slot(
        &mut self,
        slots: &[Slot],
        checkpoint: &Checkpoint<'_>,
    ) -> Result<Option<String>, Error> {
        let (main, unserved_since) = (&self.context.settings.slot, self.unserved_since.take());
        let held = |name: &String| slots.iter().find(|it| it.name == *name && it.holder.is_some());
        let names = [main.clone()].into_iter().chain(Slot::names_beside(main));
        let taken: Vec<_> = names.filter_map(|name| held(&name)).collect();
        for slot in taken {
            if checkpoint.is_served_by(slot).await? {
                return Ok(None);
            }
        }
        if held(main).is_none() {
            return Ok(Some(main.clone()));
        }
        if self.unserved_since.insert(unserved_since.unwrap_or_else(Instant::now)).elapsed()
            < TIME_TO_NOTE
        {
            return Ok(None);
        }
        let free = Slot::names_beside(main).find(|name| held(name).is_none());
        free.map(Some).ok_or_else(|| {
            invalid(format!(
                "followers with other rules have the slot {main}: give this one another `slot`"
            ))
        })
    }
}

/// A new slot begins only when every transaction that has written has ended. Nothing else tells of the
/// commits until then.
async fn clear_while_waiting(
    context: &Context,
    control: &Control,
    slot: &str,
    plan: &Plan,
) -> Result<Infallible, Error> {
    let Context { address, rules, targets, monitor, .. } = context;
    let changes = targets.clears_of(0..rules.len(), "the slot is not ready");
    loop {
        sleep(CLEAR_INTERVAL).await;
        monitor.has_begun.send_replace(true);
        monitor
            .stopped(Error::unavailable("a new slot waits for the transactions that are running"));
        let retained = Slot::find(control, slot).await?.map_or(0, |it| it.retained_bytes);
        monitor.update(|status| status.retained_wal_bytes = retained);
        let _ = timeout(4 * CLEAR_INTERVAL, targets.apply(&changes, monitor)).await;
        // It holds the log back even now, and the next one holds none of this.
        if !plan.keeps_slot && retained > Limits::read(control, address).await?.max_wal_size {
            return Err(Error::unavailable(
                "a slot that is not ready holds more than `max_wal_size`",
            ));
        }
    }
}

impl<'c> Session<'c> {
    async fn start(
        context: &'c Context,
        control: Control,
        checkpoint: Checkpoint<'c>,
        slot: String,
        plan: &Plan,
    ) -> Result<Self, Error> {
        let Context { address, settings, rules, monitor, .. } = context;
        // First without steps, so that a login which is refused leaves nothing behind.
        if plan.has_steps() {
            Replication::connect(address, &control, &[]).await?.1.close().await;
        }
        plan.publish(&control, monitor).await?;
        let (mut stream, mut feedback) = tokio::select! {
            connected = Replication::connect(address, &control, &plan.slot_steps) => connected?,
            Err(error) = clear_while_waiting(context, &control, &slot, plan) => return Err(error),
        };

        let (note, servers) = (checkpoint.read(&slot).await?, servers(context).await?);
        if plan.keeps_slot
            && note.as_ref().is_some_and(|note| checkpoint.is_of_former_primary(note))
        {
            monitor.switched_over();
        }
        // What was evicted on other servers may be lost, so all that the slot still has is read again.
        let usable =
            note.as_ref().filter(|note| !plan.creates_slot && checkpoint.is_of_this_log(note));
        let has_same_servers =
            usable.is_some_and(|note| servers.is_some() && note.servers == servers);
        let from = usable.filter(|_| has_same_servers).map_or(0, |note| note.position);
        let start = stream.start(&mut feedback, &slot, &settings.publication, from);
        in_time(async { start.await.map_err(|failure| failure.error) }).await?;

        // Only from now on can no other follower move the slot or the checkpoint.
        let changed = || Error::unavailable("the slot has just changed");
        let taken = Slot::find(&control, &slot).await?.ok_or_else(changed)?;
        if checkpoint.read(&slot).await? != note {
            return Err(changed());
        }
        let confirmed = taken.confirmed.ok_or_else(changed)?;
        // A slot that is ahead of the note has skipped changes.
        let usable = usable.filter(|note| confirmed <= note.position);
        let memberships = setup::memberships(&control, &settings.publication, rules).await?;
        let past = |(rule, table): (usize, &Membership)| {
            let found = usable.and_then(|note| Some((note, checkpoint.find(note, rule, table)?)));
            match found.map(|(note, number)| (note, note.recent_clears.contains(&number))) {
                // A clear is in no slot, so one that may be lost has to be made again.
                Some((_, true)) if has_same_servers => Past::AtRisk,
                None | Some((_, true)) => Past::Missed,
                // Format 2 confirms at once, so its last evictions are no longer in the slot either.
                Some((note, false)) if note.is_format_2() => Past::AtRisk,
                Some(_) => Past::Applied,
            }
        };
        let pasts: Vec<_> = memberships.iter().enumerate().map(past).collect();
        let missed = (0..rules.len()).filter(|&rule| pasts[rule] == Past::Missed).collect();
        let state = State {
            context,
            visibility: Visibility::new(&control).await?,
            control,
            slot,
            is_lasting: plan.keeps_slot,
            sender: taken.holder,
            servers,
            checkpoint,
            coverage: Mutex::new(Coverage::new(memberships, &pasts)),
            ledger: Mutex::new(Ledger::new(confirmed.max(from))),
            room: Semaphore::new(MOST_BYTES_HELD),
        };
        Ok(Self { stream, feedback, state, missed })
    }

    /// Returns `Ok` once `stop` has finished.
    pub(crate) async fn follow(
        self,
        stop: &mut Pin<&mut impl Future<Output = ()>>,
    ) -> Result<(), Error> {
        let Self { mut stream, mut feedback, state, missed } = self;
        let mut confirmer = Confirmer::new(&state);
        let confirmed = confirmer.confirmed.subscribe();
        let ended: Result<Infallible, Error> = tokio::select! {
            ended = receive(&state, &mut stream) => ended,
            ended = state.visibility.watch(&state.control) => ended,
            ended = Box::pin(follow_migrations(&state, missed)) => ended,
            ended = Box::pin(check_forever(&state)) => ended,
            ended = Box::pin(confirmer.confirm_forever()) => ended,
            ended = send_feedback(&mut feedback, confirmed.clone()) => ended,
            () = stop => {
                // So that the next follower has as little as possible to repeat.
                let _ = timeout(LAST_CHANCE, async {
                    let _ = confirmer.confirm().await;
                    let position = *confirmed.borrow();
                    let _ = feedback.confirm(position).await;
                    feedback.close().await;
                })
                .await;
                return Ok(());
            }
        };
        let Err(error) = ended;
        Err(error)
    }
}
