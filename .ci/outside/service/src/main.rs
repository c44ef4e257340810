//! An axum service as the README has a new user write it: `Uuid` keys and an error type of its own.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::{Json, Router, http::StatusCode, routing::get};
use cocache_core::cocache;
use cocache_redis::Redis;
use uuid::Uuid;

#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
struct User {
    id: Uuid,
    name: String,
}

/// Deliberately without `Clone`, `From` or `Error`.
struct RepoError;

#[cocache(name = "user", value = User, ttl = "1h")]
trait UserRepo {
    #[cache(get)]
    async fn find(&self, id: Uuid) -> Result<Option<User>, RepoError>;

    #[cache(evict, key = user.id)]
    async fn save(&self, user: &User) -> Result<(), RepoError>;
}

/// Not `Clone`, which the wrapper does not need in order to be axum's state.
#[derive(Default)]
struct Database {
    rows: Arc<Mutex<HashMap<Uuid, User>>>,
    reads: Arc<AtomicUsize>,
}

impl UserRepo for Database {
    async fn find(&self, id: Uuid) -> Result<Option<User>, RepoError> {
        self.reads.fetch_add(1, SeqCst);
        Ok(self.rows.lock().map_err(|_| RepoError)?.get(&id).cloned())
    }

    async fn save(&self, user: &User) -> Result<(), RepoError> {
        self.rows.lock().map_err(|_| RepoError)?.insert(user.id, user.clone());
        Ok(())
    }
}

type Users = State<CachedUserRepo<Database>>;

async fn read(users: Users, Path(id): Path<Uuid>) -> Result<Json<User>, StatusCode> {
    let user = users.find(id).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    user.map(Json).ok_or(StatusCode::NOT_FOUND)
}

async fn write(users: Users, Path(id): Path<Uuid>, name: String) -> StatusCode {
    match users.save(&User { id, name }).await {
        Ok(()) => StatusCode::NO_CONTENT,
        Err(RepoError) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

async fn app(database: Database, url: &str) -> Result<Router, cocache_core::Error> {
    let redis = Redis::connect(url).await?;
    let users = CachedUserRepo::builder(database).backend(&redis).build().await?;
    Ok(Router::new().route("/users/{id}", get(read).put(write)).with_state(users))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("usage: service REDIS_URL")?;
    let app = app(Database::default(), &url).await?;
    Ok(axum::serve(tokio::net::TcpListener::bind("127.0.0.1:3000").await?, app).await?)
}

#[cfg(test)]
mod tests {
    use axum::{body::to_bytes, http::Request};
    use testbed::{RedisServer, eventually};
    use tower::ServiceExt;

    use super::*;

    async fn call(app: &Router, method: &str, body: &str) -> String {
        let request = Request::builder().method(method).uri(format!("/users/{}", Uuid::max()));
        let response = app.clone().oneshot(request.body(body.to_owned()).unwrap()).await.unwrap();
        assert!(response.status().is_success(), "{method}: {}", response.status());
        String::from_utf8(to_bytes(response.into_body(), 1024).await.unwrap().into()).unwrap()
    }

    /// It is here because the workspace's tests all have the feature.
    #[tokio::test]
    async fn tls_without_its_feature_says_so() {
        let error = Redis::connect("rediss://127.0.0.1").await.unwrap_err();
        assert_eq!(error.kind(), cocache_core::ErrorKind::Config);
        assert!(error.to_string().contains("`tls` feature"), "{error}");
    }

    #[tokio::test]
    async fn two_instances_stay_coherent() {
        let redis = RedisServer::start();
        let database = Database::default();
        let connect = || Database { rows: database.rows.clone(), reads: database.reads.clone() };
        let a = app(connect(), &redis.url()).await.unwrap();
        let b = app(connect(), &redis.url()).await.unwrap();

        call(&a, "PUT", "Ada").await;
        for instance in [&a, &a, &b, &b] {
            assert!(call(instance, "GET", "").await.contains("Ada"));
            assert_eq!(database.reads.load(SeqCst), 1, "only the first read loads");
        }

        call(&a, "PUT", "Grace").await;
        assert!(call(&a, "GET", "").await.contains("Grace"));
        eventually("the write on B", async || call(&b, "GET", "").await.contains("Grace")).await;
    }
}
