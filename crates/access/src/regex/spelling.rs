//! The few escapes, braces and brackets that RabbitMQ's PCRE and fancy-regex read differently.
//!
//! This works on the text, because the parse tree keeps neither the inside of brackets nor how a character was written.
//! The result is stored in scopes and found there again by its text, so it must never change for an input.

/// Something that PCRE reads in a way that fancy-regex cannot, or that depends on the version of PCRE.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it uses `{0}`, which WardMQ does not support")]
pub struct Unsupported(String);

const ESCAPES: [(&str, &str); 13] = [
    (r"\w", "[[:word:]]"),
    (r"\W", "[[:^word:]]"),
    (r"\d", "[[:digit:]]"),
    (r"\D", "[[:^digit:]]"),
    (r"\s", "[[:space:]]"),
    (r"\S", "[[:^space:]]"),
    (r"\h", "[[:blank:]]"),
    (r"\H", "[[:^blank:]]"),
    (r"\v", r"[\n-\r]"),
    (r"\V", r"[^\n-\r]"),
    (r"\<", "<"),
    (r"\>", ">"),
    (r"\{", BRACE),
];
/// Written so that `{user}` stays text, and is not taken for a placeholder.
const BRACE: &str = r"\x7b";

pub(super) fn respell(mut rest: &str, variables: &[(&str, &str)]) -> Result<String, Unsupported> {
    let (mut respelled, mut in_class) = (String::new(), false);
    while let Some(first) = rest.chars().next() {
        let take = |count: usize| rest.char_indices().nth(count).map_or(rest, |(at, _)| &rest[..at]);
        let up_to = |end: &str| rest.find(end).map_or(rest, |at| &rest[..at + end.len()]);
        let starting = |options: &[&'static str]| options.iter().copied().find(|start| rest.starts_with(start));
        let refuse = |piece: &str| Err(Unsupported(piece.into()));
        let same = |piece| (piece, piece);
        let quoted: String;
        let (read, written) = match first {
            _ if let Some(known) = ESCAPES.iter().chain(variables).find(|(from, _)| rest.starts_with(from)) => *known,
            '\\' if rest.starts_with(r"\Q") => {
                let text = &up_to(r"\E")[2..];
                let text = text.strip_suffix(r"\E").unwrap_or(text);
                quoted = text.chars().map(|c| format!(r"\x{{{:x}}}", u32::from(c))).collect();
                (up_to(r"\E"), &*quoted)
            }
            '\\' if starting(&[r"\p{", r"\P{", r"\x{"]).is_some() => same(up_to("}")),
            '\\' => same(take(2)),
            '-' if in_class && rest.starts_with("--") => return refuse("--"),
            '[' if in_class && rest.starts_with("[:") => match up_to(":]") {
                class if is_named_class(class) => same(class),
                other => return refuse(other),
            },
            '[' | '&' | '~' if in_class => {
                quoted = format!(r"\{first}");
                (take(1), &*quoted)
            }
            '[' => {
                in_class = true;
                match starting(&["[^]-]", "[]-]", "[^]-", "[]-", "[^]", "[]"]) {
                    Some(range) if range.ends_with('-') => return refuse(range),
                    Some(start) => same(start.trim_end_matches("-]")),
                    None => same(take(1)),
                }
            }
            ']' => {
                in_class = false;
                same(take(1))
            }
            '{' => match up_to("}").strip_suffix('}').map(|count| &count[1..]).filter(|it| !in_class && is_count(it)) {
                Some(count) if count.starts_with(',') || count.contains(' ') => return refuse(up_to("}")),
                Some(_) => same(up_to("}")),
                None => (take(1), BRACE),
            },
            '(' if !in_class && rest.starts_with("(?#") => same(up_to(")")),
            '(' if let Some(piece) = starting(&["(?R", "(*"]).filter(|_| !in_class) => return refuse(piece),
            _ => same(take(1)),
        };
        respelled.push_str(written);
        rest = &rest[read.len()..];
    }
    Ok(respelled)
}

fn is_named_class(text: &str) -> bool {
    let name = text.strip_prefix("[:").and_then(|name| name.strip_suffix(":]")).unwrap_or_default();
    let name = name.strip_prefix('^').unwrap_or(name);
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_lowercase())
}

fn is_count(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit()) && text.chars().all(|c| matches!(c, '0'..='9' | ',' | ' '))
}
