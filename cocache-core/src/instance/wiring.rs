//! Makes the parts of an instance from the bottom up, and hands each one the parts that it uses.

use std::sync::{Arc, Once};

use cocache_api::{CacheEvictedEventBus, CacheUse, Error};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{Config, Instance, Role, listener::Listener};
use crate::{
    backlog::{Backlog, SharedReads, Siblings},
    bus::{Announcer, Inbox},
    derived::{EntryInput, Feed, Listed},
    entropy::Entropy,
    expiry::Expiry,
    local::{Filter, LocalTier},
    observe::{Monitor, Sampler},
    read::{CatchUp, Fetcher, Filler, Forecast, LoadLimits, Lookup, Preparer, Reader},
    records::Recorder,
    shared::{Announcements, Format, SharedTier},
    tasks::{Alarms, Tasks},
    usage::Usage,
    write::{Intents, LeftFences, RENEWALS_PER_TTL, Receipts, RestoreGuard, Writer},
};

impl<V: Send + Sync + 'static> Instance<V> {
    #[expect(clippy::too_many_lines, reason = "it is a list of parts, in the order of their needs")]
    pub(super) fn wire(
        config: Config<V>,
        bus: Arc<dyn CacheEvictedEventBus>,
    ) -> Result<Self, Error> {
        let Config { keys, settings, clock, local, store, tagging, .. } = config;
        let inbox = config.bus.map(|bus| Arc::new(Inbox::new(bus, config.channel.clone())));
        let of_tags = tagging.as_ref().and_then(|tagging| tagging.tokens.inbox.clone());
        let inboxes = [inbox.clone(), of_tags];
        let sampler = Sampler::new(settings.audit_share);
        let monitor = Arc::new(Monitor::new(config.name, config.channel, sampler));
        let entropy = Arc::new(Entropy::new(config.seed));
        let (settings, tasks) = (Arc::new(settings), Arc::new(Tasks::new(monitor.clone())?));
        let expiry = Arc::new(Expiry {
            of_value: config.value_ttl,
            settings: settings.clone(),
            clock,
            entropy: entropy.clone(),
        });
        let limits = Arc::new(LoadLimits::new(&settings, config.database, monitor.clone()));
        let (client_id, timeout) = (entropy.client_id()?, settings.store_timeout);

        let tags = tagging.as_ref().map(|tagging| tagging.tokens.view.clone());
        let (filter, listing) = config.filter.unzip();
        let local = LocalTier::new(local, keys.clone(), &settings, clock, entropy.random(), tags);
        let local = local.with_filter(filter.map(Filter::new)).with_budget(config.budget.clone());
        let local = Arc::new(local);
        if let Some(budget) = config.budget {
            budget.add(Arc::<LocalTier<V>>::downgrade(&local));
        }
        let usage = Arc::new(Usage::new(settings.has_source));
        let has_records = tagging.is_some() || settings.needs_records();
        let format =
            if has_records { Format::Records(settings.schema_version) } else { Format::Plain };
        let shared = store.map(|store| {
            Arc::new(SharedTier::new(
                store,
                format,
                &settings,
                usage.clone(),
                clock,
                monitor.clone(),
            ))
        });
        let store_publishes = shared.as_ref().is_some_and(|shared| shared.publishes_on(&*bus));
        let address = shared.as_ref().and_then(|shared| Some(shared.digests()?.address()));
        let siblings =
            bus.address().map(|bus| Arc::new(Siblings::of(bus, address.as_deref(), keys.prefix())));
        let announcer = Announcer::new(bus, client_id.clone(), timeout, monitor.clone());
        let backlog = Arc::new(Backlog::new(&keys, &settings, clock, monitor.clone()));
        match (&siblings, config.role) {
            (Some(all), Role::Reads) => all.readers.add(Arc::<LocalTier<V>>::downgrade(&local)),
            (Some(all), Role::OnlyWrites) => all.writers.add(Arc::downgrade(&backlog)),
            _ => {}
        }
        let receipts = shared.clone().filter(|shared| shared.has_markers() && !settings.has_source);
        let receipts =
            receipts.map(|it| Arc::new(Receipts::new(&client_id, &keys, it, &backlog, timeout)));
        let any_recorder = Arc::new(Recorder {
            keys: keys.clone(),
            tagging,
            is_shared: shared.is_some(),
            clock,
            settings: settings.clone(),
            entropy: entropy.clone(),
            monitor: monitor.clone(),
        });
        let recorder = has_records.then(|| any_recorder.clone());
        let announcements = Arc::new(Announcements::new(config.description));
        if settings.has_source && config.role != Role::OnlyWrites {
            usage.note_loaded_anywhere();
            announcements.add(CacheUse::Loads);
        }

        let writer = Arc::new(Writer {
            keys: keys.clone(),
            local: local.clone(),
            siblings: siblings.clone(),
            only_writes: config.role == Role::OnlyWrites,
            shared: shared.clone(),
            recorder: recorder.clone(),
            announcer,
            store_publishes,
            receipts,
            intents: Intents::new(entropy.token()),
            left_fences: LeftFences::default(),
            renewals: Alarms::new(settings.fence_ttl / RENEWALS_PER_TTL),
            usage: usage.clone(),
            announcements: announcements.clone(),
            backlog: backlog.clone(),
            settings: settings.clone(),
            entropy: entropy.clone(),
            tasks: tasks.clone(),
            monitor: monitor.clone(),
        });
        let filler = Arc::new(Filler {
            local: local.clone(),
            shared: shared.clone(),
            writer: writer.clone(),
            clock,
            settings: settings.clone(),
            tasks: tasks.clone(),
            monitor: monitor.clone(),
        });
        let reads = || {
            let (backlog, siblings) = (backlog.clone(), siblings.clone());
            shared.clone().map(|shared| SharedReads { shared, backlog, siblings })
        };
        let lookup = Lookup {
            local: local.clone(),
            reads: reads(),
            recorder: any_recorder.clone(),
            was_built_for_records: has_records,
            catch_up: CatchUp { inboxes, limit: timeout, monitor: monitor.clone() },
            usage: usage.clone(),
            monitor: monitor.clone(),
        };
        let input = Arc::new(EntryInput {
            feed: Arc::new(Feed {
                flags: local.flags.clone(),
                trust: local.trust.clone(),
                inbox: inbox.clone(),
                has_tenants: settings.has_tenants,
            }),
            place: address.map(|address| (address, keys.prefix().into())),
            keys: keys.clone(),
            local: local.clone(),
            reads: reads(),
            tags: config.tag_input,
            usage,
            expiry: expiry.clone(),
            settings: settings.clone(),
        });
        let listed_input = (config.role == Role::Reads).then(|| Listed::new(&input)).flatten();
        // No lease is sent twice, so only a look gets a strict cache past a connection that died idle.
        let is_eager =
            !settings.strict && shared.as_ref().is_some_and(|it| it.capabilities().eager_leases());
        let reader = Reader::new(Fetcher {
            forecast: is_eager.then(Forecast::default),
            lookup,
            preparer: Preparer {
                input: input.clone(),
                recorder: any_recorder,
                writer: writer.clone(),
                expiry: expiry.clone(),
                settings: settings.clone(),
                monitor: monitor.clone(),
            },
            local: local.clone(),
            filler,
            input: input.clone(),
            limits: limits.clone(),
            expiry: expiry.clone(),
            settings: settings.clone(),
            entropy,
            tasks: tasks.clone(),
            monitor: monitor.clone(),
        });
        let listener = Arc::new(Listener {
            keys: keys.clone(),
            client_id,
            local: local.clone(),
            writer: writer.clone(),
            backlog: backlog.clone(),
            announcements: announcements.clone(),
            monitor: monitor.clone(),
        });
        Ok(Self {
            keys,
            settings,
            expiry,
            limits,
            monitor,
            tasks,
            local,
            backlog,
            inbox,
            reader,
            input,
            _listed_input: listed_input,
            restore_guard: RestoreGuard::new(&writer),
            writer,
            recorder,
            shared,
            listing,
            journals: Arc::default(),
            announcements,
            first_loader: Once::new(),
            first_loader_anywhere: Once::new(),
            switches: Mutex::default(),
            listed_in: Mutex::new(None),
            listener,
            subscription: Mutex::new(None),
            closed: OnceCell::new(),
        })
    }
}
