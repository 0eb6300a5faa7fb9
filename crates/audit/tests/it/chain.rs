//! The chain across rotation, restarts and damage.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use wardmq_access::Actor;
use wardmq_audit::{Audit, Error, Event, Filter, Reader, Settings};

use crate::{all_records, wait};

fn open(dir: &Path, files: u32) -> Result<Audit, Error> {
    let mut settings = Settings::default();
    (settings.file_bytes, settings.files) = (1024, files);
    Audit::open(dir, settings)
}

fn change(name: impl ToString) -> Event {
    Event::change(&Actor::root(), "user.add").on("user", &name.to_string())
}

/// Twenty changes, over several files and two runs.
fn filled(files: u32) -> TempDir {
    let dir = TempDir::new().unwrap();
    for run in [1..=10, 11..=20] {
        let audit = open(dir.path(), files).unwrap();
        run.for_each(|number| drop(audit.commit(change(number))));
    }
    dir
}

fn files(dir: &TempDir) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("audit-")).collect();
    files.sort();
    files
}

fn edit(path: &Path, change: impl FnOnce(String) -> String) {
    fs::write(path, change(fs::read_to_string(path).unwrap())).unwrap();
}

fn problems(dir: &TempDir) -> Vec<String> {
    Reader::new(dir.path()).verify().unwrap().problems.into_iter().map(|found| found.problem).collect()
}

#[test]
fn the_chain_holds_across_rotation_restarts_and_expiry() {
    let (all, two) = (filled(100), filled(2));
    let found = Reader::new(all.path()).verify().unwrap();
    assert_eq!((found.records, found.first, found.last, found.problems), (20, Some(1), Some(20), vec![]));
    assert!(files(&all).len() > 3);
    assert_eq!((files(&two).len(), problems(&two)), (2, vec![]));
}

fn targets(dir: &TempDir) -> Vec<String> {
    let records = Reader::new(dir.path()).search(&Filter::default(), usize::MAX).unwrap();
    records.into_iter().filter_map(|record| record.event.target).collect()
}

fn kept_file(dir: &TempDir) -> PathBuf {
    let mut paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.find(|path| path.file_name().unwrap().to_str().unwrap().starts_with("changes-")).unwrap()
}

fn change_more(dir: &TempDir, numbers: std::ops::RangeInclusive<u32>) {
    let audit = open(dir.path(), 2).unwrap();
    numbers.for_each(|number| wait(audit.commit(change(number))).unwrap());
}

#[test]
fn a_file_that_a_crash_left_behind_is_not_kept_twice() {
    let dir = filled(2);
    let oldest = files(&dir).remove(0);
    let content = fs::read(&oldest).unwrap();
    let mut last = 20;
    while oldest.exists() {
        last += 1;
        change_more(&dir, last..=last);
    }
    fs::write(&oldest, content).unwrap();
    let until = |last: u32| (1..=last).map(|number| number.to_string()).collect::<Vec<_>>();
    assert_eq!(targets(&dir), until(last));
    change_more(&dir, last + 1..=40);
    assert_eq!((targets(&dir), problems(&dir), oldest.exists()), (until(40), vec![], false));
    assert_eq!(Reader::new(dir.path()).verify().unwrap().damaged_rotations, 0);
}

