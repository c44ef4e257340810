//! A write reaches the key that the read uses, also where that is known only after the call.

use std::time::Duration;

use renamed::{ErrorKind, MemoryBackend, Tag, Tags, cocache};
use tokio::time::{sleep, timeout};

use crate::table::{Fault, Table, backend};

struct Order {
    id: u32,
}

struct Levels(Table);

#[cocache(name = "user", value = u32)]
impl Levels {
    #[cache(get, ignore(trace))]
    async fn level(&self, user_id: u32, team_id: u32, trace: &str) -> Result<Option<u32>, Fault> {
        assert!(!trace.is_empty());
        self.0.read(10 * user_id + team_id)
    }

    #[cache(evict)]
    async fn revoke(&self, team_id: u32, id: u32) -> Result<u32, Fault> {
        self.0.write(10 * id + team_id, 0).await
    }
}

struct Friends(Table);

#[cocache(name = "friend", value = u32)]
impl Friends {
    #[cache(get)]
    async fn closeness(&self, user_id: u32, friend_id: u32) -> Result<Option<u32>, Fault> {
        self.0.read(user_id + friend_id)
    }

    #[cache(evict, key = (user_id, friend_id), key = (friend_id, user_id))]
    async fn befriend(&self, user_id: u32, friend_id: u32) -> Result<u32, Fault> {
        self.0.write(user_id + friend_id, 1).await
    }
}

#[tokio::test]
async fn a_write_may_name_its_key_in_both_orders() {
    let friends = CachedFriends::builder(Friends(Table::default())).build().await.unwrap();
    let both = async || [friends.closeness(1, 2).await, friends.closeness(2, 1).await];
    assert_eq!(both().await, [Ok(None); 2]);
    friends.befriend(1, 2).await.unwrap();
    assert_eq!(both().await, [Ok(Some(1)); 2]);
}

#[cocache(name = "patch", value = u32)]
#[cache(evict, key = id)]
async fn update(id: u32, update: u32) -> u32 {
    id + update
}

#[tokio::test]
async fn a_variable_may_be_named_like_its_function() {
    assert_eq!(CachedUpdate::builder().build().await.unwrap().update(1, 2).await, 3);
}

struct Orders(Table);

#[cocache(name = "order", value = u32)]
impl Orders {
    #[cache(get, key = ("id", id))]
    async fn find(&self, id: u32) -> Result<Option<u32>, Fault> {
        self.0.read(id)
    }

    #[cache(get, key = ("code", code))]
    async fn by_code(&self, code: u32) -> Result<Option<u32>, Fault> {
        self.0.read(code)
    }

    #[cache(put, key = ("id", order.id), leaves(by_code))]
    async fn insert(&self, order: &mut Order) -> Result<u32, Fault> {
        order.id = 7;
        self.0.write(order.id, 7).await
    }

    #[cache(evict, key = ("id", result), leaves(by_code), rolled_back = *error == Fault::Conflict)]
    async fn create(&self) -> Result<u32, Fault> {
        self.0.write(7, 70).await
    }

    #[cache(put, key = ("code", new), key = ("code", old), leaves(find))]
    async fn recode(&self, old: u32, new: u32) -> Result<u32, Fault> {
        self.0.state().rows.remove(&old);
        self.0.write(new, new).await
    }
}

async fn orders() -> (CachedOrders, CachedOrders, Table) {
    let (table, (backend, clock)) = (Table::default(), backend());
    let build =
        || CachedOrders::builder(Orders(table.clone())).backend(&backend).clock(clock).build();
    (build().await.unwrap(), build().await.unwrap(), table)
}

#[tokio::test]
async fn a_write_has_its_arguments_in_the_order_of_the_read() {
    let table = Table::default();
    table.state().rows.insert(12, 9);
    let levels = CachedLevels::builder(Levels(table.clone())).build().await.unwrap();
    assert_eq!([levels.level(1, 2, "a").await, levels.level(1, 2, "b").await], [Ok(Some(9)); 2]);
    assert_eq!(table.state().reads, 1);
    levels.revoke(2, 1).await.unwrap();
    assert_eq!(levels.level(1, 2, "c").await, Ok(Some(0)));
}

