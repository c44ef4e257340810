use std::{io, sync::Arc};

use parking_lot::Mutex;
use tracing::{Level, subscriber::DefaultGuard};
use tracing_subscriber::fmt::format::FmtSpan;

/// What this thread logs through `tracing`, at every level and with its spans, while this lives.
#[derive(Debug)]
pub struct Logs {
    text: Text,
    _capture: DefaultGuard,
}

#[derive(Clone, Debug, Default)]
struct Text(Arc<Mutex<Vec<u8>>>);

impl Logs {
    /// Starts to capture. The test has to run on a current-thread runtime.
    pub fn capture() -> Self {
        // With a single subscriber, tracing lets whichever thread reaches a log statement first
        // decide for all that it is off.
        let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry());
        let text = Text::default();
        let writer = text.clone();
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(Level::TRACE)
            .with_span_events(FmtSpan::NEW)
            .with_writer(move || writer.clone());
        Self { text, _capture: tracing::subscriber::set_default(subscriber.finish()) }
    }

    /// Everything so far.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.text.0.lock()).into_owned()
    }

    /// How many lines so far hold `part`.
    pub fn count(&self, part: &str) -> usize {
        self.text().lines().filter(|line| line.contains(part)).count()
    }
}

impl io::Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
