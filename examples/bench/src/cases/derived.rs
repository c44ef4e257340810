//! A page that is made from ten cached rows: its hits, the writes of its rows, and its route.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use axum::{Router, routing::get};
use cocache_core::{CoherentCache, Error};
use cocache_redis::{Redis, RedisConfig};
use cocache_tower::ResponseCache;
use testbed::{Proxy, RedisServer};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::sleep,
};

use super::local::on_threads;
use crate::{
    contenders::{Contender, Pages, ROWS_PER_PAGE, warm_beside_plain},
    report::Report,
    source::{Source, all_keys},
    timing::{Bench, Series, float, nanos_each, time_tasks},
};

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let (url, source) = (bench.redis.url(), Source::default());
    let (pages, plain) =
        warm_beside_plain(Pages::connect(&url, &source).await?, &url, &source).await?;
    let hits = vec![
        on_threads("local_hit_plain", plain, 1, all_keys()),
        on_threads("local_hit_page", Arc::clone(&pages), 1, all_keys()),
    ];
    bench.interleave(hits, report).await?;
    shared_hits(bench, &source, report).await?;
    through_the_layer(bench, pages, report).await?;
    writes(bench, report).await?;
    races(report).await
}

async fn shared_hits(bench: &Bench, source: &Source, report: &Report) -> Result<()> {
    const PAGES: usize = 200;
    let proxy = Proxy::start(&bench.redis).await;
    // No heartbeat is counted.
    let config = RedisConfig::new(proxy.url())
        .heartbeat(Duration::from_secs(600), Duration::from_secs(1200));
    let peer = Pages::on(&Redis::connect(config).await?, source).await?;
    for label in ["shared_hit_page", "shared_hit_page_local_rows"] {
        peer.get(PAGES).await?;
        let before = proxy.round_trips();
        for id in 0..PAGES {
            peer.get(id).await?;
        }
        let each = float(proxy.round_trips() - before) / float(PAGES);
        report.figure(label, Pages::NAME, format_args!("{each:>10.2} round trips"));
        peer.pages.clear_local();
        peer.rows.get_many(&(0..PAGES + ROWS_PER_PAGE).collect::<Vec<_>>()).await?;
    }
    ensure!(peer.pages.stats().source_loads == 0, "not all were hits");
    Ok(())
}

/// Each round makes all pages again, and then writes each row that they are made from.
async fn writes(bench: &Bench, report: &mut Report) -> Result<()> {
    const GROUPS: [(&str, usize); 3] =
        [("write_row_of_0", 0), ("write_row_of_1", 1), ("write_row_of_100000", 100_000)];
    let server = RedisServer::start();
    let redis = Redis::connect(server.url()).await?;
    let rows = CoherentCache::<usize, usize>::builder("row").backend(&redis);
    let rows = rows.source(|id| async move { io::Result::Ok(Some(id)) }).build().await?;
    let rows_of =
        |group: usize| (group * ROWS_PER_PAGE..(group + 1) * ROWS_PER_PAGE).collect::<Vec<_>>();
    let inner = rows.clone();
    let pages = CoherentCache::<(usize, usize), usize>::builder("page").backend(&redis).source(
        move |(group, _)| {
            let rows = inner.clone();
            async move { Ok::<_, Error>(Some(rows.get_many(&rows_of(group)).await?.len())) }
        },
    );
    let pages = pages.local_max_size(200_000).local_max_bytes(1 << 30).build().await?;
    let mut samples = [(); 3].map(|()| Vec::new());
    for round in 0..bench.rounds {
        for (group, (_, count)) in GROUPS.into_iter().enumerate() {
            rows.get_many(&rows_of(group)).await?;
            for ids in (0..count).map(|id| (group, id)).collect::<Vec<_>>().chunks(1000) {
                pages.get_many(ids).await?;
            }
        }
        sleep(Duration::from_millis(200)).await;
        ensure!(pages.stats().local_size > GROUPS[2].1, "the pages are not cached");
        let rows = rows.clone();
        let write = async move {
            let mut took = [Duration::ZERO; 4];
            // The rows of the fourth group only warm up. The others take turns.
            let turns = (0..ROWS_PER_PAGE * 3).map(|turn| ((turn + round) % 3, turn / 3));
            for (group, row) in (0..100).map(|row| (3, row)).chain(turns) {
                let began = Instant::now();
                rows.update(&(group * ROWS_PER_PAGE + row), async { io::Result::Ok(()) }).await?;
                took[group] += began.elapsed();
            }
            anyhow::Ok(took)
        };
        for (samples, took) in samples.iter_mut().zip(tokio::spawn(write).await??) {
            samples.push(nanos_each(took, ROWS_PER_PAGE));
        }
    }
    for ((label, _), samples) in GROUPS.into_iter().zip(samples) {
        report.time(label, Pages::NAME, samples);
    }
    Ok(())
}

