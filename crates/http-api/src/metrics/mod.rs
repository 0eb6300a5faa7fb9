//! The broker's figures as pages for Prometheus.

mod node;
mod own;
mod page;
mod rabbitmq;
mod request;

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use wardmq_admin::{Activity, Admin, Monitor};
use wardmq_cluster::Figures;

use self::node::{Identity, Node};
use self::page::{CONTENT_TYPE, Page};
pub(crate) use self::request::{Endpoint, Parameters, Request};
use crate::error::Result;

/// With this header the leader tells a follower the cluster's name, in hexadecimal digits.
pub(crate) const CLUSTER_NAME_HEADER: &str = "wardmq-cluster-name";

/// The page of a node that runs the engine. It may visit every queue. `slot` is kept until the page is sent.
pub(crate) fn page(admin: &Admin, monitor: &Monitor, request: Request, slot: impl Send + 'static) -> Result<Response> {
    let Request { endpoint, selection, metrics, families } = request;
    let (mut page, member) = (Page::new(metrics), monitor.cluster());
    let wants_namespaces = endpoint != Endpoint::Detailed || families.iter().any(|name| name == rabbitmq::VHOST_STATUS);
    let namespaces = if wants_namespaces { monitor.namespaces() } else { Vec::new() };
    if endpoint != Endpoint::Aggregated || !monitor.is_for_teams() {
        rabbitmq::identity(&mut page, &Identity::new(admin.cluster_name(), member.as_ref()), endpoint);
    }
    if let Some(engine) = monitor.engine() {
        let node = Node::serving(admin, &engine, member.as_ref());
        rabbitmq::node(&mut page, (endpoint, &families), &node, &engine.activity, &namespaces);
        if endpoint == Endpoint::Aggregated {
            own::node(&mut page, &node, member.as_ref());
            own::engine(&mut page, &engine, &namespaces);
        }
    }
    match endpoint {
        Endpoint::Aggregated => own::owned(&mut page, monitor, &selection)?,
        _ => rabbitmq::objects(&mut page, (endpoint, &families), monitor, &selection, &namespaces),
    }
    Ok(respond(page, slot))
}

/// The page of a member that runs no engine. RabbitMQ's counts are 0 on it, so that sums count everything once.
pub(crate) fn follower_page(
    request: Request,
    cluster_name: String,
    member: &Figures,
    watermark: Option<u64>,
) -> Response {
    let Request { endpoint, metrics, families, .. } = request;
    let (mut page, node) = (Page::new(metrics), Node::following(member, watermark));
    rabbitmq::identity(&mut page, &Identity::new(cluster_name, Some(member)), endpoint);
    rabbitmq::node(&mut page, (endpoint, &families), &node, &Activity::default(), &[]);
    if endpoint == Endpoint::Aggregated {
        own::node(&mut page, &node, Some(member));
    }
    respond(page, ())
}

fn respond(page: Page, slot: impl Send + 'static) -> Response {
    let pieces = page.map(move |piece| {
        let _kept = &slot;
        Ok::<_, Infallible>(piece)
    });
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], Body::from_stream(futures_util::stream::iter(pieces))).into_response()
}
