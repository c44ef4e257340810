//! Where a repository finds its tenant. The tests of cocache-redis try hostile names.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
};

use renamed::{JoinValue, MemoryBackend, Tag, TagKind, Tags, TenantTagKind, cocache};

const PRODUCT: TagKind<u32> = TagKind::new("product");
const LINE: TenantTagKind<u32, (u32, String)> = TenantTagKind::new("line");

struct Order {
    org: u32,
    id: u32,
}

#[cocache(name = "order", value = u32, tenant = org)]
trait Orders {
    #[cache(get, tag = (PRODUCT, id), tag = (LINE, id, "first"))]
    async fn find(&self, id: u32, org: u32) -> io::Result<Option<u32>>;

    #[cache(get, key = ("code", code))]
    async fn by_code(&self, org: u32, code: &str) -> io::Result<Option<u32>>;

    #[cache(join(order = self.find(id, org), self.by_code(org, "x")))]
    async fn pair(&self, org: u32, id: u32) -> io::Result<Option<JoinValue<u32, u32>>>;

    #[cache(put, tenant = order.org, key = order.id, leaves(by_code))]
    async fn save(&self, order: &Order) -> io::Result<u32>;

    #[cache(evict, key = result, leaves(by_code))]
    async fn insert(&self, org: u32) -> io::Result<u32>;

    fn loads(&self) -> u32;
}

/// Each load gives the next number, plus a thousand times its tenant.
#[derive(Clone, Default)]
struct Table(Arc<AtomicU32>);

impl Orders for Table {
    async fn find(&self, _: u32, org: u32) -> io::Result<Option<u32>> {
        Ok(Some(org * 1000 + self.0.fetch_add(1, SeqCst)))
    }

    async fn by_code(&self, org: u32, _: &str) -> io::Result<Option<u32>> {
        self.find(0, org).await
    }

    async fn save(&self, _: &Order) -> io::Result<u32> {
        Ok(5)
    }

    async fn insert(&self, _: u32) -> io::Result<u32> {
        Err(io::Error::other("it may have committed"))
    }

    fn loads(&self) -> u32 {
        self.0.load(SeqCst)
    }
}

async fn orders() -> (CachedOrders<Table>, Tags) {
    let tags = Tags::new(&MemoryBackend::new()).await.unwrap();
    let builder = CachedOrders::builder(Table::default()).backend(&MemoryBackend::new());
    (builder.tags(&tags).build().await.unwrap(), tags)
}

async fn both(orders: &impl Orders) -> [u32; 2] {
    [orders.find(7, 1).await.unwrap().unwrap(), orders.find(7, 2).await.unwrap().unwrap()]
}

#[tokio::test]
async fn the_tenant_comes_first_in_the_keys_of_reads_families_joins_and_writes() {
    let (orders, _) = orders().await;
    for org in [1, 2, 1, 2] {
        orders.pair(org, 7).await.unwrap();
    }
    assert_eq!(orders.loads(), 4);
    let (row, by_code) =
        (orders.cache().get(&(2, 7)).await, orders.cache().get(&(2, "code", "x")).await);
    assert_eq!([row.unwrap(), by_code.unwrap()], [Some(2002.into()), Some(2003.into())]);
    orders.save(&Order { org: 1, id: 7 }).await.unwrap();
    let [saved, other] = both(&orders).await;
    assert!(saved != 1000 && other == 2002, "{saved}, {other}");
}

#[tokio::test]
async fn an_insert_in_doubt_clears_its_own_tenant_only() {
    let (orders, _) = orders().await;
    both(&orders).await;
    orders.insert(1).await.unwrap_err();
    assert_eq!(both(&orders).await, [1002, 2001]);
}

#[tokio::test]
async fn a_kind_of_tag_belongs_to_all_or_to_each_tenant_as_it_is_declared() {
    let (orders, tags) = orders().await;
    assert_eq!(both(&orders).await, [1000, 2001]);
    tags.evict([LINE.of(&2, &(7, "first"))]).await.unwrap();
    assert_eq!(both(&orders).await, [1000, 2002]);
    tags.evict([PRODUCT.of(&7)]).await.unwrap();
    assert_eq!(both(&orders).await, [1003, 2004]);
}

