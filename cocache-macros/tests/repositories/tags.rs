//! Reads that declare tags, and writes that evict them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use renamed::{MemoryBackend, Tags, cocache};

#[derive(Clone, Debug, PartialEq)]
struct User {
    id: u64,
    email: String,
    team: u32,
}

#[cocache(name = "user", value = User, schema_version = 2)]
trait Users {
    #[cache(get, tag = ("team", result.team))]
    async fn find(&self, id: u64) -> Option<User>;

    #[cache(get_many(id in ids), tag = ("team", result.team))]
    async fn find_many(&self, ids: &[u64]) -> HashMap<u64, User>;

    #[cache(get, key = ("email", email), tag = ("user", result.id))]
    async fn by_email(&self, email: &str) -> Option<User>;

    #[cache(evict, key = user.id, key = ("email", user.email), tag = ("user", user.id), tag = ("members", user.team))]
    async fn save(&self, user: &User);

    /// Returns the ids of those who were in one of the teams.
    #[cache(evict(team in teams), tag = ("team", team), tag = ("user", id) for id in result)]
    async fn dissolve(&self, teams: Vec<u32>) -> Vec<u64>;
}

#[cocache(name = "members", value = Vec<User>)]
trait Teams {
    #[cache(get, tag = ("members", team), tag = ("user", user.id) for user in result)]
    async fn members(&self, team: u32) -> Result<Vec<User>, ()>;
}

#[derive(Clone, Default)]
struct Table(Arc<Mutex<BTreeMap<u64, User>>>);

impl Table {
    fn select(&self, condition: impl Fn(&User) -> bool) -> Vec<User> {
        self.0.lock().unwrap().values().filter(|user| condition(user)).cloned().collect()
    }
}

impl Users for Table {
    async fn find(&self, id: u64) -> Option<User> {
        self.select(|user| user.id == id).pop()
    }

    async fn find_many(&self, ids: &[u64]) -> HashMap<u64, User> {
        self.select(|user| ids.contains(&user.id)).into_iter().map(|user| (user.id, user)).collect()
    }

    async fn by_email(&self, email: &str) -> Option<User> {
        self.select(|user| user.email == email).pop()
    }

    async fn save(&self, user: &User) {
        self.0.lock().unwrap().insert(user.id, user.clone());
    }

    async fn dissolve(&self, teams: Vec<u32>) -> Vec<u64> {
        let ids: Vec<_> =
            self.select(|user| teams.contains(&user.team)).iter().map(|user| user.id).collect();
        self.0.lock().unwrap().retain(|id, _| !ids.contains(id));
        ids
    }
}

impl Teams for Table {
    async fn members(&self, team: u32) -> Result<Vec<User>, ()> {
        Ok(self.select(|user| user.team == team))
    }
}

/// Every read, as text.
async fn everything(users: &impl Users, teams: &impl Teams) -> String {
    let by_id = (
        users.find(1).await,
        users.find_many(&[1, 2]).await.into_iter().collect::<BTreeMap<_, _>>(),
    );
    let by_email =
        [users.by_email("a").await, users.by_email("b").await, users.by_email("c").await];
    format!("{by_id:?} {by_email:?} {:?}", [teams.members(1).await, teams.members(2).await])
}

#[tokio::test]
async fn every_read_follows_every_write_and_is_cached_in_between() {
    let (table, tags) = (Table::default(), Tags::new(&MemoryBackend::new()).await.unwrap());
    let users = CachedUsers::builder(table.clone()).backend(&MemoryBackend::new()).tags(&tags);
    let teams = CachedTeams::builder(table.clone()).backend(&MemoryBackend::new()).tags(&tags);
    let (users, teams) = (users.build().await.unwrap(), teams.build().await.unwrap());
    let loads = || users.cache().stats().source_loads + teams.cache().stats().source_loads;
    let check = async || {
        let mut before = 0;
        for _ in 0..3 {
            before = loads();
            assert_eq!(everything(&users, &teams).await, everything(&table, &table).await);
        }
        assert_eq!(loads(), before);
    };

    check().await;
    for (id, email, team) in [(1, "a", 1), (2, "b", 1), (1, "c", 1), (1, "c", 2), (2, "a", 2)] {
        users.save(&User { id, email: email.to_owned(), team }).await;
        check().await;
    }
    assert_eq!(users.dissolve(vec![1, 2]).await, [1, 2]);
    check().await;
}

#[tokio::test]
async fn a_repository_with_tags_does_not_build_without_them() {
    let error = CachedTeams::builder(Table::default()).build().await.unwrap_err();
    assert!(error.to_string().contains("a method with a `tag` needs `tags`"), "{error}");
}
