//! Keeps pages of other sites from using a browser's remembered credentials or its place in the network.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, header};
use axum::middleware::Next;
use axum::response::Response;

use crate::error::{Error, Problem, Result};

pub(crate) async fn refuse(request: Request, next: Next) -> Result<Response> {
    if is_cross_site(request.headers()) && !is_followed_link(request.method(), request.headers()) {
        return Err(from_another_site());
    }
    Ok(next.run(request).await)
}

/// For a login that took no secret, and so would work for any page in the client's browser.
///
/// A site can point its own domain name at the broker, and the browser then takes the broker for that site. It cannot
/// do so with an address, nor past the broker's certificate.
pub(crate) fn rule_out_other_sites(headers: &HeaderMap, is_tls: bool) -> Result<()> {
    if is_cross_site(headers) {
        return Err(from_another_site());
    }
    if is_tls || names_address(headers, |_| true) {
        return Ok(());
    }
    let reason = "a login without a secret is refused over plain HTTP to a host name, as any web page could make it";
    Err(Error::new(Problem::Forbidden, reason).hint("use the broker's IP address in the URL, or HTTPS"))
}

fn from_another_site() -> Error {
    Error::new(Problem::Forbidden, "requests from other sites are refused")
}

/// Pages cannot forge either header, and clients that are not browsers send neither.
fn is_cross_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let Some(origin) = headers.get(header::ORIGIN) else { return false };
    let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    !origin.zip(host(headers)).is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host))
}

fn is_followed_link(method: &Method, headers: &HeaderMap) -> bool {
    method == Method::GET && headers.get("sec-fetch-mode").is_some_and(|mode| mode == "navigate")
}

fn host(headers: &HeaderMap) -> Option<&str> {
    headers.get(header::HOST)?.to_str().ok()
}

/// False for a page whose own domain name has been pointed at this machine, which a browser takes for same-origin.
pub(crate) fn names_loopback(headers: &HeaderMap) -> bool {
    names_address(headers, |address| address.is_loopback())
}

/// Whether the host is `localhost`, or an IP address that passes the test.
fn names_address(headers: &HeaderMap, test: impl Fn(IpAddr) -> bool) -> bool {
    host(headers).and_then(|host| host.parse::<Authority>().ok()).is_some_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(test)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn only_the_same_origin_and_plain_clients_pass() {
        let host = ("host", "mq.example:15672");
        for (extra, cross_site) in [
            (("accept", "*/*"), false),
            (("sec-fetch-site", "same-origin"), false),
            (("sec-fetch-site", "none"), false),
            (("origin", "https://MQ.example:15672"), false),
            (("sec-fetch-site", "same-site"), true),
            (("sec-fetch-site", "cross-site"), true),
            (("origin", "https://mq.example"), true),
            (("origin", "null"), true),
        ] {
            assert_eq!(is_cross_site(&headers(&[host, extra])), cross_site, "{extra:?}");
        }
    }

    #[test]
    fn loopback_is_told_from_names_that_resemble_it() {
        for (host, loopback) in [
            ("localhost:1", true),
            ("127.0.0.1", true),
            ("[::1]:2", true),
            ("localhost.example", false),
            ("10.0.0.1", false),
        ] {
            assert_eq!(names_loopback(&headers(&[("host", host)])), loopback, "{host}");
        }
    }
}
