//! Where the broker is, and opening a socket to it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use url::Url;
use wardmq_sasl::text_file;

use crate::{Error, Options};

/// A broker that is silent for this long has failed the run.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) trait Duplex: Read + Write + Send {}

impl<T: Read + Write + Send> Duplex for T {}

pub(crate) struct Target {
    host: String,
    port: u16,
    tls: Option<Arc<ClientConfig>>,
    pub(crate) user: Vec<u8>,
    pub(crate) password: Vec<u8>,
    pub(crate) namespace: String,
}

fn usage(why: impl ToString) -> Error {
    Error::Usage(why.to_string())
}

impl Target {
    pub(crate) fn of(Options { url, ca_file, .. }: &Options) -> Result<Self, Error> {
        let malformed = || usage("the URL must look like amqp://USER:PASSWORD@HOST:PORT/VHOST");
        let url = Url::parse(url).map_err(|_| malformed())?;
        let (default_port, tls) = match url.scheme() {
            "amqp" if ca_file.is_some() => return Err(usage("--ca-file needs a URL that starts with amqps://")),
            "amqp" => (5672, None),
            "amqps" => (5671, Some(tls_config(ca_file.as_deref())?)),
            _ => return Err(malformed()),
        };
        let namespace =
            percent_decode_str(url.path().trim_start_matches('/')).decode_utf8().map_err(|_| malformed())?;
        if namespace.len() > usize::from(u8::MAX) {
            return Err(malformed());
        }
        Ok(Self {
            host: url.host_str().ok_or_else(malformed)?.trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(default_port),
            tls,
            user: percent_decode_str(url.username()).collect(),
            password: percent_decode_str(url.password().unwrap_or_default()).collect(),
            namespace: if namespace.is_empty() { "/".into() } else { namespace.into() },
        })
    }

    pub(crate) fn dial(&self) -> Result<Box<dyn Duplex>, Error> {
        let socket = tuned(TcpStream::connect((self.host.as_str(), self.port))?)?;
        let Some(config) = &self.tls else { return Ok(Box::new(socket)) };
        let name = ServerName::try_from(self.host.clone()).map_err(usage)?;
        Ok(Box::new(StreamOwned::new(ClientConnection::new(Arc::clone(config), name).map_err(usage)?, socket)))
    }
}

pub(crate) fn tuned(socket: TcpStream) -> Result<TcpStream, Error> {
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    Ok(socket)
}

fn tls_config(ca_file: Option<&Path>) -> Result<Arc<ClientConfig>, Error> {
    let unreadable = |why| usage(format_args!("cannot read {}: {why}", ca_file.unwrap_or(Path::new("")).display()));
    let pem = ca_file.map(text_file::read_bytes).transpose().map_err(|error| unreadable(error.to_string()))?;
    if pem.is_none() && !wardmq_tls::system_has_authorities() {
        return Err(usage("there is no CA certificate to trust; name one with --ca-file"));
    }
    Ok(Arc::new(wardmq_tls::client(pem.as_deref().map(Vec::as_slice)).map_err(unreadable)?.with_no_client_auth()))
}
