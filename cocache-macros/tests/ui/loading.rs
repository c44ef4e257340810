use renamed::cocache;

#[cocache(name = "a", value = u64, refresh_ahead = "1m")]
trait Borrowing {
    #[cache(get)]
    async fn find(&self, id: u64) -> Option<u64>;
}

#[cocache(name = "b", value = u64)]
trait Misplaced {
    #[cache(evict, detached)]
    async fn delete(&self, id: u64);

    #[cache(get, unless = id == 0)]
    async fn find(&self, id: u64) -> Option<u64>;
}

#[cocache(name = "c", value = u64)]
trait Unshareable {
    #[cache(get, shared)]
    async fn find(&self, id: u64) -> std::io::Result<u64>;
}

struct Context;

#[cocache(name = "d", value = u64)]
trait Unowned {
    #[cache(get, ignore(context), detached)]
    async fn find(&self, context: Context, id: u64) -> Option<u64>;
}

fn main() {}
