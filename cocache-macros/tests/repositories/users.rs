//! A repository with every kind of method, over a table that logs its calls.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use renamed::{MemoryBackend, cocache};

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub tenant: String,
    pub id: u64,
    pub name: String,
}

pub fn user(id: u64, name: &str) -> User {
    User { tenant: "acme".to_owned(), id, name: name.to_owned() }
}

/// Neither `Clone` nor convertible from anything.
#[derive(Debug, PartialEq)]
pub struct DbError;

pub type DbResult<T> = Result<T, DbError>;

#[cocache(name = "user", value = User, ttl = "1h", ttl_amplitude = "0s", missing_ttl = "60s", local(max_size = 500))]
pub trait UserRepo {
    /// A doc comment.
    #[cache(get, key = ("id", tenant, id))]
    async fn find(&self, tenant: &str, id: u64) -> DbResult<Option<User>>;

    #[cache(get, key = ("id", tenant, id))]
    async fn require(&self, tenant: String, id: u64) -> DbResult<Arc<User>>;

    #[cache(get, key = ("name", name))]
    async fn by_name(&self, name: &str) -> Option<User>;

    #[cache(get_many(id in ids), key = ("id", tenant, id))]
    async fn find_many(&self, tenant: &str, ids: &[u64]) -> DbResult<HashMap<u64, User>>;

    #[cache(evict, key = ("id", &user.tenant, user.id), key = ("name", user.name))]
    async fn save(&self, user: &User) -> DbResult<()>;

    #[cache(evict, key = ("id", tenant, result), key = ("name", name))]
    async fn insert(&self, tenant: String, name: &str) -> DbResult<u64>;

    #[cache(evict(id in ids), key = ("id", "acme", id), leaves(by_name))]
    async fn delete(&self, ids: Vec<u64>);

    #[cache(evict(gone in result), key = ("id", gone.tenant, gone.id), key = ("name", gone.name))]
    async fn delete_all(&self) -> DbResult<Vec<User>>;

    #[cache(put, key = ("id", tenant, id), leaves(by_name))]
    async fn rename(&self, tenant: &str, id: u64, name: &str) -> DbResult<Option<User>>;

    async fn count(&self) -> usize;

    #[cache(compose)]
    async fn save_all(&self, users: &[User]) -> DbResult<()> {
        for user in users {
            self.save(user).await?;
        }
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct Table(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub rows: BTreeMap<u64, User>,
    pub failing: bool,
    calls: Vec<String>,
}

impl Table {
    pub fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// The calls since this was last asked.
    pub fn calls(&self) -> Vec<String> {
        std::mem::take(&mut self.state().calls)
    }

    async fn call<T>(
        &self,
        call: String,
        work: impl FnOnce(&mut BTreeMap<u64, User>) -> T,
    ) -> DbResult<T> {
        tokio::task::yield_now().await;
        let mut state = self.state();
        state.calls.push(call);
        if state.failing { Err(DbError) } else { Ok(work(&mut state.rows)) }
    }
}

impl UserRepo for Table {
    async fn find(&self, _: &str, id: u64) -> DbResult<Option<User>> {
        self.call(format!("find {id}"), |rows| rows.get(&id).cloned()).await
    }

    async fn require(&self, tenant: String, id: u64) -> DbResult<Arc<User>> {
        self.find(&tenant, id).await?.map(Arc::new).ok_or(DbError)
    }

    async fn by_name(&self, name: &str) -> Option<User> {
        self.call(format!("by_name {name}"), |rows| {
            rows.values().find(|user| user.name == name).cloned()
        })
        .await
        .unwrap()
    }

    async fn find_many(&self, _: &str, ids: &[u64]) -> DbResult<HashMap<u64, User>> {
        self.call(format!("find_many {ids:?}"), |rows| {
            ids.iter().filter_map(|id| Some((*id, rows.get(id)?.clone()))).collect()
        })
        .await
    }

    async fn save(&self, user: &User) -> DbResult<()> {
        self.call("save".to_owned(), |rows| drop(rows.insert(user.id, user.clone()))).await
    }

    async fn insert(&self, _: String, name: &str) -> DbResult<u64> {
        let id = self.count().await as u64 + 1;
        self.save(&user(id, name)).await.map(|()| id)
    }

    async fn delete(&self, ids: Vec<u64>) {
        self.state().rows.retain(|id, _| !ids.contains(id));
    }

    async fn delete_all(&self) -> DbResult<Vec<User>> {
        Ok(std::mem::take(&mut self.state().rows).into_values().collect())
    }

    async fn rename(&self, _: &str, id: u64, name: &str) -> DbResult<Option<User>> {
        self.call("rename".to_owned(), |rows| {
            rows.get_mut(&id).map(|row| *row = user(id, name)).map(|()| user(id, name))
        })
        .await
    }

    async fn count(&self) -> usize {
        self.state().rows.len()
    }
}

/// Two instances over one table, in which Ada is 1 and Bob is 2.
pub async fn instances() -> (CachedUserRepo<Table>, CachedUserRepo<Table>, Table) {
    let (table, backend) = (Table::default(), MemoryBackend::new());
    table.state().rows = [(1, user(1, "Ada")), (2, user(2, "Bob"))].into();
    let build = || CachedUserRepo::builder(table.clone()).backend(&backend).build();
    (build().await.unwrap(), build().await.unwrap(), table)
}
