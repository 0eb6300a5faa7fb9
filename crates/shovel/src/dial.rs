//! Reaching another broker, and logging in there.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::{PrivateKeyDer, ServerName};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use wardmq_protocol::client::{PROTOCOL_HEADER, Received, Request};
use wardmq_protocol::limits::MIN_FRAME_MAX;
use wardmq_protocol::{Table, Tuning, Value};
use wardmq_sasl::text_file;
use zeroize::Zeroizing;

use crate::address::Remote;
use crate::failure::Failure;
use crate::socket::{Duplex, LARGEST_FRAME, Socket};

const CAPABILITIES: [&str; 6] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "exchange_exchange_bindings",
    "publisher_confirms",
];
const NOT_AMQP: &str = "the answer is not that of an AMQP 0-9-1 broker; check the port, and amqp:// against amqps://";

/// `name` is what the other broker lists the connection as.
pub(crate) async fn dial(remote: &Remote, vhost: &str, name: &str) -> Result<Socket, Failure> {
    let dialling = async {
        let plain = TcpStream::connect((remote.host.as_str(), remote.port)).await?;
        wardmq_transport::prepare_socket(&plain)?;
        let stream: Box<dyn Duplex> = match remote.has_tls {
            false => Box::new(plain),
            true => {
                let server = ServerName::try_from(remote.server_name.as_ref().unwrap_or(&remote.host).clone());
                Box::new(connector(remote)?.connect(server.map_err(Failure::new)?, plain).await?)
            }
        };
        log_in(stream, remote, vhost, name).await
    };
    tokio::time::timeout(remote.timeout, dialling)
        .await
        .unwrap_or_else(|_| Err(Failure::new("it did not answer in time")))
}

fn read_pem<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T, String>) -> Result<T, Failure> {
    let parsed = text_file::read_bytes(path).map_err(|error| error.to_string()).and_then(|pem| parse(&pem));
    parsed.map_err(|why| Failure::new(why).at(path.display()))
}

/// The files are read at each connection, so that a renewed certificate needs no further step.
fn connector(remote: &Remote) -> Result<TlsConnector, Failure> {
    let builder = match &remote.ca_file {
        Some(path) => read_pem(path, |pem| wardmq_tls::client(Some(pem)))?,
        None => wardmq_tls::client(None).map_err(Failure::new)?,
    };
    let config = match remote.cert_file.as_ref().zip(remote.key_file.as_ref()) {
        None => builder.with_no_client_auth(),
        Some((chain, key)) => {
            let chain = read_pem(chain, |pem| wardmq_tls::all_in(pem, "certificate"))?;
            let key = read_pem(key, |pem| wardmq_tls::all_in::<PrivateKeyDer>(pem, "private key"))?.swap_remove(0);
            builder.with_client_auth_cert(chain, key).map_err(Failure::new)?
        }
    };
    Ok(Arc::new(config).into())
}

async fn log_in(stream: Box<dyn Duplex>, remote: &Remote, vhost: &str, name: &str) -> Result<Socket, Failure> {
    let (unread, frame_max, cluster_name) = (Vec::new(), Tuning::default().frame_max, String::new());
    let mut socket = Socket { stream, unread, frame_max, heartbeat: remote.heartbeat, cluster_name };
    let mut out = Zeroizing::new(PROTOCOL_HEADER.to_vec());
    loop {
        socket.stream.write_all(&out).await?;
        socket.stream.flush().await?;
        out.clear();
        let Some((received, length)) =
            Received::parse(&socket.unread, LARGEST_FRAME).map_err(|_| Failure::new(NOT_AMQP))?
        else {
            if socket.stream.read_buf(&mut socket.unread).await? == 0 {
                return Err(Failure::new("it hung up in the handshake; check the port, and amqp:// against amqps://"));
            }
            continue;
        };
        match received {
            Received::Start { properties } => {
                socket.cluster_name =
                    properties.get("cluster_name").and_then(|it| it.as_str()).unwrap_or("unknown").into();
                let plain = Zeroizing::new(format!("\0{}\0{}", remote.user, *remote.password));
                let (mechanism, response) =
                    if remote.is_external { ("EXTERNAL", "") } else { ("PLAIN", plain.as_str()) };
                Request::StartOk { properties: &introduction(name), mechanism, response: response.as_bytes() }
                    .write(&mut out);
            }
            Received::Tune(offer) => {
                socket.frame_max =
                    if offer.frame_max == 0 { frame_max } else { offer.frame_max.clamp(MIN_FRAME_MAX, frame_max) };
                Request::TuneOk(Tuning { channel_max: 1, frame_max: socket.frame_max, heartbeat: remote.heartbeat })
                    .write(&mut out);
                Request::Open(vhost).write(&mut out);
                socket.stream.write_all(&out).await?;
                socket.stream.flush().await?;
                socket.unread.drain(..length);
                return Ok(socket);
            }
            Received::Close { code, text, .. } => return Err(Failure::closed(code, text)),
            _ => return Err(Failure::new(NOT_AMQP)),
        }
        socket.unread.drain(..length);
    }
}

fn introduction(name: &str) -> Table {
    let (mut properties, mut capabilities) = (Table::default(), Table::default());
    CAPABILITIES.iter().for_each(|name| capabilities.push(name, Value::Bool(true)));
    properties.push("capabilities", Value::Table(capabilities.view()));
    properties.push("connection_name", Value::Str(name.as_bytes()));
    properties.push("product", Value::Str(b"WardMQ"));
    properties
}
