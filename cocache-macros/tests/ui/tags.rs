use renamed::cocache;

#[cocache(name = "user", value = u64)]
trait Alone {
    #[cache(get, tag = id)]
    async fn no_kind(&self, id: u64) -> Option<u64>;

    #[cache(get, tag = ("user", id, result))]
    async fn both(&self, id: u64) -> Option<u64>;

    #[cache(put, tag = ("user", result))]
    async fn put(&self, id: u64) -> Option<u64>;
}

#[cocache(name = "user", value = u64)]
trait Together {
    #[cache(get)]
    async fn find(&self, id: u64) -> Option<u64>;

    #[cache(get_many(id in ids), tag = ("user", id))]
    async fn find_many(&self, ids: &[u64]) -> std::collections::HashMap<u64, u64>;

    #[cache(evict, tag = ("user", id))]
    async fn delete(&self, id: u64);

    #[cache(evict, tag = ("team", team), only_tags)]
    async fn rename_team(&self, team: u32);
}

fn main() {}