#[tokio::test(start_paused = true)]
async fn an_id_that_the_insert_sets_is_evicted() {
    let (writer, peer, _) = orders().await;
    assert_eq!(peer.find(7).await, Ok(None));
    writer.insert(&mut Order { id: 0 }).await.unwrap();
    assert_eq!([peer.find(7).await, peer.find(0).await], [Ok(Some(7)), Ok(None)]);
}

#[tokio::test(start_paused = true)]
async fn a_put_stores_under_its_first_key_only() {
    let (writer, peer, table) = orders().await;
    writer.recode(1, 2).await.unwrap();
    assert_eq!((peer.by_code(2).await, table.state().reads), (Ok(Some(2)), 0));
    assert_eq!(peer.by_code(1).await, Ok(None));
}

#[tokio::test(start_paused = true)]
async fn a_key_from_a_result_that_never_came_is_cleared_with_its_family() {
    for fault in [Fault::LostReply, Fault::Hang] {
        let (writer, peer, table) = orders().await;
        assert_eq!([peer.find(7).await, peer.by_code(1).await], [Ok(None); 2]);
        table.state().fault = Some(fault);
        let created = timeout(Duration::from_secs(1), writer.create()).await;
        assert!(!matches!(created, Ok(Ok(_))));

        sleep(Duration::from_millis(1)).await;
        assert_eq!([peer.find(7).await, peer.by_code(1).await], [Ok(Some(70)), Ok(None)]);
        assert_eq!(table.state().reads, 3, "the other family stays");
    }
}

#[tokio::test(start_paused = true)]
async fn failing_writes_share_their_clears_and_a_rollback_needs_none() {
    for (fault, most) in [(Fault::Conflict, 0), (Fault::LostReply, 6)] {
        let (writer, peer, table) = orders().await;
        for _ in 0..200 {
            table.state().fault = Some(fault);
            writer.create().await.unwrap_err();
            sleep(Duration::from_millis(100)).await;
        }
        let clears = peer.cache().stats().resets - 1;
        assert!((most.min(2)..=most).contains(&clears), "{clears} clears in 20 s of {fault:?}");
    }
}

#[tokio::test]
async fn the_copy_that_a_put_leaves_has_the_tags_of_its_key() {
    let (table, tags) = (Table::default(), Tags::new(&MemoryBackend::new()).await.unwrap());
    let builder = CachedOrders::builder(Orders(table.clone())).tags(&tags);
    let orders = builder.key_tags(|_| [Tag::new("shop", 1)]).build().await.unwrap();
    orders.insert(&mut Order { id: 7 }).await.unwrap();
    assert_eq!((orders.find(7).await, table.state().reads), (Ok(Some(7)), 0));

    table.state().rows.clear();
    tags.evict([Tag::new("shop", 1)]).await.unwrap();
    assert_eq!(orders.find(7).await, Ok(None));
}

#[cocache(name = "project", value = u32)]
#[cache(get, tag = ("project", tenant, id))]
async fn find_project(tenant: u32, id: u32) -> Option<u32> {
    Some(tenant + id)
}

#[cocache(name = "archive", value = u32)]
#[cache(evict, tag = ("project", id))]
async fn archive(id: u32) -> u32 {
    id
}

#[tokio::test]
async fn build_refuses_tags_that_never_match_and_a_filter_over_several_families() {
    let tags = Tags::new(&MemoryBackend::new()).await.unwrap();
    CachedFindProject::builder().tags(&tags).build().await.unwrap();
    let error = CachedArchive::builder().tags(&tags).build().await.unwrap_err();
    assert!(error.to_string().contains("has 1 part(s) here and 2 in another"), "{error}");

    let filter = renamed::BloomKeyFilter::new(10, 0.1).unwrap();
    let builder = CachedOrders::builder(Orders(Table::default())).key_filter(filter);
    let listed = builder.key_listing(|| async { std::io::Result::Ok([("id", 7)]) });
    assert_eq!(listed.build().await.unwrap_err().kind(), ErrorKind::Config);
}
