//! Quoting, for the text form of scopes and for suggested commands.

use std::borrow::Cow;

use crate::error::invalid;
use crate::{Invalid, Pattern, check_pattern_ends};

/// Quotes `word` so that a POSIX shell passes it on as one argument, unchanged.
///
/// Control characters are written as `$'\xNN'`, so the result is one line and is safe to show on a terminal.
pub fn shell_quote(word: &str) -> Cow<'_, str> {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.,:/@+".contains(c)) {
        return word.into();
    }
    let mut quoted = String::from("'");
    for c in word.chars() {
        match c {
            '\'' => quoted.push_str("'\\''"),
            c if c.is_control() => {
                let bytes: String = c.to_string().bytes().map(|byte| format!("\\x{byte:02x}")).collect();
                quoted.push_str(&format!("'$'{bytes}''"));
            }
            c => quoted.push(c),
        }
    }
    quoted.push('\'');
    quoted.into()
}

/// Quotes one word of a scope's text. Inside double quotes, a double quote is written twice; backslashes mean
/// nothing here, so that patterns keep theirs.
pub(crate) fn quote(word: &str) -> Cow<'_, str> {
    if word.is_empty()
        || word.starts_with('"')
        || word.contains(char::is_whitespace)
        || check_pattern_ends(word).is_err()
    {
        format!("\"{}\"", word.replace('"', "\"\"")).into()
    } else {
        word.into()
    }
}

pub(crate) struct Word {
    pub(crate) text: String,
    quoted: bool,
}

impl Word {
    pub(crate) fn pattern(&self) -> Result<Pattern, Invalid> {
        if self.quoted { Pattern::exactly(&self.text) } else { self.text.parse() }
    }
}

/// Splits text at white space, undoing [`quote`].
pub(crate) fn split(text: &str) -> Result<Vec<Word>, Invalid> {
    let mut words = Vec::new();
    let mut chars = text.chars().peekable();
    while let Some(first) = chars.find(|c| !c.is_whitespace()) {
        let mut word = String::new();
        if first == '"' {
            loop {
                match chars.next() {
                    None => return Err(invalid!("a quote is not closed in {text:?}")),
                    Some('"') if chars.next_if_eq(&'"').is_none() => break,
                    Some(c) => word.push(c),
                }
            }
            if chars.next().is_some_and(|c| !c.is_whitespace()) {
                return Err(invalid!("a space must follow the closing quote in {text:?}"));
            }
        } else {
            word.push(first);
            word.extend(chars.by_ref().take_while(|c| !c.is_whitespace()));
        }
        words.push(Word { text: word, quoted: first == '"' });
    }
    Ok(words)
}
