//! One instance's local tiers in a run with derived values. Rows are dropped for room at random, and the rules
//! about flags are taken out here.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::SeqCst},
};

use cocache_api::{
    __validity::{Lineage, Validity, Watched},
    ClientSideCache, LocalCopy,
};
use cocache_core::LocalCache;
use parking_lot::Mutex;

use crate::{
    link::Link,
    rule::Rule,
    units::{Millis, Row},
    world::World,
};

tokio::task_local! {
    /// It is set while a page reads its row.
    pub static RENDERING: ();
}

/// How long before its copy goes a key's flag is marked, in a run without that rule.
const EARLY_MARK: Millis = 30;

#[derive(Clone)]
pub struct Tiers {
    world: Arc<World>,
    link: Link,
    pages: Arc<LocalCache<Row>>,
}

impl Tiers {
    pub fn new(world: &Arc<World>, link: &Link) -> Self {
        Self { world: Arc::clone(world), link: link.clone(), pages: LocalCache::new(100).into() }
    }

    pub fn of_rows(&self) -> impl ClientSideCache<Row> + use<> {
        Rows { tiers: self.clone(), copies: LocalCache::new(100), leaving: Mutex::default() }
    }

    pub fn of_pages(&self) -> impl ClientSideCache<Row> + use<> {
        Rewiring { tiers: self.clone(), copies: Arc::clone(&self.pages) }
    }

    pub fn of_books(&self) -> impl ClientSideCache<Row> + use<> {
        Rewiring { tiers: self.clone(), copies: LocalCache::new(100).into() }
    }
}

struct Rows {
    tiers: Tiers,
    copies: LocalCache<Row>,
    /// Copies that have been evicted, and when.
    leaving: Mutex<BTreeMap<String, (LocalCopy<Row>, Millis)>>,
}

impl Rows {
    fn drop_for_room(&self, key: &str) {
        let Tiers { world, pages, .. } = &self.tiers;
        if !world.keeps(Rule::FlagOutlivesCopy) && self.copies.get(key).is_some() {
            let is_marked =
                |input: &Watched| input.flags.iter().any(|flag| flag.evicted.load(SeqCst) != 0);
            let detached = |page| with_inputs(page, |_, input| is_marked(&input).then_some(input));
            pages.get(key).into_iter().for_each(|page| pages.set(key, detached(page)));
        }
        self.copies.evict(key);
    }
}

impl ClientSideCache<Row> for Rows {
    fn get(&self, key: &str) -> Option<LocalCopy<Row>> {
        let world = &self.tiers.world;
        if world.fault_in(20) {
            self.drop_for_room(key);
        }
        let leaving = self.leaving.lock().get(key).cloned().filter(|_| RENDERING.try_get().is_ok());
        let leaving = leaving.filter(|(_, at)| world.millis() < at + EARLY_MARK);
        self.copies.get(key).or(leaving.map(|(copy, _)| copy))
    }

    fn set(&self, key: &str, copy: LocalCopy<Row>) {
        self.copies.set(key, copy);
    }

    fn evict(&self, key: &str) {
        let world = &self.tiers.world;
        if let Some(copy) = self.copies.get(key).filter(|_| !world.keeps(Rule::MarkWithDrop)) {
            self.leaving.lock().insert(key.to_owned(), (copy, world.millis()));
        }
        self.copies.evict(key);
    }

    fn size(&self) -> usize {
        self.copies.size()
    }

    fn clear(&self) {
        self.copies.clear();
    }
}

/// Gives a copy the flags that it would have without the run's rule.
struct Rewiring {
    tiers: Tiers,
    copies: Arc<LocalCache<Row>>,
}

impl ClientSideCache<Row> for Rewiring {
    fn get(&self, key: &str) -> Option<LocalCopy<Row>> {
        self.copies.get(key)
    }

    fn set(&self, key: &str, copy: LocalCopy<Row>) {
        let Tiers { world, link, .. } = &self.tiers;
        let id = copy.validity().and_then(|validity| validity.digest);
        let is_loaded = id.is_none_or(|id| link.state().filled.remove(&id));
        let in_time = if is_loaded { Rule::FlagBeforeRead } else { Rule::FlagBeforeCheck };
        let rewire = |at: usize, mut input: Watched| {
            // The cache that was read comes first, and those that it was made from follow.
            if !world.keeps(in_time) || (is_loaded && at > 0 && !world.keeps(Rule::InheritFlags)) {
                input.flags =
                    input.flags.iter().map(|flag| input.upstream.flag(&flag.name)).collect();
            }
            world.keeps(Rule::CopiesWatchFlags).then_some(input)
        };
        let is_whole =
            [in_time, Rule::InheritFlags, Rule::CopiesWatchFlags].iter().all(|it| world.keeps(*it));
        self.copies.set(key, if is_whole { copy } else { with_inputs(copy, rewire) });
    }

    fn evict(&self, key: &str) {
        self.copies.evict(key);
    }

    fn size(&self) -> usize {
        self.copies.size()
    }

    fn clear(&self) {
        self.copies.clear();
    }
}

/// `copy` with what `edit` makes of each of its inputs.
fn with_inputs(
    copy: LocalCopy<Row>,
    edit: impl Fn(usize, Watched) -> Option<Watched>,
) -> LocalCopy<Row> {
    let Some(old @ Validity { lineage: Some(lineage), .. }) = copy.validity().map(|it| &**it)
    else {
        return copy;
    };
    let input = |(at, Watched { upstream, offset, flags, .. }): (usize, &Watched)| {
        edit(
            at,
            Watched {
                upstream: Arc::clone(upstream),
                offset: *offset,
                checked: 0.into(),
                flags: flags.clone(),
            },
        )
    };
    let inputs = lineage.inputs.iter().enumerate().filter_map(input).collect();
    let lineage = Lineage { inputs, dependencies: Arc::clone(&lineage.dependencies), ..**lineage };
    let (lineage, life, digest, failures) =
        (Some(Arc::new(lineage)), old.life, old.digest, old.failures);
    copy.with_validity(Some(Arc::new(Validity {
        lineage,
        life,
        digest,
        failures,
        ..Validity::default()
    })))
}
