use renamed::{TagKind, TenantTagKind, cocache};

const PRODUCT: TagKind<u64> = TagKind::new("product");
const TICKET: TenantTagKind<String, u64> = TenantTagKind::new("ticket");

#[cocache(name = "page", value = u64)]
trait AnotherType {
    #[cache(get, tag = (PRODUCT, slug))]
    async fn find(&self, slug: &str) -> Option<u64>;
}

#[cocache(name = "page", value = u64)]
trait NoTenant {
    #[cache(get, tag = (TICKET, id))]
    async fn find(&self, id: u64) -> Option<u64>;
}

#[cocache(name = "page", value = u64, tenant = org)]
trait TenantOfAnotherType {
    #[cache(get)]
    async fn find(&self, org: u64, id: u64) -> Option<u64>;

    #[cache(clear)]
    async fn purge(&self, org: &str);
}

fn main() {}
