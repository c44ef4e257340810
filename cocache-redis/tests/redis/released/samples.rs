//! Puts a recorded sample into a server.

use std::time::{SystemTime, UNIX_EPOCH};

use redis::ConnectionLike;
use testbed::RedisServer;

const SAMPLES: &str = include_str!("0.1.0.txt");

fn lines_of(sample: &str) -> Vec<&'static str> {
    let lines: Vec<_> =
        SAMPLES.lines().filter_map(|line| line.strip_prefix(sample)?.strip_prefix(": ")).collect();
    assert!(!lines.is_empty(), "there is no sample {sample:?}");
    lines
}

/// Replaces all that the server holds with `sample`, as if it had been written just now.
pub fn plant(server: &RedisServer, sample: &str) {
    let recorded: u128 = lines_of("recorded at")[0].parse().unwrap();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
    // Only a fence's deadline is a number this large.
    let move_deadline = |word: &str| match word.parse::<u128>() {
        Ok(deadline) if deadline >= recorded => (now + (deadline - recorded)).to_string(),
        _ => word.to_owned(),
    };

    server.run(&["FLUSHALL"]);
    let mut connection = server.connection().unwrap();
    for line in lines_of(sample) {
        let command = line.split(' ').map(move_deadline).collect::<Vec<_>>().join(" ");
        // Sent as an inline command, so that Redis itself reads the quotes and escapes.
        let reply = connection.req_packed_command(format!("{command}\r\n").as_bytes());
        reply.unwrap().extract_error().unwrap();
    }
}
