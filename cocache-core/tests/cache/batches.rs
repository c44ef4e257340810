//! A batch gives the answers that single reads would, and costs other callers none of theirs.

use std::{io, sync::Arc};

use cocache_core::{CoherentCache, ErrorKind};

use crate::world::{World, ms, pass};

const BAD: u32 = 13;

async fn all_but_bad(ids: Vec<u32>) -> io::Result<Vec<(u32, u32)>> {
    pass(10).await;
    if ids.contains(&BAD) {
        return Err(io::Error::other("a bad id"));
    }
    Ok(ids.into_iter().map(|id| (id, id)).collect())
}

/// A column that ignores case, with one row.
async fn coupons(codes: Vec<String>) -> io::Result<Option<(String, u8)>> {
    let is_asked = codes.iter().any(|code| code.eq_ignore_ascii_case("save10"));
    Ok(is_asked.then(|| ("save10".to_owned(), 10)))
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_fails_for_one_id_fails_no_caller_of_the_others() {
    let single =
        |id| async move { io::Result::Ok(all_but_bad(vec![id]).await?.pop().map(|row| row.1)) };
    let builder = || CoherentCache::builder("row");
    for builder in [builder().batch_source(all_but_bad), builder().source(single)] {
        let cache = builder.build().await.unwrap();
        let (batch, one, some, bad) = tokio::join!(
            biased;
            cache.get_many(&[1, 2, 3, BAD]),
            cache.get(&1),
            cache.get_many(&[2, 3]),
            cache.get(&BAD)
        );
        assert_eq!([batch.unwrap_err().kind(), bad.unwrap_err().kind()], [ErrorKind::Source; 2]);
        assert_eq!(one.unwrap(), Some(Arc::new(1)));
        assert_eq!(some.unwrap(), [Some(Arc::new(2)), Some(Arc::new(3))]);
    }
}

#[tokio::test(start_paused = true)]
async fn load_timeout_is_for_one_call_and_finished_loads_are_kept() {
    let world = World::new();
    let instance = world.instance_with(|builder| builder.load_timeout(ms(1000))).await;
    world.source().latency = 40;
    let keys: Vec<u32> = (0..500).collect();
    assert_eq!(instance.get_many(&keys).await.unwrap().iter().flatten().count(), 500);

    let later_keys: Vec<u32> = (500..1000).collect();
    let slow_down = async {
        pass(390).await;
        world.source().latency = 2000;
    };
    let (read, ()) = tokio::join!(instance.get_many(&later_keys), slow_down);
    assert_eq!(read.unwrap_err().kind(), ErrorKind::Timeout);
    pass(1).await;
    assert_eq!(instance.stats().local_size, 500 + 10 * 16);
}

#[tokio::test(start_paused = true)]
async fn a_row_under_another_spelling_is_not_cached_as_missing() {
    for asked in [vec!["SAVE10", "other"], vec!["SAVE10", "save10"]] {
        let single = |code| async { io::Result::Ok(coupons(vec![code]).await?.map(|row| row.1)) };
        let builder = CoherentCache::<String, u8>::builder("coupon");
        let cache = builder.batch_source(coupons).source(single).build().await.unwrap();
        assert_eq!(cache.get_many(&asked).await.unwrap()[0], Some(Arc::new(10)));
        assert_eq!(cache.get("SAVE10").await.unwrap(), Some(Arc::new(10)));
    }
}
