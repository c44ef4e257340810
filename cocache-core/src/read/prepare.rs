//! From a loaded value to its entry, which takes account of what the load has read from other caches.

use std::sync::Arc;

use cocache_api::{CacheUse, Loaded};
use tokio::time::Instant;

use super::{
    caller::{Basis, Caller},
    job::Job,
    lookup::Request,
};
use crate::{
    derived::{EntryInput, Inputs, MadeFrom, Needs},
    expiry::Expiry,
    local::{Keep, lineage},
    observe::Monitor,
    records::{Prepared, Recorder},
    settings::Settings,
    write::Writer,
};

pub(crate) struct Preparer<V> {
    pub(crate) input: Arc<EntryInput<V>>,
    pub(crate) recorder: Arc<Recorder<V>>,
    pub(crate) writer: Arc<Writer<V>>,
    pub(crate) expiry: Arc<Expiry<V>>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) monitor: Arc<Monitor>,
}

impl<V: Send + Sync + 'static> Preparer<V> {
    /// What a load for `caller` asks of the reads inside it.
    pub(super) fn needs(&self, caller: Caller) -> Needs {
        let digests = self.input.has_digests();
        let is_stored_unchecked = self.input.reads.is_some() && !digests;
        let store = is_stored_unchecked || caller.basis == Basis::Store;
        Needs {
            digests,
            store,
            takes_fresh: self.settings.fresh,
            life: self.settings.longest_life(),
            replica_lag: self.settings.replica_lag,
        }
    }

    /// What the `inputs` of a load allow so many `values`. If it has read no cache, they allow everything.
    pub(super) fn conclude(&self, inputs: &Inputs, values: usize) -> MadeFrom {
        let mut made_from = inputs.conclude(values, self.input.local.trust.epoch());
        if let Some(lineage) = &made_from.lineage {
            self.writer.announcements.add(CacheUse::Derives);
            self.writer.note_derived_loads();
            // Without dependencies, nothing would end it in the shared tier.
            if lineage.dependencies.is_empty() && !lineage::is_unmarked(lineage) {
                made_from.keep = Keep::Nowhere;
            }
        }
        if let Some(refusal) = &made_from.refusal {
            self.monitor.refused_inputs(refusal, values);
        }
        made_from
    }

    /// The entry for a loaded value. It lasts no longer, and is kept no better, than what the load has
    /// read from other caches.
    pub(super) fn prepare(
        &self,
        job: &Job<V>,
        value: Option<Loaded<V>>,
        MadeFrom { keep, expiry, lineage, .. }: &MadeFrom,
        request: &Request<V>,
    ) -> Prepared<V> {
        let ttl = value.as_ref().and_then(Loaded::ttl);
        let mut entry = self.expiry.entry(value.map(Loaded::into_value), ttl);
        // With no shared tier, the copy is the entry.
        let ends = lineage.as_ref().and_then(|it| it.ends).filter(|_| self.input.reads.is_none());
        if let Some(end) = ends.map(Instant::from).into_iter().chain(*expiry).min() {
            entry = self.expiry.within(entry, end - Instant::now());
        }
        // In a plain cache, only a value that was made from other caches needs a record.
        let mut entry = if self.writer.recorder.is_some() || lineage.is_some() {
            let declared = request.declared(&job.target);
            self.recorder.prepare(job.key(), entry, &declared, &request.held, lineage.clone())
        } else {
            entry.into()
        };
        if request.wants_digests && entry.metadata.is_none() && lineage.is_none() {
            entry.found.set_digest(self.input.digest_of_value(&entry.found.entry));
        }
        entry.found.keep = *keep;
        entry
    }
}
