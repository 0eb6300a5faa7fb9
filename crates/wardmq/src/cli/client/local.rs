//! Acting as root on a data folder: through the broker that runs on it, or else on its stores directly.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{CONTENT_TYPE, HOST};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use wardmq_http_api::{ControlSocket, connect_as_root};

use super::{Body, Failure};
use crate::cli::output::note;
use crate::config::Config;
use crate::data_dir::Locked;
use crate::registry::Registry;
use crate::services::Services;

/// How long to wait for whoever holds the folder without answering: a broker that is starting or stopping, or
/// another command.
const LOCK_PATIENCE: Duration = Duration::from_secs(15);
const LOCK_RETRY: Duration = Duration::from_millis(50);

pub(crate) struct Local {
    sender: SendRequest<Full<Bytes>>,
    /// The stores, if this process opened them.
    services: Option<Services>,
}

impl Local {
    pub(crate) async fn connect(config: &Config, registry: &Registry) -> anyhow::Result<Self> {
        let (started, is_new) = (Instant::now(), !config.data_dir.exists());
        loop {
            let socket = ControlSocket::connect(&config.data_dir).await.map_err(|error| {
                anyhow!(
                    "cannot open the control socket in {}: {error}\n\
                     hint: run this as the data folder's owner, or set WARDMQ_URL to act as a user over HTTP",
                    config.data_dir.display()
                )
            })?;
            if let Some(stream) = socket {
                return Self::over(stream, None).await;
            }
            match Services::open(config, registry).await {
                Ok(services) => {
                    if is_new {
                        note(format_args!(
                            "No broker runs here, so this made the data folder {}.",
                            config.data_dir.display()
                        ));
                    }
                    let stream = connect_as_root(services.admin.clone(), wardmq_rabbitmq_compat::ROUTES);
                    return Self::over(stream, Some(services)).await;
                }
                Err(error) if error.is::<Locked>() && started.elapsed() < LOCK_PATIENCE => {
                    tokio::time::sleep(LOCK_RETRY).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Only on demand, so that a broken chain stops no other offline command.
    pub(crate) fn load_chains(&self, config: &Config, registry: &Registry) -> anyhow::Result<()> {
        if let Some(services) = &self.services {
            services.admin.set_logins(config.build_logins(config.logins(registry, Arc::new(services.users.clone())))?);
        }
        Ok(())
    }

    async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        services: Option<Services>,
    ) -> anyhow::Result<Self> {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.context("cannot talk to the broker")?;
        tokio::spawn(connection);
        Ok(Self { sender, services })
    }

    pub(super) async fn send(
        &mut self,
        method: Method,
        target: &str,
        body: Option<Bytes>,
    ) -> Result<(StatusCode, Body), Failure> {
        let mut request = Request::builder().method(method).uri(target).header(HOST, "localhost");
        if body.is_some() {
            request = request.header(CONTENT_TYPE, "application/json");
        }
        let request =
            request.body(Full::new(body.unwrap_or_default())).map_err(|error| Failure::NotSent(error.into()))?;
        self.sender.ready().await.context("the broker hung up; try again").map_err(Failure::NotSent)?;
        let response = self.sender.send_request(request).await.map_err(|error| Failure::NoAnswer(error.into()))?;
        Ok((response.status(), response.into_body().map_err(Into::into).boxed_unsync()))
    }

    pub(crate) async fn close(self) -> anyhow::Result<()> {
        drop(self.sender);
        match self.services {
            Some(services) => services.close().await,
            None => Ok(()),
        }
    }
}
