//! One stream of a journal, as a Redis Stream with a few keys beside it in the same slot.

mod call;
mod replies;
mod risks;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use cocache_api::{
    Append, AppendLimits, Appended, CounterStart, CounterState, Error, JournalEntry, JournalStream,
    Position, PutError, StreamId, StreamState, Token,
};

use self::call::Call;
use super::{RedisStore, script::millis};
use crate::{
    Codec,
    connection::{Delivery, Lane, Timeout},
    format::{journal, value::ValueFormat},
    topology::{Request, Router, Script},
    wire::{Commands, Reply, outcome, unexpected},
};

/// A reply of this many entries holds up its connection only briefly.
const ENTRIES_PER_READ: usize = 500;

pub(super) struct RedisStream<C> {
    router: Arc<Router>,
    format: ValueFormat<C>,
    timeout: Timeout,
    /// Those of the entries, of the hash about them, and of the dead letters.
    keys: [String; 3],
    /// How many streams the journal has.
    count: String,
}

struct Range<'a> {
    key: &'a str,
    after: Position,
    count: usize,
}

impl Request<1> for Range<'_> {
    fn key(&self) -> &[u8] {
        self.key.as_bytes()
    }

    fn write(&self, _: usize, _: Script, commands: &mut Commands) {
        commands.push(&[
            "XRANGE",
            self.key,
            &format!("({}", self.after),
            "+",
            "COUNT",
            &self.count.to_string(),
        ]);
    }
}

impl<C: Send + Sync> RedisStream<C> {
    pub(super) fn new(store: &RedisStore<C>, id: &StreamId) -> Self {
        Self {
            router: Arc::clone(&store.router),
            format: store.format.clone(),
            timeout: store.timeout,
            keys: journal::keys(&store.namespace, id),
            count: id.count.to_string(),
        }
    }

    fn counter_key(&self, key: &str) -> String {
        format!("{}:counter:{key}", self.keys[0])
    }

    /// For a step that answers yes or no.
    async fn step(&self, operation: &'static str, arguments: &[&str]) -> Result<bool, Error> {
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.as_bytes()).collect();
        let reply = self
            .call(Lane::Changes, Call { operation, counters: &[], arguments: &arguments })
            .await?;
        Ok(outcome(&reply).ok_or_else(|| unexpected(operation))?.0 == "yes")
    }

    async fn count(
        &self,
        operation: &'static str,
        key: &str,
        arguments: &[&[u8]],
    ) -> Result<CounterState, Error> {
        let call = Call { operation, counters: &[self.counter_key(key)], arguments };
        replies::counter(&self.call(Lane::Reads, call).await?)
    }

    async fn range<V>(
        &self,
        key: &str,
        mut after: Position,
        count: usize,
    ) -> Result<Vec<JournalEntry<V>>, Error>
    where
        C: Codec<V>,
    {
        let mut entries = Vec::new();
        while entries.len() < count {
            let range = [Range { key, after, count: ENTRIES_PER_READ.min(count - entries.len()) }];
            let reply =
                self.router.send(Delivery::new(Lane::LargeReads, self.timeout), &range).await.pop();
            let Some([Reply::Array(page)]) = reply.transpose()? else {
                return Err(unexpected("XRANGE"));
            };
            for entry in &page {
                let entry =
                    replies::entry(entry, &self.format).ok_or_else(|| unexpected("XRANGE"))?;
                after = entry.position;
                entries.push(entry);
            }
            if page.len() < range[0].count {
                break;
            }
        }
        Ok(entries)
    }
}

#[async_trait]
impl<V: Send + Sync + 'static, C: Codec<V>> JournalStream<V> for RedisStream<C> {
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
        let (limit, mut counters) = (limits.length.to_string(), Vec::new());
        let mut arguments = vec![limit.as_bytes()];
        for (entry, encoded) in entries.iter().zip(&encoded) {
            let Ok((update, version, amount)) = encoded else { continue };
            let key = entry.increment.as_ref().map(|(key, _)| &**key);
            counters.extend(key.map(|key| self.counter_key(key)));
            arguments.extend([
                update,
                version.as_bytes(),
                key.unwrap_or_default().as_bytes(),
                amount.as_bytes(),
            ]);
        }
        let call = Call { operation: "append", counters: &counters, arguments: &arguments };
        let reply = self.call_once(call, limits.replicas).await?;
        let garbled = || PutError::in_doubt(unexpected("an append"));
        let Some(("appended", [Reply::Array(answers)])) = outcome(&reply) else {
            return Err(garbled());
        };
        let mut answers = answers.iter().map(replies::appended);
        let answer = |encoded: &Result<_, Error>| match encoded {
            Ok(_) => answers.next().flatten().ok_or_else(garbled),
            Err(error) => Ok(Appended::Invalid(error.clone())),
        };
        encoded.iter().map(answer).collect()
    }

    async fn state(&self) -> Result<StreamState, Error> {
        let reply = self
            .call(Lane::Changes, Call { operation: "state", counters: &[], arguments: &[] })
            .await?;
        replies::state(&reply).ok_or_else(|| unexpected("a stream's state"))
    }

    async fn lease(&self, token: Token, ttl: Duration) -> Result<bool, Error> {
        self.step("lease", &[&token.to_string(), &millis(ttl).to_string()]).await
    }

    async fn release(&self, token: Token) -> Result<(), Error> {
        self.step("lease", &[&token.to_string(), "0"]).await.map(drop)
    }

    async fn read(&self, after: Position, count: usize) -> Result<Vec<JournalEntry<V>>, Error> {
        self.range(&self.keys[0], after, count).await
    }

    async fn acknowledge(&self, position: Position, reason: String) -> Result<(), Error> {
        let skipped = position.skipped().map(|skipped| skipped.to_string()).unwrap_or_default();
        // No entry has an odd id, so trimming below this one takes all up to the position.
        let kept = position.skipping().to_string();
        self.step("acknowledge", &[&position.to_string(), &kept, &skipped, &reason]).await.map(drop)
    }

    async fn dead_letters(
        &self,
        after: Position,
        count: usize,
    ) -> Result<Vec<JournalEntry<V>>, Error> {
        self.range(&self.keys[2], after, count).await
    }

    async fn replay(&self, position: Position) -> Result<bool, Error> {
        self.step("replay", &[&position.to_string()]).await
    }

    async fn discard(&self, position: Position) -> Result<bool, Error> {
        self.step("discard", &[&position.to_string()]).await
    }

    async fn counter(&self, key: Arc<str>) -> Result<CounterState, Error> {
        self.count("counter", &key, &[]).await
    }

    async fn start_counter(
        &self,
        key: Arc<str>,
        start: CounterStart,
    ) -> Result<CounterState, Error> {
        let CounterStart { generation, total, position, ttl, .. } = start;
        let texts = [
            key.to_string(),
            generation.to_string(),
            total.to_string(),
            position.to_string(),
            millis(ttl).to_string(),
        ];
        self.count("start", &key, &texts.each_ref().map(String::as_bytes)).await
    }

    async fn risks(&self) -> Vec<String> {
        self.server_risks().await.unwrap_or_default()
    }
}
