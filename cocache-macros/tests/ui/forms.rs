struct Repo;

#[renamed::cocache(name = "user", value = String)]
struct NotAForm;

#[renamed::cocache(name = "user", value = String)]
impl Default for Repo {
    fn default() -> Self { Self }
}

#[renamed::cocache(name = "user", value = String)]
async fn without_a_role(_id: u64) -> Option<String> { None }

#[renamed::cocache(name = "user", value = String)]
impl Repo {
    #[cache(evict)]
    async fn save(&self, _id: u64) {}

    async fn save_twice(&self) {
        self.save(1).await;
    }

    fn inner(&self) {}
}

#[renamed::cocache(name = "user", value = String)]
mod functions {
    #[cache(evict)]
    async fn save(_id: u64) {}

    async fn save_twice() {
        save(1).await;
    }
}

#[derive(renamed::CacheKey)]
struct Price {
    currency: String,
    amount: f64,
}

#[derive(renamed::CacheKey)]
union Either {
    number: u64,
}

fn main() {}
