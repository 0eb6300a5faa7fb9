//! Space at the end of a name or pattern, which pasting leaves behind and nobody sees.

use crate::Invalid;
use crate::error::invalid;

/// White space, control characters, and what takes no room or shows as nothing.
fn is_blank(c: char) -> bool {
    c.is_whitespace()
        || c.is_control()
        || matches!(
            c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180e}'
        )
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{2800}')
        || matches!(c, '\u{3164}' | '\u{feff}' | '\u{ffa0}' | '\u{fff9}'..='\u{fffb}')
}

/// Whether `text` begins or ends with white space or an invisible character.
pub fn has_blank_end(text: &str) -> bool {
    text.starts_with(is_blank) || text.ends_with(is_blank)
}

/// Refuses a name that begins or ends with white space or an invisible character.
pub fn check_name_ends(name: &str) -> Result<(), Invalid> {
    match has_blank_end(name) {
        true => Err(invalid!("the name {name:?} begins or ends with a space or an invisible character; remove it")),
        false => Ok(()),
    }
}

/// Refuses a glob or a regular expression that begins or ends with such a character, unless a backslash precedes it.
pub fn check_pattern_ends(pattern: &str) -> Result<(), Invalid> {
    match escape_ends(pattern) == pattern {
        true => Ok(()),
        false => Err(invalid!(
            "the pattern {pattern:?} begins or ends with a space or an invisible character; \
             remove it, or put a backslash before it"
        )),
    }
}

/// The same pattern, with a backslash before a blank at either end.
pub(crate) fn escape_ends(pattern: &str) -> String {
    let body = pattern.strip_prefix("not:").unwrap_or(pattern);
    let body = body.strip_prefix("re:").unwrap_or(body);
    let mut escaped = pattern.to_owned();
    if body.starts_with(is_blank) {
        escaped.insert(pattern.len() - body.len(), '\\');
    }
    if let Some(before) = escaped.strip_suffix(is_blank)
        && (before.len() - before.trim_end_matches('\\').len()).is_multiple_of(2)
    {
        escaped.insert(before.len(), '\\');
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Pattern;

    #[test]
    fn an_escaped_end_is_accepted_and_means_the_same() {
        for (text, name) in [
            (" ", " "),
            (" a* ", " ab "),
            (r"a\\ ", r"a\ "),
            ("a\u{200b}", "a\u{200b}"),
            ("re:\u{a0}a\u{feff}", "\u{a0}a\u{feff}"),
            ("not: a", "a"),
        ] {
            let escaped = escape_ends(text);
            assert!(check_pattern_ends(text).is_err() && check_pattern_ends(&escaped).is_ok(), "{text:?}");
            assert_eq!(escaped.parse::<Pattern>().unwrap().matches(name, "", ""), Ok(true), "{text:?}");
        }
    }
}
