//! The connection to a directory, and the three requests of RFC 4511 that logging in takes.
//!
//! ldap3's own connection is not used. It buffers a message of any length, reads an empty result code as success, and
//! overflows its stack on a deeply nested answer, which anyone on the path can send ahead of StartTLS.

use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use wardmq_sasl::Outage;

use super::answer::{Entry, Found, Message, Outcome, SUCCESS};
use super::ber::{BOOLEAN, ENUMERATED, Fields, INTEGER, Messages, OCTETS, SEQUENCE};
use super::ber::{encode, encode_integer, encode_text, malformed};
use super::filter::Filter;
use crate::backend::Server;

/// The extended request of RFC 4511, section 4.14.1, as message 1.
const START_TLS: &[u8] = b"\x30\x1d\x02\x01\x01\x77\x18\x80\x161.3.6.1.4.1.1466.20037";
/// RFC 2696.
const PAGED_RESULTS: &str = "1.2.840.113556.1.4.319";
/// Has a bind say why it fails, or that the password must be changed.
pub(super) const PASSWORD_POLICY: &str = "1.3.6.1.4.1.42.2.27.8.5.1";
const PAGE_SIZE: u32 = 250;
/// How many reads are sent before their answers are awaited. OpenLDAP hangs up on a hundred.
const READS_AT_ONCE: usize = 32;

const BIND: u8 = 0x60;
const BOUND: u8 = 0x61;
const UNBIND: u8 = 0x42;
const SEARCH: u8 = 0x63;
const ENTRY: u8 = 0x64;
const SEARCHED: u8 = 0x65;
const COMPARE: u8 = 0x6e;
const COMPARED: u8 = 0x6f;
const REFERENCE: u8 = 0x73;
const EXTENDED: u8 = 0x78;

trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for S {}

#[derive(Clone, Copy)]
pub(super) enum Scope {
    Entry = 0,
    Children = 1,
    Subtree = 2,
}

#[derive(Clone, Copy)]
pub(super) struct Search<'a> {
    pub(super) base: &'a str,
    pub(super) scope: Scope,
    pub(super) filter: &'a Filter,
    pub(super) attributes: &'a [&'a str],
}

/// After an error or a timeout it is out of step, and must be dropped.
pub(super) struct Link {
    messages: Messages<BufReader<Box<dyn Socket>>>,
    last_id: u32,
    unsent: Vec<u8>,
}

impl Link {
    /// With `tls`, an `ldap://` server is asked for StartTLS.
    pub(super) async fn open(server: &Server, tls: Option<&Arc<ClientConfig>>) -> Result<Self, Outage> {
        let messages = Messages::new(BufReader::new(connect(server, tls).await?));
        Ok(Self { messages, last_id: 0, unsent: Vec::new() })
    }

    /// Starts the limits afresh, on a connection that has been kept.
    pub(super) fn reuse(&mut self) {
        self.messages.renew_allowance();
        self.last_id %= 1 << 30;
    }

    pub(super) async fn close(mut self) {
        self.queue(&encode(UNBIND, &[]), None);
        if self.flush().await.is_ok() {
            _ = self.messages.source().shutdown().await;
        }
    }

    pub(super) async fn bind(&mut self, dn: &str, password: &[u8]) -> Result<Outcome, Outage> {
        let request = encode(BIND, &[&encode_integer(3), &encode_text(dn), &encode(0x80, &[password])]);
        self.queue(&request, Some(&encode_text(PASSWORD_POLICY)));
        self.outcome(BOUND).await
    }

    pub(super) async fn compare(&mut self, dn: &str, attribute: &str, value: &str) -> Result<Outcome, Outage> {
        let assertion = encode(SEQUENCE, &[&encode_text(attribute), &encode_text(value)]);
        self.queue(&encode(COMPARE, &[&encode_text(dn), &assertion]), None);
        self.outcome(COMPARED).await
    }

    /// For a search that finds a few entries at most.
    pub(super) async fn search(&mut self, search: Search<'_>) -> Result<Found, Outage> {
        self.queue(&search.encode(), None);
        let found = self.results(1).await?.remove(0);
        found.outcome.success().map_err(|outage| outage.context(format_args!("the search under {:?}", search.base)))?;
        Ok(found)
    }

    /// For one that may find more than the server sends at a time.
    pub(super) async fn search_in_pages(&mut self, search: Search<'_>) -> Result<Found, Outage> {
        let (mut all, mut cookie) = (Found::default(), Vec::new());
        loop {
            let page = encode(SEQUENCE, &[&encode_integer(PAGE_SIZE), &encode(OCTETS, &[&cookie])]);
            self.queue(&search.encode(), Some(&[encode_text(PAGED_RESULTS), encode(OCTETS, &[&page])].concat()));
            let Found { entries, references, outcome } = self.results(1).await?.remove(0);
            outcome.success().map_err(|outage| outage.context(format_args!("the search under {:?}", search.base)))?;
            all.entries.extend(entries);
            all.references.extend(references);
            let Some(control) = outcome.control(PAGED_RESULTS) else { return Ok(all) };
            let mut page = Fields(Fields(control).take(SEQUENCE)?);
            page.take(INTEGER)?;
            cookie = page.take(OCTETS)?.into();
            if cookie.is_empty() {
                return Ok(all);
            }
        }
    }

