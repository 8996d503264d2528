//! What `object_store` sends its requests through. It signs them and parses the answers; retries are ours.
//!
//! Each call blocks its own thread, so there is no async runtime, and an object's bytes never pass through it.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody,
    HttpService,
};
use ureq::Body;
use ureq::http::{Request, Response};

use crate::remote::http;
use crate::retry::Failure;

#[derive(Debug)]
pub struct Connector;

/// In a request's extensions, it takes the answer's body, unread.
#[derive(Clone, Default)]
pub struct Streamed(pub Arc<Mutex<Option<Body>>>);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Self))
    }
}

#[async_trait::async_trait]
impl HttpService for Connector {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (mut head, body) = request.into_parts();
        let (streamed, body) =
            (head.extensions.remove::<Streamed>(), HttpResponseBody::new(body).bytes().await?);
        let answer = http::send(&Request::from_parts(head, &body[..]), |answer| match &streamed {
            Some(Streamed(place)) => Ok(http::success(answer)?.map(|body| {
                *tokenloom_base::pipeline::lock(place) = Some(body);
                Vec::new()
            })),
            None => http::whole(answer).and_then(unless_busy),
        });
        Ok(answer.map_err(|failure| HttpError::new(HttpErrorKind::Unknown, failure))?.map(Into::into))
    }
}

/// S3 may answer 200 to a copy, a removal or an upload's last step, and then say in the body that it failed.
fn unless_busy(answer: Response<Vec<u8>>) -> Result<Response<Vec<u8>>, Failure> {
    let text = std::str::from_utf8(answer.body()).unwrap_or_default();
    let root = text.split_once("?>").map_or(text, |(_, rest)| rest).trim_start();
    match root.strip_prefix("<Error").and_then(http::error_code) {
        Some(code @ ("InternalError" | "SlowDown" | "ServiceUnavailable" | "RequestTimeout")) => {
            Err(Failure::transient(format!("the server answers with an error ({code})")))
        }
        _ => Ok(answer),
    }
}

/// Runs a call of `object_store` to its end.
pub fn finish<T>(call: impl Future<Output = object_store::Result<T>>) -> Result<T, Failure> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut call, waker) = (pin!(call), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        match call.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(Err(error @ object_store::Error::NotFound { .. })) => {
                return Err(Failure::not_found(cause_of(&error).text));
            }
            // As a conditional put is, with `AWS_CONDITIONAL_PUT=disabled`.
            Poll::Ready(Err(error @ object_store::Error::NotImplemented { .. })) => {
                return Err(Failure { status: Some(501), ..cause_of(&error) });
            }
            Poll::Ready(outcome) => return outcome.map_err(|error| cause_of(&error)),
            // Another thread is fetching the credentials.
            Poll::Pending => thread::park(),
        }
    }
}

/// The innermost cause, since the others quote URLs.
fn cause_of(error: &(dyn std::error::Error + 'static)) -> Failure {
    match error.source() {
        Some(source) => cause_of(source),
        None => error.downcast_ref().cloned().unwrap_or_else(|| Failure::new(error.to_string())),
    }
}
