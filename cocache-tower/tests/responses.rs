//! The response layer around axum routers, in processes that share one backend.

use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{OriginalUri, Path, State},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use cocache_core::{Caches, CoherentCache, Tag, cocache, untracked};
use cocache_redis::Redis;
use cocache_tower::{Audience, CachedResponse, ResponseCache};
use futures_util::{future::join_all, stream};
use http::{HeaderMap, Request, StatusCode};
use testbed::Logs;
use tokio::time::sleep;
use tower_service::Service;

const TTL: Duration = Duration::from_secs(60);

#[cocache(name = "motto", value = String, tenant = org)]
trait Mottos {
    #[cache(get)]
    async fn find(&self, org: &str) -> io::Result<Option<String>>;
}

impl Mottos for () {
    async fn find(&self, org: &str) -> io::Result<Option<String>> {
        Ok(Some(format!("the motto of {org}")))
    }
}

type Respond = Box<dyn Fn(&HeaderMap) -> Response + Send>;

/// One process.
struct App {
    caches: Caches<Redis>,
    names: CoherentCache<u8, String>,
    mottos: CachedMottos<()>,
    pages: CoherentCache<String, CachedResponse>,
    /// What the route `/` answers, after 10 ms.
    respond: Mutex<Respond>,
    runs: AtomicUsize,
}

type Shared = State<Arc<App>>;

async fn name(State(app): Shared, Path(id): Path<u8>) -> String {
    app.runs.fetch_add(1, SeqCst);
    app.caches.tags().await.unwrap().depend_on([Tag::new("query", id)]).await;
    format!("{:?}", app.names.get(&id).await.unwrap())
}

async fn motto(State(app): Shared, headers: HeaderMap) -> String {
    app.runs.fetch_add(1, SeqCst);
    sleep(Duration::from_millis(10)).await;
    let read = app.mottos.find(headers["of"].to_str().unwrap());
    if headers.contains_key("untracked") { untracked(read).await } else { read.await }
        .unwrap()
        .unwrap()
}

async fn anything(State(app): Shared, headers: HeaderMap) -> Response {
    app.runs.fetch_add(1, SeqCst);
    sleep(Duration::from_millis(10)).await;
    app.respond.lock().unwrap()(&headers)
}

