//! What the transport knows about a client before it logs in.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::SystemTime;

/// The other end of a connection.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    address: Option<SocketAddr>,
    tls: bool,
    certificate: Option<Arc<ClientCertificate>>,
}

impl Peer {
    /// A client at `address`, without TLS.
    pub fn new(address: SocketAddr) -> Self {
        Self::default().with_address(address)
    }

    /// Sets the client's address. An IPv4 address mapped into IPv6 becomes plain IPv4.
    pub fn with_address(mut self, address: SocketAddr) -> Self {
        self.address = Some(SocketAddr::new(address.ip().to_canonical(), address.port()));
        self
    }

    /// Marks the connection as encrypted.
    pub fn with_tls(mut self) -> Self {
        self.tls = true;
        self
    }

    /// Adds a client certificate that TLS has verified.
    pub fn with_certificate(mut self, certificate: ClientCertificate) -> Self {
        self.certificate = Some(Arc::new(certificate));
        self.with_tls()
    }

    /// The real client's address, which behind a load balancer is not the socket's.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// The address without its port.
    pub fn ip(&self) -> Option<IpAddr> {
        self.address.map(|address| address.ip())
    }

    /// Whether the connection is encrypted.
    pub fn is_tls(&self) -> bool {
        self.tls
    }

    /// The client's certificate, already verified against the listener's authorities and revocation lists.
    pub fn certificate(&self) -> Option<&ClientCertificate> {
        self.certificate.as_deref()
    }
}

/// A verified client certificate. Start from `default()` and set the fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ClientCertificate {
    /// The whole certificate.
    pub der: Vec<u8>,
    /// The subject's distinguished name as RFC 4514 writes it: `CN=alice,O=Example`.
    pub subject: String,
    /// The subject's common name, if it has exactly one.
    pub common_name: Option<String>,
    /// The subject alternative names, in the certificate's order.
    pub alt_names: Vec<AltName>,
    /// When the certificate expires.
    pub not_after: Option<SystemTime>,
    /// How revocation lists would name it and its intermediates.
    #[doc(hidden)]
    pub revocation_note: String,
}

/// A subject alternative name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AltName {
    /// A host name.
    Dns(String),
    /// A mail address.
    Email(String),
    /// A URI, such as a SPIFFE id.
    Uri(String),
    /// An IP address.
    Ip(IpAddr),
}
