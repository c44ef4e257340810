//! The quickstart prints what the README says it does.

use std::process::Command;

use testbed::RedisServer;

#[test]
fn it_prints_the_readmes_lines_with_and_without_redis() {
    let server = RedisServer::start();
    let redis = ["--redis", &server.url()];
    for args in [&[][..], &redis, &redis] {
        let output = Command::new(env!("CARGO_BIN_EXE_quickstart")).args(args).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let block = format!("```text\n{}```", String::from_utf8(output.stdout).unwrap());
        assert!(include_str!("../../../README.md").contains(&block), "{block}");
    }
}
