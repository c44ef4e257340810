//! Runs the journal's script, and tells it which server it is on.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use cocache_api::{Error, ErrorKind, PutError};

use crate::{
    connection::{Delivery, Examined, Lane, Timeout},
    format::{journal::Keys, namespace::Namespace, value::ValueFormat},
    store::script::{Lua, millis},
    topology::{Layout, Request, Router, Script},
    wire::{Commands, Reply, invalid, outcome, text, unexpected},
};

static JOURNAL: Lua = Lua::new(include_str!("journal.lua"));

/// Enough to get past a connection that has led to a new server.
const ATTEMPTS: usize = 3;

pub(crate) struct RedisStream<C> {
    pub(super) router: Arc<Router>,
    pub(super) format: ValueFormat<C>,
    pub(super) timeout: Timeout,
    pub(super) namespace: Namespace,
    pub(super) keys: Keys,
    pub(super) index: u16,
    /// How many streams the journal has.
    pub(super) count: String,
    pub(super) owner: String,
}

/// One step of `journal.lua`.
pub(super) struct Call<'a> {
    pub(super) operation: &'static str,
    /// The keys of counters, in Redis.
    pub(super) counters: &'a [String],
    pub(super) arguments: &'a [&'a [u8]],
}

/// The script, and then `WAIT` if there are two commands.
struct Addressed<'a, C> {
    call: &'a Call<'a>,
    stream: &'a RedisStream<C>,
    server: &'a str,
    replicas: u32,
}

impl<C: Sync + Send, const N: usize> Request<N> for Addressed<'_, C> {
    fn key(&self) -> &[u8] {
        self.stream.keys.entries.as_bytes()
    }

    fn write(&self, command: usize, script: Script, commands: &mut Commands) {
        let Self { call, stream, server, replicas } = self;
        if command == 1 {
            return commands.push(&[
                "WAIT",
                &replicas.to_string(),
                &millis(stream.limit()).to_string(),
            ]);
        }
        let Keys { entries, meta, dead_letters, index } = &stream.keys;
        let keys = [entries, meta, dead_letters, index].into_iter().chain(call.counters);
        let keys: Vec<_> = keys.map(String::as_bytes).collect();
        // For an epoch that this call may begin. A script has no random numbers of its own.
        let random = RandomState::new().hash_one(()).to_string();
        let head =
            [call.operation, server, &stream.count, &stream.owner, &random].map(str::as_bytes);
        JOURNAL.call(
            script,
            &keys,
            head.into_iter().chain(call.arguments.iter().copied()),
            commands,
        );
    }
}

impl<C: Send + Sync> RedisStream<C> {
    fn limit(&self) -> std::time::Duration {
        Delivery::new(Lane::Journal, self.timeout).limit()
    }

    /// Finds out the name of the stream's server, by which the script tells that it has a new one.
    pub(super) async fn examine(&self, layout: &Layout) -> Result<Examined, Error> {
        let shard = layout.shard(self.keys.entries.as_bytes());
        layout.keep_notes(shard, &self.namespace);
        layout.masters()[shard].examine(Delivery::new(Lane::Changes, self.timeout)).await
    }

    /// For a step that may be repeated.
    pub(super) async fn call(&self, lane: Lane, call: Call<'_>) -> Result<Reply, Error> {
        let [reply] =
            self.send(Delivery::new(lane, self.timeout), &call, 0, &AtomicBool::new(false)).await?;
        check_settings(reply)
    }

    /// For an append, which must not be.
    pub(super) async fn call_once(&self, call: Call<'_>, replicas: u32) -> Result<Reply, PutError> {
        let in_doubt = AtomicBool::new(false);
        let delivery = |lane, timeout| Delivery::new(lane, timeout).noting(&in_doubt);
        let sent = if replicas == 0 {
            self.send(delivery(Lane::Journal, self.timeout), &call, 0, &in_doubt)
                .await
                .map(|[reply]| (reply, Reply::Int(0)))
        } else {
            // `WAIT` keeps the connection silent for up to the whole limit.
            let timeout = Timeout::store(self.limit().saturating_mul(2));
            self.send(delivery(Lane::Replicated, timeout), &call, replicas, &in_doubt)
                .await
                .map(Into::into)
        };
        match sent {
            Ok((reply, Reply::Int(have))) if have >= replicas.into() => {
                check_settings(reply).map_err(PutError::not_applied)
            }
            Ok(_) => {
                let cause = "too few replicas have the update within `store_timeout`, for `wait_for_replicas`";
                Err(PutError::in_doubt(Error::new(ErrorKind::Timeout, cause)))
            }
            Err(error) if in_doubt.load(Relaxed) || may_have_run(&error, replicas) => {
                Err(PutError::in_doubt(error))
            }
            Err(error) => Err(PutError::not_applied(error)),
        }
    }

    async fn send<const N: usize>(
        &self,
        delivery: Delivery<'_>,
        call: &Call<'_>,
        replicas: u32,
        in_doubt: &AtomicBool,
    ) -> Result<[Reply; N], Error> {
        let mut failure = Error::unavailable("the Redis server keeps changing");
        for _ in 0..ATTEMPTS {
            let layout = self.router.layout_within(delivery).await?;
            let server = &layout.master(self.keys.entries.as_bytes()).server;
            let known = server.known().await.filter(|_| server.has_tried_notes());
            let Some((server, epoch)) = known else {
                Box::pin(self.examine(&layout)).await?;
                continue;
            };
            let request = [Addressed { call, stream: self, server: &server, replicas }];
            match self.router.send_by(layout, delivery.within(&epoch), &request).await.pop() {
                Some(Err(error)) if epoch.has_ended() && !in_doubt.load(Relaxed) => failure = error,
                answer => return answer.unwrap_or_else(|| Err(unexpected("a script"))),
            }
        }
        Err(failure)
    }
}

/// Whether an error may have come after the script's first write, or from the `WAIT` after it.
fn may_have_run(error: &Error, replicas: u32) -> bool {
    let message = error.cause().to_string();
    let is_refused_whole =
        ["OOM", "READONLY", "MISCONF", "NOREPLICAS"].iter().any(|code| message.contains(code));
    match error.kind() {
        ErrorKind::Refused | ErrorKind::Undecodable => !is_refused_whole,
        ErrorKind::Denied => replicas > 0,
        _ => false,
    }
}

fn check_settings(reply: Reply) -> Result<Reply, Error> {
    let shown = |reply| text(reply).unwrap_or_default().replace(char::is_control, " ");
    match outcome(&reply) {
        Some(("streams", [count])) => Err(invalid(format!(
            "the journal has {} `streams`, which cannot be changed",
            shown(count)
        ))),
        Some(("owner", [owner])) => Err(invalid(format!(
            "a journal of this name holds {}; give this one a `name` of its own, or first let the other flush them",
            shown(owner)
        ))),
        _ => Ok(reply),
    }
}
