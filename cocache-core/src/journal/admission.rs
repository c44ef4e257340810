//! What has to hold of the store before a journal takes its first update.

use std::time::Duration;

use cocache_api::{Error, ErrorKind, Loss, Risk};
use futures_util::future::try_join_all;

use super::{settings::Settings, stream::Stream};

/// A stream without an entry this young is not in steady use.
const IN_USE: Duration = Duration::from_secs(5);

/// Every stream is asked, since in a cluster they are on different servers.
pub(super) async fn check<P: Send + Sync + 'static>(
    streams: &[Stream<P>],
    settings: &Settings,
) -> Result<(), Error> {
    // This fails if a stream belongs to a journal with other settings.
    let states = try_join_all(streams.iter().map(Stream::state)).await?;
    let risks = try_join_all(streams.iter().map(|stream| stream.ask(stream.store.risks()))).await?;
    refuse(risks.into_iter().flatten().filter(|risk| !settings.tolerates(risk.loss)))?;
    streams[0].ask(streams[0].store.claim()).await?;

    // The service may be back from another Redis, which has counted on without these counters.
    let idle = streams.iter().zip(states).filter(|(_, state)| {
        settings.has_counters && state.oldest.is_none_or(|(_, age)| age > IN_USE)
    });
    try_join_all(idle.map(|(stream, _)| stream.ask(stream.store.reset_counters()))).await.map(drop)
}

fn refuse(risks: impl Iterator<Item = Risk>) -> Result<(), Error> {
    let mut lines = Vec::new();
    for Risk { loss, cause, remedy, .. } in risks {
        let replicas = if loss == Loss::OnRestart { ", or `wait_for_replicas(1)`" } else { "" };
        let line = format!("{cause}: {remedy}{replicas}, or `accept_loss(Loss::{loss:?})`");
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    if lines.is_empty() {
        return Ok(());
    }
    let cause = format!("the journal could lose accepted updates. {}", lines.join(". Also, "));
    Err(Error::new(ErrorKind::Config, cause))
}
