//! A writer that is a process of its own, and is killed between its commit and its eviction.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use cocache_core::CoherentCache;
use testbed::{Process, RedisServer, eventually};

use crate::{cache, connect, until_copied};

const URL: &str = "COCACHE_TEST_WRITER_URL";
const ROW: &str = "COCACHE_TEST_WRITER_ROW";

/// The source is one file.
async fn instance(url: &str, row: PathBuf) -> CoherentCache<u64, String> {
    let source = move |_| std::future::ready(fs::read_to_string(&row).map(Some));
    cache(&connect(url.to_owned()).await).source(source).build().await.unwrap()
}

/// Waits behind its fence until it is told to commit, and then until it is killed.
async fn write_and_hang(url: &str, row: &Path) {
    let write = async {
        fs::write(row.with_extension("fenced"), "")?;
        eventually("it may commit", async || row.with_extension("go").exists()).await;
        fs::write(row, "new")?;
        eventually("it is killed", async || false).await;
        io::Result::Ok(())
    };
    instance(url, row.to_owned()).await.update(&7, write).await.unwrap();
}

#[tokio::test]
async fn a_writer_that_is_killed_after_its_commit_leaves_nothing_old() {
    if let (Ok(url), Some(row)) = (env::var(URL), env::var_os(ROW)) {
        return write_and_hang(&url, row.as_ref()).await;
    }
    let server = RedisServer::start();
    let row = server.dir().join("row");
    fs::write(&row, "old").unwrap();
    let survivor = instance(&server.url(), row.clone()).await;
    let read = async || String::clone(&survivor.get(&7).await.unwrap().unwrap());
    assert_eq!(read().await, "old");

    let mut this_test = Command::new(env::current_exe().unwrap());
    this_test.arg("a_writer_that_is_killed").env(URL, server.url()).env(ROW, &row);
    let writer = Process::spawn(this_test.stdout(Stdio::null()), "");
    eventually("the fence is up", async || row.with_extension("fenced").exists()).await;
    eventually("the fence is announced", async || survivor.stats().events_received == 1).await;
    assert_eq!(read().await, "old", "this is the read that a plain eviction would leave behind");

    fs::write(row.with_extension("go"), "").unwrap();
    eventually("it has committed", async || fs::read(&row).unwrap() == b"new").await;
    drop(writer);
    assert_eq!(read().await, "new");

    eventually("caching resumes", async || {
        read().await == "new" && survivor.stats().local_hits > 0
    })
    .await;
    until_copied(&survivor, 1).await;
    assert_eq!(server.query::<String>(&["GET", "cocache:user:7"]), "\"new\"");
}
