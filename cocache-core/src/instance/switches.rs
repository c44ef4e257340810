//! The off switches.

use super::{Instance, config::Switches};

impl<V: Send + Sync + 'static> Instance<V> {
    /// A cache that may hold the only copy of its values stays on, until it is read with a loader.
    pub(crate) fn throw(&self, change: impl FnOnce(&mut Switches)) {
        let mut switches = self.switches.lock();
        change(&mut switches);
        let is_off = (switches.own || switches.fleet) && self.writer.usage.reloads();
        if is_off == self.local.is_off() {
            return;
        }
        self.local.set_off(is_off);
        if is_off { self.monitor.switched_off() } else { self.monitor.switched_on() }
    }
}
