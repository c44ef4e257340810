use renamed::cocache;

struct Accounts;

#[cocache(name = "account", value = u32)]
impl Accounts {
    #[cache(evict)]
    async fn freeze(&self, _id: u64) {}

    #[cache(evict, key = id)]
    async fn close(&self, id: u64, partner: u64) {
        self.freeze(id.max(partner)).await;
    }

    #[cache(evict)]
    async fn by_its_type(&self, id: u64) {
        Accounts::freeze(self, id + 1).await;
    }
}

#[cocache(name = "order", value = u32)]
mod orders {
    #[cache(evict)]
    pub async fn cancel(_id: u64) {}

    #[cache(evict)]
    pub async fn replace(id: u64) {
        cancel(id - 1).await;
    }
}

fn main() {}
