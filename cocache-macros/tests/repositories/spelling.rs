//! A column that ignores case returns its rows under other ids than were asked for.

use std::collections::HashMap;

use renamed::cocache;

#[cocache(name = "coupon", value = u8)]
trait Coupons {
    #[cache(get)]
    async fn find(&self, code: &str) -> Option<u8>;

    #[cache(get_many(code in codes))]
    async fn find_many(&self, codes: &[String]) -> HashMap<String, u8>;

    #[cache(get_many(code in codes), by = result.clone(), value = String)]
    async fn list(&self, codes: &[String]) -> Vec<String>;
}

struct Table;

impl Coupons for Table {
    async fn find(&self, code: &str) -> Option<u8> {
        code.eq_ignore_ascii_case("save10").then_some(10)
    }

    async fn find_many(&self, codes: &[String]) -> HashMap<String, u8> {
        let matches = codes.iter().filter(|code| code.eq_ignore_ascii_case("save10"));
        matches.map(|_| ("save10".to_owned(), 10)).collect()
    }

    async fn list(&self, codes: &[String]) -> Vec<String> {
        self.find_many(codes).await.into_keys().collect()
    }
}

#[tokio::test]
async fn the_cached_trait_answers_as_the_plain_one_does() {
    for codes in [&["SAVE10"][..], &["SAVE10", "save10"], &["SAVE10", "other"]] {
        let cached = CachedCoupons::builder(Table).build().await.unwrap();
        let codes: Vec<_> = codes.iter().map(|code| (*code).to_owned()).collect();
        for _ in 0..2 {
            assert_eq!(cached.find_many(&codes).await, Table.find_many(&codes).await);
            assert_eq!(cached.list(&codes).await, Table.list(&codes).await);
        }
        assert_eq!(cached.find("SAVE10").await, Some(10));
    }
}
