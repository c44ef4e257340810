use renamed::cocache;

pub struct Member;

#[cocache(name = "role", value = u8)]
trait Roles {
    #[cache(get)]
    async fn level(&self, user_id: u64, team_id: u64) -> Option<u8>;

    #[cache(evict)]
    async fn other_names(&self, group: u64, member: u64);

    #[cache(evict, key = (member.team_id, member.user_id))]
    async fn other_order(&self, member: &Member);

    #[cache(evict, key = (team.id, user.id))]
    async fn other_order_of_ids(&self, team: &Member, user: &Member);
}

#[cocache(name = "user", value = String)]
trait Users {
    #[cache(get)]
    async fn find(&self, id: u64) -> Option<String>;

    #[cache(get, key = ("email", email.to_lowercase()))]
    async fn by_email(&self, email: &str) -> Option<String>;

    #[cache(evict, key = id, key = ("email", email))]
    async fn other_spelling(&self, id: u64, email: &str);

    #[cache(evict)]
    async fn one_family_only(&self, id: u64);

    #[cache(evict, leaves(by_mail))]
    async fn leaves_no_read(&self, id: u64);
}

#[cocache(name = "project", value = String)]
trait Projects {
    #[cache(get, tag = ("project", tenant, id))]
    async fn find(&self, tenant: u64, id: u64) -> Option<String>;

    #[cache(evict, tag = ("projects", tenant, id))]
    async fn plural(&self, tenant: u64, id: u64);

    #[cache(evict, tag = ("project", id))]
    async fn fewer_parts(&self, id: u64);

    #[cache(evict, tag = ("project", id, tenant))]
    async fn other_order(&self, tenant: u64, id: u64);

    #[cache(evict, tag = ("board", id))]
    async fn other_kind(&self, id: u64);
}

#[cocache(name = "account", value = String)]
trait Accounts {
    #[cache(get, key = id)]
    async fn find(&self, id: u64) -> Option<String>;

    #[cache(get, key = number)]
    async fn by_number(&self, number: u64) -> Option<String>;

    #[cache(get, key = ("email", normalize(email)), value = String, tag = ("account", result.len()))]
    async fn by_email(&self, email: &str) -> Option<String>;

    #[cache(evict, key = id, key = ("email", email))]
    async fn other_spelling(&self, id: u64, email: &str);

    #[cache(evict, key = result, tag = ("account", result))]
    async fn leaves_the_email_missing(&self) -> u64;
}

#[cocache(name = "list", value = String)]
trait Lists {
    #[cache(get, key = ("seller", id), tag = ("seller", id))]
    async fn by_seller(&self, id: u64) -> Option<String>;

    #[cache(get, key = ("brand", id), tag = ("brand", id))]
    async fn by_brand(&self, id: u64) -> Option<String>;

    #[cache(evict, tag = ("seller", id))]
    async fn one_list_only(&self, id: u64);
}

fn main() {}
