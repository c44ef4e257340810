//! The part of an instance that is the same in both releases.

use std::{env, error::Error, sync::Arc};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
};
use tokio_postgres::Client;

use crate::{
    database,
    protocol::{Reply, Request},
};

pub type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// An instance's command line.
pub struct Arguments {
    pub socket: String,
    pub postgres: String,
    pub redis_nodes: Vec<String>,
}

impl Arguments {
    /// Reads them, and sends the log to the standard error.
    pub fn read() -> Self {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        let mut arguments = env::args().skip(1);
        Self {
            socket: arguments.next().expect("a socket"),
            postgres: arguments.next().expect("a database"),
            redis_nodes: arguments.collect(),
        }
    }
}

/// The caches of one release.
pub trait Service: Send + Sync + 'static {
    /// Carries out a request. `db` is this client's own connection, for its writes.
    fn answer(
        &self,
        db: &mut Client,
        request: Request,
    ) -> impl Future<Output = Result<Reply>> + Send;
}

/// Answers clients until the process is killed.
pub async fn serve(arguments: Arguments, service: impl Service) -> Result<()> {
    let (listener, service) = (UnixListener::bind(arguments.socket)?, Arc::new(service));
    loop {
        let (client, _) = listener.accept().await?;
        let db = database::connect(&arguments.postgres).await;
        tokio::spawn(serve_client(client, db, Arc::clone(&service)));
    }
}

async fn serve_client(
    client: UnixStream,
    mut db: Client,
    service: Arc<impl Service>,
) -> Result<()> {
    let (requests, mut replies) = client.into_split();
    let mut requests = BufReader::new(requests).lines();
    // The first line tells the client this process from the one that was killed before it.
    replies.write_all(format!("{}\n", std::process::id()).as_bytes()).await?;
    while let Some(line) = requests.next_line().await? {
        let reply = service.answer(&mut db, serde_json::from_str(&line)?).await;
        let reply = reply.unwrap_or_else(|error| Reply::InDoubt(format!("{error:?}")));
        replies.write_all((serde_json::to_string(&reply)? + "\n").as_bytes()).await?;
    }
    Ok(())
}
