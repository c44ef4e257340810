//! A reader that is a process of its own, and is stopped with SIGSTOP while a peer writes.

use std::{
    env, fs,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use cocache_redis::RedisConfig;
use testbed::{Process, Proxy, RedisServer, Traffic, eventually};

use crate::pair::{builder, read};

const URL: &str = "COCACHE_TEST_READER_URL";
const FOLDER: &str = "COCACHE_TEST_READER_FOLDER";

/// Takes a copy, and reads again as soon as it is told to.
async fn read_twice(url: String, folder: &Path) {
    let cache = builder(RedisConfig::new(url)).await.build().await.unwrap();
    fs::write(folder.join("first"), read(&cache).await.to_string()).unwrap();
    // Never yields, so that no task gets a turn between the thaw and the read.
    while !folder.join("go").exists() {
        std::thread::yield_now();
    }
    fs::write(folder.join("second"), read(&cache).await.to_string()).unwrap();
}

#[tokio::test]
async fn its_very_first_read_afterwards_is_fresh() {
    if let (Ok(url), Some(folder)) = (env::var(URL), env::var_os(FOLDER)) {
        return read_twice(url, folder.as_ref()).await;
    }
    let server = RedisServer::start();
    let (proxy, writer) =
        (Proxy::start(&server).await, builder(server.url()).await.build().await.unwrap());
    let answer = async |name: &str| {
        let text = || fs::read_to_string(server.dir().join(name)).unwrap_or_default();
        eventually("it has read", async || !text().is_empty()).await;
        text()
    };
    writer.set(&7, 1).await.unwrap();

    let mut this_test = Command::new(env::current_exe().unwrap());
    this_test.arg("its_very_first_read").env(URL, proxy.url()).env(FOLDER, server.dir());
    let reader = Process::spawn(this_test.stdout(Stdio::null()), "");
    assert_eq!(answer("first").await, "1");

    reader.freeze();
    // Otherwise the event might win the race with the read, and hide a fault.
    proxy.black_hole(Traffic::Subscriptions);
    writer.set(&7, 2).await.unwrap();
    fs::write(server.dir().join("go"), "").unwrap();
    // The promise is about a freeze of this length.
    tokio::time::sleep(Duration::from_secs(4)).await;
    reader.thaw();
    assert_eq!(answer("second").await, "2");
}