/// Both instances read a page while its rows are written, and one of them hears of that 20 ms late.
async fn races(report: &Report) -> Result<()> {
    const ROUNDS: usize = 200;
    let (server, source) = (RedisServer::start(), Source::default());
    let proxy = Proxy::start(&server).await;
    let pair = [
        Pages::connect(&server.url(), &source).await?,
        Pages::connect(&proxy.url(), &source).await?,
    ];
    proxy.delay_events(Duration::from_millis(20));
    let (mut stale, mut late) = (0, 0);
    for id in 0..ROUNDS {
        let write = async |writer: &Pages, row| {
            writer.rows.update(&row, async { io::Result::Ok(source.write(row)) }).await
        };
        let read = async |reader: &Pages| {
            for _ in 0..3 {
                reader.pages.clear_local();
                reader.get(id).await?;
            }
            anyhow::Ok(())
        };
        pair[1].get(id).await?;
        let (first, second, third, fourth) = tokio::join!(
            write(&pair[0], id),
            write(&pair[1], id + 1),
            read(&pair[0]),
            read(&pair[1])
        );
        first.and(second)?;
        third.and(fourth)?;
        let truth = (id..id + ROWS_PER_PAGE).map(|row| source.version(row)).sum::<u64>();
        late += usize::from(pair[1].get(id).await? != truth);
        sleep(Duration::from_millis(60)).await;
        for instance in &pair {
            stale += usize::from(instance.get(id).await? != truth);
            instance.pages.clear_local();
            stale += usize::from(instance.get(id).await? != truth);
        }
    }
    let figure =
        format!("{stale:>10} stale after {ROUNDS} races; {late} were while the event was late");
    report.figure("page_correctness", Pages::NAME, figure);
    Ok(())
}

/// Requests over loopback, on connections that stay open.
async fn through_the_layer(bench: &Bench, pages: Arc<Pages>, report: &mut Report) -> Result<()> {
    const CONNECTIONS: usize = 16;
    const REQUESTS: usize = 1000;
    static BODY: [u8; 2000] = [b'x'; 2000];
    let cache = CoherentCache::builder("response")
        .backend(&Redis::connect(bench.redis.url()).await?)
        .build()
        .await?;
    let layer = ResponseCache::new(cache.clone()).public(Duration::from_secs(600));
    let render = async move || {
        pages
            .rows
            .get_many(&(0..ROWS_PER_PAGE).collect::<Vec<_>>())
            .await
            .map(|_| &BODY[..])
            .map_err(drop)
    };
    let routes = Router::new()
        .route("/fixed", get(async || &BODY[..]))
        .route("/cached", get(render).layer(layer));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let server = tokio::spawn(axum::serve(listener, routes).into_future());
    let client = move |path| async move {
        let (mut socket, mut reply) =
            (TcpStream::connect(address).await?, Vec::with_capacity(4096));
        let request = format!(
            "GET {path} HTTP/1.1\r\nhost: shop.test\r\naccept: */*\r\nuser-agent: bench\r\n\r\n"
        );
        for _ in 0..REQUESTS {
            socket.write_all(request.as_bytes()).await?;
            reply.clear();
            while !reply.ends_with(&BODY) {
                socket
                    .read_buf(&mut reply)
                    .await
                    .ok()
                    .filter(|read| *read > 0)
                    .context("no reply")?;
            }
        }
        Ok(())
    };
    let series =
        [("route_fixed_bytes", "axum", "/fixed"), ("route_cached_page", Pages::NAME, "/cached")];
    let series = series.map(|(label, name, path)| {
        Series::new(label, name, move || {
            time_tasks(CONNECTIONS * REQUESTS, (0..CONNECTIONS).map(move |_| client(path)))
        })
    });
    bench.interleave(series.into(), report).await?;
    server.abort();
    ensure!(cache.stats().source_loads <= 1, "not all were hits");
    Ok(())
}
