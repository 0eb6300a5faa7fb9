//! The names in a verified client certificate, in the form that login modules match on.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use wardmq_sasl::{AltName, ClientCertificate};
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, GeneralName, X509Certificate, X509Name};

/// The names in a certificate that has been verified. `None` if they cannot be read.
pub fn describe(der: &[u8]) -> Option<ClientCertificate> {
    let (_, parsed) = X509Certificate::from_der(der).ok()?;
    let mut certificate = ClientCertificate::default();
    certificate.der = der.to_vec();
    certificate.subject = distinguished_name(parsed.subject())?;
    if let [only] = parsed.subject().iter_common_name().collect::<Vec<_>>()[..] {
        certificate.common_name = only.as_str().ok().map(str::to_owned);
    }
    if let Some(extension) = parsed.subject_alternative_name().ok()? {
        certificate.alt_names = extension.value.general_names.iter().filter_map(alt_name).collect();
    }
    let not_after = u64::try_from(parsed.validity().not_after.timestamp()).ok()?;
    certificate.not_after = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(not_after));
    Some(certificate)
}

fn alt_name(name: &GeneralName<'_>) -> Option<AltName> {
    match *name {
        GeneralName::DNSName(host) => Some(AltName::Dns(host.to_owned())),
        GeneralName::RFC822Name(address) => Some(AltName::Email(address.to_owned())),
        GeneralName::URI(uri) => Some(AltName::Uri(uri.to_owned())),
        GeneralName::IPAddress(octets) => {
            let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok().map(AltName::Ip)
        }
        _ => None,
    }
}

/// As RFC 4514 writes it. The parser's own text is not escaped, so a comma in a value could pose as another name.
fn distinguished_name(name: &X509Name<'_>) -> Option<String> {
    let parts = name.iter().map(|part| Some(part.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+")));
    let mut parts = parts.collect::<Option<Vec<_>>>()?;
    parts.reverse();
    Some(parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    use x509_parser::asn1_rs::ToDer;

    let oid = attribute.attr_type().to_id_string();
    let label = match oid.as_str() {
        "2.5.4.3" => "CN",
        "2.5.4.6" => "C",
        "2.5.4.7" => "L",
        "2.5.4.8" => "ST",
        "2.5.4.9" => "STREET",
        "2.5.4.10" => "O",
        "2.5.4.11" => "OU",
        "0.9.2342.19200300.100.1.1" => "UID",
        "0.9.2342.19200300.100.1.25" => "DC",
        "1.2.840.113549.1.9.1" => "emailAddress",
        "2.5.4.5" => "serialNumber",
        dotted => dotted,
    };
    let value = match attribute.as_str() {
        Ok(text) => escape(text),
        Err(_) => {
            let der = attribute.attr_value().to_der_vec().ok()?;
            der.iter().fold("#".to_owned(), |hex, byte| hex + &format!("{byte:02x}"))
        }
    };
    Some(format!("{label}={value}"))
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for (index, character) in text.char_indices() {
        let at_edge = (index == 0 && matches!(character, ' ' | '#')) || (index + 1 == text.len() && character == ' ');
        if character.is_ascii_control() {
            escaped += &format!("\\{:02x}", character as u8);
            continue;
        }
        if at_edge || matches!(character, '"' | '+' | ',' | ';' | '<' | '>' | '\\') {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}
