//! Keeps pages of other sites from using a browser's remembered credentials or its place in the network.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, header};
use axum::middleware::Next;
use axum::response::Response;

use crate::error::{Error, Problem, Result};

pub(super) async fn refuse(request: Request, next: Next) -> Result<Response> {
    if is_cross_site(request.headers()) && !is_followed_link(request.method(), request.headers()) {
        return Err(Error::new(Problem::Forbidden, "requests from other sites are refused"));
    }
    Ok(next.run(request).await)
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
pub(super) fn names_loopback(headers: &HeaderMap) -> bool {
    host(headers).and_then(|host| host.parse::<Authority>().ok()).is_some_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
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
