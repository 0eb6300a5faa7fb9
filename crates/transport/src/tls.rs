//! A listener's certificates, loaded from files and loaded again when those change.
//!
//! A connection keeps what it was established with, so a reload disturbs only those whose certificate it revokes.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, fs};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;
use wardmq_sasl::text_file;
use x509_parser::prelude::{CertificateRevocationList, FromDer};

use crate::revocation::{Id, revoked_by};

/// A new connection has the files looked at, if that was last done longer ago than this.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The `tls` table of a listener. All files are PEM.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(deny_unknown_fields)]
pub struct TlsSettings {
    /// The server's certificate, followed by its intermediates.
    pub cert: PathBuf,
    /// The server's private key, not encrypted.
    pub key: PathBuf,
    /// The authorities that sign client certificates. Without it, clients are not asked for one.
    pub client_ca: Option<PathBuf>,
    /// Whether a client may come without a certificate. Needs `client_ca`, and is then required by default.
    pub client_cert: Option<ClientCert>,
    /// Revocation lists. Needs `client_ca`. A certificate whose issuer has no current list here is refused.
    pub crl: Option<PathBuf>,
}

/// Whether clients must show a certificate. One that is shown must be valid either way.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ClientCert {
    /// The handshake fails without one.
    #[serde(alias = "Required", alias = "REQUIRED")]
    Required,
    /// A client without one goes on to log in by other means.
    #[serde(alias = "Optional", alias = "OPTIONAL")]
    Optional,
}

impl TlsSettings {
    /// TLS without client certificates.
    pub fn new(cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { cert: cert.into(), key: key.into(), client_ca: None, client_cert: None, crl: None }
    }

    /// The same settings, with relative paths taken from `folder`.
    pub fn relative_to(&self, folder: &Path) -> Self {
        Self {
            cert: folder.join(&self.cert),
            key: folder.join(&self.key),
            client_ca: self.client_ca.as_ref().map(|path| folder.join(path)),
            client_cert: self.client_cert,
            crl: self.crl.as_ref().map(|path| folder.join(path)),
        }
    }
}

/// Certificates could not be loaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// A file is missing, or does not hold what it should.
    #[error("TLS file {}: {problem}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// `client_cert` or `crl` is set without `client_ca`.
    #[error("`client_cert` and `crl` need `client_ca`, the authorities that sign client certificates")]
    NoClientCa,
}

/// A listener's loaded certificates. Clones share them.
#[derive(Clone, derive_more::Debug)]
#[debug("Tls({:?})", _0.settings)]
pub struct Tls(Arc<Shared>);

struct Shared {
    settings: TlsSettings,
    loaded: ArcSwap<Loaded>,
    hasher: RandomState,
    /// A hash of the files as they were at the last attempt to load them. Held while loading.
    tried: Mutex<u64>,
    checked: Mutex<Instant>,
}

struct Loaded {
    config: Arc<ServerConfig>,
    revoked: HashSet<Id>,
}

impl Tls {
    /// Reads and checks the files.
    pub fn load(settings: &TlsSettings) -> Result<Self, TlsError> {
        let hasher = RandomState::new();
        let tried = Mutex::new(fingerprint(settings, &hasher));
        let loaded = ArcSwap::from_pointee(load(settings)?);
        Ok(Self(Arc::new(Shared { settings: settings.clone(), loaded, hasher, tried, checked: Instant::now().into() })))
    }

    /// Reads the files again for new connections. On an error the previous certificates stay in use.
    pub fn reload(&self) -> Result<(), TlsError> {
        let mut tried = self.0.tried.lock();
        // Taken before loading, so that a change in between is noticed next time.
        *tried = fingerprint(&self.0.settings, &self.0.hasher);
        self.0.loaded.store(Arc::new(load(&self.0.settings)?));
        Ok(())
    }

    /// Whether it has revocation lists.
    pub fn has_lists(&self) -> bool {
        self.0.settings.crl.is_some()
    }

    pub(crate) async fn acceptor(&self) -> TlsAcceptor {
        TlsAcceptor::from(Arc::clone(&self.current().await.config))
    }

