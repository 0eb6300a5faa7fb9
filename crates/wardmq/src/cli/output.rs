//! What the command line prints: tables for people, or the API's own JSON for scripts.

use std::fmt::{Display, Write as _};
use std::io::{self, Write as _};

use serde_json::Value;
use tabled::Table;
use tabled::settings::{Padding, Style};
use wardmq_access::has_blank_end;

/// A heading, and the field of the API's answer that is shown under it, with dots for a nested one.
pub(crate) type Column = (&'static str, &'static str);

/// Standard output. Everything that passes through here is escaped for terminals.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
}

impl Output {
    /// Prints `answer` as JSON if that was asked for, and else whatever `describe` puts on the page.
    pub(crate) fn show(self, answer: &Value, describe: impl FnOnce(&mut Page)) -> anyhow::Result<()> {
        if self.json {
            return self.verbatim(&json_text(answer));
        }
        let mut page = Page::default();
        describe(&mut page);
        self.verbatim(&page.text)
    }

    /// Reports a finished change in one line.
    pub(crate) fn done(self, answer: &Value, sentence: impl Display) -> anyhow::Result<()> {
        self.show(answer, |page| page.line(sentence))
    }

    /// Prints a list, or says `when_empty`.
    pub(crate) fn table(self, answer: &Value, columns: &[Column], when_empty: &str) -> anyhow::Result<()> {
        self.show(
            answer,
            |page| if rows(answer).is_empty() { page.line(when_empty) } else { page.table(answer, columns) },
        )
    }

    /// Prints text in a format that does its own escaping.
    pub(crate) fn verbatim(self, text: &str) -> anyhow::Result<()> {
        let mut stdout = io::stdout().lock();
        match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
            // The reader, such as `head`, has seen enough.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.map_err(|error| anyhow::anyhow!("cannot write to standard output: {error}")),
        }
    }
}

/// Text for people, under construction.
#[derive(Default)]
pub(crate) struct Page {
    text: String,
}

impl Page {
    pub(crate) fn line(&mut self, line: impl Display) {
        self.text.push_str(&escape(&line.to_string()));
        self.text.push('\n');
    }

    /// One object, a field to a line.
    pub(crate) fn fields(&mut self, object: &Value, fields: &[Column]) {
        self.grid(
            fields.iter().map(|(label, field)| vec![format!("{label}:"), delimited(nested(object, field))]).collect(),
        );
    }

    /// A list of objects, one to a line.
    pub(crate) fn table(&mut self, list: &Value, columns: &[Column]) {
        let headings = columns.iter().map(|(heading, _)| (*heading).to_owned()).collect();
        let body =
            rows(list).iter().map(|row| columns.iter().map(|(_, field)| delimited(nested(row, field))).collect());
        self.grid(std::iter::once(headings).chain(body).collect());
    }

    /// A table under a title, left out if it has no rows.
    pub(crate) fn section(&mut self, title: &str, list: &Value, columns: &[Column]) {
        if !rows(list).is_empty() {
            self.line("");
            self.line(format_args!("{title}:"));
            self.table(list, columns);
        }
    }

    /// Indented lines under a title, left out if there are none.
    pub(crate) fn list(&mut self, title: &str, lines: impl Iterator<Item = String>) {
        for (place, line) in lines.enumerate() {
            if place == 0 {
                self.line("");
                self.line(title);
            }
            self.line(format_args!("  {line}"));
        }
    }

    fn grid(&mut self, lines: Vec<Vec<String>>) {
        let mut table = Table::from_iter(lines.iter().map(|line| line.iter().map(|cell| escape(cell))));
        for line in table.with(Style::empty()).with(Padding::new(0, 2, 0, 0)).to_string().lines() {
            self.text.extend([line.trim_end(), "\n"]);
        }
    }
}

fn nested<'a>(object: &'a Value, field: &str) -> &'a Value {
    field.split('.').fold(object, |parent, name| &parent[name])
}

/// The items of a JSON array; none for anything else.
pub(crate) fn rows(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON value as people read it.
pub(crate) fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "-".to_owned(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        Value::Number(number) if number.is_f64() => format!("{:.1}", number.as_f64().unwrap_or_default()),
        Value::Object(fields) if fields.is_empty() => "-".to_owned(),
        Value::Number(_) | Value::Object(_) => value.to_string(),
    }
}

/// As [`cell`], with quotes around a text whose ends could not be seen in a table.
fn delimited(value: &Value) -> String {
    match value {
        Value::String(text) if has_blank_end(if text.starts_with('"') { text.trim_matches('"') } else { text }) => {
            format!("\"{text}\"")
        }
        Value::Array(items) if !items.is_empty() => items.iter().map(delimited).collect::<Vec<_>>().join(","),
        other => cell(other),
    }
}

/// Says something on standard error, which keeps standard output clean for pipes.
pub(crate) fn note(text: impl Display) {
    let lines: Vec<String> = text.to_string().lines().map(escape).collect();
    // There is nowhere left to report a failure to write here.
    let _ = writeln!(io::stderr(), "{}", lines.join("\n"));
}

/// Other rules can make a change of rights mean less than it seems to, and the answer's notes say how.
pub(crate) fn print_notes(answer: &Value) {
    rows(&answer["notes"]).iter().for_each(|text| note(format_args!("note: {}", escape(&cell(text)))));
}

/// Spells out control, direction and other invisible characters, so that a name cannot drive the terminal.
pub(crate) fn escape(text: &str) -> String {
    const KEPT: [char; 3] = ['\\', '\'', '"'];
    let mut escaped = String::with_capacity(text.len());
    for piece in text.split_inclusive(KEPT) {
        let plain = piece.strip_suffix(KEPT).unwrap_or(piece);
        escaped.extend(plain.escape_debug());
        escaped.push_str(&piece[plain.len()..]);
    }
    escaped
}

/// JSON allows DEL and the C1 controls unescaped, but terminals act on them.
fn json_text(value: &Value) -> String {
    let mut text = String::new();
    for character in format!("{value:#}\n").chars() {
        if ('\u{7f}'..='\u{9f}').contains(&character) {
            let _ = write!(text, "\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn invisible_characters_are_spelled_out_and_the_rest_is_kept() {
        assert_eq!(escape("a\x1b[2J\n\u{9b}\u{202e}b"), r"a\u{1b}[2J\n\u{9b}\u{202e}b");
        assert_eq!(escape(r#"re:^é\.'注文'"$"#), r#"re:^é\.'注文'"$"#);
    }

    #[test]
    fn columns_line_up_by_display_width() {
        let mut page = Page::default();
        let list =
            json!([{"name": "注文", "on": true}, {"name": "a\tb", "on": null}, {"name": "orders", "on": ["x", "y"]}]);
        page.table(&list, &[("NAME", "name"), ("ON", "on")]);
        assert_eq!(page.text, "NAME    ON\n注文    yes\na\\tb    -\norders  x,y\n");
    }

    #[test]
    fn json_keeps_its_meaning_without_raw_controls() {
        let value = json!({"name": "a\u{9b}\u{1b}b"});
        let text = json_text(&value);
        assert!(!text.contains(['\u{9b}', '\u{1b}']));
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
    }
}
