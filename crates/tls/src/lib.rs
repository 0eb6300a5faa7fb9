//! Reading PEM, and the set-up of a TLS client. An error is a reason, for the caller to put the file's name before.

use std::sync::Arc;

use rustls::client::WantsClientCert;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};

/// At least one item. The parser's own errors are left out, because they can quote a line of a key.
pub fn all_in<T: PemObject>(pem: &[u8], what: &str) -> Result<Vec<T>, String> {
    let items: Vec<T> = T::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(|_| "it is not valid PEM")?;
    if items.is_empty() { Err(format!("it holds no {what} (no PEM {what} block)")) } else { Ok(items) }
}

/// The authorities in `pem`, or else the system's, of which there may be none.
pub fn authorities(pem: Option<&[u8]>) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    let Some(pem) = pem else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        return Ok(roots);
    };
    for authority in all_in(pem, "certificate")? {
        roots.add(authority).map_err(|error| error.to_string())?;
    }
    Ok(roots)
}

/// A client that trusts `roots`, and may still be given a certificate of its own.
pub fn client(roots: RootCertStore) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    builder.with_safe_default_protocol_versions().expect("the provider has them").with_root_certificates(roots)
}
