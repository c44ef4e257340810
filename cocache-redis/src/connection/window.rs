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

#[cfg(test)]
mod tests {
    use super::*;

    /// How many more requests of one command and `bytes` it takes.
    fn fill(window: &mut Window, bytes: usize) -> usize {
        std::iter::from_fn(|| window.has_room().then(|| window.sent(1, bytes))).count()
    }

    #[test]
    fn small_requests_are_bounded_by_count_and_large_ones_by_bytes() {
        let taken = [10, 64 << 10, 16 << 20].map(|bytes| fill(&mut Window::new(0), bytes));
        assert_eq!(taken, [2048, 32, 1]);
    }

    #[test]
    fn large_replies_narrow_it_and_small_ones_widen_it_again() {
        let mut window = Window::new(0);
        for (reply_bytes, expected) in [(1 << 20, 2..=3), (10, 2048..=2048)] {
            for _ in 0..50 {
                window.sent(1, 10);
                window.answered(1, 10, reply_bytes);
            }
            let taken = fill(&mut window, 10);
            assert!(expected.contains(&taken), "{taken} after replies of {reply_bytes} bytes");
            window.answered(taken, taken * 10, taken * reply_bytes);
        }
    }
}
