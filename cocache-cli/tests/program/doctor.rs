use std::time::Duration;

use testbed::{Proxy, RedisServer};

use crate::Operator;

/// The exit code, and each finding that is not fine as `level check: remedy`. A busy machine can be
/// slow, so latency is left out.
fn complaints(url: &str, caches: &[&str]) -> (i32, Vec<String>) {
    let (code, stdout, _) = Operator::at(url).run(&[&["doctor", "--json"], caches].concat());
    let report: serde_json::Value = serde_json::from_str(&stdout).unwrap();
    let findings = report["findings"].as_array().unwrap().iter();
    let findings =
        findings.filter(|finding| finding["level"] != "ok" && finding["check"] != "latency");
    let describe = |finding: &serde_json::Value| {
        let [level, check, remedy] =
            ["level", "check", "remedy"].map(|name| finding[name].as_str().unwrap());
        format!("{level} {check}: {remedy}")
    };
    (code, findings.map(describe).collect())
}

#[track_caller]
fn assert_complains(url: &str, caches: &[&str], code: i32, expected: &[&str]) {
    let (exited, found) = complaints(url, caches);
    let matches = found.len() == expected.len()
        && found.iter().zip(expected).all(|(found, start)| found.starts_with(start));
    assert!(exited == code && matches, "{exited}: {found:#?}");
}

#[test]
fn a_healthy_server_passes_and_is_left_as_it_was() {
    let server = RedisServer::start();
    assert_complains(&server.url(), &["product"], 0, &[]);
    assert_eq!(server.query::<u32>(&["DBSIZE"]), 0);
}

#[test]
fn each_risky_setting_is_named_with_its_remedy() {
    for (setting, value, code, expected) in [
        (
            "maxmemory-policy",
            "volatile-ttl",
            1,
            &["problem eviction: CONFIG SET maxmemory-policy volatile-lru"][..],
        ),
        ("maxmemory-policy", "allkeys-random", 1, &["problem eviction"]),
        ("maxmemory-policy", "allkeys-lru", 0, &["warning eviction"]),
        (
            "client-output-buffer-limit",
            "pubsub 64kb 0 0",
            1,
            &["problem buffers: CONFIG SET client-output"],
        ),
        ("client-output-buffer-limit", "pubsub 0 0 0", 0, &["warning buffers"]),
        ("min-replicas-to-write", "1", 1, &["problem scripts"]),
    ] {
        let server = RedisServer::start();
        server.run(&["CONFIG", "SET", setting, value]);
        assert_complains(&server.url(), &[], code, expected);
    }
}

#[test]
fn the_text_gives_each_finding_and_its_remedy_on_standard_output() {
    let server = RedisServer::with_args(&["--maxmemory-policy", "volatile-ttl"]);
    let (code, stdout, stderr) = Operator::at(&server.url()).run(&["doctor"]);
    assert_eq!((code, &*stderr), (1, ""));
    for part in [
        "`maxmemory-policy volatile-ttl` drops fences first",
        "remedy:      CONFIG SET",
        "1 problem",
    ] {
        assert!(stdout.contains(part), "{stdout}");
    }
}

#[test]
fn a_journal_raises_the_bar() {
    let server = RedisServer::with_args(&["--maxmemory-policy", "allkeys-lru"]);
    server.run(&["HSET", "cocache::journal:{views:0}:meta", "streams", "1"]);
    assert_complains(
        &server.url(),
        &[],
        1,
        &["problem eviction", "problem persistence: CONFIG SET appendonly yes"],
    );
}

#[test]
fn each_missing_right_is_named() {
    let server = RedisServer::start();
    let url = server.url().replace("://", "://cache:secret@");
    for (rights, code, expected) in [
        (
            "~cocache:* &cocache:clear &product -zadd",
            1,
            &["problem scripts", "problem rights: grant `+zadd`"][..],
        ),
        (
            "~cocache:* &cocache:clear &product -@scripting",
            1,
            &["problem scripts", "problem rights: grant `+eval +evalsha`"],
        ),
        (
            "~other:* &cocache:clear &product",
            1,
            &["problem scripts", "problem rights: grant `~cocache:*`"],
        ),
        (
            "~cocache:* &cocache:clear",
            1,
            &["problem events: grant `+subscribe +unsubscribe +publish &product`"],
        ),
        (
            "~cocache:* &cocache:clear &product -info -config",
            0,
            &["warning rights: grant `+info`", "warning server", "warning buffers"],
        ),
    ] {
        let user = ["ACL", "SETUSER", "cache", "reset", "on", ">secret", "resetchannels", "+@all"];
        server.run(&user.into_iter().chain(rights.split(' ')).collect::<Vec<_>>());
        assert_complains(&url, &["product"], code, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_notices_a_slow_network_and_a_proxy_without_subscriptions() {
    let server = RedisServer::start();
    let proxy = Proxy::start(&server).await;
    proxy.delay(Duration::from_millis(15));
    proxy.refuse_subscriptions("ERR unsupported command");
    let stdout = Operator::at(&proxy.url()).run(&["doctor"]).1;
    assert!(
        stdout.contains("raise `store_timeout`") && stdout.contains("a proxy that carries Pub/Sub"),
        "{stdout}"
    );
}

#[test]
fn a_server_that_cannot_be_used_is_a_finding_without_the_password() {
    let (stopped, locked) = (RedisServer::stopped(&[]), RedisServer::start());
    locked.run(&["CONFIG", "SET", "requirepass", "other"]);
    for server in [stopped, locked] {
        let (code, stdout, stderr) =
            Operator::at(&server.url().replace("://", "://:hunter2@")).run(&["doctor"]);
        assert!(code == 2 && stdout.starts_with("problem  connection"), "{stdout}");
        assert!(!(stdout + &stderr).contains("hunter2"));
    }
}
