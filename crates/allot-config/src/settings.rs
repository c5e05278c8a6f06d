//! The layered settings of one program, and typed reading from them.

use std::collections::{BTreeMap, BTreeSet};

use allot_core::{ResourceName, quoted};

use crate::keys::{self, Key, Spec, resource_in};
use crate::sources::{Entry, Origin};
use crate::{ConfigError, Problem, Sources, review};

/// A value, and the words that point a user at it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Located<T> {
    /// The value.
    pub value: T,
    /// Such as `allot.conf:3: spark.worker.timeout is "60s"`.
    pub place: String,
}

impl<T> Located<T> {
    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Located<U> {
        Located { value: change(self.value), place: self.place }
    }
}

/// Every setting that one program was given.
#[derive(Debug, Default)]
pub struct Settings {
    /// `ALLOT_TOKEN`, which is no key, so that nothing ever shows it.
    pub(crate) token: Option<Result<crate::Token, crate::TokenError>>,
    pub(crate) is_worker: bool,
    /// For each key, every entry; the last one wins.
    entries: BTreeMap<String, Vec<Entry>>,
    warnings: Vec<String>,
}

impl Entry {
    pub(crate) fn place(&self) -> String {
        let value = quoted(&self.value);
        match (&self.origin, resource_in(keys::TASK_AMOUNT.spec.name, &self.key)) {
            (Origin::Flag(flag @ "--resource"), Some(name)) => {
                format!("{flag} {} is {value}", name.escape_debug())
            }
            (Origin::Flag(name) | Origin::Variable(name), _) => format!("{name} is {value}"),
            (origin, _) => format!("{origin}: {} is {value}", self.key.escape_debug()),
        }
    }

    pub(crate) fn reject(&self, spec: &Spec, advice: &str) -> ConfigError {
        let hint = if self.value.starts_with(['"', '\'']) {
            " (the quotes are part of the value; remove them)"
        } else if self.value.contains(" #") {
            " (a comment must start its own line)"
        } else {
            ""
        };
        ConfigError::new(Problem::BadValue(spec.name), format!("{}; {advice}{hint}", self.place()))
    }

    pub(crate) fn parse<T>(&self, key: &Key<T>) -> Result<Located<T>, ConfigError> {
        let value = (key.parse)(&self.value).map_err(|advice| self.reject(&key.spec, &advice))?;
        Ok(Located { value, place: self.place() })
    }
}

impl Settings {
    /// Reads and layers the sources. Values are checked later, by the view that reads them.
    pub fn load(sources: &Sources) -> Result<Self, ConfigError> {
        let layers = sources.read()?;
        let (token, is_worker) = (
            sources.variables.get("ALLOT_TOKEN").map(|text| text.parse()),
            sources.roles.contains(&crate::Role::Worker),
        );
        let mut settings = Self { entries: BTreeMap::new(), warnings: layers.warnings, token, is_worker };
        for entry in layers.entries {
            settings.entries.entry(entry.key.clone()).or_default().push(entry);
        }
        settings.warnings.extend(review::warnings(&settings, &sources.roles));
        Ok(settings)
    }

    /// Likely slips, near misses, and values that have no effect.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Every key that was written as a key, ours or not, with secret values hidden.
    pub fn properties(&self) -> Result<BTreeMap<String, String>, ConfigError> {
        let secret = self.value(&keys::REDACTION)?;
        let is_written = |entry: &&Entry| !matches!(entry.origin, Origin::Flag(_) | Origin::Variable(_));
        let written = self.entries.values().filter_map(|entries| entries.iter().rfind(is_written));
        let shown = |entry: &Entry| {
            if secret.is_match(&entry.key) { "(hidden)".into() } else { entry.value.clone() }
        };
        Ok(written.map(|entry| (entry.key.clone(), shown(entry))).collect())
    }

    pub(crate) fn filtered(&self, keep: impl Fn(&Entry) -> bool) -> Self {
        let kept = |entries: &Vec<Entry>| entries.iter().filter(|entry| keep(entry)).cloned().collect();
        let entries = self.entries.iter().map(|(key, entries)| (key.clone(), kept(entries))).collect();
        Self { entries, warnings: Vec::new(), token: self.token.clone(), is_worker: self.is_worker }
    }

    /// The winning entry of each key.
    pub(crate) fn winners(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().filter_map(|entries| entries.last())
    }

    /// Every entry for one key, highest first.
    pub(crate) fn entries(&self, key: &str) -> impl Iterator<Item = &Entry> + use<'_> {
        self.entries.get(key).into_iter().flatten().rev()
    }

    /// The winning entry under either spelling. Within one layer the newer spelling wins.
    pub(crate) fn entry(&self, spec: &Spec, resource: &str) -> Option<&Entry> {
        let found = spec.spellings().filter_map(|name| self.entries(&name.replace("{name}", resource)).next());
        found.min_by_key(|entry| std::cmp::Reverse(entry.layer))
    }

    pub(crate) fn located<T>(&self, key: &Key<T>) -> Result<Option<Located<T>>, ConfigError> {
        self.entry(&key.spec, "").map(|entry| entry.parse(key)).transpose()
    }

    pub(crate) fn optional<T>(&self, key: &Key<T>) -> Result<Option<T>, ConfigError> {
        Ok(self.located(key)?.map(|located| located.value))
    }

    /// The value of a key that has a default.
    pub(crate) fn value<T>(&self, key: &Key<T>) -> Result<T, ConfigError> {
        let default = || key.spec.default.and_then(|text| (key.parse)(text).ok()).expect("the key has a valid default");
        Ok(self.optional(key)?.unwrap_or_else(default))
    }

    /// The values of a key with `{name}` in it, by resource.
    pub(crate) fn by_resource<T>(&self, key: &Key<T>) -> Result<BTreeMap<ResourceName, Located<T>>, ConfigError> {
        let names: BTreeSet<_> = (self.entries.keys())
            .filter_map(|written| key.spec.spellings().find_map(|spelling| resource_in(spelling, written)))
            .collect();
        let mut values = BTreeMap::new();
        for (name, entry) in names.into_iter().filter_map(|name| Some((name, self.entry(&key.spec, name)?))) {
            let name = name.parse().map_err(|error| {
                ConfigError::new(Problem::BadKey, format!("{}, but {error}; use a name such as gpu", entry.place()))
            })?;
            values.insert(name, entry.parse(key)?);
        }
        Ok(values)
    }

    /// Refuses a key such as `spark.worker.resource.gpu`, which names a resource and says nothing about it.
    pub(crate) fn require_suffixes(&self, amount: &Spec) -> Result<(), ConfigError> {
        let prefix = amount.name.split("{name}").next().unwrap_or_default();
        match self.winners().find(|entry| entry.key.strip_prefix(prefix).is_some_and(|rest| !rest.contains('.'))) {
            Some(entry) => Err(ConfigError::new(
                Problem::BadKey,
                format!(
                    "{}, but the key is not complete; write {prefix}NAME.amount, as in {prefix}gpu.amount",
                    entry.place()
                ),
            )),
            None => Ok(()),
        }
    }
}
