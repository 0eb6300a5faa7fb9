//! Names that clients make up each time they start, and the patterns that cover the next ones.

use std::sync::LazyLock;

use crate::{Invalid, Pattern, glob};

/// With less fixed text than this, `*` would cover names of other kinds too.
const LEAST_FIXED_CHARS: usize = 3;

/// What brokers and Spring put after `gen-`, a UUID, a long hexadecimal number, or a long decimal one.
static RANDOM_PART: LazyLock<fancy_regex::Regex> = LazyLock::new(|| {
    let source = r"(?x) (?<=\.gen-) .+
        | (?<![[:alnum:]])
          (?: [[:xdigit:]]{8} (?:-[[:xdigit:]]{4}){3} -[[:xdigit:]]{12} | [[:xdigit:]]{12,} | [0-9]{9,} )
          (?![[:alnum:]])";
    fancy_regex::Regex::new(source).expect("it is a valid expression")
});

impl Pattern {
    /// The pattern for `name` and for those that differ from it only in a random part: `reply_*` for `reply_9f86d081884c`.
    pub fn like(name: &str) -> Result<Self, Invalid> {
        let parts: Vec<_> = RANDOM_PART.find_iter(name).map_while(Result::ok).collect();
        let fixed = name.len() - parts.iter().map(|part| part.range().len()).sum::<usize>();
        let (mut text, mut done) = (String::new(), 0);
        for part in parts {
            text += &glob::escape(&name[done..part.start()]);
            match fixed < LEAST_FIXED_CHARS {
                true => text.extend(part.as_str().chars().map(|c| if c == '-' { c } else { '?' })),
                false => text.push('*'),
            }
            done = part.end();
        }
        Self::from_glob_text("", &(text + &glob::escape(&name[done..])))
    }
}
