//! The crates that the service itself does not use, each at its main job: a cached page, made from a
//! row in mini-moka, ends when the follower sees that row change in PostgreSQL.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::{Router, body::to_bytes, http::Request, routing::get};
use cocache_core::{BoxError, Caches, CoherentCache};
use cocache_moka::MokaCache;
use cocache_postgres::{Follower, Rule};
use cocache_redis::Redis;
use cocache_tower::ResponseCache;
use testbed::{Postgres, RedisServer, eventually};
use tower::ServiceExt;

#[tokio::test(flavor = "multi_thread")]
async fn a_page_ends_when_its_row_changes_in_postgres() -> Result<(), BoxError> {
    let (redis, postgres) = (RedisServer::start(), Arc::new(Postgres::logical()));
    postgres.psql("CREATE TABLE users (id int PRIMARY KEY, name text)");
    postgres.psql("INSERT INTO users VALUES (1, 'Ada')");

    let caches = Caches::<Redis>::connect(&redis.url()).await?;
    let database = Arc::clone(&postgres);
    let names = CoherentCache::<i32, String>::builder("name")
        .local_store(MokaCache::builder().build()?)
        .source(move |id| {
            let name = database.psql(&format!("SELECT name FROM users WHERE id = {id}"));
            async { io::Result::Ok(Some(name)) }
        });
    let names = names.build_in(&caches).await?;
    let rule = Rule::key("users", "name", "{id}")?;
    Follower::builder(postgres.url()).rule(rule).start(&caches).await?;

    static RENDERED: AtomicUsize = AtomicUsize::new(0);
    let render = async move || {
        RENDERED.fetch_add(1, SeqCst);
        names.get(&1).await.unwrap().unwrap().to_string()
    };
    let responses = ResponseCache::new(CoherentCache::builder("page").build_in(&caches).await?);
    let app =
        Router::new().route("/", get(render).layer(responses.public(Duration::from_secs(600))));
    let page = async || {
        let response = app.clone().oneshot(Request::new(String::new())).await.unwrap();
        to_bytes(response.into_body(), 1024).await.unwrap()
    };

    // The follower clears its caches as it starts, which would end the page too.
    let has_reached_redis =
        async || !redis.query::<Vec<String>>(&["KEYS", "cocache::follower:*"]).is_empty();
    eventually("the follower has started", has_reached_redis).await;
    eventually("the page is cached", async || {
        let before = RENDERED.load(SeqCst);
        page().await == "Ada" && RENDERED.load(SeqCst) == before
    })
    .await;
    postgres.psql("UPDATE users SET name = 'Grace'");
    eventually("the page has the new name", async || page().await == "Grace").await;
    Ok(caches.close().await?)
}
