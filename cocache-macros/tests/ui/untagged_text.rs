#[renamed::cocache(name = "user", value = String)]
trait Repo {
    #[cache(get)]
    async fn find(&self, login: &str) -> Option<String>;

    #[cache(get, key = ("email", email))]
    async fn by_email(&self, email: &str) -> Option<String>;
}

fn main() {}
