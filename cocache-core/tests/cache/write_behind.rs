use std::{
    io,
    sync::{Arc, Mutex},
};

use cocache_core::{ErrorKind, WriteBehind, WriteBehindBuilder};

use crate::world::{NEW, OLD, World, ms, pass, timed};

type Builder = WriteBehindBuilder<u32, u32, u32>;
type Batch = Vec<(u32, u32)>;

/// A key that the sink never takes, and one that makes it panic.
const REFUSED: u32 = 13;
const FATAL: u32 = 666;

/// Commits each batch 100 ms after it got it, unless the source is failing.
#[derive(Clone)]
struct Sink {
    world: World,
    written: Arc<Mutex<Vec<Batch>>>,
}

impl Sink {
    fn new() -> Self {
        Self { world: World::new(), written: Arc::default() }
    }

    fn start(&self, builder: Builder) -> WriteBehind<u32, u32> {
        let sink = self.clone();
        builder.start(move |batch| sink.clone().write(batch)).unwrap()
    }

    async fn latest(&self, configure: impl FnOnce(Builder) -> Builder) -> WriteBehind<u32, u32> {
        self.start(configure(WriteBehind::latest(&self.world.instance().await.cache)))
    }

    async fn write(self, batch: Batch) -> io::Result<()> {
        pass(100).await;
        assert!(batch.iter().all(|(key, _)| *key != FATAL), "the sink's own panic");
        if self.world.source().failing || batch.iter().any(|(key, _)| *key == REFUSED) {
            return Err(io::Error::other("refused"));
        }
        self.world.source().rows.extend(batch.iter().copied());
        self.written.lock().unwrap().push(batch);
        Ok(())
    }

    fn written(&self) -> Vec<Batch> {
        std::mem::take(&mut self.written.lock().unwrap())
    }
}

