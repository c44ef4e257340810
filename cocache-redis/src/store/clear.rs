//! Clears a prefix: it scans for the keys, and evicts each.
//!
//! One pass is enough only if the servers stay as they are. A new master has other cursors, and may lack
//! the latest evictions. And a slot that moves can take its keys to where the scan has been. So a pass
//! notes how the servers are at its beginning, and is made again if they are otherwise at its end.

use std::hash::{DefaultHasher, Hash, Hasher};

use cocache_api::{ClearCursor, Error, ErrorKind};
use futures_util::future::try_join_all;

use super::{
    RedisStore,
    scan::{self, Cursor},
    shared_clear::Pages,
    write::{self, Write},
};
use crate::{
    connection::{Delivery, Gap, Lane, Node},
    format::{catalog, intent, journal, marker},
    wire::{Commands, text},
};

/// A key is missed only by a pass during which it moves. A resharding moves it once, and may take hours.
const MOST_PASSES_FOR_SLOTS: u64 = 3;

/// How far a clear has got.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub(crate) cursor: Cursor,
    /// Counts those on the present masters, from 1.
    pass: u64,
    began: Servers,
}

/// Two hashes.
#[derive(Clone, Copy)]
struct Servers {
    processes: u64,
    /// Zero if a slot is on the move, or the cluster does not say.
    slots: u64,
}

impl Progress {
    fn parse(cursor: &ClearCursor) -> Option<Self> {
        let numbers: Vec<u64> =
            cursor.0.split(' ').map(|it| it.parse().ok()).collect::<Option<_>>()?;
        let [shard, position, by_script, pass, processes, slots] = numbers[..] else { return None };
        let cursor = Cursor { shard: shard.try_into().ok()?, position, by_script: by_script == 1 };
        Some(Self { cursor, pass, began: Servers { processes, slots } })
    }

    fn encode(self) -> ClearCursor {
        let Self { cursor, pass, began: Servers { processes, slots } } = self;
        let (Cursor { shard, position, .. }, by_script) = (cursor, u8::from(cursor.by_script));
        ClearCursor(format!("{shard} {position} {by_script} {pass} {processes} {slots}"))
    }
}

impl<C: Send + Sync> RedisStore<C> {
    pub(super) async fn clear_step(
        &self,
        prefix: &str,
        cursor: Option<ClearCursor>,
    ) -> Result<Option<ClearCursor>, Error> {
        let (_, next) =
            self.clear_page(&[prefix], cursor.as_ref().and_then(Progress::parse)).await?;
        Ok(next.map(Progress::encode))
    }

    /// Evicts some keys. Returns how many, and where to go on unless the clear is done.
    pub(crate) async fn clear_page(
        &self,
        prefixes: &[&str],
        progress: Option<Progress>,
    ) -> Result<(usize, Option<Progress>), Error> {
        let begin = |pass, began| {
            let by_script = self.router.context.has(Gap::LateReads);
            Progress { cursor: Cursor { by_script, ..Cursor::default() }, pass, began }
        };
        let progress = if let Some(progress) = progress {
            progress
        } else {
            self.check_reads().await?;
            begin(1, self.servers().await?)
        };
        let (keys, next) = self.scan_entries(prefixes, progress.cursor).await?;
        self.evict_scanned(&keys).await?;
        // A proxy may have sent this scan to a replica that is behind.
        let is_doubtful = self.leases && self.router.context.doubts_reads();
        let again = Cursor { by_script: true, ..Cursor::default() };
        if let Some(cursor) = next.or((is_doubtful && !progress.cursor.by_script).then_some(again))
        {
            return Ok((keys.len(), Some(Progress { cursor, ..progress })));
        }
        let (Progress { pass, began, .. }, now) = (progress, self.servers().await?);
        let next_pass = if now.processes == began.processes {
            let have_moved = now.slots != began.slots || now.slots == 0;
            (have_moved && pass < MOST_PASSES_FOR_SLOTS).then_some(pass + 1)
        } else {
            Some(1)
        };
        Ok((keys.len(), next_pass.map(|pass| begin(pass, now))))
    }

    /// Finds out whether a plain scan would reach a replica that lags.
    async fn check_reads(&self) -> Result<(), Error> {
        let delivery = Delivery::new(Lane::Changes, self.timeout);
        let layout = self.router.layout_within(delivery).await?;
        if self.leases && !layout.is_cluster() {
            layout.keep_notes(0, &self.namespace);
            layout.masters()[0].check_reads(self.timeout).await?;
        }
        Ok(())
    }

    async fn servers(&self) -> Result<Servers, Error> {
        let delivery = Delivery::new(Lane::Changes, self.timeout);
        let layout = self.router.layout_within(delivery).await?;
        let question: &[&str] =
            if self.router.is_cluster() { &["CLUSTER", "NODES"] } else { &["PING"] };
        let ask = async |master: &Node| {
            // Only a request finds out that another server has taken the address.
            let replies = master.send(delivery, || Commands::of(&[question])).await?;
            let run_id = master.server.known().await.map(|(run_id, _)| run_id);
            Ok::<_, Error>((
                (master.address().to_string(), run_id),
                replies.first().and_then(text).map(str::to_owned),
            ))
        };
        let answers = try_join_all(layout.masters().iter().map(|master| ask(master))).await?;
        let (processes, nodes): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
        let slots = match nodes.iter().map(Option::as_deref).collect::<Option<Vec<_>>>() {
            _ if !self.router.is_cluster() => 1,
            Some(nodes) => slots(&nodes)?,
            None => 0,
        };
        Ok(Servers { processes: hash(&processes), slots })
    }

