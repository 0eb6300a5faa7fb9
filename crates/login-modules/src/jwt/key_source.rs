//! Where the keys come from.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use wardmq_sasl::{Outage, Setup, SetupError, text_file};

use super::discovery::Discovery;
use super::keys::{self, KeySet};
use super::options::Options;
use super::site::Site;

type Parse = fn(&[u8]) -> Result<KeySet, String>;

pub(super) enum KeySource {
    File(PathBuf, Parse),
    /// Such as a pipe, which gives its contents only once.
    ReadOnce(Arc<KeySet>),
    Url(Box<Site>),
    Discovered(Arc<Discovery>),
}

impl KeySource {
    /// With a file's keys, which are read at once.
    pub(super) fn new(setup: &Setup, options: &Options) -> Result<(Self, Option<Arc<KeySet>>), SetupError> {
        let (option, file, parse): (_, _, Parse) = match (&options.secret_file, &options.key_file, &options.jwks_url) {
            (Some(file), None, None) => ("secret_file", file, keys::parse_secret),
            (None, Some(file), None) => ("key_file", file, keys::parse_public),
            (None, None, Some(url)) => {
                return Ok((Self::Url(Box::new(Site::new(setup, "jwks_url", url, options)?)), None));
            }
            (None, None, None) => return Ok((Self::Discovered(Discovery::new(setup, options)?), None)),
            _ => return Err(SetupError::new("set at most one of `secret_file`, `key_file` and `jwks_url`")),
        };
        for (unused, value) in [("ca_file", &options.ca_file), ("jwks_token_file", &options.jwks_token_file)] {
            if value.is_some() && options.sign_in.is_none() {
                return Err(SetupError::option(unused, format_args!("has no effect with `{option}`")));
            }
        }
        let path = setup.path(file);
        let set = read(&path, parse).and_then(KeySet::not_empty);
        let set = Arc::new(set.map_err(|why| SetupError::option(option, format_args!("{}: {why}", path.display())))?);
        Ok((if path.is_file() { Self::File(path, parse) } else { Self::ReadOnce(Arc::clone(&set)) }, Some(set)))
    }

    pub(super) fn is_remote(&self) -> bool {
        matches!(self, Self::Url(_) | Self::Discovered(_))
    }

    /// For the log.
    pub(super) fn label(&self) -> String {
        match self {
            Self::File(path, _) => path.display().to_string(),
            Self::ReadOnce(_) => "a pipe".into(),
            Self::Url(site) => site.server.label().into(),
            Self::Discovered(discovery) => discovery.site.server.label().into(),
        }
    }

    pub(super) async fn load(&self) -> Result<Arc<KeySet>, Outage> {
        let parse = |body: &[u8]| keys::parse_set(body).map(Arc::new).map_err(Outage::new);
        match self {
            Self::File(path, parse) => {
                let (path, parse) = (path.clone(), *parse);
                let set = tokio::task::spawn_blocking(move || read(&path, parse)).await?;
                set.map(Arc::new).map_err(|why| Outage::new(why).context(self.label()))
            }
            Self::ReadOnce(set) => Ok(Arc::clone(set)),
            Self::Url(site) => site.get(&site.server, parse).await,
            Self::Discovered(discovery) => {
                let target = discovery.endpoint("jwks_uri", Some(&discovery.metadata().await?.jwks_uri));
                async { discovery.site.get(&target?, parse).await }.await.inspect_err(|_| discovery.doubt())
            }
        }
    }
}

/// An empty file is an error, since it may be half written.
fn read(path: &Path, parse: Parse) -> Result<KeySet, String> {
    let bytes = text_file::read_bytes(path).map_err(|error| error.to_string())?;
    if bytes.trim_ascii().is_empty() { Err("the file is empty".into()) } else { parse(&bytes) }
}