    pub(crate) async fn has_revoked_any(&self, ids: &[Id]) -> bool {
        let loaded = self.current().await;
        ids.iter().any(|id| loaded.revoked.contains(id))
    }

    async fn current(&self) -> Arc<Loaded> {
        if self.check_is_due() {
            let tls = self.clone();
            _ = tokio::task::spawn_blocking(move || tls.reload_if_changed()).await;
        }
        self.0.loaded.load_full()
    }

    fn check_is_due(&self) -> bool {
        let mut checked = self.0.checked.lock();
        let due = checked.elapsed() >= CHECK_INTERVAL;
        if due {
            *checked = Instant::now();
        }
        due
    }

    fn reload_if_changed(&self) {
        if fingerprint(&self.0.settings, &self.0.hasher) == *self.0.tried.lock() {
            return;
        }
        match self.reload() {
            Ok(()) => tracing::info!(cert = ?self.0.settings.cert, "reloaded TLS certificates"),
            Err(error) => tracing::warn!(%error, "TLS files changed but cannot be used; keeping the previous ones"),
        }
    }
}

/// By content, since modification times are coarse and survive a swap of symbolic links.
fn fingerprint(settings: &TlsSettings, hasher: &RandomState) -> u64 {
    let paths = [Some(&settings.cert), Some(&settings.key), settings.client_ca.as_ref(), settings.crl.as_ref()];
    hasher.hash_one(paths.map(|path| fs::read(path?).ok()))
}

fn load(settings: &TlsSettings) -> Result<Loaded, TlsError> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let chain = read_all::<CertificateDer>(&settings.cert, "certificate")?;
    let key = read_all::<PrivateKeyDer>(&settings.key, "unencrypted private key")?.swap_remove(0);
    let lists = settings.crl.as_deref().filter(|_| settings.client_ca.is_some()).map(newest_first).transpose()?;
    let revoked = revoked_by(lists.as_deref().unwrap_or_default());
    let verifier = client_verifier(settings, lists, &provider)?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key))
        .map_err(|error| {
            problem(
                &settings.key,
                format_args!("does not go with the certificate in {}: {error}", settings.cert.display()),
            )
        })?;
    if settings.client_ca.is_some() {
        // A resumed session would skip verification, and so let in a certificate that has expired since.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
    }
    Ok(Loaded { config: Arc::new(config), revoked })
}

/// Only an issuer's first list is consulted, so an old one ahead of the new would hide a revocation.
fn newest_first(path: &Path) -> Result<Vec<CertificateRevocationListDer<'static>>, TlsError> {
    let mut lists = read_all::<CertificateRevocationListDer>(path, "revocation list")?;
    lists.sort_by_cached_key(|der| {
        let list = CertificateRevocationList::from_der(der).ok();
        Reverse(list.map(|(_, list)| (list.last_update().timestamp(), list.crl_number().cloned())))
    });
    Ok(lists)
}

fn client_verifier(
    settings: &TlsSettings,
    lists: Option<Vec<CertificateRevocationListDer<'static>>>,
    provider: &Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
    let Some(client_ca) = &settings.client_ca else {
        if settings.client_cert.is_some() || settings.crl.is_some() {
            return Err(TlsError::NoClientCa);
        }
        return Ok(WebPkiClientVerifier::no_client_auth());
    };
    let pem = text_file::read_bytes(client_ca).map_err(|error| problem(client_ca, error))?;
    let roots = wardmq_tls::authorities(Some(&pem)).map_err(|why| problem(client_ca, why))?;
    let mut builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    if let Some(lists) = lists {
        builder = builder.with_crls(lists).enforce_revocation_expiration();
    }
    if settings.client_cert == Some(ClientCert::Optional) {
        builder = builder.allow_unauthenticated();
    }
    builder.build().map_err(|error| problem(settings.crl.as_ref().unwrap_or(client_ca), error))
}

fn read_all<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>, TlsError> {
    let text = text_file::read_bytes(path).map_err(|error| problem(path, error))?;
    wardmq_tls::all_in(&text, what).map_err(|why| problem(path, why))
}

fn problem(path: &Path, problem: impl fmt::Display) -> TlsError {
    TlsError::File { path: path.to_owned(), problem: problem.to_string() }
}