    /// One step of a scan for the keys that have one of `prefixes`. They come with their namespace.
    pub(crate) async fn scan_entries(
        &self,
        prefixes: &[&str],
        cursor: Cursor,
    ) -> Result<(Vec<Vec<u8>>, Option<Cursor>), Error> {
        prefixes.iter().try_for_each(|prefix| refuse_empty(prefix))?;
        let wanted: Vec<_> = prefixes.iter().map(|prefix| self.namespace.apply(prefix)).collect();
        let shared_start = wanted.iter().map(|prefix| &**prefix).reduce(common_start);
        let pattern = scan::starting_with(shared_start.unwrap_or_default());
        let (mut keys, next) = scan::step(&self.router, self.timeout, &pattern, cursor).await?;
        keys.retain(|key| wanted.iter().any(|prefix| key.starts_with(prefix.as_bytes())));
        // A short prefix, such as `cocache:`, matches these too. They cannot be loaded again.
        let kept = [marker::PREFIX, journal::PREFIX, intent::PREFIX, catalog::KEY]
            .map(|prefix| self.namespace.apply(prefix));
        keys.retain(|key| !kept.iter().any(|prefix| key.starts_with(prefix.as_bytes())));
        Ok((keys, next))
    }

    /// The fence of a write that is under way stays.
    async fn evict_scanned(&self, keys: &[Vec<u8>]) -> Result<(), Error> {
        let evictions: Vec<_> =
            keys.iter().map(|key| Write::new(key, self.set_operation(), None)).collect();
        let evicted = write::send(&self.router, &evictions, self.timeout).await;
        evicted.into_iter().try_for_each(|evicted| evicted.map(drop))
    }
}

impl<C: Send + Sync + 'static> RedisStore<C> {
    /// The whole clear, on a scan that it shares with any others that begin about now.
    pub(super) async fn clear_with_others(&self, prefix: &str) -> Result<(), Error> {
        refuse_empty(prefix)?;
        self.clears.clear((self.namespace.clone(), self.leases, self.timeout), prefix, self).await
    }
}

impl<C: Send + Sync + 'static> Pages for RedisStore<C> {
    type Cursor = Progress;

    async fn evict(
        &self,
        prefixes: &[String],
        cursor: Option<Progress>,
    ) -> Result<Option<Progress>, Error> {
        let prefixes: Vec<_> = prefixes.iter().map(String::as_str).collect();
        Ok(self.clear_page(&prefixes, cursor).await?.1)
    }
}

fn refuse_empty(prefix: &str) -> Result<(), Error> {
    if prefix.is_empty() {
        return Err(Error::new(ErrorKind::Config, "an empty prefix matches the whole database"));
    }
    Ok(())
}

fn common_start<'a>(one: &'a str, other: &'a str) -> &'a str {
    let shared = one.chars().zip(other.chars()).take_while(|(one, other)| one == other);
    &one[..shared.map(|(character, _)| character.len_utf8()).sum()]
}

/// From each master's `CLUSTER NODES`. Its own line has its id, its flags in third place, and from the
/// ninth on its slots: ranges, and `[slot->-id]` for one that it is handing to another node.
fn slots(nodes: &[&str]) -> Result<u64, Error> {
    let own_line = |nodes: &&'_ str| {
        let mut lines =
            nodes.lines().map(|line| line.split(' ').map(str::to_owned).collect::<Vec<_>>());
        lines.find(|words| words.get(2).is_some_and(|flags| flags.contains("myself,master")))
    };
    let unsettled =
        || Error::unavailable("some of the cluster's keys are on a master that is not known yet");
    let lines: Vec<_> = nodes.iter().map(own_line).collect::<Option<_>>().ok_or_else(unsettled)?;
    let mut is_moving = false;
    for word in lines.iter().flat_map(|words| words.iter().skip(8)) {
        if let Some((_, to)) = word.trim_end_matches(']').split_once("->-") {
            lines.iter().find(|words| words[0] == to).ok_or_else(unsettled)?;
        }
        is_moving |= word.starts_with('[');
    }
    // A node that has been given its first slot is a master before we hear of it.
    let is_elsewhere = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        words.len() > 8 && !words[2].contains("fail") && lines.iter().all(|own| own[0] != words[0])
    };
    if nodes.iter().flat_map(|nodes| nodes.lines()).any(is_elsewhere) {
        return Err(unsettled());
    }
    let slots: Vec<_> = lines.iter().map(|words| words.get(8..)).collect();
    Ok(if is_moving { 0 } else { hash(&slots).max(1) })
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
