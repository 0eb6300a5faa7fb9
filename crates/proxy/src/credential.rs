//! The proxy's own credential, and the files that it comes from.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use wardmq_sasl::{Secret, text_file};
use zeroize::Zeroizing;

use crate::{SettingError, UpstreamSettings};

/// Where the credential is read from.
pub(crate) struct Files {
    user: String,
    has_tls: bool,
    password: Option<PathBuf>,
    ca: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
}

/// The files' bytes at one moment. They are compared, since modification times survive a swap of symbolic links.
#[derive(PartialEq, Eq)]
pub(crate) struct Contents {
    password: Option<Zeroizing<Vec<u8>>>,
    ca: Option<Zeroizing<Vec<u8>>>,
    cert: Option<Zeroizing<Vec<u8>>>,
    key: Option<Zeroizing<Vec<u8>>>,
}

pub(crate) struct Credential {
    user: String,
    /// A password or a token. Without one, the proxy is known by its certificate.
    secret: Option<Secret>,
    pub(crate) tls: Option<TlsConnector>,
    pub(crate) contents: Contents,
}

impl Files {
    pub(crate) fn new(settings: &UpstreamSettings, has_tls: bool, folder: &Path) -> Result<Self, SettingError> {
        let UpstreamSettings { user, password_file, ca_file, cert_file, key_file, .. } = settings;
        let faults = [
            ("ca_file", ca_file.is_some() && !has_tls, "has no effect unless `url` begins with amqps://"),
            ("cert_file", cert_file.is_some() && !has_tls, "has no effect unless `url` begins with amqps://"),
            ("cert_file", cert_file.is_some() && key_file.is_none(), "needs `key_file`"),
            ("key_file", key_file.is_some() && cert_file.is_none(), "needs `cert_file`"),
            ("password_file", password_file.is_none() && cert_file.is_none(), "is needed, or else `cert_file`"),
            ("password_file", password_file.is_some() && user.is_empty(), "needs `user`, the proxy's user name"),
            ("user", user.contains(char::is_control), "holds a control character"),
        ];
        if let Some((key, _, problem)) = faults.into_iter().find(|(_, is_at_fault, _)| *is_at_fault) {
            return Err(SettingError::new(key, problem));
        }
        let [password, ca, cert, key] =
            [password_file, ca_file, cert_file, key_file].map(|path| path.as_ref().map(|path| folder.join(path)));
        Ok(Self { user: user.clone(), has_tls, password, ca, cert, key })
    }

    pub(crate) fn read(&self) -> Result<Contents, SettingError> {
        let read = |key, path: &Option<PathBuf>| {
            let fail = |path: &Path, error| SettingError::new(key, format_args!("{}: {error}", path.display()));
            path.as_ref().map(|path| text_file::read_bytes(path).map_err(|error| fail(path, error))).transpose()
        };
        Ok(Contents {
            password: read("password_file", &self.password)?,
            ca: read("ca_file", &self.ca)?,
            cert: read("cert_file", &self.cert)?,
            key: read("key_file", &self.key)?,
        })
    }

    pub(crate) fn parse(&self, contents: Contents) -> Result<Credential, SettingError> {
        let secret = contents.password.as_ref().map(|bytes| secret_in(bytes)).transpose()?;
        let tls = self.has_tls.then(|| connector(&contents)).transpose()?;
        Ok(Credential { user: self.user.clone(), secret, tls, contents })
    }
}

impl Credential {
    /// The SASL mechanism and its response, for a login on behalf of `assertion`, or as itself if that is empty.
    pub(crate) fn sasl(&self, assertion: &[u8]) -> (&'static str, Secret) {
        match &self.secret {
            Some(secret) => ("PLAIN", Secret::new([assertion, self.user.as_bytes(), secret.expose()].join(&0))),
            None => ("EXTERNAL", Secret::new(assertion)),
        }
    }

    /// What goes in `connection.update-secret`, as [`wardmq_sasl::Login::renew`] reads it.
    pub(crate) fn renewal(&self, assertion: &Secret) -> Secret {
        Secret::new([assertion.expose(), self.secret.as_ref().map_or(&[][..], Secret::expose)].join(&0))
    }

    /// Whether open connections can be moved to it. They keep the certificate that they were made with.
    pub(crate) fn renews(&self, earlier: &Self) -> bool {
        self.contents.password != earlier.contents.password
    }
}

fn secret_in(text: &[u8]) -> Result<Secret, SettingError> {
    match text.strip_suffix(b"\r\n").or_else(|| text.strip_suffix(b"\n")).unwrap_or(text) {
        [] => Err(SettingError::new("password_file", "the file is empty")),
        line if line.contains(&0) || line.contains(&b'\n') => {
            Err(SettingError::new("password_file", "the file must hold one line of UTF-8: a password or a token"))
        }
        line => Ok(Secret::new(line)),
    }
}

fn connector(contents: &Contents) -> Result<TlsConnector, SettingError> {
    let mut roots = RootCertStore::empty();
    match &contents.ca {
        Some(pem) => {
            for authority in all_in::<CertificateDer>("ca_file", pem, "certificate")? {
                roots.add(authority).map_err(fault("ca_file"))?;
            }
        }
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    if roots.is_empty() {
        return Err(SettingError::new("url", "this machine trusts no certificate authority; name one in `ca_file`"));
    }
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(fault("url"))?.with_root_certificates(roots);
    let config = match (&contents.cert, &contents.key) {
        (Some(cert), Some(key)) => {
            let key = all_in::<PrivateKeyDer>("key_file", key, "unencrypted private key")?.swap_remove(0);
            builder.with_client_auth_cert(all_in("cert_file", cert, "certificate")?, key).map_err(fault("key_file"))?
        }
        _ => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

/// At least one item. The parser's own errors are left out, because they can quote a line of a key.
fn all_in<T: PemObject>(key: &'static str, pem: &[u8], what: &str) -> Result<Vec<T>, SettingError> {
    let items = T::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok().filter(|items| !items.is_empty());
    items.ok_or_else(|| SettingError::new(key, format_args!("the file holds no {what} in PEM form")))
}

fn fault<E: Display>(key: &'static str) -> impl FnOnce(E) -> SettingError {
    move |error| SettingError::new(key, error)
}