    /// The entries with these names, in the same order. One that cannot be read is an outage.
    pub(super) async fn read(&mut self, dns: &[&str], attributes: &[&str]) -> Result<Vec<Entry>, Outage> {
        let (filter, mut entries) = (&Filter::present("objectClass"), Vec::new());
        for dns in dns.chunks(READS_AT_ONCE) {
            for base in dns {
                self.queue(&Search { base, scope: Scope::Entry, filter, attributes }.encode(), None);
            }
            for (dn, mut found) in dns.iter().zip(self.results(dns.len()).await?) {
                let entry =
                    found.outcome.success().and_then(|()| found.entries.pop().ok_or(Outage::new("it is hidden")));
                entries.push(entry.map_err(|outage| outage.context(format_args!("{dn:?} cannot be read")))?);
            }
        }
        Ok(entries)
    }

    fn queue(&mut self, operation: &[u8], control: Option<&[u8]>) {
        self.last_id += 1;
        let controls = control.map(|control| encode(0xa0, &[&encode(SEQUENCE, &[control])])).unwrap_or_default();
        self.unsent.extend(encode(SEQUENCE, &[&encode_integer(self.last_id), operation, &controls]));
    }

    async fn flush(&mut self) -> Result<(), Outage> {
        let (socket, bytes) = (self.messages.source(), std::mem::take(&mut self.unsent));
        let sent = async { socket.write_all(&bytes).await.and(socket.flush().await) };
        sent.await.map_err(|error| Outage::from(error).context("the connection ended"))
    }

    async fn outcome(&mut self, operation: u8) -> Result<Outcome, Outage> {
        self.flush().await?;
        let bytes = self.messages.next().await?;
        let message = Message::parse(&bytes)?;
        if (message.id, message.operation) == (self.last_id as usize, operation) {
            message.outcome()
        } else {
            Err(malformed())
        }
    }

    /// Of the last `count` requests, which are searches.
    async fn results(&mut self, count: usize) -> Result<Vec<Found>, Outage> {
        self.flush().await?;
        let mut results: Vec<_> = (0..count).map(|_| (Found::default(), false)).collect();
        let first_id = self.last_id as usize + 1 - count;
        while results.iter().any(|(_, is_done)| !is_done) {
            let bytes = self.messages.next().await?;
            let message = Message::parse(&bytes)?;
            let result = message.id.checked_sub(first_id).and_then(|index| results.get_mut(index));
            let Some((found, is_done @ false)) = result else { return Err(malformed()) };
            match message.operation {
                ENTRY => found.entries.push(message.entry()?),
                REFERENCE => found.references.push(Fields(message.content).text()?.into()),
                SEARCHED => (found.outcome, *is_done) = (message.outcome()?, true),
                _ => return Err(malformed()),
            }
        }
        Ok(results.into_iter().map(|(found, _)| found).collect())
    }
}

impl Search<'_> {
    fn encode(&self) -> Vec<u8> {
        // Aliases are not followed, there is no limit on size or time, and values are wanted.
        let manner = [ENUMERATED, 1, self.scope as u8, ENUMERATED, 1, 0, INTEGER, 1, 0, INTEGER, 1, 0, BOOLEAN, 1, 0];
        let attributes: Vec<_> = self.attributes.iter().flat_map(|name| encode_text(name)).collect();
        encode(SEARCH, &[&encode_text(self.base), &manner, self.filter.bytes(), &encode(SEQUENCE, &[&attributes])])
    }
}

async fn connect(server: &Server, tls: Option<&Arc<ClientConfig>>) -> Result<Box<dyn Socket>, Outage> {
    let port = server.url.port().unwrap_or(if server.has_tls() { 636 } else { 389 });
    let mut socket = TcpStream::connect((server.host(), port)).await?;
    socket.set_nodelay(true)?;
    let Some(tls) = tls else { return Ok(Box::new(socket)) };
    if !server.has_tls() {
        socket.write_all(START_TLS).await?;
        let bytes = Messages::new(&mut socket).next().await?;
        let message = Message::parse(&bytes)?;
        if message.operation != EXTENDED {
            return Err(Outage::new("it does not answer StartTLS"));
        }
        let outcome = message.outcome()?;
        if outcome.code != SUCCESS {
            return Err(Outage::new(format_args!("it refuses StartTLS: {outcome}")));
        }
    }
    let name = ServerName::try_from(server.host().to_owned())?;
    Ok(Box::new(TlsConnector::from(tls.clone()).connect(name, socket).await?))
}
