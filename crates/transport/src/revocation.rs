//! Finding the certificates of open connections on revocation lists that came later.

use std::collections::HashSet;

use rustls::pki_types::CertificateRevocationListDer;
use sha2::{Digest, Sha256};
use wardmq_sasl::{LoginModule, Outage, Recheck, Verdict, Vouchee, async_trait};
use x509_parser::num_bigint::BigUint;
use x509_parser::oid_registry::OID_X509_EXT_ISSUER_DISTRIBUTION_POINT;
use x509_parser::prelude::{CertificateRevocationList, FromDer, X509Certificate, X509Name};

use crate::tls::Tls;

/// A certificate as lists name it: by its issuer and its serial number.
pub(crate) type Id = [u8; 16];

fn id_of(issuer: &X509Name, serial: &BigUint) -> Id {
    let digest = Sha256::new().chain_update(issuer.as_raw()).chain_update(serial.to_bytes_be()).finalize();
    std::array::from_fn(|at| digest[at])
}

/// The ids of a client's chain, as text.
pub(crate) fn note_of<'a>(chain: impl Iterator<Item = &'a [u8]>) -> String {
    let parsed = chain.filter_map(|der| X509Certificate::from_der(der).ok());
    parsed.map(|(_, it)| hex::encode(id_of(it.issuer(), &it.serial))).collect::<Vec<_>>().join(" ")
}

/// Only the first list of each issuer and distribution point counts.
pub(crate) fn revoked_by(lists: &[CertificateRevocationListDer]) -> HashSet<Id> {
    let (mut revoked, mut issuers) = (HashSet::new(), HashSet::new());
    for (_, list) in lists.iter().filter_map(|der| CertificateRevocationList::from_der(der).ok()) {
        let point = list
            .extensions()
            .iter()
            .find(|it| it.oid == OID_X509_EXT_ISSUER_DISTRIBUTION_POINT)
            .map(|it| it.value.to_vec());
        if issuers.insert((list.issuer().as_raw().to_vec(), point)) {
            revoked.extend(list.iter_revoked_certificates().map(|entry| id_of(list.issuer(), entry.serial())));
        }
    }
    revoked
}

/// Those of some listeners, for [`Authenticator::watching_certificates`](wardmq_sasl::Authenticator).
#[derive(Clone, Default)]
pub struct RevocationLists(pub Vec<Tls>);

#[async_trait]
impl LoginModule for RevocationLists {
    async fn login(&self, _: &mut wardmq_sasl::Attempt) -> Result<Verdict, Outage> {
        Ok(Verdict::Ignore)
    }

    async fn recheck(&self, who: &Vouchee) -> Result<Recheck, Outage> {
        let ids: Vec<Id> = who.note().split(' ').filter_map(|id| hex::decode(id).ok()?.try_into().ok()).collect();
        for tls in &self.0 {
            if tls.has_revoked_any(&ids).await {
                return Ok(Recheck::Ended("the certificate is revoked".into()));
            }
        }
        Ok(Recheck::Unchanged)
    }
}