struct Scoped {
    org: String,
    table: Table,
}

#[cocache(name = "scoped", value = u32, tenant = self.org)]
impl Scoped {
    #[cache(get, detached)]
    async fn total(&self) -> io::Result<Option<u32>> {
        self.table.find(0, self.org.parse().unwrap()).await
    }

    #[cache(clear)]
    async fn purge(&self) -> io::Result<u32> {
        self.table.save(&Order { org: 0, id: 0 }).await
    }
}

#[cocache(name = "by_method", value = u32, tenant = self.org())]
trait ByMethod {
    fn org(&self) -> &str;

    #[cache(get)]
    async fn find(&self, id: u32) -> io::Result<Option<u32>>;
}

impl ByMethod for Scoped {
    fn org(&self) -> &str {
        &self.org
    }

    async fn find(&self, _: u32) -> io::Result<Option<u32>> {
        self.total().await
    }
}

#[tokio::test]
async fn wrappers_with_their_tenant_in_self_share_one_cache_and_no_entry() {
    let (table, backend) = (Table::default(), MemoryBackend::new());
    let scoped = |org: &str| Scoped { org: org.into(), table: table.clone() };
    let one = CachedScoped::builder(scoped("1")).backend(&backend).build().await.unwrap();
    let other = one.for_tenant(scoped("2"));
    let totals = async || [one.total().await.unwrap(), other.total().await.unwrap()];
    assert_eq!([totals().await, totals().await], [[Some(1000), Some(2001)]; 2]);
    other.purge().await.unwrap();
    assert_eq!(totals().await, [Some(1000), Some(2002)]);

    let one = CachedByMethod::builder(scoped("1")).build().await.unwrap();
    let found = [one.find(7).await, one.for_tenant(scoped("2")).find(7).await, one.find(7).await];
    assert_eq!(found.map(Result::unwrap), [Some(1003), Some(2004), Some(1003)]);
}

#[test]
fn a_tenants_tag_has_the_text_of_a_plain_one_with_the_tenant_first() {
    const QUEUE: TenantTagKind<String, ()> = TenantTagKind::new("queue");
    assert_eq!(LINE.of(&2, &(7, "a:b")), Tag::new("line", (2, 7, "a:b")));
    assert_eq!(QUEUE.of("a:b", &()), Tag::new("queue", "a:b"));
}

fn org_of(user: u32) -> u32 {
    user / 100
}

#[cocache(name = "inbox", value = u32, tenant = org_of(user))]
impl Table {
    #[cache(get, key = user)]
    async fn inbox(&self, user: u32) -> io::Result<Option<u32>> {
        self.find(0, user).await
    }
}

#[tokio::test]
async fn an_argument_from_which_the_tenant_is_worked_out_stays_in_the_key() {
    let inboxes = CachedTable::builder(Table::default()).build().await.unwrap();
    let found = [inboxes.inbox(1).await, inboxes.inbox(2).await];
    assert_eq!(found.map(Result::unwrap), [Some(1000), Some(2001)]);
}

struct OrgConnection {
    org: u32,
    is_in_transaction: bool,
}

#[cocache(name = "balance", value = u32, tenant = conn.org, in_transaction = |conn: &mut OrgConnection| conn.is_in_transaction)]
trait Balances {
    #[cache(get, skip(conn))]
    async fn balance(&self, conn: &mut OrgConnection, id: u32) -> io::Result<Option<u32>>;
}

impl Balances for Table {
    async fn balance(&self, conn: &mut OrgConnection, id: u32) -> io::Result<Option<u32>> {
        self.find(id, conn.org).await
    }
}

#[tokio::test]
async fn a_connection_that_gives_the_tenant_can_still_be_in_a_transaction() {
    let balances = CachedBalances::builder(Table::default()).build().await.unwrap();
    let read = async |is_in_transaction| {
        balances.balance(&mut OrgConnection { org: 1, is_in_transaction }, 7).await.unwrap()
    };
    assert_eq!(
        [read(true).await, read(false).await, read(false).await],
        [1000, 1001, 1001].map(Some)
    );
}
