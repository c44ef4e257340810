#[renamed::cocache(name = "user", value = String)]
trait Repo {
    #[cache(get)]
    async fn find(&self, id: u64) -> Vec<String>;
}

fn main() {}
