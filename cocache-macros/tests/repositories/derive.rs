//! `#[derive(CacheKey)]`.

use renamed::{CacheKey, cocache};

fn text(key: &impl CacheKey) -> String {
    let mut text = String::new();
    key.write_key(&mut text);
    text
}

#[derive(CacheKey)]
struct UserId(u64);

#[derive(CacheKey)]
struct Email(String);

#[derive(CacheKey)]
struct Page<'a, T> {
    search: &'a str,
    after: Option<T>,
}

#[derive(CacheKey)]
struct Everything;

#[derive(CacheKey)]
enum Owner {
    Nobody,
    User(UserId),
    Team { org: String, number: u8 },
}

#[test]
fn a_derived_key_has_the_text_of_its_field_or_of_the_tuple_of_them() {
    assert_eq!([text(&UserId(7)), text(&Email("a:b".into())), text(&Everything)], ["7", "a:b", ""]);
    let page = Page { search: r"a:\", after: Some(UserId(7)) };
    assert_eq!([text(&page), text(&(r"a:\", Some(7)))], [r"a\:\\:+7"; 2]);
    let owners =
        [Owner::Nobody, Owner::User(UserId(7)), Owner::Team { org: "a:b".into(), number: 1 }];
    assert_eq!(owners.each_ref().map(text), ["Nobody", "User:7", r"Team:a\:b:1"]);
}

#[cocache(name = "name", value = u64)]
trait Names {
    #[cache(get)]
    async fn by_id(&self, id: &UserId) -> Option<u64> {
        Some(id.0)
    }

    #[cache(get, key = ("email", email))]
    async fn by_email(&self, email: &Email) -> Option<u64> {
        Some(email.0.len() as u64)
    }
}

impl Names for () {}

#[tokio::test]
async fn a_newtype_of_a_number_needs_no_family_and_keeps_the_numbers_entries() {
    let names = CachedNames::builder(()).build().await.unwrap();
    names.cache().set(&7, 70).await.unwrap();
    assert_eq!(
        (names.by_id(&UserId(7)).await, names.by_email(&Email("7".into())).await),
        (Some(70), Some(1))
    );
}
