//! One stream of a journal, as a Redis Stream with a few keys beside it in the same slot.

mod call;
mod pages;
mod replies;
mod risks;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{
    Append, AppendLimits, Appended, CounterState, CounterTicket, Epoch, Error, Flushed, Increment,
    JournalEntry, JournalStream, Position, PutError, ReadLimits, Replayed, Risk, StreamId,
    StreamState, Token,
};

use self::call::Call;
pub(super) use self::call::RedisStream;
use super::script::millis;
use crate::{
    Codec,
    connection::{Lane, Timeout},
    format::{journal::Keys, namespace::Namespace, value::ValueFormat},
    topology::Router,
    wire::{Reply, outcome, parsed, text, unexpected},
};

impl<C: Send + Sync> RedisStream<C> {
    pub(super) fn new(
        router: Arc<Router>,
        format: ValueFormat<C>,
        timeout: Timeout,
        namespace: Namespace,
        id: &StreamId,
    ) -> Self {
        Self {
            router,
            format,
            timeout,
            keys: Keys::new(&namespace, id),
            namespace,
            index: id.index,
            count: id.count.to_string(),
            owner: id.owner.clone(),
        }
    }

    /// A step that may be repeated, which touches the counters of these keys.
    async fn step(
        &self,
        operation: &'static str,
        counters: &[&str],
        arguments: &[impl AsRef<[u8]> + Sync],
    ) -> Result<Reply, Error> {
        let lane = match operation {
            "counter" | "increments" | "start" => Lane::Reads,
            _ => Lane::Changes,
        };
        let counters: Vec<_> = counters.iter().map(|key| self.keys.counter(key)).collect();
        let arguments: Vec<_> = arguments.iter().map(AsRef::as_ref).collect();
        self.call(lane, Call { operation, counters: &counters, arguments: &arguments }).await
    }

    /// For a step that answers yes or no.
    async fn confirm(&self, operation: &'static str, arguments: &[&str]) -> Result<bool, Error> {
        let reply = self.step(operation, &[], arguments).await?;
        Ok(outcome(&reply).ok_or_else(|| unexpected(operation))?.0 == "yes")
    }
}

const NO_ARGUMENTS: &[&str] = &[];

