//! A client of the HTTP API. Commands make the same calls whether they reach a running broker through its
//! control socket, a remote one over HTTP, or stores that this process has opened itself.

mod local;
mod remote;

use anyhow::{Context as _, anyhow, bail};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Bytes;
use hyper::{Method, StatusCode};
use serde_json::Value;

pub(crate) use self::local::Local;
pub(crate) use self::remote::{Remote, http_client, variable};

/// An answer that is still arriving.
pub(crate) type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

pub(crate) enum Client {
    Local(Local),
    Remote(Remote),
}

impl Client {
    /// Makes one call, and turns a refusal into an error with the broker's reason and advice.
    pub(crate) async fn call(&mut self, method: Method, route: &Route, body: Option<&Value>) -> anyhow::Result<Value> {
        let target = route.target()?;
        let body = body.map(|body| Bytes::from(body.to_string()));
        let is_change = method != Method::GET;
        let answered = async {
            let (status, body) = self.send(method, target, body).await?;
            Ok((status, body.collect().await.map_err(Failure::NoAnswer)?.to_bytes()))
        };
        let (status, body) = answered.await.map_err(|failure: Failure| failure.explain(is_change))?;
        interpret(status, &body)
    }

    /// Posts to a route whose answer is too large to hold.
    pub(crate) async fn download(&mut self, route: &Route) -> anyhow::Result<Body> {
        let sent = self.send(Method::POST, route.target()?, None).await;
        let (status, body) = sent.map_err(|failure| failure.explain(false))?;
        if status != StatusCode::OK {
            interpret(status, &body.collect().await?.to_bytes())?;
            bail!("the answer ({status}) holds nothing to download");
        }
        Ok(body)
    }

    async fn send(&mut self, method: Method, target: &str, body: Option<Bytes>) -> Result<(StatusCode, Body), Failure> {
        match self {
            Client::Local(local) => local.send(method, target, body).await,
            Client::Remote(remote) => remote.send(method, target, body).await,
        }
    }
}

/// Why a call has no answer, which decides whether the broker may have acted on it.
enum Failure {
    NotSent(anyhow::Error),
    NoAnswer(anyhow::Error),
}

impl Failure {
    fn explain(self, is_change: bool) -> anyhow::Error {
        match self {
            Self::NotSent(error) => error,
            Self::NoAnswer(error) if is_change => {
                error.context("the broker did not answer; check whether the change was made before you repeat it")
            }
            Self::NoAnswer(error) => error.context("the broker did not answer"),
        }
    }
}

/// The broker has refused a request, and would do so again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Refused(String);

fn interpret(status: StatusCode, body: &[u8]) -> anyhow::Result<Value> {
    if status == StatusCode::NO_CONTENT || (status == StatusCode::CREATED && body.is_empty()) {
        return Ok(Value::Null);
    }
    let foreign = || format!("the answer ({status}) is not from WardMQ's HTTP API; check WARDMQ_URL");
    let answer: Value = serde_json::from_slice(body).ok().with_context(foreign)?;
    if status.is_success() {
        return Ok(answer);
    }
    let reason = answer["reason"].as_str().with_context(foreign)?;
    let error = match answer["hint"].as_str() {
        _ if status == StatusCode::UNAUTHORIZED && answer["error"] != "not_authorised" => {
            anyhow!("{reason}\nhint: check WARDMQ_USER and WARDMQ_PASSWORD, or WARDMQ_TOKEN")
        }
        Some(hint) => anyhow!("{reason}\nhint: {hint}"),
        None => anyhow!("{reason}"),
    };
    Err(if status.is_client_error() { Refused(error.to_string()).into() } else { error })
}

/// The path and query of a call. Users' text goes in through [`Route::name`] and [`Route::query`], which encode it.
pub(crate) struct Route {
    target: String,

    unusable_name: Option<String>,
}

impl Route {
    /// A route under `/api/`.
    pub(crate) fn api(path: &'static str) -> Self {
        Self { target: format!("/api/{path}"), unusable_name: None }
    }

    /// One of WardMQ's own routes, under `/api/ward/`.
    pub(crate) fn ward(path: &'static str) -> Self {
        Self::api("ward").name(path)
    }

    /// Appends a path segment.
    pub(crate) fn name(mut self, name: &str) -> Self {
        // URL parsers resolve these even when they are encoded, so the call would reach another route.
        if matches!(name, "" | "." | "..") {
            self.unusable_name = Some(name.to_owned());
        }
        self.target.push('/');
        self.encode(name);
        self
    }

    /// Appends a query parameter, unless its value is `None`.
    pub(crate) fn query<'a>(mut self, key: &'static str, value: impl Into<Option<&'a str>>) -> Self {
        if let Some(value) = value.into() {
            let separator = if self.target.contains('?') { "&" } else { "?" };
            self.target.extend([separator, key, "="]);

            self.encode(value);
        }
        self
    }

    fn encode(&mut self, text: &str) {
        self.target.push_str(&encoded(text));
    }

    fn target(&self) -> anyhow::Result<&str> {
        if let Some(name) = &self.unusable_name {
            bail!("{name:?} cannot be used as a name");
        }
        Ok(&self.target)
    }
}

/// Fit for any part of a URL.
pub(crate) fn encoded(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, ENCODED).collect()
}

const ENCODED: &percent_encoding::AsciiSet =
    &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_within_their_segment_or_parameter() {
        let route = Route::ward("users").name("a/b?c#d é").query("skipped", None).query("to", "x&y=+").query("z", "");
        assert_eq!(route.target().unwrap(), "/api/ward/users/a%2Fb%3Fc%23d%20%C3%A9?to=x%26y%3D%2B&z=");
        assert!(Route::ward("groups").name("g").name("members").name("..").target().is_err());
    }

    #[test]
    fn an_answer_from_another_server_is_called_that() {
        for status in [StatusCode::OK, StatusCode::BAD_GATEWAY] {
            assert!(interpret(status, b"<html>").unwrap_err().to_string().contains("WARDMQ_URL"));
        }
    }
}
