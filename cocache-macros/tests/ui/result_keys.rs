#[renamed::cocache(name = "user", value = String)]
trait Repo {
    #[cache(get, key = result)]
    async fn m0(&self, id: u64) -> Option<String>;

    #[cache(put, key = result)]
    async fn m1(&self, id: u64) -> Option<String>;
}

fn main() {}
