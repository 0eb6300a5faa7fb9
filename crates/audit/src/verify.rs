//! Checking the chain.

use serde::{Deserialize, Serialize};

use crate::chain::{self, Link};
use crate::files::{self, HEAD_FILE, Head};
use crate::kept_changes::{self, Kept};
use crate::retention::{Changes, Share};
use crate::{Error, Reader, Record, names};

/// Further problems are not listed.
const MAX_PROBLEMS: usize = 100;
/// How often the check is made, if rotations keep disturbing it.
const MAX_PASSES: usize = 8;

/// What [`Reader::verify`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verification {
    /// How many records the chain has.
    pub records: u64,
    /// The `seq` of the oldest. All before it have rotated out.
    pub first: Option<u64>,
    /// The `seq` of the newest.
    pub last: Option<u64>,
    /// The hash of the newest. Kept elsewhere, it shows later whether the whole chain was rewritten.
    pub hash: Option<String>,
    /// The `seq` from which `kept` and `dropped` count. Nothing is known of the records before it.
    #[serde(default)]
    pub counted_from: Option<u64>,
    /// The changes that were kept of the records that rotated out.
    #[serde(default)]
    pub kept: Changes,
    /// The changes that there was no room to keep.
    #[serde(default)]
    pub dropped: Changes,
    /// How many rotations found the records that they replaced altered or incomplete.
    #[serde(default)]
    pub damaged_rotations: u64,
    /// Empty if the chain is whole.
    pub problems: Vec<Problem>,
}

/// A break in the chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// The name of the file.
    pub file: String,
    /// The line in it, counted from 1.
    pub line: u64,
    /// What is wrong.
    pub problem: String,
}

impl Verification {
    fn note(&mut self, file: &str, line: u64, problem: String) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(Problem { file: file.into(), line, problem });
        }
    }
}

impl Reader {
    /// Checks every record's hash and its link to the one before, and that none is missing at either end.
    pub fn verify(&self) -> Result<Verification, Error> {
        let oldest = || Ok::<_, Error>(Head::read(&self.dir)?.map(|head| head.first));
        for _ in 1..MAX_PASSES {
            let before = oldest()?;
            let found = self.verify_once()?;
            // A file that was rotated away during the pass looks like a gap.
            if found.problems.is_empty() || oldest()? == before {
                return Ok(found);
            }
        }
        self.verify_once()
    }

    fn verify_kept(&self, kept: &Kept, found: &mut Verification) -> Result<(), Error> {
        let path = kept_changes::path_of(&self.dir, kept.before);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut number = 0;
        let sha256 = kept_changes::read(&path, |line| {
            number += 1;
            match serde_json::from_slice::<Record>(line) {
                Ok(record) if chain::is_intact(line, &record.hash) => {
                    Share::of(&record.event).into_iter().for_each(|share| found.kept.count(share));
                }
                Ok(record) => found.note(&name, number, format!("record {} has been altered", record.seq)),
                Err(_) => found.note(&name, number, "this line is not a record".into()),
            }
        })?;
        if sha256.as_ref() != Some(&kept.sha256) {
            found.note(&name, 1, "the kept changes have been altered, or some are missing".into());
        }
        (found.dropped, found.damaged_rotations) = (kept.dropped, kept.damaged);
        Ok(())
    }

    fn verify_once(&self) -> Result<Verification, Error> {
        let head = Head::read(&self.dir)?;
        let files = files::list(&self.dir)?;
        let mut found = Verification::default();
        let kept = head.as_ref().and_then(|head| head.kept.as_ref());
        kept.map(|kept| self.verify_kept(kept, &mut found)).transpose()?;
        let mut last: Option<Link> = None;
        for (index, (_, path)) in files.iter().enumerate() {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let mut number = 0;
            let trailing = files::each_line(path, |line| {
                number += 1;
                let Ok(record) = serde_json::from_slice::<Record>(line) else {
                    return found.note(&name, number, "this line is not a record".into());
                };
                if let Some(problem) = problem_with(line, &record, last.as_ref(), head.as_ref()) {
                    found.note(&name, number, problem);
                }
                if head.is_some() && announced(&record).is_some_and(|announced| contradicts(&announced, kept)) {
                    let problem = format!("the kept changes are not those that record {} names", record.seq);
                    found.note(HEAD_FILE, 1, problem);
                }
                found.records += 1;
                found.first.get_or_insert(record.seq);
                last = Some(Link { seq: record.seq, hash: record.hash });
            })?;
            // The newest file may end in a record that is being written.
            if trailing > 0 && index + 1 < files.len() {
                found.note(&name, number + 1, "this line is cut short".into());
            }
        }
        let newest = last.as_ref().map_or(0, |last| last.seq);
        match &head {
            Some(head) if head.last.seq > newest => found.note(HEAD_FILE, 1, missing(newest + 1, head.last.seq)),
            None if found.records > 0 => found.note(HEAD_FILE, 1, "this file is missing or damaged".into()),
            _ => {}
        }
        found.counted_from = kept.map(|kept| kept.since).or(found.first);
        (found.last, found.hash) = last.map(|Link { seq, hash }| (seq, hash)).unzip();
        Ok(found)
    }
}

/// What a `log` record says of a rotation.
fn announced(record: &Record) -> Option<Kept> {
    Kept::deserialize(record.event.details.get("rotated").filter(|_| record.event.event == names::LOG)?).ok()
}

/// The head is written first, so it is never behind the chain.
fn contradicts(announced: &Kept, kept: Option<&Kept>) -> bool {
    kept.is_none_or(|kept| announced.before >= kept.before && announced != kept)
}

fn problem_with(line: &[u8], record: &Record, last: Option<&Link>, head: Option<&Head>) -> Option<String> {
    let seq = record.seq;
    let differs_from_head = head.is_some_and(|head| head.last.seq == seq && head.last.hash != record.hash);
    if !chain::is_intact(line, &record.hash) || differs_from_head {
        return Some(format!("record {seq} has been altered"));
    }
    let Some(last) = last else {
        return head.filter(|head| head.first < seq).map(|head| missing(head.first, seq - 1));
    };
    match seq.checked_sub(last.seq) {
        None | Some(0) => Some(format!("record {seq} is out of order")),
        Some(1) if record.prev == last.hash => None,
        Some(1) => Some(format!("record {seq} does not follow from record {}", last.seq)),
        Some(_) => Some(missing(last.seq + 1, seq - 1)),
    }
}

fn missing(from: u64, to: u64) -> String {
    if from == to { format!("record {from} is missing") } else { format!("records {from} to {to} are missing") }
}
