//! Regular expressions, and their limits.

use wardmq_access::{Pattern, Regex};

#[test]
fn everyday_expressions_are_decided_on_the_longest_names() {
    let (plain, failed) = ("a.".repeat(127) + "a", "a.".repeat(124) + ".failed");
    for source in [
        r".*(?<!\.failed)$",
        r"(.+)(?<!\.failed)$",
        r"^(?!.*\.failed$).*",
        r"^((?!failed).)*$",
        r"^(?!amq\.)(?!.*\.dead$)(?!.*failed)[\w.]+$",
        r"^(?!amq\.)(?:\w+\.)*\w+(?<!failed|dead)$",
    ] {
        let regex = Regex::new(source).unwrap();
        assert_eq!((regex.matches(&plain), regex.matches(&failed)), (Some(true), Some(false)), "{source}");
    }
}

#[test]
fn a_match_that_backtracks_without_end_is_undecided() {
    let (source, name) = (r"^(a|aa)+\1$", "a".repeat(80) + "b");
    assert_eq!(Regex::new(source).unwrap().matches(&name), None);
    for text in [format!("re:{source}"), format!("not:re:{source}")] {
        assert!(text.parse::<Pattern>().unwrap().matches(&name, "", "").is_err(), "{text}");
    }
}

#[test]
fn work_that_the_limit_on_backtracking_would_miss_is_refused() {
    let many_parts = (1..100).map(|count| format!(r"(?=\p{{L}}{{{count}}})")).collect::<String>();
    for source in [r"(?:(?=a)(?=a)){4000000000}", r"(?:(?=(?:(?=.*z).)*).)*", r"(a\g<1>?b)", &many_parts] {
        assert!(Regex::new(source).is_err(), "{source}");
    }
}

#[test]
fn classes_are_ascii_as_in_rabbitmq() {
    assert_eq!(Regex::new(r"^\w+$").unwrap().matches("caf\u{e9}"), Some(false));
}

#[test]
fn what_a_data_folder_may_hold_keeps_its_meaning() {
    for (source, yes, no) in [
        (r"^\w+$", "caf\u{e9}", "a.b"),
        (r"^(?-u:\w)+$", "cafe", "caf\u{e9}"),
        (r"^a**$", "aa", "b"),
        (r"^a{2}{2}$", "aaaa", "aa{2}"),
        (r"^[a-c--b]$", "a", "b"),
        (r"^a.b$", "a\nb", "ab"),
    ] {
        let pattern: Pattern = format!("re:{source}").parse().unwrap();
        assert_eq!((pattern.matches(yes, "", ""), pattern.matches(no, "", "")), (Ok(true), Ok(false)), "{source}");
    }
    assert!(Regex::new("[a-c--b]").is_err());
    assert_eq!(Regex::stored("[a-c--b]").unwrap().matches("b"), Some(false));
}
