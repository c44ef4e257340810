use renamed::cocache;

struct User {
    org: String,
    id: u64,
}

#[cocache(name = "user", value = u64, tenant = org)]
trait Users {
    #[cache(get)]
    async fn lacks_it(&self, id: u64) -> Option<u64>;

    #[cache(evict, key = user.id)]
    async fn does_not_say_where(&self, user: &User);

    #[cache(clear)]
    async fn clears_all(&self);

    #[cache(get, key = (org, id))]
    async fn repeats_it(&self, org: &str, id: u64) -> Option<u64>;

    #[cache(get, tenant = org.to_lowercase())]
    async fn spells_it_otherwise(&self, org: &str, id: u64) -> Option<u64>;

    #[cache(get, tag = ("partner", org) for org in partners)]
    async fn hides_it(&self, org: &str, partners: &[String]) -> Option<u64>;
}

#[cocache(name = "user", value = u64, tenant = normalize(org))]
trait WorkedOut {
    #[cache(get)]
    async fn find(&self, org: &str, id: u64) -> Option<u64>;
}

#[cocache(name = "user", value = u64)]
trait WithoutTenants {
    #[cache(evict, tenant = user.org, key = user.id)]
    async fn save(&self, user: &User);
}

fn main() {}
