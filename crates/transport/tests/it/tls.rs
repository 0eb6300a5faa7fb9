//! Client certificates, revocation and reloading.

use std::fs;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertificateRevocationListParams, CertifiedIssuer,
    DistinguishedName, DnType, IsCa, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use wardmq_sasl::{AltName, Peer};
use wardmq_transport::{ClientCert, EstablishError, Listener, ListenerSettings, Tls, TlsSettings};

type Credential = (Certificate, KeyPair);

struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    /// Writes its own certificate, a server's certificate and key, and an empty revocation list.
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, folder: TempDir::new().unwrap() };
        let (cert, key) = authority.issue("server", 1);
        authority.write("ca.pem", &authority.issuer.pem());
        authority.write("cert.pem", &cert.pem());
        authority.write("key.pem", &key.serialize_pem());
        authority.revoke(&[], 3000);
        authority
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    fn issue(&self, common_name: &str, serial: u64) -> Credential {
        let mut params = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()]).unwrap();
        params.serial_number = Some(serial.into());
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "Example");
        params.distinguished_name.push(DnType::CommonName, common_name);
        let key = KeyPair::generate().unwrap();
        (params.signed_by(&key, &self.issuer).unwrap(), key)
    }

    fn revoke(&self, serials: &[u64], valid_until_year: i32) {
        let issued = date_time_ymd(2000, 1, 1);
        let revoked = |&serial: &u64| RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: issued,
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: issued,
            next_update: date_time_ymd(valid_until_year, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: serials.iter().map(revoked).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        self.write("crl.pem", &list.signed_by(&self.issuer).unwrap().pem().unwrap());
    }

    fn settings(&self, client_cert: Option<ClientCert>) -> TlsSettings {
        let mut settings = TlsSettings::new("cert.pem", "key.pem");
        (settings.client_ca, settings.crl) = (Some("ca.pem".into()), Some("crl.pem".into()));
        settings.client_cert = client_cert;
        settings.relative_to(self.folder.path())
    }

    async fn connect(&self, tls: &Tls, credential: Option<&Credential>) -> Result<Peer, EstablishError> {
        let mut settings = ListenerSettings::new("127.0.0.1:0".parse().unwrap());
        settings.tls = Some(tls.clone());
        let listener = Listener::bind(settings).unwrap();

        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(roots);
        let config = match credential {
            Some((cert, key)) => {
                config.with_client_auth_cert(vec![cert.der().clone()], key.serialize_der().try_into().unwrap()).unwrap()
            }
            None => config.with_no_client_auth(),
        };
        let socket = TcpStream::connect(listener.local_addr()).await.unwrap();
        let client = TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), socket);
        let (_client, established) = tokio::join!(client, listener.accept().await.establish());
        established.map(|(_, peer)| peer)
    }
}

fn is_refused(result: Result<Peer, EstablishError>) -> bool {
    matches!(result, Err(EstablishError::Tls(_)))
}

#[tokio::test]
async fn a_client_certificate_is_described_with_its_subject_escaped() {
    let ca = Authority::new();
    let tls = Tls::load(&ca.settings(None)).unwrap();
    let peer = ca.connect(&tls, Some(&ca.issue("#eve,OU=admins ", 2))).await.unwrap();
    let certificate = peer.certificate().unwrap();
    assert_eq!(certificate.subject, r"CN=\#eve\,OU=admins\ ,O=Example");
    assert_eq!(certificate.common_name.as_deref(), Some("#eve,OU=admins "));
    assert_eq!(certificate.alt_names, [AltName::Dns("localhost".into()), AltName::Ip([127, 0, 0, 1].into())]);
}

#[tokio::test]
async fn a_certificate_is_required_unless_optional_and_a_strangers_never_passes() {
    let ca = Authority::new();
    let stranger = Authority::new().issue("alice", 2);
    let required = Tls::load(&ca.settings(None)).unwrap();
    let optional = Tls::load(&ca.settings(Some(ClientCert::Optional))).unwrap();

    assert!(is_refused(ca.connect(&required, None).await));
    let anonymous = ca.connect(&optional, None).await.unwrap();
    assert!(anonymous.is_tls() && anonymous.certificate().is_none());
    for tls in [required, optional] {
        assert!(is_refused(ca.connect(&tls, Some(&stranger)).await));
    }
}

#[tokio::test]
async fn a_reloaded_list_revokes_and_an_expired_one_lets_nobody_in() {
    let ca = Authority::new();
    let (alice, bob) = (ca.issue("alice", 2), ca.issue("bob", 3));
    let tls = Tls::load(&ca.settings(None)).unwrap();
    assert!(ca.connect(&tls, Some(&alice)).await.is_ok());

    ca.revoke(&[2], 3000);
    tls.reload().unwrap();
    assert!(is_refused(ca.connect(&tls, Some(&alice)).await));
    assert!(ca.connect(&tls, Some(&bob)).await.is_ok());

    ca.revoke(&[], 2001);
    tls.reload().unwrap();
    assert!(is_refused(ca.connect(&tls, Some(&bob)).await));
}

#[tokio::test]
async fn a_bad_file_is_named_and_the_previous_certificates_stay() {
    let ca = Authority::new();
    let tls = Tls::load(&ca.settings(Some(ClientCert::Optional))).unwrap();
    let other_key = KeyPair::generate().unwrap().serialize_pem();
    let cases = [
        ("key.pem", other_key.as_str(), "does not go with the certificate"),
        ("key.pem", &other_key[..60], "is not valid PEM"),
        ("cert.pem", "", "holds no certificate"),
        ("ca.pem", "text", "holds no certificate"),
        ("crl.pem", &ca.issuer.pem(), "holds no revocation list"),
    ];
    for (name, text, problem) in cases {
        let good = fs::read_to_string(ca.folder.path().join(name)).unwrap();
        ca.write(name, text);
        let error = tls.reload().unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(problem), "{error}");
        assert!(ca.connect(&tls, None).await.is_ok());
        ca.write(name, &good);
    }
}

#[test]
fn a_revocation_list_without_authorities_is_an_error() {
    let ca = Authority::new();
    let mut settings = ca.settings(None);
    settings.client_ca = None;
    assert!(Tls::load(&settings).unwrap_err().to_string().contains("need `client_ca`"));
}
