//! The command line itself.

use testbed::RedisServer;

use crate::{Operator, cocache, run};

const COMMANDS: [&str; 11] = [
    "inspect",
    "evict",
    "clear",
    "off",
    "on",
    "keys",
    "watch",
    "doctor",
    "journal",
    "follow",
    "completions",
];

#[test]
fn every_command_has_examples_and_is_completed() {
    for command in COMMANDS {
        let (code, help, _) = run(&mut cocache(&[command, "--help"]));
        assert!(code == 0 && help.contains("Examples:\n") && help.contains("--json"), "{help}");
    }
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let script = run(&mut cocache(&["completions", shell])).1;
        assert!(COMMANDS.iter().all(|command| script.contains(command)), "{shell}");
    }
}

#[test]
fn redis_is_named_anywhere_on_the_line_or_in_the_environment() {
    let server = RedisServer::start();
    let url = server.url();
    for mut command in [
        cocache(&["--redis", &url, "keys", "product"]),
        cocache(&["keys", "--redis", &url, "product"]),
        cocache(&["keys", "product", "--redis", &url]),
    ] {
        assert_eq!(run(&mut command).1, "0 keys\n");
    }
    assert_eq!(run(cocache(&["keys", "product"]).env("COCACHE_REDIS", &url)).1, "0 keys\n");
}

#[test]
fn a_mistake_names_its_cause_and_removes_nothing() {
    let server = RedisServer::start();
    server.run(&["SET", "cocache:a:b:1", "1"]);
    let long = "k".repeat(9000);
    for (args, cause) in [
        (&["clear", ""][..], "name cannot be empty"),
        (&["clear", "a:b"], "needs `--prefix"),
        (&["clear", "a", "--prefix", "a="], "empty prefix"),
        (&["clear", "a", "--prefix", "b=x"], "no `--prefix` is for the cache \"a\""),
        (&["evict", "--tag", "seller"], "the tag's kind, `:` and its value"),
        (&["evict", "a", &long], "8192"),
        (&["journal", "drop", "views", "7"], "write an id as"),
        (&["keys", "a", "--namespace", "x y"], "`namespace`"),
    ] {
        let (code, _, stderr) = Operator::at(&server.url()).run(args);
        assert!(code == 2 && stderr.contains(cause), "{stderr}");
    }
    assert_eq!(server.entries(), 1);
    assert!(run(&mut cocache(&["keys", "a"])).2.contains("set COCACHE_REDIS"));
}

#[test]
fn no_failure_shows_the_password() {
    let server = RedisServer::stopped(&[]);
    let url = server.url().replace("://", "://user:hunter2@");
    for args in [
        &["keys", "a", "--redis", &url][..],
        &["keys", "a", &url],
        &["keys", "a", "--redis", &format!("x{url}")],
    ] {
        let (code, _, stderr) = run(&mut cocache(args));
        assert!(code == 2 && !stderr.contains("hunter2"), "{stderr}");
    }
}
