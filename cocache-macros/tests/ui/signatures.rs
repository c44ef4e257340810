#[renamed::cocache(name = "user", value = String)]
trait Repo {
    #[cache(get)]
    fn m0(&self, id: u64) -> Option<String>;

    #[cache(get)]
    async fn m1(&mut self, id: u64) -> Option<String>;

    #[cache(get)]
    async fn m2(id: u64) -> Option<String>;

    fn shared(self: std::sync::Arc<Self>);
}

#[renamed::cocache(name = "user", value = String)]
trait Generic<T> {
}

#[renamed::cocache(value = String)]
trait Borrowing<'a> {
}

fn main() {}
