//! The cluster's secret, and the mutual TLS 1.3 that is made of it.
//!
//! Every node derives the same Ed25519 key from the secret, shows it as a raw public key, and accepts no other.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
};
use sha2::Sha256;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use wardmq_sasl::text_file;
use zeroize::Zeroizing;

const MIN_CHARACTERS: usize = 32;
/// Fewer different ones show that the secret was typed, and not drawn.
const MIN_DISTINCT: usize = 8;
const MAX_FILE_BYTES: u64 = 4096;
const HOW_TO_MAKE: &str =
    "copy the file from a member, or for a new cluster make it with `(umask 077; openssl rand -hex 32 > FILE)`";
/// What stands before the seed in a PKCS #8 document of an Ed25519 key (RFC 8410).
const KEY_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// What proves that a node belongs to the cluster. Whoever has it is root on every node.
#[derive(Clone, derive_more::Debug)]
#[debug("Secret")]
pub struct Secret {
    pub(crate) acceptor: TlsAcceptor,
    pub(crate) connector: TlsConnector,
}

impl Secret {
    /// Reads a file of one or two secrets, a line each. The node shows the first, and accepts both. An error is a reason.
    pub fn read(path: &Path) -> Result<Self, String> {
        let found = path.metadata().map_err(|error| format!("{error}; {HOW_TO_MAKE}"))?;
        if !found.is_file() || found.len() > MAX_FILE_BYTES {
            return Err(format!("it is not a file of at most {MAX_FILE_BYTES} bytes"));
        }
        // A secret that root mounts for another user, as Kubernetes does, is read through its group.
        let is_handed_over = found.uid() == 0 && (found.gid() != 0 || !rustix::process::geteuid().is_root());
        if found.mode() & if is_handed_over { 0o037 } else { 0o077 } != 0 {
            return Err("other system users can use it; run `chmod 600` on it".into());
        }
        // Any bytes will do, so that `head -c 32 /dev/urandom` makes a secret too.
        let bytes = text_file::read_bytes(path).map_err(|error| error.to_string())?;
        let keys = match text_file::decode(&bytes) {
            Ok(text) => {
                let lines =
                    (1..).zip(text.lines().map(str::trim)).filter(|(_, it)| !it.is_empty() && !it.starts_with('#'));
                let key = |(number, line): (u32, &str)| match line.contains(char::is_whitespace) {
                    true => {
                        Err(format!("line {number} has a space in it; a secret has none, and a comment begins with #"))
                    }
                    false => key_of(line.as_bytes()).map_err(|why| format!("line {number}: {why}")),
                };
                lines.map(key).collect::<Result<_, _>>()?
            }
            Err(_) => vec![key_of(&Zeroizing::new(std::fs::read(path).map_err(|error| error.to_string())?))?],
        };
        if !(1..=2).contains(&keys.len()) {
            return Err(format!("it has {} secrets, and must have one or two; {HOW_TO_MAKE}", keys.len()));
        }
        Self::from_keys(&keys).map_err(|error| error.to_string())
    }

    fn from_keys(keys: &[Arc<CertifiedKey>]) -> Result<Self, Error> {
        let known = Arc::new(KnownKeys(keys.iter().flat_map(|key| key.cert.clone()).collect()));
        // The fastest, since the leader encrypts each byte for every follower.
        let cipher_suites = vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256];
        let provider = Arc::new(CryptoProvider { cipher_suites, ..aws_lc_rs::default_provider() });
        let versions = [&rustls::version::TLS13];
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)?
            .with_client_cert_verifier(known.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(keys[0].clone())));
        server.send_tls13_tickets = 0;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)?
            .dangerous()
            .with_custom_certificate_verifier(known)
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(keys[0].clone())));
        (client.resumption, client.enable_sni) = (Resumption::disabled(), false);
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }
}

fn key_of(secret: &[u8]) -> Result<Arc<CertifiedKey>, String> {
    if secret.len() < MIN_CHARACTERS || secret.iter().collect::<BTreeSet<_>>().len() < MIN_DISTINCT {
        return Err(format!("a secret is one line of at least {MIN_CHARACTERS} random characters; {HOW_TO_MAKE}"));
    }
    derive_key(secret).map_err(|error| error.to_string())
}

fn derive_key(secret: &[u8]) -> Result<Arc<CertifiedKey>, Error> {
    let mac = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes any key").chain_update("WardMQ cluster key 1");
    let document = Zeroizing::new([KEY_PREFIX, &mac.finalize().into_bytes()].concat());
    let key = aws_lc_rs::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from(&document[..]))?;
    let public = key.public_key().ok_or(Error::General("the key has no public half".into()))?.to_vec();
    Ok(Arc::new(CertifiedKey::new(vec![public.into()], key)))
}

#[derive(Debug)]
struct KnownKeys(Vec<CertificateDer<'static>>);

type Verdict = Result<HandshakeSignatureValid, Error>;

impl KnownKeys {
    fn require(&self, key: &CertificateDer) -> Result<(), Error> {
        self.0.iter().any(|known| known == key).then_some(()).ok_or(CertificateError::UnknownIssuer.into())
    }
}

/// The two traits ask the same about signatures.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Verdict {
            Err(CertificateError::BadSignature.into())
        }

        fn verify_tls13_signature(&self, text: &[u8], key: &CertificateDer, signed: &DigitallySignedStruct) -> Verdict {
            let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(text, &key[..].into(), signed, &algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for KnownKeys {
    fn verify_server_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.require(key).map(|()| ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for KnownKeys {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.require(key).map(|()| ClientCertVerified::assertion())
    }

    signature_checks!();
}
