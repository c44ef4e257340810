#[renamed::cocache(name = "user", value = String)]
trait Repo {
    #[cache(evict)]
    async fn touch(&self, id: u64);

    async fn touch_first(&self) {
        self.touch(1).await;
    }
}

fn main() {}
