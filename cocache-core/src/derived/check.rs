//! Whether the dependencies of some stored records still match. All caches are asked side by side.

use std::{collections::BTreeMap, sync::Arc};

use cocache_api::{
    __validity::{Flag, Lineage, Upstream},
    Dependency, Metadata, Token,
};
use futures_util::future::join_all;
use tokio::time::Instant;

use super::{
    input::{Evidence, Input, holders_of},
    trail::Trail,
};

/// By the store and the prefix of their cache.
type ByCache<'r, T> = BTreeMap<(&'r str, &'r str), (Vec<&'r Dependency>, Vec<T>)>;

/// The distinct dependencies on each cache, in order, with this process's instances of that cache.
pub(crate) struct Check<'r>(ByCache<'r, Arc<dyn Input>>);

/// What one instance has said of the dependencies on its cache.
struct Verdicts {
    upstream: Arc<dyn Upstream>,
    flags: Vec<Arc<Flag>>,
    /// For each that matches, until when a copy may rest on that.
    ends: Vec<Option<Instant>>,
}

#[derive(Default)]
pub(crate) struct Checked<'r>(ByCache<'r, Verdicts>);

impl<'r> Check<'r> {
    /// `None` if the `records` have no dependencies.
    pub(crate) fn of(records: &[&'r Metadata]) -> Option<Self> {
        let mut caches = ByCache::new();
        for run in records.iter().flat_map(|it| it.dependencies.chunk_by(Dependency::is_beside)) {
            let new = || (Vec::new(), holders_of(&run[0]));
            caches.entry((&run[0].store, &run[0].prefix)).or_insert_with(new).0.extend(run);
        }
        for (dependencies, _) in caches.values_mut() {
            dependencies.sort_unstable_by_key(|it| order(it));
            dependencies.dedup_by_key(|it| order(it));
        }
        (!caches.is_empty()).then_some(Self(caches))
    }

    pub(crate) fn upstreams(&self) -> Vec<Arc<dyn Upstream>> {
        self.0.values().flat_map(|(_, inputs)| inputs).map(|input| input.upstream()).collect()
    }

    pub(crate) async fn run(self, evidence: Evidence) -> Checked<'r> {
        let mut caches = Vec::new();
        for (cache, (dependencies, inputs)) in self.0 {
            caches.push(async move {
                let asks: Vec<_> =
                    inputs.iter().map(|it| ask(&**it, &dependencies, evidence)).collect();
                let verdicts = join_all(asks).await;
                (cache, (dependencies, verdicts))
            });
        }
        Checked(join_all(caches).await.into_iter().collect())
    }
}

/// The flags are taken first, so that an eviction just after the answer still ends the copy.
async fn ask(input: &dyn Input, dependencies: &[&Dependency], evidence: Evidence) -> Verdicts {
    let upstream = input.upstream();
    let flags = dependencies.iter().map(|dependency| upstream.flag(&dependency.key)).collect();
    Verdicts { upstream, flags, ends: input.confirm(dependencies, evidence).await }
}

impl Checked<'_> {
    /// For a copy of `record` in a cache whose time begins at `epoch`. `None` unless it has dependencies, this
    /// process has all their caches, and they all match.
    ///
    /// Nothing says which of several instances of a cache its loader reads, so all of them have to agree.
    pub(crate) fn lineage(&self, record: &Metadata, epoch: Instant) -> Option<Arc<Lineage>> {
        let mut trail = (!record.dependencies.is_empty()).then(Trail::default)?;
        for run in record.dependencies.chunk_by(Dependency::is_beside) {
            let cache = self.0.get(&(&*run[0].store, &*run[0].prefix));
            let (all, instances) = cache.filter(|(_, instances)| !instances.is_empty())?;
            let position = |it| all.binary_search_by_key(&order(it), |it| order(it)).ok();
            let positions: Vec<_> = run.iter().map(position).collect::<Option<_>>()?;
            for Verdicts { upstream, flags, ends } in instances {
                // `None` is the least, so one mismatch decides.
                trail.end(positions.iter().map(|at| ends[*at]).min()??);
                trail.watch(
                    Arc::clone(upstream),
                    positions.iter().map(|at| Arc::clone(&flags[*at])),
                );
            }
        }
        Some(trail.into_lineage(Arc::clone(&record.dependencies), 1, epoch))
    }
}

/// What tells the dependencies on one cache apart.
fn order(dependency: &Dependency) -> (&str, Option<Token>) {
    (&dependency.key, dependency.digest)
}
