use std::{
    task::{Context, Poll},
    time::Duration,
};

use cocache_core::{BoxFuture, fresh_for_client, track_writes};
use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Response,
    header::{COOKIE, SET_COOKIE},
};
use tower_layer::Layer;
use tower_service::Service;

use crate::headers::{directive, items, pair};

const COOKIE_NAME: &str = "cocache_fresh";
const HEADER: HeaderName = HeaderName::from_static("cocache-fresh");

/// Lets each client read its own writes, on whichever instance its next request lands.
///
/// The reply to a request that has written through any cache sets the cookie `cocache_fresh` for a few
/// seconds. A request with that cookie runs in a [fresh scope](fresh_for_client), and so does one with
/// `Cache-Control: no-cache`. For clients without cookies, that reply also has the header
/// `Cocache-Fresh`, with the number of seconds for which they should send it back.
///
/// Neither holds a secret. A client that makes one up only waits for a ping, which it shares with all others.
///
/// The scope ends with the reply's head. A body that is streamed later, and a spawned task, are outside.
#[derive(Clone, Copy, Debug)]
pub struct ReadYourWritesLayer {
    seconds: u64,
    is_secure: bool,
}

impl ReadYourWritesLayer {
    /// With a cookie that lives 5 s.
    pub const fn new() -> Self {
        Self { seconds: 5, is_secure: false }
    }

    /// Sets how long a client's requests are fresh after its write, in whole seconds and rounded up.
    ///
    /// It has to exceed the time for which an instance can serve an old value. That is the heartbeat's
    /// deadline and `degraded_ttl` together, or 4 s by default.
    #[must_use]
    pub const fn lasting(self, time: Duration) -> Self {
        let seconds = time.as_secs().saturating_add(if time.subsec_nanos() > 0 { 1 } else { 0 });
        Self { seconds, ..self }
    }

    /// Marks the cookie `Secure`, so that browsers send it only over HTTPS.
    #[must_use]
    pub const fn secure(self) -> Self {
        Self { is_secure: true, ..self }
    }

    fn ask_for_fresh_requests(self, reply: &mut HeaderMap) {
        let (seconds, secure) = (self.seconds, if self.is_secure { "; Secure" } else { "" });
        let cookie =
            format!("{COOKIE_NAME}=1; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Lax{secure}");
        reply.append(SET_COOKIE, HeaderValue::try_from(cookie).expect("the cookie is ASCII"));
        reply.insert(HEADER, seconds.into());
    }
}

impl Default for ReadYourWritesLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for ReadYourWritesLayer {
    type Service = ReadYourWrites<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ReadYourWrites { inner, settings: *self }
    }
}

/// The service that [`ReadYourWritesLayer`] makes.
#[derive(Clone, Debug)]
pub struct ReadYourWrites<S> {
    inner: S,
    settings: ReadYourWritesLayer,
}

impl<S, In, Out> Service<Request<In>> for ReadYourWrites<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send + 'static>,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Out>, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (settings, is_fresh) = (self.settings, wants_fresh_reads(request.headers()));
        let handle = track_writes(self.inner.call(request));
        Box::pin(async move {
            let (reply, has_written) =
                if is_fresh { fresh_for_client(handle).await } else { handle.await };
            let mut reply = reply?;
            if has_written {
                settings.ask_for_fresh_requests(reply.headers_mut());
            }
            Ok(reply)
        })
    }
}

pub(crate) fn wants_fresh_reads(request: &HeaderMap) -> bool {
    request.contains_key(HEADER)
        || items(request, COOKIE, b';').any(|cookie| pair(cookie).0 == COOKIE_NAME.as_bytes())
        || directive(request, "no-cache").is_some()
}
