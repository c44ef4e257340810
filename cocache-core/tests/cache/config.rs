use cocache_core::{CacheConfig, Stats};
use serde_json::{from_value, json, to_value};

use crate::{
    link::DOWN,
    world::{World, pass},
};

#[tokio::test(start_paused = true)]
async fn settings_come_from_a_file_and_leave_the_others_alone() {
    let file = json!({ "ttl": "1m 30s", "ttl_amplitude": "0s", "key_prefix": "app:" });
    let config: CacheConfig = from_value(file.clone()).unwrap();
    assert_eq!(to_value(&config).unwrap(), file);

    let world = World::new();
    let cache = world.instance_with(|cache| cache.strict(true).config(&config)).await;
    for (wait, loads) in [(0, 1), (89_000, 1), (2000, 2)] {
        pass(wait).await;
        cache.read(1).await;
        assert_eq!(world.source().loads, loads);
    }
    assert_eq!(world.shared(1).await, None, "the prefix is another");
    cache.link.state().store = DOWN;
    assert!(cache.get(&2).await.is_err(), "it is still strict");
}

#[test]
fn a_mistake_in_the_file_is_named() {
    for (file, named) in [
        (json!({ "tll": "1h" }), "unknown setting `tll`; did you mean `ttl`?"),
        (json!({ "ttl": 60 }), "expected a duration"),
        (json!({ "ttl": "60" }), "\"60\", expected a duration"),
    ] {
        let error = from_value::<CacheConfig>(file).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn statistics_are_json() {
    let world = World::new();
    world.source().latency = 1500;
    let cache = world.instance().await;
    cache.link.state().store = DOWN;
    cache.read(1).await;
    let stats = to_value(cache.stats()).unwrap();
    assert_eq!([&stats["source_loads"], &stats["load_seconds"]], [&json!(1), &json!(1.5)]);
    assert_eq!(stats["last_error"], cache.stats().last_error.unwrap().to_string());
    assert_eq!(to_value(Stats::default()).unwrap()["last_error"], json!(null));
}