#[async_trait]
impl<V: Send + Sync + 'static, C: Codec<V>> JournalStream<V> for RedisStream<C> {
    async fn claim(&self) -> Result<(), Error> {
        self.confirm("claim", &[]).await.map(drop)
    }

    async fn append(
        &self,
        entries: Vec<Append<V>>,
        limits: AppendLimits,
    ) -> Result<Vec<Appended>, PutError> {
        let encode = |entry: &Append<V>| {
            let amount = entry.increment.as_ref().map(|(_, amount)| amount.to_string());
            Ok((
                self.format.encode(Some(&*entry.update))?,
                entry.version.to_string(),
                amount.unwrap_or_default(),
            ))
        };
        let encoded: Vec<Result<_, Error>> = entries.iter().map(encode).collect();
        let (length, bytes) = (limits.length.to_string(), limits.bytes.to_string());
        // Each argument costs Redis time, so plain updates of one version share theirs.
        let version = entries.first().map(|first| first.version);
        let are_alike =
            entries.iter().all(|it| it.increment.is_none() && Some(it.version) == version);
        let version = version.filter(|_| are_alike).map(|it| it.to_string()).unwrap_or_default();
        let (mut counters, mut arguments) =
            (Vec::new(), Vec::from([&length, &bytes, &version].map(String::as_bytes)));
        for (entry, encoded) in entries.iter().zip(&encoded) {
            let Ok((update, version, amount)) = encoded else { continue };
            arguments.push(update);
            if !are_alike {
                let key = entry.increment.as_ref().map(|(key, _)| &**key);
                counters.extend(key.map(|key| self.keys.counter(key)));
                arguments.extend([version, key.unwrap_or_default(), amount].map(str::as_bytes));
            }
        }
        let call = Call { operation: "append", counters: &counters, arguments: &arguments };
        let reply = self.call_once(call, limits.replicas).await?;
        let garbled = || PutError::in_doubt(unexpected("an append"));
        let Some(("appended", [Reply::Int(stored), Reply::Array(others)])) = outcome(&reply) else {
            return Err(garbled());
        };
        let stored = (0..*stored).map(|_| Some(Appended::Stored));
        let mut answers = stored.chain(others.iter().map(replies::appended));
        let answer = |encoded: &Result<_, Error>| match encoded {
            Ok(_) => answers.next().flatten().ok_or_else(garbled),
            Err(error) => Ok(Appended::Invalid(error.clone())),
        };
        encoded.iter().map(answer).collect()
    }

    async fn state(&self) -> Result<StreamState, Error> {
        let reply = self.step("state", &[], NO_ARGUMENTS).await?;
        replies::state(&reply).ok_or_else(|| unexpected("a stream's state"))
    }

    async fn lease(&self, token: Token, ttl: Duration) -> Result<bool, Error> {
        self.confirm("lease", &[&token.to_string(), &millis(ttl).to_string()]).await
    }

    async fn release(&self, token: Token) -> Result<(), Error> {
        self.confirm("lease", &[&token.to_string(), "0"]).await.map(drop)
    }

    async fn read(&self, epoch: Epoch, limits: ReadLimits) -> Result<Vec<JournalEntry<V>>, Error> {
        self.range(&self.keys.entries, Position::new(epoch.number, 0), Some(epoch), limits).await
    }

    async fn agree_on_skips(
        &self,
        to: Position,
        proposal: Vec<Position>,
    ) -> Result<Vec<Position>, Error> {
        let proposal: Vec<_> = proposal.iter().map(Position::to_string).collect();
        let reply = self.step("skips", &[], &[to.to_string(), proposal.join(" ")]).await?;
        let agreed = match outcome(&reply) {
            Some(("skips", [agreed])) => text(agreed),
            _ => None,
        };
        agreed
            .and_then(|agreed| agreed.split_whitespace().map(|at| at.parse().ok()).collect())
            .ok_or_else(|| unexpected("a batch's skips"))
    }

    async fn acknowledge(&self, epoch: Epoch, entries: Vec<Flushed>) -> Result<(), Error> {
        let Some(last) = entries.last().map(|entry| entry.position) else { return Ok(()) };
        let letters: Vec<_> = entries.iter().filter(|entry| entry.reason.is_some()).collect();
        let mut arguments = vec![
            epoch.id.map(|id| id.to_string()).unwrap_or_default(),
            last.to_string(),
            last.skipping().to_string(),
            entries.len().to_string(),
            letters.len().to_string(),
        ];
        for Flushed { position, reason, in_doubt, .. } in &letters {
            let in_doubt = if *in_doubt { "1" } else { "" }.to_owned();
            arguments.extend([position.to_string(), reason.clone().unwrap_or_default(), in_doubt]);
        }
        let counters: BTreeSet<_> = entries.iter().filter_map(|it| it.counter.as_deref()).collect();
        arguments.extend(counters.iter().map(|key| self.keys.counter(key)));
        let cold: Vec<_> = letters.iter().filter_map(|it| it.counter.as_deref()).collect();
        self.step("acknowledge", &cold, &arguments).await.map(drop)
    }

    async fn dead_letters(
        &self,
        after: Position,
        count: usize,
    ) -> Result<Vec<JournalEntry<V>>, Error> {
        let limits = ReadLimits::new(count, u64::MAX);
        let mut letters = self.range(&self.keys.dead_letters, after, None, limits).await?;
        let reply = self.step("since", &[], NO_ARGUMENTS).await?;
        let since = outcome(&reply).ok_or_else(|| unexpected("a stream's epochs"))?.1.first();
        let since = since.and_then(parsed).unwrap_or(u64::MAX);
        for letter in &mut letters {
            letter.in_doubt |= letter.position.epoch() < since;
        }
        Ok(letters)
    }

    async fn replay(&self, position: Position, force: bool) -> Result<Replayed, Error> {
        // A script has to be given each key that it touches, so the letter's counter is read first.
        let before = Position::new(position.epoch(), position.id().saturating_sub(1));
        let one = ReadLimits::new(1, u64::MAX);
        let letter = self.range::<V>(&self.keys.dead_letters, before, None, one).await?.pop();
        let Some(letter) = letter.filter(|letter| letter.position == position) else {
            return Ok(Replayed::Absent);
        };
        let arguments = [&*position.to_string(), if force { "force" } else { "" }];
        let reply = self.step("replay", letter.counter.as_deref().as_slice(), &arguments).await?;
        match outcome(&reply) {
            Some(("yes", [])) => Ok(Replayed::Done),
            Some(("no", [])) => Ok(Replayed::Absent),
            Some(("doubt", [])) => Ok(Replayed::InDoubt),
            _ => Err(unexpected("a replay")),
        }
    }

    async fn discard(&self, position: Position) -> Result<bool, Error> {
        self.confirm("discard", &[&position.to_string()]).await
    }

    async fn counter(&self, key: Arc<str>, ttl: Duration) -> Result<CounterState, Error> {
        let reply = self.step("counter", &[&key], &[millis(ttl).to_string()]).await?;
        replies::counter(&reply).ok_or_else(|| unexpected("a counter"))
    }

    async fn increments(&self, key: Arc<str>) -> Result<Vec<Increment>, Error> {
        let (mut increments, mut cursor) = (Vec::new(), String::new());
        loop {
            let reply = self.step("increments", &[&key], &[&*key, &cursor]).await?;
            let (next, page) =
                replies::increments(&reply).ok_or_else(|| unexpected("a counter's entries"))?;
            increments.extend(page);
            if next.is_empty() {
                increments.reverse();
                return Ok(increments);
            }
            cursor = next;
        }
    }

    async fn start_counter(
        &self,
        key: Arc<str>,
        ticket: CounterTicket,
        total: i64,
        ttl: Duration,
    ) -> Result<Option<i64>, Error> {
        let arguments = [ticket.0.to_string(), total.to_string(), millis(ttl).to_string()];
        match outcome(&self.step("start", &[&key], &arguments).await?) {
            Some(("total", total)) => Ok(total.first().and_then(parsed)),
            _ => Err(unexpected("a counter's start")),
        }
    }

    async fn reset_counters(&self) -> Result<(), Error> {
        self.confirm("reset", &[]).await.map(drop)
    }

    async fn risks(&self) -> Result<Vec<Risk>, Error> {
        self.server_risks().await
    }
}