#[test]
fn tampering_with_kept_changes_is_found_and_no_rotation_hides_it() {
    let cases: [fn(&Path); 3] = [
        |path| edit(path, |text| text.split_once('\n').unwrap().1.into()),
        |path| edit(path, |text| text.replace(r#""target":"2""#, r#""target":"x""#)),
        |path| fs::remove_file(path).unwrap(),
    ];
    for tamper in cases {
        let dir = filled(2);
        tamper(&kept_file(&dir));
        assert!(problems(&dir).iter().any(|problem| problem.contains("kept changes")), "{:?}", problems(&dir));
        change_more(&dir, 21..=30);
        assert_eq!(Reader::new(dir.path()).verify().unwrap().damaged_rotations, 1);
    }
}

#[test]
fn a_log_that_rotated_without_keeping_changes_says_so_and_keeps_the_rest() {
    let dir = filled(100);
    fs::remove_file(&files(&dir)[0]).unwrap();
    let first = Reader::new(dir.path()).verify().unwrap().first.unwrap();
    edit(&dir.path().join("head.json"), |text| text.replace(r#""first":1,"#, &format!(r#""first":{first},"#)));
    change_more(&dir, 21..=30);
    let found = Reader::new(dir.path()).verify().unwrap();
    assert_eq!((found.counted_from, found.damaged_rotations, found.problems), (Some(first), 0, vec![]));
    assert_eq!(targets(&dir), (first..=30).map(|number| number.to_string()).collect::<Vec<_>>());
}

#[test]
fn the_head_cannot_disown_the_kept_changes() {
    let dir = filled(2);
    fs::remove_file(kept_file(&dir)).unwrap();
    edit(&dir.path().join("head.json"), |text| format!("{}}}", text.split_once(r#","kept""#).unwrap().0));
    assert!(problems(&dir)[0].contains("not those that record"), "{:?}", problems(&dir));
}

#[test]
fn a_committed_change_is_on_disk_as_one_line_whatever_its_text() {
    let dir = TempDir::new().unwrap();
    let audit = open(dir.path(), 2).unwrap();
    let name = "a\n{\"seq\":2}\",\"hash\":\"";
    wait(audit.commit(change(name))).unwrap();
    assert_eq!(fs::read_to_string(&files(&dir)[0]).unwrap().lines().count(), 1);
    assert_eq!(all_records(&audit)[0].event.target.as_deref(), Some(name));
    assert!(problems(&dir).is_empty());
    audit.close().unwrap();
    assert!(matches!(wait(audit.commit(change("late"))), Err(Error::Closed)));
}

#[test]
fn each_kind_of_tampering_is_found_even_after_more_is_written() {
    type Tamper = fn(&[PathBuf]);
    let cases: [(Tamper, &str); 7] = [
        (
            |files| edit(&files[0], |text| text.replace(r#""target":"2""#, r#""target":"x""#)),
            "record 2 has been altered",
        ),
        (|files| edit(&files[0], |text| text.replacen('{', "", 1)), "not a record"),
        (|files| edit(&files[0], |text| format!("{text}{text}")), "record 1 is out of order"),
        (|files| edit(&files[0], |text| text.split_once('\n').unwrap().1.into()), "record 1 is missing"),
        (|files| fs::remove_file(&files[1]).unwrap(), "are missing"),
        (|files| fs::remove_file(files.last().unwrap()).unwrap(), "missing"),
        (|files| files.iter().for_each(|file| fs::remove_file(file).unwrap()), "records 1 to 20 are missing"),
    ];
    for (tamper, expected) in cases {
        let dir = filled(100);
        tamper(&files(&dir));
        assert!(problems(&dir)[0].contains(expected), "{expected}: {:?}", problems(&dir));
        wait(open(dir.path(), 100).unwrap().commit(change("more"))).unwrap();
        assert!(problems(&dir)[0].contains(expected), "{expected}, later: {:?}", problems(&dir));
    }
}

#[test]
fn a_record_from_another_chain_does_not_fit() {
    let (ours, theirs) = (filled(100), TempDir::new().unwrap());
    wait(open(theirs.path(), 2).unwrap().commit(change("forged"))).unwrap();
    let forged = fs::read_to_string(&files(&theirs)[0]).unwrap();
    edit(&files(&ours)[0], |text| forged + text.split_once('\n').unwrap().1);
    assert_eq!(problems(&ours), ["record 2 does not follow from record 1"]);
}

#[test]
fn a_half_written_record_is_removed_and_noted() {
    let dir = filled(100);
    edit(files(&dir).last().unwrap(), |text| text + r#"{"version":1,"se"#);
    let last = all_records(&open(dir.path(), 100).unwrap()).pop().unwrap();
    assert_eq!((last.seq, &last.event.details["half_written_bytes_removed"]), (21, &16.into()));
    assert!(problems(&dir).is_empty());
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let dir = filled(100);
    let newest = files(&dir).pop().unwrap();
    edit(&newest, |text| text + "{\"version\":2}\nhalf");
    let before = fs::read(&newest).unwrap();
    assert!(matches!(open(dir.path(), 100), Err(Error::Newer(_))));
    assert_eq!(fs::read(&newest).unwrap(), before);
}

#[test]
fn a_change_that_cannot_be_written_fails_and_is_written_later() {
    let dir = TempDir::new().unwrap();
    let audit = open(dir.path(), 100).unwrap();
    wait(audit.commit(change("x".repeat(1000)))).unwrap();
    let obstacle = dir.path().join("audit-000000000002.jsonl");
    fs::create_dir(&obstacle).unwrap();
    assert!(matches!(wait(audit.commit(change("second"))), Err(Error::Io { .. })));
    fs::remove_dir(obstacle).unwrap();
    assert_eq!(all_records(&audit)[1].event.target.as_deref(), Some("second"));
    assert!(problems(&dir).is_empty());
}

#[test]
fn a_search_gives_the_newest_matches_in_order() {
    let dir = filled(100);
    let search = |limit, set: fn(&mut Filter)| {
        let mut filter = Filter::default();
        set(&mut filter);
        Reader::new(dir.path()).search(&filter, limit).unwrap().iter().map(|record| record.seq).collect::<Vec<_>>()
    };
    assert_eq!(search(7, |_| ()), [14, 15, 16, 17, 18, 19, 20]);
    assert_eq!(search(9, |filter| filter.text = Some("2".into())), [2, 12, 20]);
    assert_eq!(search(9, |filter| filter.target = Some("2".into())), [2]);
    assert_eq!(search(9, |filter| (filter.after, filter.before) = (Some(7), Some(11))), [8, 9, 10]);
    assert!(search(9, |filter| filter.actor = Some("bob".into())).is_empty());
    assert!(search(9, |filter| filter.until = Some(std::time::UNIX_EPOCH)).is_empty());
}
