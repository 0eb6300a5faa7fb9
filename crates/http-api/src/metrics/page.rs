//! A page in Prometheus's text format. It is kept as numbers, and becomes text a piece at a time as it is sent.
//!
//! The text of 100,000 queues is over 150 MB, which the encoder of `prometheus-client` would hold all at once.

use std::collections::VecDeque;
use std::fmt::Write;
use std::sync::Arc;

use wardmq_access::Regex;

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const PIECE_BYTES: usize = 128 << 10;

/// A metric's name and help, and how to read it. A name that ends in `_total` is a counter's, and any other a gauge's.
pub(super) type Column<T> = (&'static str, &'static str, fn(&T) -> Value);

/// `NaN` stands for none, and leaves the series out.
#[derive(Clone, Copy)]
pub(super) struct Value(f64);

impl From<f64> for Value {
    fn from(value: f64) -> Self {
        Self(value)
    }
}

impl From<u64> for Value {
    fn from(value: u64) -> Self {
        Self(value as f64)
    }
}

impl From<usize> for Value {
    fn from(value: usize) -> Self {
        Self(value as f64)
    }
}

impl From<u32> for Value {
    fn from(value: u32) -> Self {
        Self(value.into())
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self(f64::NAN), Into::into)
    }
}

/// The labels of one series, as they are written.
pub(super) struct Labels(Box<str>);

pub(super) fn labels(pairs: &[(&str, &str)]) -> Labels {
    let mut text =
        String::with_capacity(pairs.iter().map(|(name, value)| name.len() + value.len() + 4).sum::<usize>() + 1);
    for (name, value) in pairs {
        text.extend([if text.is_empty() { "{" } else { "," }, name, "=\""]);
        for character in value.chars() {
            match character {
                '\\' | '"' => text.extend(['\\', character]),
                '\n' => text.push_str("\\n"),
                _ => text.push(character),
            }
        }
        text.push('"');
    }
    text.extend((!pairs.is_empty()).then_some('}'));
    Labels(text.into())
}

/// The lines of one name.
struct Block {
    /// The help and the type, unless an earlier block has them.
    head: String,
    name: String,
    labels: Arc<Vec<Labels>>,
    values: Vec<Value>,
}

/// Several metrics of many things, while they are gathered.
pub(super) struct Table<'a, T> {
    columns: Vec<(String, &'a Column<T>, Vec<Value>)>,
    labels: Vec<Labels>,
}

impl<T> Table<'_, T> {
    pub(super) fn is_wanted(&self) -> bool {
        !self.columns.is_empty()
    }

    pub(super) fn push(&mut self, thing: &T, pairs: &[(&str, &str)]) {
        if self.is_wanted() {
            self.labels.push(labels(pairs));
            self.columns.iter_mut().for_each(|(_, (_, _, read), values)| values.push(read(thing)));
        }
    }
}

pub(super) struct Page {
    /// What the names that are added next begin with.
    pub(super) prefix: &'static str,
    /// Only metrics whose names it matches are kept.
    wanted: Option<Regex>,
    blocks: VecDeque<Block>,
    /// How many lines of the first block are sent.
    sent: usize,
}

impl Page {
    pub(super) fn new(wanted: Option<Regex>) -> Self {
        Self { prefix: "", wanted, blocks: VecDeque::new(), sent: 0 }
    }

    fn full_name(&self, name: &str) -> Option<String> {
        let name = format!("{}{name}", self.prefix);
        self.wanted.as_ref().is_none_or(|wanted| wanted.matches(&name) != Some(false)).then_some(name)
    }

    fn add_block(&mut self, name: String, help: &str, labels: Arc<Vec<Labels>>, values: Vec<Value>) {
        let head = head(&name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        self.blocks.push_back(Block { head, name, labels, values });
    }

    /// One metric.
    pub(super) fn series<V: Into<Value>>(
        &mut self,
        name: &str,
        help: &str,
        all: impl IntoIterator<Item = (Labels, V)>,
    ) {
        if let Some(name) = self.full_name(name) {
            let (labels, values) = all.into_iter().map(|(labels, value)| (labels, value.into())).unzip();
            self.add_block(name, help, Arc::new(labels), values);
        }
    }

    /// Several metrics of one thing.
    pub(super) fn row<T>(&mut self, columns: &[Column<T>], thing: &T, pairs: &[(&str, &str)]) {
        let mut table = self.table(columns);
        table.push(thing, pairs);
        self.add(table);
    }

    /// To be filled, and then [added](Self::add).
    pub(super) fn table<'a, T>(&self, columns: impl IntoIterator<Item = &'a Column<T>>) -> Table<'a, T> {
        let columns = columns.into_iter().filter_map(|column| Some((self.full_name(column.0)?, column, Vec::new())));
        Table { columns: columns.collect(), labels: Vec::new() }
    }

    pub(super) fn add<T>(&mut self, Table { columns, labels }: Table<T>) {
        let labels = Arc::new(labels);
        for (name, (_, help, _), values) in columns {
            self.add_block(name, help, Arc::clone(&labels), values);
        }
    }

    /// `within` has rising bounds, each with the number of observations that were no larger.
    pub(super) fn histogram(
        &mut self,
        (name, help): (&str, &str),
        pairs: &[(&str, &str)],
        within: impl Iterator<Item = (String, u64)>,
        (sum, count): (f64, u64),
    ) {
        let Some(name) = self.full_name(name) else { return };
        let bucket = |(bound, count): (String, u64)| (labels(&[pairs, &[("le", &bound)]].concat()), Value::from(count));
        let buckets = within.chain([("+Inf".into(), count)]).map(bucket).unzip();
        let one = |value| (vec![labels(pairs)], vec![value]);
        let mut head = head(&name, "histogram", help);
        for (part, (labels, values)) in [("bucket", buckets), ("sum", one(sum.into())), ("count", one(count.into()))] {
            let (head, name) = (std::mem::take(&mut head), format!("{name}_{part}"));
            self.blocks.push_back(Block { head, name, labels: Arc::new(labels), values });
        }
    }
}

fn head(name: &str, kind: &str, help: &str) -> String {
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
}

/// The text, in pieces.
impl Iterator for Page {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        self.blocks.front()?;
        let mut text = String::with_capacity(PIECE_BYTES + PIECE_BYTES / 16);
        while let Some(Block { head, name, labels, values }) = self.blocks.front_mut() {
            text.push_str(&std::mem::take(head));
            for (Labels(labels), &Value(value)) in labels[self.sent..].iter().zip(&values[self.sent..]) {
                if text.len() >= PIECE_BYTES {
                    return Some(text);
                }
                self.sent += 1;
                if !value.is_nan() {
                    text.push_str(name);
                    text.push_str(labels);
                    write_value(&mut text, value);
                }
            }
            self.blocks.pop_front();
            self.sent = 0;
        }
        Some(text)
    }
}

/// Nearly all are whole numbers, and most of those 0.
fn write_value(text: &mut String, value: f64) {
    match value as u64 {
        _ if value == 0.0 => text.push_str(" 0\n"),
        whole if whole as f64 == value => _ = writeln!(text, " {whole}"),
        _ => _ = writeln!(text, " {value}"),
    }
}
