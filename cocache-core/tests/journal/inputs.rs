//! A counter that is read inside another cache's load.

use cocache_core::{CoherentCache, Error, SharedCounter};

use crate::Fleet;

#[tokio::test(start_paused = true)]
async fn a_page_from_a_tenants_counter_is_not_cached_and_is_known_to_be_a_tenants() {
    let fleet = Fleet::new();
    let sums = CoherentCache::<u32, i64>::builder("sum").backend(&fleet.values).keyed_by_tenant();
    let views = SharedCounter::builder(&sums.clock(fleet.clock).build().await.unwrap());
    let views = views.start(&fleet.updates, fleet.table.clone()).await.unwrap();
    let pages = CoherentCache::<u32, (i64, String)>::builder("page").build().await.unwrap();
    let render = async || {
        Ok::<_, Error>(Some((
            views.get(&1).await?,
            cocache_core::__tenants_read().into_iter().collect(),
        )))
    };
    for total in 1..=2 {
        views.add(&1, 1).await.unwrap();
        assert_eq!(*pages.get_with(&1, render).await.unwrap().unwrap(), (total, "1".into()));
    }
    let count = async || views.add(&1, 1).await.map(|total| Some((total, String::new())));
    for total in 3..=4 {
        assert_eq!(pages.get_with(&2, count).await.unwrap().unwrap().0, total);
    }
}
