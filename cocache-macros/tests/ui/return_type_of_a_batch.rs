#[renamed::cocache(name = "user", value = String)]
trait Repo {
    #[cache(get_many(id in ids))]
    async fn find_many(&self, ids: &[u64]) -> Result<Vec<String>, ()>;
}

fn main() {}