struct Client {
    app: Arc<App>,
    routes: Router,
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Reply {
    fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

impl Client {
    async fn fleet() -> [Self; 2] {
        let [first, second] = Caches::fleet();
        [Self::on(first, Duration::ZERO).await, Self::on(second, Duration::ZERO).await]
    }

    async fn on(caches: Caches<Redis>, grace: Duration) -> Self {
        let app = Arc::new(App {
            names: CoherentCache::builder("name").build_in(&caches).await.unwrap(),
            mottos: CachedMottos::builder(()).build_in(&caches).await.unwrap(),
            pages: CoherentCache::builder("page").grace(grace).build_in(&caches).await.unwrap(),
            respond: Mutex::new(Box::new(|_| "hello".into_response())),
            runs: AtomicUsize::new(0),
            caches,
        });
        let responses = ResponseCache::new(app.pages.clone()).max_body_bytes(100);
        let header = |request: &http::request::Parts, name| {
            Some(request.headers.get(name)?.to_str().ok()?.to_owned())
        };
        let by_tenant =
            responses.keyed(TTL, move |it| Some(Audience::tenant(&header(it, "tenant")?)));
        let by_user =
            responses.keyed(TTL, move |it| Some(Audience::user(&header(it, "authorization")?)));
        let path = get(async |OriginalUri(uri)| uri.to_string());
        let routes = Router::new()
            .route("/", any(anything))
            .route("/names/{id}", get(name))
            .route("/motto", get(motto))
            .route("/two", get("page").head("ok"))
            .route("/sized", get("page").head([("content-length", "4")]))
            .layer(responses.public(TTL))
            .nest("/{nested}", Router::new().route("/path", path).layer(responses.public(TTL)))
            .route("/tenants/motto", get(motto).layer(by_tenant))
            .route("/users/motto", get(motto).layer(by_user.clone()))
            .route("/users/any", get(anything).layer(by_user));
        Self { routes: routes.with_state(Arc::clone(&app)), app }
    }

    fn respond<R: IntoResponse>(&self, respond: impl Fn(&HeaderMap) -> R + Send + 'static) {
        *self.app.respond.lock().unwrap() =
            Box::new(move |headers| respond(headers).into_response());
    }

    /// How often a handler has run since the last call.
    fn runs(&self) -> usize {
        self.app.runs.swap(0, SeqCst)
    }

    async fn get(&self, path: &str, headers: &[(&str, &str)]) -> Reply {
        self.send("GET", path, headers, "").await
    }

    async fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &'static str,
    ) -> Reply {
        let request = Request::builder().method(method).uri(path);
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        let reply = self.routes.clone().call(request.body(Body::from(body)).unwrap()).await;
        let (head, body) = reply.unwrap().into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap().to_vec();
        sleep(Duration::from_millis(1)).await;
        Reply { status: head.status.as_u16(), headers: head.headers, body }
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_lasts_until_a_value_or_a_tag_that_its_handler_read_changes_on_any_instance() {
    let [first, second] = Client::fleet().await;
    first.app.names.set(&1, "Ada".to_owned()).await.unwrap();
    let both = async || {
        let replies = [first.get("/names/1", &[]).await, second.get("/names/1", &[]).await];
        assert_eq!(
            (&replies[0].body, &replies[0].headers["etag"]),
            (&replies[1].body, &replies[1].headers["etag"])
        );
        (replies[0].text().to_owned(), first.runs() + second.runs())
    };
    assert_eq!((both().await, both().await.1), ((r#"Some("Ada")"#.to_owned(), 1), 0));
    second.app.names.set(&1, "Bo".to_owned()).await.unwrap();
    assert_eq!(both().await, (r#"Some("Bo")"#.to_owned(), 1));
    second.app.caches.tags().await.unwrap().evict([Tag::new("query", 1)]).await.unwrap();
    assert_eq!((both().await.1, sleep(Duration::from_secs(59)).await, both().await.1), (1, (), 0));
    assert_eq!((sleep(Duration::from_secs(1)).await, both().await.1), ((), 1));
}

#[tokio::test(start_paused = true)]
async fn if_none_match_gets_a_304_without_the_handler_and_head_gets_no_body() {
    let [first, second] = Client::fleet().await;
    first.respond(|_| ([("cache-control", "max-age=30"), ("x-own", "1")], vec![0xFF_u8, 0]));
    let head = first.send("HEAD", "/", &[], "").await;
    let etag = head.headers["etag"].to_str().unwrap();
    assert_eq!(second.send("HEAD", "/", &[("if-none-match", etag)], "").await.status, 304);
    assert_eq!(first.get("/", &[]).await.headers["etag"], etag);
    assert_eq!(
        (head.status, head.body.len(), &head.headers["content-length"]),
        (200, 0, &"2".parse().unwrap())
    );
    for (known, status) in
        [(etag, 304), (&format!("\"a\", W/{etag}"), 304), ("*", 304), ("\"a\"", 200)]
    {
        let reply = second.get("/", &[("if-none-match", known)]).await;
        assert_eq!(
            (reply.status, &*reply.body),
            (status, if status == 200 { &[0xFF, 0][..] } else { &[] })
        );
        assert!(
            ["etag", "cache-control", "age"].iter().all(|name| reply.headers.contains_key(*name))
        );
        assert_eq!(reply.headers.contains_key("x-own"), status == 200);
    }
    assert_eq!((first.runs(), second.runs()), (2, 0));

    first.app.pages.clear().await.unwrap();
    assert_eq!(
        first.get("/", &[("if-none-match", etag)]).await.status,
        304,
        "the same bytes again"
    );
    first.respond(|_| ([("etag", "W/\"own\"")], "other"));
    first.app.pages.clear().await.unwrap();
    assert_eq!(first.get("/", &[("if-none-match", etag)]).await.headers["etag"], "W/\"own\"");
}

#[tokio::test(start_paused = true)]
async fn the_key_has_the_host_the_whole_path_the_query_and_what_vary_names() {
    let [first, second] = Client::fleet().await;
    for path in ["/a/path", "/b/path", "/a/path?x=1", "/a/path"] {
        assert_eq!(first.get(path, &[]).await.text(), path);
    }
    assert_eq!(first.app.pages.stats().source_loads, 3);
    for client in [&first, &second] {
        client.respond(|it| {
            (
                [("vary", "Accept-Language, X-Other")],
                format!("{:?} {:?}", it.get("host"), it.get("accept-language")),
            )
        });
    }
    for (client, runs) in [(&first, 8), (&second, 0), (&first, 0)] {
        for host in ["a.test", "b.test"] {
            let requests = [None, Some(""), Some("de"), Some("en")].map(async |language| {
                let headers: Vec<_> = [("host", host)]
                    .into_iter()
                    .chain(language.map(|it| ("accept-language", it)))
                    .collect();
                assert_eq!(
                    client.get("/", &headers).await.text(),
                    format!("{:?} {language:?}", Some(host))
                );
            });
            join_all(requests).await;
        }
        assert_eq!(client.runs(), runs);
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_shared_cache_must_not_store_is_passed_on_and_given_to_nobody_who_waits() {
    let [client, _] = Client::fleet().await;
    let with = |name, value| Box::new(move |text| ([(name, value)], text).into_response()) as _;
    let kinds: [Box<dyn Fn(String) -> Response + Send>; 12] = [
        with("set-cookie", "a=1"),
        with("cache-control", "max-age=9, PRIVATE"),
        with("cache-control", "no-store"),
        with("cache-control", "no-cache"),
        with("cache-control", "max-age=9, s-maxage=0"),
        with("expires", "Thu, 01 Jan 1970 00:00:00 GMT"),
        with("expires", "0"),
        with("vary", "accept, *"),
        Box::new(|text| (StatusCode::NOT_FOUND, text).into_response()),
        Box::new(|text| (StatusCode::BAD_GATEWAY, text).into_response()),
        Box::new(|text| Body::from_stream(stream::iter([io::Result::Ok(text)])).into_response()),
        Box::new(|text| format!("{text:<101}").into_response()),
    ];
    for (at, kind) in kinds.into_iter().enumerate() {
        let expected = kind(String::new());
        client.respond(move |headers| kind(headers["who"].to_str().unwrap().to_owned()));
        let requests = ["a", "b", "c", "d", "e"].map(async |who| {
            let reply = client.get("/", &[("who", who)]).await;
            assert_eq!(
                (reply.status, reply.text().trim()),
                (expected.status().as_u16(), who),
                "{at}"
            );
            assert!(
                expected.headers().iter().all(|(name, value)| reply.headers[name] == value),
                "{at}"
            );
            assert!(!reply.headers.contains_key("etag"), "{at}");
        });
        join_all(requests).await;
        assert_eq!((client.runs(), client.app.pages.stats().local_size), (5, 0), "{at}");
    }
    client.respond(|_| "x".repeat(100));
    join_all((0..5).map(|_| client.get("/", &[]))).await;
    assert_eq!(client.runs(), 1);
}

#[tokio::test(start_paused = true)]
async fn some_requests_pass_the_cache_by() {
    let [client, _] = Client::fleet().await;
    client.get("/", &[]).await;
    let long = format!("/?{}", "x".repeat(9000));
    for (method, path, headers, body) in [
        ("OPTIONS", "/", &[][..], ""),
        ("GET", "/", &[], "a body"),
        ("GET", &long, &[], ""),
        ("GET", "/", &[("authorization", "Bearer 1")], ""),
        ("GET", "/", &[("range", "bytes=0-1")], ""),
        ("GET", "/", &[("cache-control", "no-store")], ""),
        ("GET", "http://a.test/", &[("host", "b.test")], ""),
        ("GET", "/users/any", &[], ""),
    ] {
        client.runs();
        for _ in 0..2 {
            assert_eq!(client.send(method, path, headers, body).await.text(), "hello");
        }
        assert_eq!(
            (client.runs(), client.app.pages.stats().local_size),
            (2, 1),
            "{method} {headers:?}"
        );
    }
    client.get("/", &[("cache-control", "no-cache")]).await;
    assert_eq!((client.runs(), client.app.pages.stats().fresh_reads), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn each_audience_has_its_own_response_and_max_age_shortens_its_life() {
    let [client, _] = Client::fleet().await;
    client.respond(|it| {
        ([("cache-control", "max-age=5")], it["authorization"].to_str().unwrap().to_owned())
    });
    for runs in [2, 0, 2] {
        for key in ["secret 1", "secret 2"] {
            let reply = client.get("/users/any", &[("authorization", key)]).await;
            let control: Vec<_> = reply.headers.get_all("cache-control").iter().collect();
            assert!(reply.text() == key && control == ["max-age=5", "private"], "{control:?}");
        }
        assert_eq!(client.runs(), runs);
        sleep(Duration::from_secs(3)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenants_response_is_stored_only_under_a_key_that_names_that_tenant() {
    let ([client, _], logs) = (Client::fleet().await, Logs::capture());
    for (path, header, runs) in [
        ("/motto", ("any", ""), 4),
        ("/motto", ("untracked", ""), 4),
        ("/users/motto", ("authorization", "one"), 4),
        ("/tenants/motto", ("tenant", "another"), 4),
    ] {
        let requests = ["a:b", "a", "a:b", "a"].map(async |org| {
            assert_eq!(
                client.get(path, &[header, ("of", org)]).await.text(),
                format!("the motto of {org}")
            );
        });
        join_all(requests).await;
        assert_eq!(client.runs(), runs, "{path}");
    }
    assert_eq!(logs.count("whom its route's key does not name"), 3, "once for each layer");

    for org in ["a:b", "a", "a:b", "a"] {
        let reply = client.get("/tenants/motto", &[("tenant", org), ("of", org)]).await;
        assert_eq!(reply.text(), format!("the motto of {org}"));
    }
    assert_eq!(client.runs(), 2);
    client.app.pages.clear_under("a").await.unwrap();
    for org in ["a:b", "a"] {
        client.get("/tenants/motto", &[("tenant", org), ("of", org)]).await;
    }
    assert_eq!(client.runs(), 1);
}

#[tokio::test(start_paused = true)]
async fn under_grace_an_old_response_stands_in_for_a_server_error_and_not_for_a_404() {
    let [caches] = Caches::fleet();
    let client = Client::on(caches, TTL * 10).await;
    client.get("/", &[]).await;
    for (status, expected) in [(503, 200), (429, 200), (404, 404), (503, 503)] {
        sleep(TTL).await;
        client.respond(move |_| StatusCode::from_u16(status).unwrap());
        assert_eq!(client.get("/", &[]).await.status, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn another_variant_under_grace_does_not_hide_an_error() {
    let [caches] = Caches::fleet();
    let client = Client::on(caches, TTL * 10).await;
    client.respond(|_| ([("vary", "accept")], "first"));
    client.get("/", &[("accept", "first")]).await;
    sleep(TTL).await;
    client.respond(|_| StatusCode::BAD_GATEWAY);
    assert_eq!(client.get("/", &[("accept", "second")]).await.status, 502);
}

#[tokio::test(start_paused = true)]
async fn a_handler_for_head_and_another_router_have_their_own_responses() {
    let [client, _] = Client::fleet().await;
    for path in ["/two", "/sized"] {
        client.send("HEAD", path, &[], "").await;
        assert_eq!(client.get(path, &[]).await.text(), "page");
    }
    assert_eq!(client.send("HEAD", "/sized", &[], "").await.headers["content-length"], "4");

    let layer = ResponseCache::new(client.app.pages.clone()).public(TTL);
    let routes = Router::new().route("/two", get("internal")).layer(layer);
    assert_eq!(Client { routes, ..client }.get("/two", &[]).await.text(), "internal");
}

#[tokio::test(start_paused = true)]
async fn the_copies_of_a_router_that_each_worker_builds_share_responses_and_evictions() {
    let [client, _] = Client::fleet().await;
    let [first, second] = [(); 2].map(|()| {
        let (app, layer) = (&client.app, ResponseCache::new(client.app.pages.clone()).public(TTL));
        let routes = Router::new().route("/", any(anything)).layer(layer);
        Client { routes: routes.with_state(Arc::clone(app)), app: Arc::clone(app) }
    });
    first.get("/", &[]).await;
    assert_eq!((second.get("/", &[]).await.text(), client.runs()), ("hello", 1));
    client.respond(|_| "changed");
    second.send("POST", "/", &[], "").await;
    assert_eq!(first.get("/", &[]).await.text(), "changed");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_succeeds_evicts_every_variant_of_its_url() {
    let [first, second] = Client::fleet().await;
    first.respond(|_| ([("vary", "accept")], "hello"));
    for (status, runs) in [(400, 2), (500, 0), (204, 2), (303, 2)] {
        second.respond(move |_| StatusCode::from_u16(status).unwrap());
        second.send("POST", "/", &[("authorization", "secret")], "body").await;
        for accept in ["a", "b", "a", "b"] {
            first.get("/", &[("accept", accept)]).await;
        }
        assert_eq!(first.runs(), runs, "after a {status}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_cookie_of_a_client_who_has_written_makes_its_hit_a_fresh_read() {
    let [client, _] = Client::fleet().await;
    client.get("/", &[]).await;
    client.get("/", &[("cookie", "cocache_fresh=1")]).await;
    assert_eq!((client.app.pages.stats().fresh_reads, client.runs()), (1, 1));
}

#[tokio::test]
async fn a_response_that_must_be_revalidated_gets_no_grace() {
    for (control, status) in [("max-age=60", 200), ("max-age=60, must-revalidate", 503)] {
        let [caches] = Caches::fleet();
        let client = Client::on(caches, TTL).await;
        client.respond(move |_| ([("cache-control", control), ("age", "59")], "hello"));
        client.get("/", &[]).await;
        client.respond(|_| StatusCode::SERVICE_UNAVAILABLE);
        sleep(Duration::from_millis(1100)).await;
        assert_eq!(client.get("/", &[]).await.status, status);
    }
}
