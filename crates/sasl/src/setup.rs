//! What a module is made from: its table in the configuration.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::de::{DeserializeOwned, Error as _, Visitor, value};
use serde::{Deserialize, Deserializer};

use crate::{Secret, SetupError, UserDirectory, text_file};

/// The options that the chain reads itself, for every module.
pub(crate) const COMMON_OPTIONS: &[&str] =
    &["module", "flag", "realm", "groups", "timeout", "recheck", "recheck_grace"];

/// A module's options, and the means to read the files that they name.
pub struct Setup {
    pub(crate) options: toml::Table,
    pub(crate) options_read: Cell<bool>,
    pub(crate) has_realm: bool,
    pub(crate) timeout: Duration,
    pub(crate) groups: Vec<String>,
    pub(crate) recheck: Option<Duration>,
    pub(crate) base_dir: PathBuf,
    pub(crate) directory: Option<Arc<dyn UserDirectory>>,
}

impl Setup {
    /// The module's own options: all but those that every module has, such as `realm`. One that is no field of
    /// the struct `T` is an error, which names the nearest that is.
    pub fn options<T: DeserializeOwned>(&self) -> Result<T, SetupError> {
        self.options_read.set(true);
        if let Some(known) = fields_of::<T>() {
            self.allow_only(known)?;
        }
        parse(self.options.clone())
    }

    /// `path`, taken as relative to the configuration file.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.base_dir.join(path)
    }

    /// Reads the file that `option` names, without a byte order mark or the line ends and blank lines at its end.
    /// An empty file is an error, and so is a single line that ends with a space.
    pub fn read_secret(&self, option: &str, path: impl AsRef<Path>) -> Result<Secret, SetupError> {
        let path = self.path(path);
        let fail = |why: &dyn std::fmt::Display| SetupError::option(option, format!("{}: {why}", path.display()));
        let bytes = text_file::read_bytes(&path).map_err(|error| fail(&error))?;
        text_file::secret(&bytes).map(Secret::new).map_err(|why| fail(&why))
    }

    /// The stored users. An error where there is no user store.
    pub fn directory(&self) -> Result<Arc<dyn UserDirectory>, SetupError> {
        self.directory.clone().ok_or_else(|| SetupError::new("this module needs a user store, and there is none here"))
    }

    /// How long each phase of this module may take.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// The keys of its `groups` map: the only outside groups that count.
    pub fn mapped_groups(&self) -> &[String] {
        &self.groups
    }

    /// How often each of its users is [re-checked](crate::LoginModule::recheck), unless that is turned off.
    pub fn recheck_interval(&self) -> Option<Duration> {
        self.recheck
    }

    /// Insists on a `realm`, which is otherwise the module's name. For a module that can be pointed at several
    /// sources, whose users must not be taken for one another by default.
    pub fn require_realm(&self) -> Result<(), SetupError> {
        let advice = "`realm` is missing: with realm = \"corp\" its users are corp/NAME; \"local\" means stored users";
        if self.has_realm { Ok(()) } else { Err(SetupError::new(advice)) }
    }

    pub(crate) fn allow_only(&self, known: &[&str]) -> Result<(), SetupError> {
        match self.options.keys().find(|key| !known.contains(&key.as_str())) {
            Some(key) => Err(unknown("option", key, known.iter().chain(COMMON_OPTIONS)).at_option(key)),
            None => Ok(()),
        }
    }
}

/// Reads a duration such as `"5s"` or `"1h 30m"`: `#[serde(deserialize_with = "wardmq_sasl::duration")]`.
pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    /// Anything longer is a mistake, and could overflow a deadline.
    const LONGEST: Duration = Duration::from_secs(10 * 366 * 24 * 3600);
    let text = String::deserialize(deserializer)
        .map_err(|_| D::Error::custom("expected a duration in quotes, such as \"30s\""))?;
    match humantime::parse_duration(&text) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err(D::Error::custom(format!("{text:?} is longer than ten years"))),
        Err(_) => Err(D::Error::custom(format!("{text:?} is not a duration such as \"500ms\", \"5s\" or \"1h\""))),
    }
}

pub(crate) fn parse<T: DeserializeOwned>(table: toml::Table) -> Result<T, SetupError> {
    table.try_into().map_err(|error: toml::de::Error| {
        // toml says which key is at fault only in its text, as a last line "in `key.subkey`".
        let text = error.to_string();
        match text.trim_end().rsplit_once("\nin `").and_then(|(_, path)| path.split(['.', '`']).next()) {
            Some(option) => SetupError::option(option, error.message()),
            None => SetupError::new(error.message().replace("missing field", "missing option")),
        }
    })
}

pub(crate) fn unknown(what: &str, name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> SetupError {
    const LIKE_A_TYPO: f64 = 0.7;
    let likeness = |known: &str| strsim::jaro_winkler(&known.to_lowercase(), &name.to_lowercase());
    let known: Vec<_> = known.into_iter().map(|known| known.as_ref().to_owned()).collect();
    let advice = match known.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other))) {
        Some(nearest) if likeness(nearest) >= LIKE_A_TYPO => format!("; did you mean `{nearest}`?"),
        Some(_) => format!("; there is `{}`", known.join("`, `")),
        None => String::new(),
    };
    SetupError::new(format!("unknown {what} {name:?}{advice}"))
}

/// Asks serde for a struct's field names, so that no module has to remember `deny_unknown_fields`.
fn fields_of<T: DeserializeOwned>() -> Option<&'static [&'static str]> {
    struct Probe<'a>(&'a mut Option<&'static [&'static str]>);

    impl<'de> Deserializer<'de> for Probe<'_> {
        type Error = value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(value::Error::custom("only probing"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = Some(fields);
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
            newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut fields = None;
    let _ = T::deserialize(Probe(&mut fields));
    fields
}
