#[renamed::cocache(name = "user", value = String)]
trait Repo {
    #[cache(get)]
    async fn find(&self, price: f64) -> Option<String>;
}

fn main() {}
