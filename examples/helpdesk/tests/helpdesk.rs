//! The program, as two processes on a real Redis and PostgreSQL.

use std::process::Command;

use reqwest::{Client, Method};
use serde_json::{Value, json};
use testbed::{Port, Postgres, Process, RedisServer, eventually};

const SETTINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/caches.toml");

fn command(ports: &[Port; 2], database: &Postgres, settings: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_helpdesk"));
    command.args(ports.iter().map(|port| format!("127.0.0.1:{}", port.number())));
    command.args([&database.url(), settings]);
    command.env_remove("REDIS_URL");
    command
}

struct Desk {
    _process: Process,
    /// The public one, and that of the admin routes.
    ports: [Port; 2],
    client: Client,
}

impl Desk {
    async fn start(database: &Postgres, redis: &RedisServer) -> Self {
        let ports = [Port::reserve(), Port::reserve()];
        let process =
            Process::spawn(command(&ports, database, SETTINGS).env("REDIS_URL", redis.url()), "");
        let desk = Self {
            _process: process,
            ports,
            client: Client::builder().no_proxy().build().unwrap(),
        };
        let health = || desk.client.get(desk.url("/admin/health")).send();
        eventually("it listens", async || health().await.is_ok()).await;
        desk
    }

    fn url(&self, path: &str) -> String {
        let [public, admin] = &self.ports;
        let (port, path) = path.strip_prefix("/admin").map_or((public, path), |path| (admin, path));
        format!("http://127.0.0.1:{}{path}", port.number())
    }

    /// `null` for 404.
    async fn get(&self, path: &str) -> Value {
        let response = self.client.get(self.url(path)).send().await.unwrap();
        if response.status() == 404 {
            return Value::Null;
        }
        let text = response.error_for_status().unwrap().text().await.unwrap();
        serde_json::from_str(&text).unwrap_or(Value::String(text))
    }

    async fn send(&self, method: Method, path: &str, body: Value) {
        let request = self.client.request(method, self.url(path)).json(&body);
        request.send().await.unwrap().error_for_status().unwrap();
    }

    async fn comes_to(&self, path: &str, expected: Value) {
        eventually(path, async || self.get(path).await == expected).await;
    }

    /// Everything that is cached for one organisation.
    async fn all_of(&self, org: &str) -> Vec<Value> {
        let mut all = Vec::new();
        for path in "users users/1 users/1/role tickets tickets/count tickets/1 tickets/1/comments settings/theme".split(' ') {
            all.push(self.get(&format!("/orgs/{org}/{path}")).await);
        }
        all
    }

    async fn write_all_of(&self, org: &str, text: &str) {
        let path = |path| format!("/orgs/{org}/{path}");
        self.send(Method::PUT, &path("users"), json!({ "id": 1, "name": text, "role": text }))
            .await;
        let ticket = json!({ "id": 1, "subject": text, "article_id": 1, "is_open": true });
        self.send(Method::PUT, &path("tickets"), ticket).await;
        self.send(Method::POST, &path("tickets/1/comments"), json!(text)).await;
        self.send(Method::PUT, &path("settings/theme"), json!(text)).await;
    }

