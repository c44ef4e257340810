#[renamed::cocache(name = "user", value = String)]
trait Repo {
    #[cache(get)]
    async fn find(&self, id: u64) -> Option<String>;

    #[cache(evict, key = name)]
    async fn rename(&self, id: u64, name: &str);
}

fn main() {}
