use std::time::Duration;

use cocache_core::{CachesConfig, ErrorKind, Tag};
use cocache_redis::Redis;
use serde_json::json;
use testbed::{RedisServer, eventually};

use crate::{Caches, Source, config, read};

const HOUR: Duration = Duration::from_secs(3600);

async fn refusal(config: CachesConfig) -> String {
    let build = async |caches: &Caches| Source::default().builder("product").build_in(caches).await;
    Caches::start(config, build).await.unwrap_err().to_string()
}

#[tokio::test]
async fn a_section_beats_the_code_which_beats_the_defaults() {
    let file = json!({ "url": "memory", "defaults": { "ttl": "1m" }, "caches": { "c.list": { "ttl": "2m" } } });
    let build = async |caches: &Caches| {
        let source = Source::default();
        // An hour is also what a cache has if nothing is said.
        let builders = [
            source.builder("a"),
            source.builder("b").ttl(HOUR),
            source.builder("c.list").ttl(HOUR),
        ];
        futures_util::future::try_join_all(builders.map(|it| it.build_in(caches))).await
    };
    let (caches, _built) = Caches::start(config(file), build).await.unwrap();
    let in_force = json!(caches.settings());
    let ttls = ["a", "b", "c.list"].map(|name| &in_force["caches"][name]["ttl"]);
    assert_eq!(json!(ttls), json!(["1m", "1h", "2m"]));
    assert_eq!(in_force["caches"]["a"]["local_max_size"], 10_000, "defaults are shown too");
}

#[tokio::test]
async fn a_configuration_crate_fills_it_from_the_environment() {
    let variables = [
        ("URL", "memory"),
        ("MAX_CONCURRENT_LOADS", "8"),
        ("DEFAULTS__STRICT", "true"),
        ("CACHES__USER_LIST__LOCAL_MAX_SIZE", "5"),
    ];
    let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let environment =
        ::config::Environment::default().separator("__").source(Some(variables.into()));
    let config = ::config::Config::builder().add_source(environment).build().unwrap();
    let build =
        async |caches: &Caches| Source::default().builder("user.list").build_in(caches).await;
    let (caches, _built) = Caches::start(config.try_deserialize().unwrap(), build).await.unwrap();
    let (all, own) = (caches.settings(), &caches.settings().caches["user.list"]);
    assert_eq!(
        (all.max_concurrent_loads, own.strict, own.local_max_size),
        (Some(8), Some(true), Some(5))
    );
}

#[tokio::test]
async fn an_unknown_name_is_refused_with_the_likely_meaning() {
    for (file, named) in [
        (json!({ "default": {} }), "did you mean `defaults`?"),
        (json!({ "defaults": { "max_size": 5 } }), "did you mean `local_max_size`?"),
        (json!({ "caches": { "product": { "garce": "1h" } } }), "did you mean `grace`?"),
        (json!({ "colour": 1 }), "there are `url`, `namespace`"),
    ] {
        let error = serde_json::from_value::<CachesConfig>(file).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
    for (mut file, named) in [
        (json!({ "caches": { "prodcut": {} } }), "did you mean `product`?"),
        (
            json!({ "databases": { "reports": 2 }, "defaults": { "database": "report" } }),
            "did you mean `reports`?",
        ),
        (json!({ "defaults": { "key_prefix": "app:" } }), "set a `namespace`"),
        (json!({ "max_concurrent_loads": 0 }), "at least 1"),
    ] {
        file["url"] = "memory".into();
        let error = refusal(config(file)).await;
        assert!(error.contains(named), "{error}");
    }
    assert!(refusal(CachesConfig::default()).await.contains("need a `url`"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_password_is_refused_and_a_right_one_is_never_shown() {
    let server = RedisServer::start();
    server.run(&["ACL", "SETUSER", "app", "on", ">secret", "~*", "&*", "+@all"]);
    let url = |password| server.url().replace("://", &format!("://app:{password}@"));
    assert_eq!(Caches::connect(&url("wrong")).await.unwrap_err().kind(), ErrorKind::Denied);

    let given = config(json!({ "url": url("secret"), "namespace": "test" }));
    let build = async |caches: &Caches| Source::default().builder("row").build_in(caches).await;
    let (caches, cache) = Caches::start(given.clone(), build).await.unwrap();
    let shown = format!("{given:?} {caches:?} {}", json!(caches.settings()));
    assert!(shown.contains(&server.port().to_string()) && !shown.contains("secret"), "{shown}");
    read(&cache, 7).await;
    eventually("it is stored", async || {
        server.query::<String>(&["TYPE", "test:cocache:row:7"]) == "string"
    })
    .await;

    let connected = Caches::new(Redis::connect(server.url()).await.unwrap());
    assert!(
        connected.start_with(given, build).await.unwrap_err().to_string().contains("no effect")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_cache_that_names_tags_gets_them_and_pays_for_records() {
    let (server, source) = (RedisServer::start(), Source::default());
    let caches = Caches::connect(&server.url()).await.unwrap();
    let tagged = source.builder("tagged").key_tags(|key| [Tag::new("row", key)]);
    let (plain, tagged) =
        tokio::try_join!(source.builder("plain").build_in(&caches), tagged.build_in(&caches))
            .unwrap();
    tokio::join!(read(&plain, 7), read(&tagged, 7));
    let kinds = || {
        ["plain", "tagged"].map(|it| server.query::<String>(&["TYPE", &format!("cocache:{it}:7")]))
    };
    eventually("both are stored", async || kinds() == ["string", "hash"]).await;
    source.write();
    caches.tags().await.unwrap().evict([Tag::new("row", 7)]).await.unwrap();
    assert_eq!([read(&plain, 7).await, read(&tagged, 7).await], ["0", "1"]);
}

#[tokio::test]
async fn a_fresh_cache_with_tags_needs_the_section_for_tags() {
    let build = async |caches: &Caches| {
        let builder = Source::default().builder("role").fresh(true);
        builder.key_tags(|key| [Tag::new("user", key)]).build_in(caches).await
    };
    let error = Caches::start(CachesConfig::new("memory"), build).await.unwrap_err();
    assert!(error.to_string().contains("the `tags` section"), "{error}");
    let file = json!({ "url": "memory", "tags": { "require_fences": true } });
    Caches::start(config(file), build).await.unwrap();
}