    async fn loads(&self) -> u64 {
        let caches = self.get("/admin/caches").await;
        caches.as_array().unwrap().iter().map(|it| it["source_loads"].as_u64().unwrap()).sum()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_tenants_share_eleven_caches_on_two_instances_and_outlast_redis() {
    let (database, mut redis) =
        (Postgres::start(), RedisServer::with_args(&["--appendonly", "yes"]));
    let (one, other) = (Desk::start(&database, &redis).await, Desk::start(&database, &redis).await);
    assert_eq!(one.get("/admin/caches").await.as_array().unwrap().len(), 11);
    one.send(Method::PUT, "/articles", json!({ "id": 1, "title": "old" })).await;
    one.write_all_of("acme", "a").await;
    one.write_all_of("acme2", "b").await;
    let mut untouched = Vec::new();
    eventually("both are cached", async || {
        let before = other.loads().await;
        (_, untouched) = (other.all_of("acme").await, other.all_of("acme2").await);
        other.loads().await == before
    })
    .await;

    one.write_all_of("acme", "c").await;
    one.send(Method::DELETE, "/orgs/acme/settings", Value::Null).await;
    let (user, line) = (
        json!({ "id": 1, "name": "c", "role": "c" }),
        json!({ "subject": "c", "article_id": 1, "title": "old" }),
    );
    let ticket = json!({ "id": 1, "subject": "c", "article_id": 1, "is_open": true });
    let expected = json!([[user], user, "c", [line], 1, ticket, ["a", "c"], null]);
    eventually("all has changed", async || json!(other.all_of("acme").await) == expected).await;
    let before = other.loads().await;
    assert_eq!((other.all_of("acme2").await, other.loads().await), (untouched, before));

    one.send(Method::PUT, "/articles", json!({ "id": 1, "title": "new" })).await;
    let queue = json!([{ "subject": "b", "article_id": 1, "title": "new" }]);
    other.comes_to("/orgs/acme2/tickets", queue.clone()).await;
    for desk in [&one, &other] {
        desk.send(Method::POST, "/articles/1/views", Value::Null).await;
    }
    assert_eq!(one.get("/articles/1/views").await, 2);
    eventually("the views are written", async || {
        database.psql("SELECT views FROM articles") == "2"
    })
    .await;
    let series = "cocache_source_loads_total{cache=\"ticket.queue\"}";
    eventually("it reports", async || {
        one.get("/admin/metrics").await.as_str().unwrap().contains(series)
    })
    .await;

    assert_eq!(other.get("/admin/health").await["status"], "healthy");
    redis.stop();
    eventually("it says so", async || other.get("/admin/health").await["status"] == "degraded")
        .await;
    assert_eq!(other.get("/orgs/acme2/tickets").await, queue);
}

#[test]
fn a_mistake_in_the_settings_is_named_without_the_password() {
    let (database, file) = (Postgres::start(), tempfile::NamedTempFile::new().unwrap());
    for (text, named) in [
        ("url = \"memory\"\n[caches.artcle]\nttl = \"1m\"", "did you mean `article`?"),
        ("url = \"memory\"\n[defaults]\ntll = \"1m\"", "did you mean `ttl`?"),
        ("ulr = \"redis://:secret@localhost\"", "did you mean `url`?"),
        ("url = redis://:secret@localhost", "must be quoted"),
        ("", "need a `url`"),
    ] {
        std::fs::write(&file, text).unwrap();
        let output =
            command(&[Port::reserve(), Port::reserve()], &database, file.path().to_str().unwrap())
                .output()
                .unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && error.contains(named) && !error.contains("secret"),
            "{error}"
        );
    }
}

/// Two whole files, and in the others each line that has to do with a cache, a tag, the counter or the metrics.
#[test]
fn caching_takes_at_most_a_hundred_lines() {
    let read = |path: &str| {
        std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    };
    let whole = read("src/caching.rs").lines().count() + read("caches.toml").lines().count();
    let others = "Cargo.toml src/main.rs src/api.rs src/articles.rs src/settings.rs src/tickets.rs src/users.rs";
    let text: String = others.split(' ').map(read).collect();
    let words = ["cach", "Cach", "TagKind", "ARTICLE", "Stands for", "Counter", "metrics", "toml"];
    let lines: Vec<_> =
        text.lines().filter(|line| words.iter().any(|word| line.contains(word))).collect();
    let is_broken = |line: &&&str| line.contains("#[c") && !line.ends_with(']');
    assert_eq!(
        lines.iter().find(is_broken),
        None,
        "an attribute of several lines would count as one"
    );
    println!("{} lines", whole + lines.len());
    assert!(whole + lines.len() <= 100, "{whole} + {}", lines.len());
}
