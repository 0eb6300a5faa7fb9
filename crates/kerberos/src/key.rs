//! Keys of the two types of RFC 3962, and what they seal and sign.

use picky_krb::crypto::{Cipher, CipherSuite};
use wardmq_sasl::{MechanismError, Secret};

use crate::der::{Der, Result, ensure};

pub(crate) const KNOWN_TYPES: &str = "aes256-cts-hmac-sha1-96 or aes128-cts-hmac-sha1-96";

#[derive(Clone)]
pub(crate) struct Key {
    pub(crate) kind: i64,
    suite: CipherSuite,
    bytes: Secret,
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.bytes.matches(other.bytes.expose())
    }
}

impl Key {
    pub(crate) fn new(kind: i64, bytes: Secret) -> Result<Self> {
        let suite = match (kind, bytes.expose().len()) {
            (17, 16) => CipherSuite::Aes128CtsHmacSha196,
            (18, 32) => CipherSuite::Aes256CtsHmacSha196,
            _ => return Err(MechanismError::new(format_args!("a key is of type {kind}, and not {KNOWN_TYPES}"))),
        };
        Ok(Self { kind, suite, bytes })
    }

    /// From an `EncryptionKey`.
    pub(crate) fn read(key: &Der) -> Result<Self> {
        Self::new(key.field(0)?.integer()?, Secret::new(key.field(1)?.bytes()?))
    }

    pub(crate) fn write(&self) -> Der {
        Der::of_fields([(0, Der::of_integer(self.kind)), (1, Der::of_bytes(self.bytes.expose()))])
    }

    /// A random key of the same type.
    pub(crate) fn another(&self) -> Result<Self> {
        let mut bytes = vec![0; self.bytes.expose().len()];
        getrandom::fill(&mut bytes).map_err(MechanismError::new)?;
        Self::new(self.kind, Secret::new(bytes))
    }

    fn cipher(&self) -> Box<dyn Cipher> {
        self.suite.cipher()
    }

    /// Makes an `EncryptedData`.
    pub(crate) fn seal(&self, usage: i32, plain: &Der) -> Result<Der> {
        let sealed = self.cipher().encrypt(self.bytes.expose(), usage, plain.encoded()).map_err(MechanismError::new)?;
        Ok(Der::of_fields([(0, Der::of_integer(self.kind)), (2, Der::of_bytes(&sealed))]))
    }

    /// Opens an `EncryptedData`. The library's own `decrypt` does not compare checksums in constant time.
    pub(crate) fn open(&self, usage: i32, sealed: &Der) -> Result<Der> {
        let (cipher, key, sealed) = (self.cipher(), self.bytes.expose(), sealed.field(2)?.bytes()?);
        let opened = cipher.decrypt_no_checksum(key, usage, &sealed).map_err(MechanismError::new)?;
        let plain = Der::new(opened.plaintext);
        let signed = Secret::new([&opened.confounder, plain.encoded()].concat());
        let checksum = cipher.encryption_checksum(key, usage, signed.expose()).map_err(MechanismError::new)?;
        ensure(Secret::new(checksum).matches(&opened.checksum), "the token is damaged, or sealed with another key")?;
        Ok(plain)
    }

    pub(crate) fn sign(&self, usage: i32, message: &[u8]) -> Result<Secret> {
        let checksum = self.cipher().checksum_type().hasher().checksum(self.bytes.expose(), usage, message);
        checksum.map(Secret::new).map_err(MechanismError::new)
    }
}
