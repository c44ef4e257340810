#[renamed::cocache(name = "user", value = String)]
trait Repo {
    #[cache(fetch)]
    async fn m0(&self, id: u64) -> Option<String>;

    #[cache(get, tll = "1h")]
    async fn m1(&self, id: u64) -> Option<String>;

    #[cache(get, key = id, key = id)]
    async fn m2(&self, id: u64) -> Option<String>;

    #[cache(get_many)]
    async fn m3(&self, id: u64) -> Option<String>;

    #[cache(get_many(id in keys))]
    async fn m4(&self, id: u64) -> Option<String>;

    #[cache(evict(ids))]
    async fn m5(&self, id: u64) -> Option<String>;

    #[cache(evict(n in id), key = 1)]
    async fn m6(&self, id: u64) -> Option<String>;

    #[cache(forward, key = id)]
    async fn m7(&self, id: u64) -> Option<String>;

    #[cache(compose)]
    async fn m8(&self, id: u64) -> Option<String>;

    #[cache(join(self.m0(id)))]
    async fn m9(&self, id: u64) -> Option<String>;

    #[cache(join(a = self.m0(id), self.m0(1)))]
    async fn m10(&self, id: u64) -> Option<String> { None }

    #[cache(evict)]
    #[cache(evict)]
    async fn find(&self, id: u64) -> Option<String>;
}

fn main() {}
