//! The archive that `wardmq restore -` reads. The `member` target has the parts of the message store in it.
//!
//! After `R` comes an archive as it is. Otherwise the fields are names and contents, which get right headers and a seal.

use std::path::{Component, Path};

use sha2::{Digest, Sha256};

use self::format::{Item, read};
use crate::SEPARATOR;

#[path = "../../../../crates/wardmq/src/storage/archive_format.rs"]
mod format;

// The names that it takes from the rest of its crate.
mod label {
    pub(super) const LABEL: &str = "backup.json";
    pub(super) const USERS: &str = "users.snapshot";
}
pub(crate) mod data_dir {
    pub(crate) const AUDIT: &str = "audit";
}

const SAMPLE: &str = "backup.json|{}|audit/1.log|a|parts/1|p|users.snapshot|u";

/// Pieces of valid input.
pub const WORDS: &[&[u8]] = &[b"../", b"/", b"audit/", b"parts/", b"seal", b"77777777777", b"\x80\xff\xff\xff"];

/// One archive, in both forms.
pub fn seeds() -> Vec<Vec<u8>> {
    let (fields, archive) = (crate::seed(SAMPLE), sealed(&crate::seed(SAMPLE)));
    assert_eq!(contents(&archive).unwrap().len(), 4);
    vec![[b"R", &archive[..]].concat(), [b"S", &fields[..]].concat()]
}

/// No file lies outside the backup's folder, and a changed archive is refused unless it gives the same files.
pub fn check(input: &[u8]) {
    match input {
        [] => {}
        [b'R', archive @ ..] => {
            if let Some(found) = contents(archive).filter(|found| !found.is_empty()) {
                assert_eq!(Some(found), contents(&sealed(&crate::seed(SAMPLE))));
            }
        }
        [_, fields @ ..] => _ = contents(&sealed(fields)),
    }
}

fn contents(archive: &[u8]) -> Option<Vec<(Option<String>, Vec<u8>)>> {
    let mut found = Vec::new();
    let whole = read(archive, |item, content| {
        let (path, mut bytes) = (if let Item::File(path) = item { Some(path.to_owned()) } else { None }, Vec::new());
        let mut steps = path.iter().flat_map(|path| Path::new(path).components());
        assert!(steps.all(|step| matches!(step, Component::Normal(_))), "{path:?}");
        content.read_to_end(&mut bytes)?;
        found.push((path, bytes));
        Ok(())
    });
    whole.ok().map(|()| found)
}

fn sealed(fields: &[u8]) -> Vec<u8> {
    let (mut tar, mut seal) = (tar::Builder::new(Vec::new()), Sha256::new());
    let mut add = |name: &[u8], content: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name.iter_mut().zip(name).for_each(|(place, byte)| *place = *byte);
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, content).unwrap();
    };
    for [name, content] in Vec::from_iter(fields.split(|byte| *byte == SEPARATOR)).as_chunks().0 {
        seal.update([name, &[0][..], &(content.len() as u64).to_be_bytes(), content].concat());
        add(name, content);
    }
    add(b"seal", hex::encode(seal.finalize()).as_bytes());
    tar.into_inner().unwrap()
}
