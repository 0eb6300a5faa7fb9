//! Regular expressions, for every place where a user writes one.

mod cost;
mod shared;
mod spelling;

use fancy_regex::{CompileError, Error, Expr, RegexBuilder};
use regex_automata::{meta, util::syntax};

use self::cost::Cost;
pub use self::spelling::Unsupported;
use crate::Invalid;
use crate::error::invalid;

/// A longer expression is refused.
const MAX_SOURCE_BYTES: usize = 4096;
/// An expression that compiles to more is refused.
const MAX_COMPILED_BYTES: usize = 1 << 20;
/// What the smallest expression takes.
const BASE_BYTES: usize = 8 << 10;
/// An expression that backtracks keeps a cache of this size for each of its parts.
const PART_CACHE_BYTES: usize = 64 << 10;

/// A regular expression that takes bounded time to match. It matches anywhere in a name unless it is anchored.
///
/// ```
/// let regex = wardmq_access::Regex::new(r"^(?!amq\.).*")?;
/// assert_eq!((regex.matches("orders"), regex.matches("amq.topic")), (Some(true), Some(false)));
/// # Ok::<(), wardmq_access::Invalid>(())
/// ```
#[derive(Debug)]
pub struct Regex {
    engine: Engine,
    bytes: usize,
    backtracks: bool,
}

#[derive(Debug)]
enum Engine {
    Fancy(fancy_regex::Regex),
    /// The engine beneath fancy-regex, for the spellings that only it reads, such as `a{2}{3}` and `(?-u:\w)`.
    Plain(meta::Regex),
}

impl Regex {
    /// Reads `source` as RabbitMQ does.
    pub fn new(source: &str) -> Result<Self, Invalid> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(invalid!("an expression may be at most {MAX_SOURCE_BYTES} bytes long"));
        }
        Self::compile(&Self::respell(source, &[]).map_err(|error| invalid!("{error}"))?, false)
    }

    /// As [`new`](Self::new), but it also takes any syntax that a data folder may hold.
    pub fn stored(source: &str) -> Result<Self, Invalid> {
        Self::new(source).or_else(|error| plain(source, false).ok_or(error))
    }

    /// Turns an expression of RabbitMQ's into what follows `re:` in a [`Pattern`](crate::Pattern) with the same
    /// meaning. Each of `variables` is a word in braces and the text to put in its place.
    pub fn respell(source: &str, variables: &[(&str, &str)]) -> Result<String, Unsupported> {
        spelling::respell(source, variables)
    }

    /// Whether `text` matches, or `None` if it takes too much backtracking to tell.
    pub fn matches(&self, text: &str) -> Option<bool> {
        match &self.engine {
            Engine::Fancy(regex) => regex.is_match(text).ok(),
            Engine::Plain(regex) => Some(regex.is_match(text)),
        }
    }

    /// An estimate of the memory that it takes, for the limits on their sum.
    pub fn weight(&self) -> usize {
        BASE_BYTES + self.bytes
    }

    /// Whether a match can take far longer than reading the name once.
    pub fn backtracks(&self) -> bool {
        self.backtracks
    }

    fn compile(source: &str, dot_is_any: bool) -> Result<Self, Invalid> {
        // fancy-regex would take the second count of `a{2}{3}` for text.
        let may_stack_counts = ["}{", "*{", "+{", "?{"].iter().any(|pair| source.contains(pair));
        match may_stack_counts.then(|| plain(source, dot_is_any)).flatten() {
            Some(regex) => Ok(regex),
            None => fancy(source, dot_is_any).or_else(|error| plain(source, dot_is_any).ok_or(error)),
        }
    }
}

fn fancy(source: &str, dot_is_any: bool) -> Result<Regex, Invalid> {
    let mut builder = RegexBuilder::new(source);
    builder.dot_matches_new_line(dot_is_any).delegate_size_limit(MAX_COMPILED_BYTES);
    let cost = Cost::of(&Expr::parse_tree(source).map_err(explain)?.expr)?;
    let limit = cost.backtrack_limit()?;
    if let Some(limit) = limit {
        builder.backtrack_limit(limit).delegate_dfa_size_limit(PART_CACHE_BYTES);
    }
    let engine = Engine::Fancy(builder.build().map_err(explain)?);
    // It is compiled once forwards and once backwards.
    Ok(Regex { engine, bytes: cost.bytes().min(2 * MAX_COMPILED_BYTES), backtracks: limit.is_some() })
}

fn plain(source: &str, dot_is_any: bool) -> Option<Regex> {
    let mut builder = meta::Builder::new();
    builder.syntax(syntax::Config::new().dot_matches_new_line(dot_is_any));
    builder.configure(meta::Config::new().nfa_size_limit(Some(MAX_COMPILED_BYTES)));
    let regex = builder.build(source).ok()?;
    Some(Regex { bytes: regex.memory_usage(), backtracks: false, engine: Engine::Plain(regex) })
}

fn explain(error: Error) -> Invalid {
    let text = match &error {
        // Its position counts in the respelled text, which the user never saw.
        Error::ParseError(_, cause) => cause.to_string(),
        Error::CompileError(cause) => match &**cause {
            CompileError::InnerError(inner) => match inner.syntax_error() {
                Some(syntax) => syntax.to_string(),
                None => format!("it exceeds the size limit of {MAX_COMPILED_BYTES} bytes when compiled"),
            },
            other => other.to_string(),
        },
        other => other.to_string(),
    };
    invalid!("{}", text.lines().last().unwrap_or_default().trim_start_matches("error: "))
}
