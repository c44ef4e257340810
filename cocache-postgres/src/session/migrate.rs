//! Keeps up with migrations while the stream goes on: publishes a table that is new, and clears the
//! target of a rule whose rows may have changed unseen.

use std::{convert::Infallible, pin::pin, time::Duration};

use cocache_core::Error;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep};

use super::{state::State, visibility::Visibility};
use crate::{
    context::Context,
    server::Control,
    setup::{self, Membership},
};

const INTERVAL: Duration = Duration::from_secs(1);
/// A table that is not in the stream is tried again this often. Its writes cost a clear at most as often.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// All checks are made again this often, so that the log names a fault which no clear shows.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);

const REASON: &str =
    "changes may have been missed: the slot, a rule or a table is new, or was altered";

/// Clears that are owed.
struct Owed {
    rules: Vec<usize>,
    /// Whether a transaction that is still running may have written unseen.
    has_migrated: bool,
}

/// `missed` are the rules that owe a clear from the start.
pub(super) async fn follow_migrations(
    state: &State<'_>,
    missed: Vec<usize>,
) -> Result<Infallible, Error> {
    report(state);
    let catch_up = async {
        clear(state, Owed { rules: missed, has_migrated: true }).await?;
        state.context.monitor.update(|status| status.following = true);
        Ok(())
    };
    tokio::try_join!(catch_up, look_forever(state)).map(|((), never)| never)
}

async fn look_forever(state: &State<'_>) -> Result<Infallible, Error> {
    // Side by side, since a clear may have to wait for a long transaction.
    let (mut clears, mut checked) = (FuturesUnordered::new(), Instant::now());
    loop {
        let mut looking = pin!(look(state, &mut checked));
        let owed = loop {
            tokio::select! {
                Some(cleared) = clears.next() => cleared?,
                owed = &mut looking => break owed?,
            }
        };
        clears.push(clear(state, owed));
    }
}

async fn look(state: &State<'_>, checked: &mut Instant) -> Result<Owed, Error> {
    sleep(INTERVAL).await;
    let Context { settings, rules, .. } = state.context;
    let read = || setup::memberships(&state.control, &settings.publication, rules);
    let (found, known) = (read().await?, state.coverage.lock().memberships().to_vec());
    let differs =
        |found: &[Membership]| found.iter().zip(&known).any(|(new, old)| new.has_migrated(old));
    let is_whole = found.iter().all(Membership::is_followed);
    if !differs(&found)
        && checked.elapsed() < if is_whole { CHECK_INTERVAL } else { RETRY_INTERVAL }
    {
        return Ok(Owed { rules: Vec::new(), has_migrated: false });
    }
    // A table that cannot be mended shows in its membership, and is tried again.
    mend(state).await.unwrap_or_else(|error| state.context.monitor.failed(error));
    *checked = Instant::now();
    let found = read().await?;
    let owed = Owed { has_migrated: differs(&found), rules: state.coverage.lock().update(found) };
    report(state);
    Ok(owed)
}

async fn mend(state: &State<'_>) -> Result<(), Error> {
    let Context { address, settings, rules, monitor, .. } = state.context;
    let plan = setup::plan(&state.control, address, settings, rules).await?;
    plan.warn(monitor);
    // A statement that waits for a lock must not hold up the session's own connection.
    if plan.has_steps() {
        plan.publish(&Control::connect(address).await?, monitor).await?;
    }
    Ok(())
}

async fn clear(state: &State<'_>, Owed { rules, has_migrated }: Owed) -> Result<(), Error> {
    let Context { targets, monitor, replica_lag, .. } = state.context;
    if rules.is_empty() {
        return Ok(());
    }
    let changes = targets.clears_of(rules.iter().copied(), REASON);
    // What a running transaction wrote before its table was published is not in the stream.
    if has_migrated && let Some(xid) = Visibility::after_running(&state.control).await? {
        targets.apply_once(&changes, monitor).await;
        state.visibility.until_all_have_ended_before(xid).await;
    }
    targets.apply(&changes, monitor).await;
    if !replica_lag.is_zero() {
        sleep(*replica_lag).await;
        targets.apply(&changes, monitor).await;
    }
    state.coverage.lock().cleared(&rules);
    Ok(())
}

fn report(state: &State<'_>) {
    let count = state.coverage.lock().memberships().iter().filter(|it| !it.is_followed()).count();
    state.context.monitor.update(|status| status.rules_without_table = count as u64);
}
