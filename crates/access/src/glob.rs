//! Globs: matching names, and comparing one glob with another.
//!
//! They are not compiled to regular expressions, because a policy may hold 100,000 of them, and because
//! No climbing has to know whether one glob contains another.

use std::ops::RangeInclusive;

use crate::Invalid;
use crate::error::invalid;

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(String),
    Star,
    One,
    Class { negated: bool, ranges: Vec<RangeInclusive<char>> },
    User,
    Namespace,
}

impl Piece {
    fn accepts(&self, c: char) -> bool {
        match self {
            Self::One => true,
            Self::Class { negated, ranges } => ranges.iter().any(|range| range.contains(&c)) != *negated,
            _ => false,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Glob(Box<[Piece]>);

impl Glob {
    pub(crate) fn parse(mut text: &str) -> Result<Self, Invalid> {
        let mut pieces = Vec::new();
        while let Some(first) = text.chars().next() {
            let mut rest = text[first.len_utf8()..].chars();
            let piece = match first {
                '*' => Piece::Star,
                '?' => Piece::One,
                '[' => parse_class(&mut rest)?,
                '{' => {
                    let (name, after) = rest.as_str().split_once('}').unwrap_or_default();
                    rest = after.chars();
                    match name {
                        "user" => Piece::User,
                        "namespace" => Piece::Namespace,
                        _ => return Err(invalid!("only {{user}} and {{namespace}} expand; write \\{{ for a brace")),
                    }
                }
                '\\' => Piece::Text(rest.next().ok_or_else(|| invalid!("it ends with a backslash"))?.into()),
                c => Piece::Text(c.into()),
            };
            match (pieces.last_mut(), piece) {
                (Some(Piece::Text(last)), Piece::Text(more)) => last.push_str(&more),
                (Some(Piece::Star), Piece::Star) => {}
                (_, piece) => pieces.push(piece),
            }
            text = rest.as_str();
        }
        Ok(Self(pieces.into()))
    }

    pub(crate) fn matches(&self, text: &str, user: &str, namespace: &str) -> bool {
        let (mut pieces, mut text) = (&*self.0, text);
        // Only the latest star ever needs another try, which keeps the cost at pattern length times name length.
        let mut retry: Option<(&[Piece], &str)> = None;
        loop {
            let after = match pieces.first() {
                None if text.is_empty() => return true,
                None => None,
                Some(Piece::Star) if pieces.len() == 1 => return true,
                Some(Piece::Star) => {
                    retry = Some((&pieces[1..], text));
                    Some(text)
                }
                Some(Piece::Text(literal)) => text.strip_prefix(literal.as_str()),
                Some(Piece::User) => text.strip_prefix(user),
                Some(Piece::Namespace) => text.strip_prefix(namespace),
                Some(single) => text.strip_prefix(|c| single.accepts(c)),
            };
            if let Some(after) = after {
                (pieces, text) = (&pieces[1..], after);
            } else {
                retry = retry.and_then(|(pieces, text)| Some((pieces, text.strip_prefix(|_: char| true)?)));
                let Some(again) = retry else { return false };
                (pieces, text) = again;
            }
        }
    }

    pub(crate) fn has_placeholder(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::User | Piece::Namespace))
    }

    /// The text of this glob with the given placeholders replaced.
    pub(crate) fn expanded(&self, user: Option<&str>, namespace: Option<&str>) -> String {
        let piece_text = |piece: &Piece| match piece {
            Piece::Text(text) => escape(text),
            Piece::Star => "*".into(),
            Piece::One => "?".into(),
            Piece::User => user.map_or_else(|| "{user}".into(), escape),
            Piece::Namespace => namespace.map_or_else(|| "{namespace}".into(), escape),
            Piece::Class { negated, ranges } => {
                let ranges: String =
                    ranges.iter().map(|range| format!("\\{}-\\{}", range.start(), range.end())).collect();
                format!("[{}{ranges}]", if *negated { "!" } else { "" })
            }
        };
        self.0.iter().map(piece_text).collect()
    }

    /// The text that every match starts with.
    pub(crate) fn prefix(&self) -> &str {
        if let Some(Piece::Text(text)) = self.0.first() { text } else { "" }
    }

    /// The text that every match ends with.
    pub(crate) fn suffix(&self) -> &str {
        if let Some(Piece::Text(text)) = self.0.last() { text } else { "" }
    }

    /// The one name that it matches, if there is only one.
    pub(crate) fn literal(&self) -> Option<&str> {
        matches!(&*self.0, [] | [Piece::Text(_)]).then(|| self.prefix())
    }

    pub(crate) fn matches_everything(&self) -> bool {
        matches!(&*self.0, [Piece::Star])
    }

    /// Whether every match of `inner` is certainly a match of this glob.
    pub(crate) fn contains(&self, inner: &Self) -> bool {
        let (outer, inner) = (self.atoms(), inner.atoms());
        let (mut at_outer, mut at_inner, mut retry) = (0, 0, None);
        while at_inner < inner.len() {
            match outer.get(at_outer) {
                Some(Atom::Other(Piece::Star)) => {
                    at_outer += 1;
                    retry = Some((at_outer, at_inner));
                }
                Some(atom) if atom.contains(&inner[at_inner]) => (at_outer, at_inner) = (at_outer + 1, at_inner + 1),
                _ => {
                    let Some((after_star, from)) = retry else { return false };
                    (at_outer, at_inner) = (after_star, from + 1);
                    retry = Some((at_outer, at_inner));
                }
            }
        }
        outer[at_outer..].iter().all(|atom| *atom == Atom::Other(&Piece::Star))
    }

    fn atoms(&self) -> Vec<Atom<'_>> {
        let mut atoms = Vec::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => atoms.extend(text.chars().map(Atom::Char)),
                other => atoms.push(Atom::Other(other)),
            }
        }
        atoms
    }
}

#[derive(PartialEq)]
enum Atom<'a> {
    Char(char),
    Other(&'a Piece),
}

impl Atom<'_> {
    fn contains(&self, inner: &Self) -> bool {
        match (self, inner) {
            (Self::Other(piece), Self::Char(c)) => piece.accepts(*c),
            (Self::Other(Piece::One), Self::Other(Piece::Class { .. })) => true,
            _ => self == inner,
        }
    }
}

fn parse_class(chars: &mut std::str::Chars<'_>) -> Result<Piece, Invalid> {
    fn member(chars: &mut std::str::Chars<'_>) -> Result<char, Invalid> {
        let c = chars.next();
        (if c == Some('\\') { chars.next() } else { c })
            .ok_or_else(|| invalid!("a [ is not closed; write \\[ for a bracket"))
    }
    let negated = chars.as_str().starts_with(['!', '^']);
    if negated {
        chars.next();
    }
    let mut ranges = Vec::new();
    while ranges.is_empty() || !chars.as_str().starts_with(']') {
        let from = member(chars)?;
        let mut to = from;
        if chars.as_str().starts_with('-') && !chars.as_str().starts_with("-]") {
            chars.next();
            to = member(chars)?;
        }
        if to < from {
            return Err(invalid!("the range {from:?}-{to:?} runs backwards"));
        }
        ranges.push(from..=to);
    }
    chars.next();
    Ok(Piece::Class { negated, ranges })
}

/// The glob that matches exactly `text`.
pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if matches!(c, '*' | '?' | '[' | '{' | '\\') {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}
