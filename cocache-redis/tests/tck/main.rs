//! The whole TCK, on every way of running Redis.

mod deployments;
mod fixture;

use self::{deployments::*, fixture::On};

macro_rules! whole_tck {
    ($module:ident, $Deployment:ty, $claims:tt) => {
        mod $module {
            use super::*;

            cocache_tck::distributed_cache_spec!(store, On<$Deployment>, $claims);
            cocache_tck::coherent_cache_spec!(cache, On<$Deployment>, $claims);
            cocache_tck::multiple_instance_sync_spec!(fleet, On<$Deployment>, $claims);
            cocache_tck::event_bus_spec!(bus, On<$Deployment>, $claims);
        }
    };
    ($module:ident, $Deployment:ty) => {
        whole_tck!(
            $module,
            $Deployment,
            [Leases, Fences, Clear, Corrupt, Deafen, CatchUp, Markers, Intents, Catalog]
        );
    };
}

whole_tck!(standalone, Standalone);
whole_tck!(without_leases, WithoutLeases, [Clear, Corrupt, Deafen, CatchUp, Markers]);
whole_tck!(password, Password, [Leases, Fences, Clear]);
whole_tck!(
    least_rights,
    LeastRights,
    [Leases, Fences, Clear, Corrupt, Deafen, CatchUp, Intents, Catalog]
);
whole_tck!(unix_socket_and_database, UnixSocket);
#[cfg(feature = "tls")]
whole_tck!(tls, testbed::TlsServer);
whole_tck!(sentinel, testbed::Sentinel);
whole_tck!(cluster, testbed::Cluster);

macro_rules! fleets {
    ($($module:ident: $Deployment:ty,)+) => {$(
        cocache_tck::multiple_instance_sync_spec!($module, On<$Deployment>, [Leases, Fences, Clear, Deafen, CatchUp]);
    )+};
}

fleets! {
    cluster_node: ClusterNode,
    reads_from_replica: ReadsFromReplica,
    hides_failovers: HidesFailovers,
    no_run_id: NoRunId,
    no_config: NoConfig,
    expiring_tokens: ExpiringTokens,
    resp2_only: Resp2Only,
}

cocache_tck::record_spec!(
    standalone_records,
    On<Standalone>,
    [Leases, Fences, Clear, Corrupt, Deafen]
);
cocache_tck::record_spec!(
    least_rights_records,
    On<RecordRights>,
    [Leases, Fences, Clear, Corrupt, Deafen]
);
cocache_tck::record_spec!(
    sentinel_records,
    On<testbed::Sentinel>,
    [Leases, Fences, Clear, Corrupt, Deafen]
);
cocache_tck::record_spec!(
    cluster_records,
    On<testbed::Cluster>,
    [Leases, Fences, Clear, Corrupt, Deafen]
);

cocache_tck::distributed_cache_spec!(
    namespaced_store,
    On<Namespaced>,
    [Leases, Fences, Clear, Markers, Intents, Catalog]
);
cocache_tck::event_bus_spec!(namespaced_bus, On<Namespaced>, [Clear, CatchUp]);
cocache_tck::record_spec!(namespaced_records, On<Namespaced>, [Leases, Fences, Clear]);

macro_rules! derived {
    ($($module:ident: $Deployment:ty,)+) => {$(
        cocache_tck::derived_spec!($module, On<$Deployment>, [Leases, Fences, Clear, Deafen, CatchUp]);
    )+};
}

derived! {
    standalone_derived: Standalone,
    least_rights_derived: RecordRights,
    sentinel_derived: testbed::Sentinel,
    cluster_derived: testbed::Cluster,
    reads_from_replica_derived: ReadsFromReplica,
}
cocache_tck::derived_spec!(namespaced_derived, On<Namespaced>, [Leases, Fences, Clear, CatchUp]);

cocache_tck::journal_spec!(standalone_journal, On<Standalone>);
cocache_tck::journal_spec!(least_rights_journal, On<JournalRights>);
cocache_tck::journal_spec!(sentinel_journal, On<testbed::Sentinel>);
cocache_tck::journal_spec!(cluster_journal, On<testbed::Cluster>);
cocache_tck::journal_spec!(namespaced_journal, On<Namespaced>);
