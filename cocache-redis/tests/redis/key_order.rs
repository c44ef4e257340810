//! Two releases whose keys have the same parts in different orders.

use std::{collections::HashMap, sync::Arc};

use cocache_core::{CacheKey, CoherentCache, Error, ErrorKind, cocache};
use cocache_redis::Redis;

use crate::{assert_names, connect, start};

#[derive(Clone, CacheKey)]
struct Member {
    user: u64,
    team: u64,
}

#[derive(Clone, PartialEq, Eq, Hash, CacheKey)]
struct Reordered {
    team: u64,
    user: u64,
}

#[derive(Clone, CacheKey)]
struct Renamed {
    person: u64,
    team: u64,
}

/// Builds a cache with keys of `K`, as a process of its own would.
async fn deploy<K>(url: String, prefix: &str) -> Result<(), Error>
where
    K: CacheKey + Clone + Send + Sync + 'static,
{
    let builder = CoherentCache::<K, u8>::builder("role").key_prefix(prefix);
    builder.backend(&connect(url).await).build().await.map(drop)
}

#[tokio::test]
async fn reordered_fields_are_refused() {
    let (server, _) = start().await;
    deploy::<Member>(server.url(), "role:").await.unwrap();
    for error in [
        deploy::<Reordered>(server.url(), "role:").await,
        deploy::<(u8, Option<Reordered>)>(server.url(), "role:").await,
        deploy::<Box<Reordered>>(server.url(), "role:").await,
        deploy::<(u8, Arc<Reordered>)>(server.url(), "role:").await,
    ] {
        let cause = "made of (team, user), and the store has them as (user, team)";
        assert_names(&error.unwrap_err(), ErrorKind::Config, cause);
    }
    deploy::<Member>(server.url(), "role:").await.expect("a refused release leaves no trace");
    deploy::<Renamed>(server.url(), "role:").await.unwrap();
    deploy::<Reordered>(server.url(), "role2:").await.unwrap();
}

#[tokio::test]
async fn a_key_may_contain_itself() {
    #[derive(Clone, CacheKey)]
    struct Category {
        id: u64,
        parent: Option<Box<Self>>,
    }
    let (server, _) = start().await;
    deploy::<Category>(server.url(), "role:").await.unwrap();
}

#[tokio::test]
async fn a_rollback_starts_though_both_orders_got_into_the_catalog() {
    let (server, _) = start().await;
    deploy::<Member>(server.url(), "role:").await.unwrap();
    server.run(&["RENAME", "cocache::catalog", "lost"]);
    deploy::<Reordered>(server.url(), "role:").await.unwrap();
    server.run(&["ZUNIONSTORE", "cocache::catalog", "2", "cocache::catalog", "lost"]);
    deploy::<Member>(server.url(), "role:").await.unwrap();
}

#[tokio::test]
async fn one_variant_does_not_hide_that_another_was_reordered() {
    #[derive(Clone, CacheKey)]
    #[expect(dead_code, reason = "only its type is used")]
    enum Key<Invite> {
        Role(Member),
        Invite(Invite),
    }
    let (server, _) = start().await;
    deploy::<Key<Member>>(server.url(), "role:").await.unwrap();
    let error = deploy::<Key<Reordered>>(server.url(), "role:").await.unwrap_err();
    assert_names(&error, ErrorKind::Config, "(Invite.team, Invite.user)");
}

#[tokio::test]
async fn variants_may_have_the_same_fields_in_any_order() {
    #[derive(Clone, CacheKey)]
    #[expect(dead_code, reason = "only its type is used")]
    enum Old {
        Sent { from: u64, to: u64 },
    }
    #[derive(Clone, CacheKey)]
    #[expect(dead_code, reason = "only its type is used")]
    enum New {
        Received { to: u64, from: u64 },
    }
    let (server, _) = start().await;
    deploy::<Old>(server.url(), "role:").await.unwrap();
    deploy::<New>(server.url(), "role:").await.unwrap();
}

macro_rules! release {
    ($Name:ident, ($($argument:ident: $Type:ty),+) $(, $($option:tt)+)?) => {
        struct $Name;

        #[cocache(name = "role", value = u8)]
        impl $Name {
            #[cache(get $(, $($option)+)?)]
            async fn level($($argument: $Type),+) -> Option<u8> {
                let _ = ($($argument,)+);
                None
            }
        }
    };
}

release!(First, (user: u64, team: u64));
release!(Swapped, (team: u64, user: u64));
release!(Cured, (team: u64, user: u64), key = (user, team));
release!(ByStruct, (member: &Reordered));
release!(ByCopy, (member: &Reordered), key = member.clone());

struct InBatches;

#[cocache(name = "role", value = u8)]
impl InBatches {
    #[cache(get_many(member in members))]
    async fn levels(members: &[Reordered]) -> HashMap<Reordered, u8> {
        std::future::ready(members.iter().map(|member| (member.clone(), 0)).collect()).await
    }
}

#[tokio::test]
async fn reordered_arguments_are_refused() {
    let (server, redis) = start().await;
    CachedFirst::builder(First).backend(&redis).build().await.unwrap();
    let redis: Redis = connect(server.url()).await;
    for error in [
        CachedSwapped::builder(Swapped).backend(&redis).build().await.unwrap_err(),
        CachedByCopy::builder(ByCopy).backend(&redis).build().await.unwrap_err(),
        CachedByStruct::builder(ByStruct).backend(&redis).build().await.unwrap_err(),
        CachedInBatches::builder(InBatches).backend(&redis).build().await.unwrap_err(),
    ] {
        assert_names(&error, ErrorKind::Config, "back in that order");
    }
    CachedCured::builder(Cured).backend(&redis).build().await.unwrap();
}

/// The follower and the program refuse a rule or a key that has another number of parts.
#[tokio::test]
async fn a_repository_announces_the_parts_of_its_keys() {
    let (server, redis) = start().await;
    CachedFirst::builder(First).backend(&redis).build().await.unwrap();
    assert_eq!(
        server.query::<Vec<String>>(&["ZRANGE", "cocache::catalog", "0", "-1"]),
        [
            r#"{"cache":"role","key_names":[["user","team"]],"key_parts":[2],"prefix":"cocache:role:"}"#,
            r#"{"loads":"role","prefix":"cocache:role:"}"#
        ]
    );
}
