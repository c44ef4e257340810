use renamed::cocache;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Scoped(u64, String);
pub struct Id(u64);
pub struct Name(str);

#[cocache(name = "row", value = String)]
trait Rows {
    #[cache(get, key = id.0)]
    async fn find(&self, id: &Scoped) -> Option<String>;

    #[cache(get_many(id in ids), key = id.0)]
    async fn find_many(&self, ids: &[Scoped]) -> std::collections::HashMap<Scoped, String>;
}

pub struct Pair(u64, u64);

#[cocache(name = "row", value = String)]
trait Pointers {
    #[cache(get, key = id.0)]
    async fn find(&self, id: &mut Pair) -> Option<String>;
}

// Each of these has one field, so they are accepted.
#[cocache(name = "row", value = String)]
trait Newtypes {
    #[cache(get, key = (id.0, shared.0, name.0.trim()))]
    async fn find(&self, id: Id, shared: std::sync::Arc<Id>, name: &Name) -> Option<String>;
}

fn main() {}
