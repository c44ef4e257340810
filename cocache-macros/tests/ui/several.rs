#[renamed::cocache(name = "user", value = String)]
trait Methods {
    #[cache(evict, value = u64)]
    async fn save(&self, id: u64);

    #[cache(get, by = result.len())]
    async fn find(&self, id: u64) -> Option<String>;

    #[cache(get_many(id in ids), by = id)]
    async fn find_many(&self, ids: &[u64]) -> Vec<String>;

    #[cache(get, key = "by name", value = u64)]
    async fn count(&self) -> Option<u64>;
}

#[renamed::cocache(name = "user", value = String, key_prefix = "user/")]
trait Together {
    #[cache(get, value = u64)]
    async fn count(&self) -> Option<u64>;

    #[cache(clear = "list")]
    async fn truncate(&self);

    #[cache(evict, key = ("count", team))]
    async fn add(&self, team: u32);

    fn close(&self);
}

#[renamed::cocache(name = "user", value = String)]
trait Types {
    #[cache(get, key = "count")]
    async fn count(&self) -> Option<u64>;
}

fn main() {}
