//! One client's connection. Its commands are passed on one at a time.

use std::{
    io,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::{Duration, Instant},
};

use tokio::{net::TcpStream, time::sleep_until};

use super::{
    frames::{Frames, words},
    state::{Behaviour, State},
};

const READS: [&str; 11] = [
    "GET", "GETRANGE", "MGET", "PTTL", "EXISTS", "TYPE", "HGET", "HMGET", "SCAN", "XRANGE", "XLEN",
];
/// A new master has to be told these again.
const SESSION: [&str; 4] = ["HELLO", "SELECT", "SUBSCRIBE", "UNSUBSCRIBE"];

struct Relay {
    state: Arc<State>,
    client: Frames,
    master: Frames,
    /// To the replica, or to the second shard.
    other: Option<Frames>,
    session: Vec<Vec<u8>>,
    logged_in_until: Option<Instant>,
}

pub(super) async fn run(client: TcpStream, state: Arc<State>) -> io::Result<()> {
    let mut masters = state.master.subscribe();
    let port = *masters.borrow_and_update();
    let (client, master) = (Frames::new(client)?, Frames::connect(port).await?);
    let mut relay =
        Relay { state, client, master, other: None, session: Vec::new(), logged_in_until: None };
    loop {
        let token_ends = relay.logged_in_until;
        tokio::select! {
            biased;
            _ = masters.changed() => {
                let port = *masters.borrow_and_update();
                relay.move_to(port).await?;
            }
            () = sleep_until(token_ends.unwrap_or_else(Instant::now).into()), if token_ends.is_some() => {
                relay.state.expired_connections.fetch_add(1, SeqCst);
                return Ok(());
            }
            event = relay.master.next() => relay.client.send(&event?).await?,
            command = relay.client.next() => {
                let reply = relay.answer(command?).await?;
                relay.client.send(&reply).await?;
            }
        }
    }
}

impl Relay {
    async fn move_to(&mut self, port: u16) -> io::Result<()> {
        self.master = Frames::connect(port).await?;
        for command in self.session.clone() {
            self.ask_master(&command).await?;
        }
        Ok(())
    }

    async fn answer(&mut self, mut command: Vec<u8>) -> io::Result<Vec<u8>> {
        let words = words(&command);
        let name = words.first().map(|name| name.to_uppercase()).unwrap_or_default();
        let error = |text: &str| Ok(format!("-{text}\r\n").into_bytes());
        match (self.state.behaviour, &*name) {
            (Behaviour::NoConfig, "CONFIG") | (Behaviour::Resp2Only, "HELLO") => {
                return error(&format!("ERR unknown command '{name}'"));
            }
            (Behaviour::ExpiringTokens, "AUTH" | "HELLO") if name == "AUTH" || words.len() == 5 => {
                let end = words.last().and_then(|it| self.state.tokens.lock().get(it).copied());
                if end.is_none_or(|end| end <= Instant::now()) {
                    return error("WRONGPASS invalid username-password pair");
                }
                self.logged_in_until = end;
                if name == "AUTH" {
                    return Ok(b"+OK\r\n".to_vec());
                }
                command = redis::cmd("HELLO").arg(&words[1]).get_packed_command();
            }
            (Behaviour::ExpiringTokens, _) if self.logged_in_until.is_none() => {
                return error("NOAUTH Authentication required.");
            }
            // No real replica has no lag at all, so the master stands in for one.
            (Behaviour::ReadsFromReplica, name)
                if READS.contains(&name) && *self.state.lag.borrow() != Some(Duration::ZERO) =>
            {
                return self.ask_other(self.state.replica, &command).await;
            }
            (Behaviour::HidesShards, name) => match &slots(name, &words)[..] {
                [first, others @ ..] if others.iter().any(|other| other != first) => {
                    self.state.refused_across_slots.fetch_add(1, SeqCst);
                    return error("CROSSSLOT Keys in request don't hash to the same slot");
                }
                [(8192..), ..] => return self.ask_other(self.state.second_shard, &command).await,
                _ => {}
            },
            _ => {}
        }
        if SESSION.contains(&&*name) && !self.session.ends_with(std::slice::from_ref(&command)) {
            self.session.push(command.clone());
        }
        let reply = self.ask_master(&command).await?;
        if self.state.fails_over_after.lock().take_if(|it| *it == name).is_some() {
            self.client.wait_for_more().await?;
            self.state.master.send_replace(self.state.replica.expect("a replica"));
        }
        Ok(if name == "INFO" { self.edit_info(reply) } else { reply })
    }

    /// Passes on the events that come before the reply.
    async fn ask_master(&mut self, command: &[u8]) -> io::Result<Vec<u8>> {
        self.master.send(command).await?;
        loop {
            let frame = self.master.next().await?;
            if !frame[1..].starts_with(b"3\r\n$7\r\nmessage\r\n") {
                return Ok(frame);
            }
            self.client.send(&frame).await?;
        }
    }

    async fn ask_other(&mut self, port: Option<u16>, command: &[u8]) -> io::Result<Vec<u8>> {
        let other = match self.other.take() {
            Some(other) => other,
            None => Frames::connect(port.expect("another server")).await?,
        };
        let other = self.other.insert(other);
        other.send(command).await?;
        other.next().await
    }

    fn edit_info(&self, reply: Vec<u8>) -> Vec<u8> {
        if self.state.hides_replicas.load(SeqCst) {
            let text = String::from_utf8_lossy(&reply).replace("_slaves:1", "_slaves:0");
            return text.replace("_backlog_active:1", "_backlog_active:0").into_bytes();
        }
        let (run_id, uptime) = match self.state.behaviour {
            _ if reply.starts_with(b"-") => return reply,
            Behaviour::HidesFailovers | Behaviour::HidesShards => {
                (Some("run_id:endpoint"), Some("uptime_in_seconds:86400"))
            }
            Behaviour::NoRunId => (None, None),
            _ => return reply,
        };
        let text = String::from_utf8_lossy(&reply);
        let lines = text.lines().skip(1).filter_map(|line| match line.split(':').next()? {
            "run_id" => run_id,
            "uptime_in_seconds" => uptime.or(Some(line)),
            "master_replid" | "master_replid2" | "process_id" | "txt" => None,
            _ => Some(line),
        });
        let text = lines.collect::<Vec<_>>().join("\r\n");
        format!("${}\r\n{text}\r\n", text.len()).into_bytes()
    }
}

/// The hash slots of a command's keys.
fn slots(name: &str, words: &[String]) -> Vec<u16> {
    let keys = match name {
        "EVAL" | "EVALSHA" => &words[3..3 + words[2].parse().unwrap_or(0)],
        "GET" | "GETRANGE" | "PTTL" | "HMGET" | "INCR" | "PEXPIRE" | "SET" => &words[1..2],
        "MGET" => &words[1..],
        _ => &[],
    };
    let slot = |key: &String| {
        let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
        crc16::State::<crc16::XMODEM>::calculate(tag.map_or(&**key, |it| it.0).as_bytes()) % 16_384
    };
    keys.iter().map(slot).collect()
}