async fn put_all(queue: &WriteBehind<u32, u32>, updates: &[(u32, u32)]) {
    for (key, update) in updates {
        queue.put(key, *update).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn the_latest_wins_and_batches_leave_by_size_and_by_time() {
    let sink = Sink::new();
    let queue = sink.latest(|builder| builder.batch_size(2)).await;
    put_all(&queue, &[(1, 1), (1, 2), (2, 3), (3, 4)]).await;
    pass(101).await;
    assert_eq!((sink.written(), queue.pending()), (vec![vec![(1, 2), (2, 3)]], 1));
    pass(998).await;
    assert!(sink.written().is_empty());
    pass(2).await;
    assert_eq!((sink.written(), queue.pending()), (vec![vec![(3, 4)]], 0));
}

#[tokio::test(start_paused = true)]
async fn a_sum_survives_failures_and_updates_during_them() {
    let sink = Sink::new();
    let cache = sink.world.instance().await.cache;
    let queue = sink.start(WriteBehind::merging(&cache, |sum, more| *sum += more).batch_size(1));
    sink.world.source().failing = true;
    for _ in 0..100 {
        queue.put(&1, 1).await.unwrap();
        pass(33).await;
    }
    sink.world.source().failing = false;
    assert_eq!(*queue.get(&1).await.unwrap().unwrap(), OLD, "a sum is not a value");
    queue.close().await.unwrap();
    assert_eq!(sink.written().concat().iter().map(|(_, sum)| sum).sum::<u32>(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_pushes_back_but_still_merges() {
    let sink = Sink::new();
    let queue = sink.latest(|builder| builder.capacity(2)).await;
    assert_eq!(timed(put_all(&queue, &[(1, 1), (2, 2), (2, 3)])).await.1, 0);
    assert_eq!(timed(put_all(&queue, &[(3, 4)])).await.1, 100);
    queue.close().await.unwrap();
    assert_eq!(sink.written().concat(), [(1, 1), (2, 3), (3, 4)]);

    let rejected = queue.put(&1, 5).await.unwrap_err();
    assert_eq!((rejected.cause().kind(), rejected.into_update()), (ErrorKind::Closed, 5));
}

#[tokio::test(start_paused = true)]
async fn the_queue_never_reads_an_older_value_and_the_store_never_holds_an_unwritten_one() {
    let sink = Sink::new();
    let (queue, peer) =
        (sink.latest(|builder| builder.flush_interval(ms(30))).await, sink.world.instance().await);
    for version in NEW..NEW + 20 {
        queue.put(&1, version).await.unwrap();
        let flush = queue.clone();
        tokio::spawn(async move { flush.flush().await });
        for _ in 0..version % 7 * 30 {
            assert_eq!(*queue.get(&1).await.unwrap().unwrap(), version);
            let row = sink.world.source().rows.get(&1).copied().unwrap_or(OLD);
            assert_eq!(peer.read(1).await, row);
            assert!(sink.world.shared(1).await.is_none_or(|shared| shared == row));
            pass(1).await;
        }
    }
    queue.flush().await.unwrap();
    assert_eq!(peer.read(1).await, NEW + 19);
}

#[tokio::test(start_paused = true)]
async fn flush_hands_back_only_what_cannot_be_written_even_while_more_is_put() {
    let sink = Sink::new();
    let queue = sink.latest(|builder| builder).await;
    put_all(&queue, &[(1, 1), (REFUSED, 2), (3, 3), (4, 4)]).await;
    let more = async {
        for key in 1000..2000 {
            queue.put(&key, 0).await.unwrap();
            pass(100).await;
        }
    };
    let unwritten = tokio::select! {
        flushed = queue.flush() => flushed.unwrap_err(),
        () = more => panic!("the flush does not end"),
    };
    assert_eq!(
        (unwritten.cause().kind(), unwritten.into_updates()),
        (ErrorKind::Source, vec![(REFUSED, 2)])
    );
    assert!([1, 3, 4].iter().all(|key| sink.world.source().rows[key] == *key));
}

#[tokio::test(start_paused = true)]
async fn close_hands_back_what_a_sink_that_hangs_or_panics_left() {
    for (key, timeout, kind) in [(1, 50, ErrorKind::Timeout), (FATAL, 500, ErrorKind::Source)] {
        let queue =
            Sink::new().latest(|builder| builder.sink_timeout(ms(timeout)).attempts(2)).await;
        queue.put(&key, 7).await.unwrap();
        let unwritten = queue.close().await.unwrap_err();
        assert_eq!(
            (unwritten.cause().kind(), unwritten.updates(), queue.pending()),
            (kind, &[(key, 7)][..], 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn no_flush_says_ok_when_its_updates_were_handed_back_to_another() {
    let queue = Sink::new().latest(|builder| builder.attempts(2)).await;
    queue.put(&REFUSED, 7).await.unwrap();
    let (first, second, third) = tokio::join!(queue.flush(), queue.flush(), queue.close());
    assert_eq!(first.unwrap_err().updates(), [(REFUSED, 7)]);
    for other in [second.unwrap_err(), third.unwrap_err()] {
        assert_eq!((other.cause().kind(), other.updates()), (ErrorKind::Source, &[][..]));
        assert!(other.to_string().contains("another"), "{other}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flush_that_lost_updates_to_another_still_writes_the_rest() {
    let sink = Sink::new();
    let queue = sink.latest(|builder| builder.attempts(2)).await;
    queue.put(&REFUSED, 7).await.unwrap();
    let (first, second) = tokio::join!(biased; queue.flush(), async {
        queue.put(&1, 1).await.unwrap();
        queue.flush().await
    });
    assert_eq!((first.is_err(), second.is_err(), sink.written()), (true, true, vec![vec![(1, 1)]]));

    queue.put(&2, 2).await.unwrap();
    queue.flush().await.expect("a later flush does not cover what was handed back");
}

/// The limit that `sink_timeout` documents.
#[tokio::test(start_paused = true)]
async fn a_batch_that_commits_after_its_timeout_overwrites_the_next_one() {
    let sink = Sink::new();
    let (peer, database) = (sink.world.instance().await, sink.clone());
    let builder = WriteBehind::latest(&sink.world.instance().await.cache);
    // As with a statement that has been sent, dropping the future does not stop the write.
    let send = move |batch: Batch| {
        let database = database.clone();
        let statement = tokio::spawn(async move {
            pass(if batch == [(1, NEW)] { 5000 } else { 0 }).await;
            database.write(batch).await
        });
        async { statement.await? }
    };
    let queue = builder.batch_size(1).sink_timeout(ms(200)).start(send).unwrap();
    queue.put(&1, NEW).await.unwrap();
    pass(10).await;
    queue.put(&1, NEW + 1).await.unwrap();
    queue.flush().await.unwrap();
    assert_eq!(peer.read(1).await, NEW + 1);

    pass(6000).await;
    assert_eq!(sink.written(), [[(1, NEW + 1)], [(1, NEW)]]);
    assert_eq!(peer.read(1).await, NEW, "the cache agrees with the source");
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_flush_and_a_dropped_queue_lose_nothing() {
    let sink = Sink::new();
    let queue = sink.latest(|builder| builder).await;
    queue.put(&1, 1).await.unwrap();
    assert!(tokio::time::timeout(ms(50), queue.flush()).await.is_err());
    queue.put(&2, 2).await.unwrap();
    drop(queue);
    pass(200).await;
    assert_eq!(sink.written(), [[(1, 1)], [(2, 2)]]);
}

#[tokio::test]
async fn a_setting_of_zero_is_named() {
    let cache = World::new().instance().await.cache;
    let error = WriteBehind::latest(&cache)
        .capacity(0)
        .start(|_| async { io::Result::Ok(()) })
        .unwrap_err();
    assert!(error.to_string().contains("`capacity`"), "{error}");
}
