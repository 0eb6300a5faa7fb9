//! The proxy's own credential, and the files that it comes from.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_rustls::TlsConnector;
use wardmq_sasl::{Secret, text_file};
use wardmq_tls::all_in;
use zeroize::Zeroizing;

use crate::{SettingError, UpstreamSettings};

/// Where the credential is read from.
pub(crate) struct Files {
    settings: UpstreamSettings,
    has_tls: bool,
    folder: PathBuf,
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
        Ok(Self { settings: settings.clone(), has_tls, folder: folder.into() })
    }

    pub(crate) fn read(&self) -> Result<Contents, SettingError> {
        let read = |key, path: &Option<PathBuf>| {
            let fail = |path: &Path, error| SettingError::new(key, format_args!("{}: {error}", path.display()));
            let path = path.as_ref().map(|path| self.folder.join(path));
            path.map(|path| text_file::read_bytes(&path).map_err(|error| fail(&path, error))).transpose()
        };
        Ok(Contents {
            password: read("password_file", &self.settings.password_file)?,
            ca: read("ca_file", &self.settings.ca_file)?,
            cert: read("cert_file", &self.settings.cert_file)?,
            key: read("key_file", &self.settings.key_file)?,
        })
    }

    pub(crate) fn parse(&self, contents: Contents) -> Result<Credential, SettingError> {
        let secret = contents.password.as_ref().map(|bytes| secret_in(bytes)).transpose()?;
        let tls = self.has_tls.then(|| connector(&contents)).transpose()?;
        Ok(Credential { user: self.settings.user.clone(), secret, tls, contents })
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
    match text_file::secret(text).map_err(fault("password_file"))? {
        line if line.contains(&0) || line.contains(&b'\n') => {
            Err(SettingError::new("password_file", "the file must hold one line of UTF-8: a password or a token"))
        }
        line => Ok(Secret::new(line)),
    }
}

fn connector(contents: &Contents) -> Result<TlsConnector, SettingError> {
    if contents.ca.is_none() && !wardmq_tls::system_has_authorities() {
        return Err(SettingError::new("url", "this machine trusts no certificate authority; name one in `ca_file`"));
    }
    let builder = wardmq_tls::client(contents.ca.as_deref().map(Vec::as_slice)).map_err(fault("ca_file"))?;
    let config = match (&contents.cert, &contents.key) {
        (Some(cert), Some(key)) => {
            let key = all_in(key, "unencrypted private key").map_err(fault("key_file"))?.swap_remove(0);
            let chain = all_in(cert, "certificate").map_err(fault("cert_file"))?;
            builder.with_client_auth_cert(chain, key).map_err(fault("key_file"))?
        }
        _ => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

fn fault<E: Display>(key: &'static str) -> impl FnOnce(E) -> SettingError {
    move |error| SettingError::new(key, error)
}
