#[renamed::cocache(name = "user", value = String)]
trait Repo {
    #[cache(get)]
    async fn find(&self, id: u64) -> Option<String>;

    #[cache(evict)]
    async fn rename(&self, id: u64, name: &str);

    #[cache(evict, key = ("email", email))]
    async fn forget(&self, email: &str);

    #[cache(get, key = ("a:b", id))]
    async fn other(&self, id: u64) -> Option<String>;
}

fn main() {}
