#[renamed::cocache(name = "user", value = String)]
trait Repo {
    #[cache(get)]
    async fn find(&self, id: u64) -> Option<String>;

    #[cache(get)]
    async fn find_by_team(&self, team: u64) -> Option<String>;
}

fn main() {}
