//! Reaching the broker: the client's side of the AMQP handshake.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use hyper::Uri;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use wardmq_protocol::limits::MAX_HANDSHAKE_FRAME;
use wardmq_protocol::{MethodId, ReplyCode, Table, Tuning, Value};
use wardmq_transport::{Greeted, prepare_socket};

use crate::credential::Credential;
use crate::{SettingError, UpstreamSettings, wire};

const CAPABILITIES: &str = "capabilities";
/// Without it the broker would refuse a login by hanging up, which looks like an outage.
const TELL_REFUSAL: &str = "authentication_failure_close";

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

/// A connection to the broker, with or without TLS.
pub(crate) type Link = Box<dyn Socket>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Unreachable(#[from] io::Error),
    /// The broker does not say which of the two parties it refused.
    #[error("the broker refused the login")]
    Refused,
}

pub(crate) struct Upstream {
    host: String,
    name: ServerName<'static>,
    port: u16,
    pub(crate) has_tls: bool,
    timeout: Duration,
}

impl Upstream {
    pub(crate) fn new(settings: &UpstreamSettings) -> Result<Self, SettingError> {
        // No error quotes the URL, which might hold a password.
        let fault = |problem| SettingError::new("url", problem);
        let malformed = || fault("write amqps://HOST:PORT or amqp://HOST:PORT");
        if settings.url.contains('@') {
            return Err(fault("must not hold a name or a password; use `user` and `password_file`"));
        }
        let url: Uri = settings.url.trim().to_ascii_lowercase().parse().map_err(|_| malformed())?;
        let (has_tls, usual_port) = match url.scheme_str() {
            Some("amqps") => (true, 5671),
            Some("amqp") => (false, 5672),
            _ => return Err(malformed()),
        };
        if !matches!(url.path(), "" | "/" | "/%2f") || url.query().is_some() {
            return Err(fault("must not name a namespace or options; each client chooses its namespace"));
        }
        let authority = url.authority().ok_or_else(malformed)?;
        let port = match authority.port_u16() {
            None if authority.as_str() == authority.host() => usual_port,
            port => port.filter(|port| *port != 0).ok_or_else(malformed)?,
        };
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        let name = ServerName::try_from(host.clone()).map_err(|_| malformed())?;
        if settings.timeout.is_zero() {
            return Err(SettingError::new("timeout", "must be more than zero"));
        }
        Ok(Self { host, name, port, has_tls, timeout: settings.timeout })
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }

    /// Whether a broker answers. It costs no login.
    pub(crate) async fn knock(&self, credential: &Credential) -> Result<(), Failure> {
        self.in_time(async { Ok(self.connect(credential).await.map(drop)?) }).await
    }

    /// Whether the broker takes this credential.
    pub(crate) async fn try_out(&self, credential: &Credential) -> Result<(), Failure> {
        self.in_time(self.log_in(credential, &[], &Table::default())).await.map(drop)
    }

    /// Logs in for `client`, and sends its `connection.open`. The answer is left to be relayed.
    pub(crate) async fn open(&self, credential: &Credential, client: &Greeted) -> Result<Link, Failure> {
        let opening = async {
            let assertion = client.login.assertion();
            let (mut link, offer) = self.log_in(credential, assertion.expose(), &client.client_properties).await?;
            if client.tuning.frame_max > offer.frame_max || client.tuning.channel_max > offer.channel_max {
                tracing::warn!(?offer, "the broker refuses a client's limits; lower those in the proxy's [amqp]");
            }
            link.write_all(&[&wire::tune_ok(client.tuning)[..], &wire::open(&client.namespace)].concat()).await?;
            link.flush().await?;
            Ok(link)
        };
        self.in_time(opening).await
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        timeout(self.timeout, work).await.map_err(io::Error::from)?
    }

    async fn connect(&self, credential: &Credential) -> io::Result<Link> {
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
        prepare_socket(&socket)?;
        let mut link: Link = match &credential.tls {
            Some(tls) => Box::new(tls.connect(self.name.clone(), socket).await.map_err(explain_hang_up)?),
            None => Box::new(socket),
        };
        match ask(&mut link, wire::PROTOCOL_HEADER).await? {
            (MethodId::START, _) => Ok(link),
            _ => Err(not_amqp()),
        }
    }

    async fn log_in(&self, own: &Credential, assertion: &[u8], properties: &Table) -> Result<(Link, Tuning), Failure> {
        let mut link = self.connect(own).await?;
        let (mechanism, response) = own.sasl(assertion);
        let start_ok = wire::start_ok(hearing_refusals(properties).as_bytes(), mechanism, response.expose());
        // Else a client with huge properties would look like an outage.
        if start_ok.len() > MAX_HANDSHAKE_FRAME as usize {
            return Err(Failure::Refused);
        }
        match ask(&mut link, &start_ok).await? {
            (MethodId::TUNE, arguments) => Ok((link, wire::offer(&arguments).ok_or_else(not_amqp)?)),
            (MethodId::CLOSE, why) if wire::reply_code(&why) == Some(ReplyCode::AccessRefused.number()) => {
                Err(Failure::Refused)
            }
            _ => Err(not_amqp().into()),
        }
    }
}

/// Sends `bytes`, and reads exactly one method.
async fn ask(link: &mut Link, bytes: &[u8]) -> io::Result<(MethodId, Vec<u8>)> {
    link.write_all(bytes).await?;
    link.flush().await?;
    let mut head = [0; wire::HEAD];
    link.read_exact(&mut head).await.map_err(explain_hang_up)?;
    let mut frame = head.to_vec();
    frame.resize(wire::frame_length(&head, MAX_HANDSHAKE_FRAME).ok_or_else(not_amqp)?, 0);
    link.read_exact(&mut frame[wire::HEAD..]).await?;
    wire::method_of(&frame).map(|(id, arguments)| (id, arguments.to_vec())).ok_or_else(not_amqp)
}

/// All that tokio and rustls say is "early eof" or "tls handshake eof".
fn explain_hang_up(error: io::Error) -> io::Error {
    if !matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) {
        return error;
    }
    let advice =
        "the broker hung up in the handshake; see its log, and check its listener's `tls` and `proxy_protocol_from`";
    io::Error::new(error.kind(), advice)
}

fn not_amqp() -> io::Error {
    io::Error::other("the answer is not that of an AMQP 0-9-1 broker; check the port, and amqp:// against amqps://")
}

/// The client's properties, so that listings and capabilities are its own, but for [`TELL_REFUSAL`].
fn hearing_refusals(properties: &Table) -> Table {
    let (mut changed, mut capabilities) = (Table::default(), Table::default());
    capabilities.push(TELL_REFUSAL, Value::Bool(true));
    if let Some(Value::Table(own)) = properties.get(CAPABILITIES) {
        let others = own.iter().filter(|(name, _)| *name != TELL_REFUSAL.as_bytes());
        others.for_each(|(name, value)| capabilities.push(name, value));
    }
    let others = properties.view().iter().filter(|(name, _)| *name != CAPABILITIES.as_bytes());
    others.for_each(|(name, value)| changed.push(name, value));
    changed.push(CAPABILITIES, Value::Table(capabilities.view()));
    changed
}
