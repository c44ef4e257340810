use std::{collections::HashMap, time::SystemTime};

use async_trait::async_trait;
use cocache_api::{Marker, MarkerStore, Partition, ServerState, ServerStates};
use cocache_core::Error;
use parking_lot::Mutex;

use crate::Fault;

const RUN_ID: &str = "first";

/// The markers of one server, with at most one fault.
pub struct BrokenMarkers {
    pub fault: Option<Fault>,
    pub by_name: Mutex<HashMap<String, Marker>>,
}

impl BrokenMarkers {
    fn name(&self, name: &str) -> String {
        if self.fault == Some(Fault::MarkersIgnoreNames) { String::new() } else { name.to_owned() }
    }
}

#[async_trait]
impl MarkerStore for BrokenMarkers {
    async fn read_markers(&self, name: &str) -> Result<ServerStates, Error> {
        let mut server = ServerState::new(RUN_ID, SystemTime::UNIX_EPOCH, SystemTime::now());
        server.marker = self.by_name.lock().get(&self.name(name)).cloned();
        Ok(vec![(Partition(0), Ok(server))])
    }

    async fn write_marker(&self, name: &str, _: Partition, marker: Marker) -> Result<(), Error> {
        if marker.run_id == RUN_ID || self.fault == Some(Fault::MarkersIgnoreRunId) {
            self.by_name.lock().insert(self.name(name), marker);
        }
        Ok(())
    }
}
