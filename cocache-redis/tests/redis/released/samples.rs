//! Puts a recorded sample into a server.

use std::time::{SystemTime, UNIX_EPOCH};

use redis::ConnectionLike;
use testbed::RedisServer;

/// The text of a file of samples.
#[derive(Clone, Copy)]
pub struct Samples(&'static str);

pub const FORMAT_1: Samples = Samples(include_str!("format-1.txt"));
pub const FORMAT_2: Samples = Samples(include_str!("format-2.txt"));

impl Samples {
    pub fn lines_of(self, sample: &str) -> Vec<&'static str> {
        let content = |line: &'static str| line.strip_prefix(sample)?.strip_prefix(": ");
        let lines: Vec<_> = self.0.lines().filter_map(content).collect();
        assert!(!lines.is_empty(), "there is no sample {sample:?}");
        lines
    }

    /// Replaces all that the server holds with `sample`, as if it had been written just now.
    pub fn plant(self, server: &RedisServer, sample: &str) {
        let recorded: u128 = self.lines_of("recorded at")[0].parse().unwrap();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
        // Only a time in ms is a word of 13 digits.
        let move_time = |word: &str| match word.trim_matches('"') {
            time if time.len() == 13 => time.parse::<u128>().map_or_else(
                |_| word.to_owned(),
                |millis| word.replace(time, &(millis + now - recorded).to_string()),
            ),
            _ => word.to_owned(),
        };

        server.run(&["FLUSHALL"]);
        let mut connection = server.connection().unwrap();
        for line in self.lines_of(sample) {
            let command = line.split(' ').map(move_time).collect::<Vec<_>>().join(" ");
            // Sent as an inline command, so that Redis itself reads the quotes and escapes.
            let reply = connection.req_packed_command(format!("{command}\r\n").as_bytes());
            reply.unwrap().extract_error().unwrap();
        }
    }
}
