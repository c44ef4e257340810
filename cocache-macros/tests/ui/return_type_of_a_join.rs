#[renamed::cocache(name = "user", value = String)]
trait Repo {
    #[cache(get)]
    async fn find(&self, id: u64) -> Option<String>;

    #[cache(join(a = self.find(id), self.find(1)))]
    async fn both(&self, id: u64) -> Option<(String, String)>;
}

fn main() {}
