//! A service's keys, from a file in MIT's format.
//!
//! The file is `05 02` and then records, each after its length as an `i32`; a negative one marks a hole. A record is
//! the number of name parts (`u16`), the realm, the parts, the name's type and a time (`u32` each), the key's version
//! (`u8`) and type (`u16`), and the key. Texts and keys follow their length as a `u16`. All is big-endian.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use wardmq_sasl::Secret;

use crate::key::Key;
use crate::principal::Principal;

#[derive(Clone, PartialEq)]
pub(crate) struct ServiceKey {
    pub(crate) service: Principal,
    pub(crate) key: Key,
}

/// The keys of all modules that exist. A mechanism has no options, so this is how it comes by them.
#[derive(Clone, Default)]
pub(crate) struct Keytabs(Arc<Mutex<Vec<Weak<[ServiceKey]>>>>);

impl Keytabs {
    pub(crate) fn add(&self, keys: &Arc<[ServiceKey]>) {
        let mut all = self.0.lock();
        all.retain(|keys| keys.strong_count() > 0);
        all.push(Arc::downgrade(keys));
    }

    pub(crate) fn all(&self) -> Vec<Arc<[ServiceKey]>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

/// Keys of unknown types are left out. `None` if it is no keytab.
pub(crate) fn parse(file: &[u8]) -> Option<Vec<ServiceKey>> {
    let (mut rest, mut keys) = (file.strip_prefix(&[5, 2])?, Vec::new());
    while !rest.is_empty() {
        let length = i32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
        let mut record = rest.split_off(..length.unsigned_abs() as usize)?;
        match length {
            0 => break,
            ..0 => continue,
            _ => {}
        }
        let (count, realm) = (number(&mut record)?, text(&mut record)?);
        let parts = (0..count).map(|_| text(&mut record)).collect::<Option<_>>()?;
        record.split_off(..9)?;
        let key = Key::new(number(&mut record)?.into(), Secret::new(counted(&mut record)?));
        keys.extend(key.ok().map(|key| ServiceKey { service: Principal { parts, realm }, key }));
    }
    Some(keys)
}

fn number(rest: &mut &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?))
}

fn counted<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::from(number(rest)?);
    rest.split_off(..length)
}

fn text(rest: &mut &[u8]) -> Option<String> {
    String::from_utf8(counted(rest)?.into()).ok()
}
