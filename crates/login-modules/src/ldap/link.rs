//! The connection to a directory.
//!
//! ldap3 is given one end of a socket pair, and never the server: a deeply nested answer would overflow its stack and
//! end the process, and ahead of StartTLS anyone on the path can send one.

use std::sync::{Arc, OnceLock};

use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, StdStream};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use wardmq_sasl::Outage;

use super::ber::{Messages, extended_result};
use crate::backend::Server;

/// The extended request of RFC 4511, section 4.14.1, as message 1.
const START_TLS: &[u8] = b"\x30\x1d\x02\x01\x01\x77\x18\x80\x161.3.6.1.4.1.1466.20037";

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

/// Runs `talk` on a new connection. With `tls`, an `ldap://` server is asked for StartTLS.
///
/// Nothing is spawned, so a timeout closes the socket.
pub(super) async fn converse<T, F: Future<Output = Result<T, Outage>>>(
    server: &Server,
    tls: Option<&Arc<ClientConfig>>,
    talk: impl FnOnce(Ldap) -> F,
) -> Result<T, Outage> {
    let (from_server, mut to_server) = tokio::io::split(connect(server, tls).await?);
    let (ours, theirs) = UnixStream::pair()?;
    let (mut from_client, to_client) = ours.into_split();
    let settings = LdapConnSettings::new().set_std_stream(StdStream::Unix(theirs.into_std()?));
    let (driver, mut ldap) = LdapConnAsync::with_settings(settings, "ldapi:///").await?;

    let fault = OnceLock::new();
    let answers = async {
        // The conversation goes on, since a server may hang up straight after its last answer.
        let _ = fault.set(pass_answers(from_server, to_client).await);
        std::future::pending().await
    };
    let requests = async move {
        tokio::io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    let conversation = async {
        let outcome = talk(ldap.clone()).await.map_err(|outage| fault.get().into_iter().fold(outage, Outage::context));
        let _ = ldap.unbind().await;
        // This ends the driver, and that ends `requests`.
        drop(ldap);
        outcome
    };
    let finished = async { tokio::join!(conversation, driver.drive(), requests).0 };
    tokio::select! { outcome = finished => outcome, never = answers => never }
}

async fn connect(server: &Server, tls: Option<&Arc<ClientConfig>>) -> Result<Box<dyn Socket>, Outage> {
    let port = server.url.port().unwrap_or(if server.has_tls() { 636 } else { 389 });
    let mut socket = TcpStream::connect((server.host(), port)).await?;
    socket.set_nodelay(true)?;
    let Some(tls) = tls else { return Ok(Box::new(socket)) };
    if !server.has_tls() {
        socket.write_all(START_TLS).await?;
        match extended_result(&Messages::new(&mut socket).next().await?) {
            Some(0) => {}
            Some(code) => return Err(Outage::new(format_args!("it refuses StartTLS, with result code {code}"))),
            None => return Err(Outage::new("it does not answer StartTLS")),
        }
    }
    let name = ServerName::try_from(server.host().to_owned())?;
    Ok(Box::new(TlsConnector::from(tls.clone()).connect(name, socket).await?))
}

/// Returns why no more can be passed on. `client` is dropped then, which ldap3 sees as the server hanging up.
async fn pass_answers(server: impl AsyncRead + Unpin, mut client: impl AsyncWrite + Unpin) -> Outage {
    let mut messages = Messages::new(BufReader::new(server));
    loop {
        if let Err(outage) = async { Ok(client.write_all(&messages.next().await?).await?) }.await {
            return outage;
        }
    }
}
