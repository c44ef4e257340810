//! Bounds what one connection has in flight, by count and by bytes.

/// Enough to keep a connection with a round trip of 10 ms at 100,000 reads a second.
const MOST_COMMANDS: usize = 2048;
const MOST_BYTES: usize = 2 << 20;

pub(super) struct Window {
    commands: usize,
    request_bytes: usize,
    /// The size of a reply is not known beforehand, so the latest ones stand in for it.
    usual_reply: usize,
}

impl Window {
    pub(super) fn new(usual_reply: usize) -> Self {
        Self { commands: 0, request_bytes: 0, usual_reply }
    }

    /// Whether one more request may be sent. An empty window takes one of any size.
    pub(super) fn has_room(&self) -> bool {
        self.commands < MOST_COMMANDS
            && self.request_bytes + self.commands * self.usual_reply < MOST_BYTES
    }

    pub(super) fn sent(&mut self, commands: usize, bytes: usize) {
        self.commands += commands;
        self.request_bytes += bytes;
    }

    pub(super) fn answered(&mut self, commands: usize, bytes: usize, reply_bytes: usize) {
        self.commands -= commands;
        self.request_bytes -= bytes;
        self.usual_reply = (self.usual_reply * 3 + reply_bytes / commands.max(1)) / 4;
    }
}
