#[async_trait::async_trait]
#[renamed::cocache(name = "user", value = String)]
trait Repo {
    #[cache(get)]
    async fn find(&self, id: u64) -> Option<String>;
}

#[renamed::cocache(name = "user", value = String)]
#[async_trait::async_trait(?Send)]
trait Local {
    #[cache(get)]
    async fn find(&self, id: u64) -> Option<String>;
}

fn main() {}
