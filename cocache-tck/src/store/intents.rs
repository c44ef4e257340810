use std::time::Duration;

use cocache_api::{Intent, IntentStore};

use super::{FIRST, SECOND, Stores};
use crate::harness::{HOUR, Store};

const MOMENT: Duration = Duration::from_millis(1);

pub(super) async fn an_intent_lapses_under_its_own_name_unless_it_is_renewed(s: &Stores) {
    let [dead, alive] = [FIRST, SECOND].map(|token| Intent::new(token, s.key("a b:")));
    for (intent, ttl) in [(&alive, MOMENT), (&alive, HOUR), (&dead, MOMENT)] {
        intents(&s.a).put_intent(&s.prefix, intent.clone(), ttl).await.expect("put_intent");
    }
    s.patience.until("the intent lapses", async || !lapsed(s, &s.prefix).await.is_empty()).await;
    assert_eq!(lapsed(s, &s.prefix).await, [dead]);
    assert_eq!(lapsed(s, &s.key).await, [], "another name has the intent");
}

pub(super) async fn a_lapsed_intent_stays_until_it_is_removed(s: &Stores) {
    let [first, second] = [FIRST, SECOND].map(|token| Intent::new(token, &*s.prefix));
    for intent in [&first, &second] {
        intents(&s.a).put_intent(&s.prefix, intent.clone(), MOMENT).await.expect("put_intent");
    }
    s.patience.until("both intents lapse", async || lapsed(s, &s.prefix).await.len() == 2).await;
    s.clear(&s.prefix).await;
    intents(&s.a).remove_intent(&s.prefix, first).await.expect("remove_intent");
    assert_eq!(lapsed(s, &s.prefix).await, [second]);
}

fn intents(store: &Store) -> &dyn IntentStore {
    store.intents().expect("the fixture claims `Intents`, so the store has to give its `intents()`")
}

async fn lapsed(s: &Stores, name: &str) -> Vec<Intent> {
    intents(&s.b).lapsed_intents(name).await.expect("lapsed_intents")
}
