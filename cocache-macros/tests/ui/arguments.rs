struct Transaction;

#[renamed::cocache(name = "user", value = String)]
trait Mistakes {
    #[cache(get, skip(db))]
    async fn unknown(&self, tx: &mut Transaction, id: u64) -> Option<String>;

    #[cache(get, key = id, skip(tx))]
    async fn forgotten(&self, tx: &mut Transaction, tenant: &str, id: u64) -> Option<String>;

    #[cache(get, key = (tenant, id), skip(tenant))]
    async fn both(&self, tenant: &str, id: u64) -> Option<String>;

    #[cache(get, skip(tx), in_transaction)]
    async fn read(&self, tx: &mut Transaction, id: u64) -> Option<String>;

    #[cache(get, skip = tx)]
    async fn spelling(&self, tx: &mut Transaction, id: u64) -> Option<String>;
}

#[renamed::cocache(name = "user", value = String)]
trait NotSkipped {
    #[cache(get)]
    async fn find(&self, tx: &Transaction, id: u64) -> Option<String>;
}

#[renamed::cocache(name = "user", value = String)]
trait AnotherKey {
    #[cache(get, skip(db))]
    async fn find(&self, db: impl Send, id: u64) -> Option<String>;

    #[cache(evict, key = name)]
    async fn save(&self, db: impl Send, name: &str);
}

struct Users;

#[renamed::cocache(name = "user", value = String)]
impl Users {
    #[cache(get, key = id)]
    async fn find(&self, tenant: &str, id: u64) -> Option<String> {
        Some(format!("{tenant} {id}"))
    }
}

fn main() {}
