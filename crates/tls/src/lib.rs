//! Reading PEM, and the set-up of a TLS client. An error is a reason, for the caller to put the file's name before.

mod listed;

use std::sync::Arc;

use rustls::client::{WantsClientCert, WebPkiServerVerifier};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};

use self::listed::Listed;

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

/// Whether a client without certificates to trust could trust any server.
pub fn system_has_authorities() -> bool {
    authorities(None).is_ok_and(|roots| !roots.is_empty())
}

/// A client that trusts the certificates in `pem`, or else the system's authorities. It may still be given a
/// certificate of its own.
pub fn client(pem: Option<&[u8]>) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, String> {
    let (roots, provider) = (authorities(pem)?, Arc::new(aws_lc_rs::default_provider()));
    let builder = ClientConfig::builder_with_provider(Arc::clone(&provider));
    let builder = builder.with_safe_default_protocol_versions().expect("the provider has them");
    let Some(pem) = pem else { return Ok(builder.with_root_certificates(roots)) };
    let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build();
    let verifier = Listed { usual: usual.map_err(|error| error.to_string())?, listed: all_in(pem, "certificate")? };
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}
