use renamed::cocache;

pub struct Context;
pub struct Request;
pub struct PgConnection;

#[cocache(name = "row", value = String)]
trait Rows {
    #[cache(get, key = id)]
    async fn forgotten(&self, tenant: &str, id: u64) -> Option<String>;

    #[cache(get, skip(db, context))]
    async fn skipped(&self, db: &(), context: &Context, id: u64) -> Option<String>;

    #[cache(get, skip(database))]
    async fn named_like_a_handle(&self, database: &str, id: u64) -> Option<String>;

    #[cache(get, key = request.id)]
    async fn in_part(&self, request: &Request) -> Option<String>;

    #[cache(get, key = request.0.id)]
    async fn in_part_of_a_field(&self, request: &Request) -> Option<String>;

    #[cache(get, key = path.trim()[..3])]
    async fn in_part_of_a_text(&self, path: &str) -> Option<String>;

    #[cache(get_many(request in requests), key = request.id())]
    async fn in_part_of_each(&self, requests: &[Request]) -> Option<String>;
}

#[cocache(name = "snapshot", value = String)]
#[cache(get, skip(conn))]
async fn maybe_in_a_transaction(_id: u64, conn: &mut PgConnection) -> Option<String> {
    let _ = conn;
    None
}

fn main() {}
