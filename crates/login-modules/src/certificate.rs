//! `certificate`: the name in a client certificate that TLS has verified.

use serde::Deserialize;
use sha2::{Digest, Sha256};
use wardmq_sasl::{AltName, Attempt, Claims, ClientCertificate, LoginModule, Outage, Proof, Verdict, async_trait};

#[derive(Deserialize)]
pub(crate) struct Certificate {
    #[serde(default)]
    name_from: NameFrom,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum NameFrom {
    #[default]
    Cn,
    Dn,
    SanDns,
    SanEmail,
    SanUri,
}

impl Certificate {
    fn name<'a>(&self, certificate: &'a ClientCertificate) -> Result<&'a String, &'static str> {
        let alt_name = certificate.alt_names.iter().find_map(|alt_name| match (self.name_from, alt_name) {
            (NameFrom::SanDns, AltName::Dns(name))
            | (NameFrom::SanEmail, AltName::Email(name))
            | (NameFrom::SanUri, AltName::Uri(name)) => Some(name),
            _ => None,
        });
        match self.name_from {
            NameFrom::Cn => certificate.common_name.as_ref().ok_or("the certificate has no single common name"),
            NameFrom::Dn => Ok(&certificate.subject),
            _ => alt_name.ok_or("the certificate has no alternative name of that kind"),
        }
    }
}

#[async_trait]
impl LoginModule for Certificate {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        // A client that sends a password means to be known by it, unless the chain demands both.
        if !matches!(attempt.proof(), Proof::External) && !attempt.is_mandatory() {
            return Ok(Verdict::Ignore);
        }
        let Some(certificate) = attempt.peer().certificate() else {
            return Ok(Verdict::reject("no client certificate was presented"));
        };
        let claims = match self.name(certificate) {
            Ok(name) => Claims::user(name).ambient(),
            Err(reason) => return Ok(Verdict::reject(reason)),
        };
        let claims = claims.credential(format!("certificate:{}", hex::encode(&Sha256::digest(&certificate.der)[..8])));
        Ok(Verdict::Accept(certificate.not_after.into_iter().fold(claims, Claims::expires)))
    }
}
