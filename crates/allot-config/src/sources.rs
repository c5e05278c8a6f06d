//! Where settings come from, and which place wins.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::keys::{ALL, Spec};
use crate::properties::{self, BadEscape};
use crate::{ConfigError, Problem, Role, read_text};

/// The machine's own settings.
pub const SITE_FILE: &str = "/etc/allot/allot.conf";

/// The places that one program takes its settings from.
#[derive(Debug, Clone, Default)]
pub struct Sources {
    pub(crate) roles: Vec<Role>,
    /// Key, value and the flag as it was typed.
    flags: Vec<(String, String, &'static str)>,
    conf: Vec<String>,
    pub(crate) variables: BTreeMap<String, String>,
    /// Lowest first, each with whether it must exist.
    files: Vec<(PathBuf, bool)>,
    embedded: Vec<(String, String, Origin)>,
}

/// Where a value was written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Origin {
    File(Arc<Path>, usize),
    /// A part of another file, such as a plan.
    Embedded(Arc<str>),
    /// The settings of another program, of which only some are meant for us.
    Inherited(&'static str),
    /// A variable of its own, such as `SPARK_WORKER_CORES`.
    Variable(&'static str),
    /// `-Dkey=value` in this variable.
    Options(&'static str),
    Conf,
    Flag(&'static str),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path, line) => write!(f, "{}:{line}", path.display()),
            Self::Embedded(place) => f.write_str(place),
            Self::Inherited(name) | Self::Variable(name) | Self::Options(name) | Self::Flag(name) => f.write_str(name),
            Self::Conf => f.write_str("--conf"),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub(crate) key: String,
    pub(crate) value: String,
    pub(crate) origin: Origin,
    /// Higher wins.
    pub(crate) layer: usize,
}

/// Every entry, lowest first.
#[derive(Debug, Default)]
pub(crate) struct Layers {
    pub(crate) entries: Vec<Entry>,
    pub(crate) warnings: Vec<String>,
    layer: usize,
}

impl Layers {
    fn push(&mut self, key: &str, value: &str, origin: Origin) {
        self.entries.push(Entry { key: key.into(), value: value.into(), origin, layer: self.layer });
    }
}

fn concerns(spec: &Spec, roles: &[Role]) -> bool {
    spec.is_for(roles) || spec.idle_for(roles).is_some()
}

impl Sources {
    /// No places yet, for a program with these roles.
    pub fn new(roles: &[Role]) -> Self {
        Self { roles: roles.into(), ..Self::default() }
    }

    /// Adds the process's variables, and the properties file or else the default ones.
    pub fn environment(mut self, properties_file: Option<&Path>) -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned())
        };
        self.variables = std::env::vars_os().map(text).filter(|(_, value)| !value.is_empty()).collect();
        if let Some(path) = properties_file {
            return self.file(path);
        }
        self.files.push((SITE_FILE.into(), false));
        let spark = self.variables.get("SPARK_CONF_DIR").map(|dir| Path::new(dir).join("spark-defaults.conf"));
        self.files.extend(spark.map(|path| (path, false)));
        self
    }

    /// Adds a properties file, above those added before.
    pub fn file(mut self, path: &Path) -> Self {
        self.files.push((path.into(), true));
        self
    }

    /// Adds settings that are written inside something else; `place` says where.
    pub fn embedded(mut self, place: &str, pairs: impl IntoIterator<Item = (String, String)>) -> Self {
        let place: Arc<str> = place.into();
        self.embedded.extend(pairs.into_iter().map(|(key, value)| (key, value, Origin::Embedded(place.clone()))));
        self
    }

    /// Adds the settings of another program, such as Spark. As in a file, those that are not ours pass in silence.
    pub fn inherited(mut self, place: &'static str, pairs: impl IntoIterator<Item = (String, String)>) -> Self {
        self.embedded.extend(pairs.into_iter().map(|(key, value)| (key, value, Origin::Inherited(place))));
        self
    }

    /// Adds `--conf KEY=VALUE` arguments.
    pub fn conf(mut self, pairs: &[String]) -> Self {
        self.conf.extend_from_slice(pairs);
        self
    }

    /// Adds a flag's value, if it was given, under the key that the flag stands for in that role.
    ///
    /// # Panics
    ///
    /// If the table of keys has no such flag.
    pub fn flag(mut self, role: Role, flag: &'static str, value: Option<&str>) -> Self {
        let spec = ALL.iter().find(|spec| spec.flag == Some(flag) && concerns(spec, &[role])).expect("a known flag");
        self.flags.extend(value.map(|value| (spec.name.into(), value.into(), flag)));
        self
    }

    /// Adds the master's address as given by a worker's bare argument.
    pub fn master_argument(mut self, value: Option<&str>) -> Self {
        self.flags.extend(value.map(|value| (crate::keys::MASTERS.spec.name.into(), value.into(), "MASTER")));
        self
    }

    /// Adds a command's amount of a resource, as given by `flag`.
    pub fn resource_flag(mut self, flag: &'static str, name: &str, amount: &str) -> Self {
        self.flags.push((crate::keys::TASK_AMOUNT.spec.name.replace("{name}", name), amount.into(), flag));
        self
    }

    pub(crate) fn read(&self) -> Result<Layers, ConfigError> {
        let mut layers = Layers::default();
        for (path, required) in &self.files {
            // A default file that exists and cannot be read is an error, or its settings would vanish in silence.
            if *required || path.try_exists().unwrap_or(true) {
                self.read_file(path, &mut layers)?;
            }
            layers.layer += 1;
        }
        for (key, value, origin) in &self.embedded {
            layers.push(key, value, origin.clone());
        }
        self.read_variables(&mut layers)?;
        layers.layer += 1;
        for pair in &self.conf {
            let (key, value) = pair.split_once('=').ok_or_else(|| {
                ConfigError::new(Problem::BadKey, format!("--conf {pair:?} has no value; write --conf KEY=VALUE"))
            })?;
            layers.push(key.trim(), value.trim(), Origin::Conf);
        }
        layers.layer += 1;
        for (key, value, flag) in &self.flags {
            layers.push(key, value, Origin::Flag(flag));
        }
        Ok(layers)
    }

    fn read_file(&self, path: &Path, layers: &mut Layers) -> Result<(), ConfigError> {
        let parsed = properties::parse(&read_text(path)?).map_err(|BadEscape { key, line, escape }| {
            let message = format!(
                "{}:{line}: in {key:?}, {} is not the code of a character; \
                 write \\u and four hex digits, or \\\\ for a backslash",
                path.display(),
                escape.replace(char::is_control, "?")
            );
            ConfigError::new(Problem::BadUnicodeEscape, message)
        })?;
        // A daemon reads the file once. A client would repeat remarks on other programs' keys with every command.
        let is_daemon = crate::keys::is_daemon(&self.roles);
        for slip in parsed.slips {
            if is_daemon || ALL.iter().any(|spec| spec.is_for(&[Role::Client]) && spec.matches(&slip.key)) {
                layers.warnings.push(format!("{}:{}: {:?}: {}", path.display(), slip.line, slip.key, slip.advice));
            }
        }
        let path: Arc<Path> = path.into();
        for (key, property) in parsed.properties {
            layers.push(&key, &property.value, Origin::File(path.clone(), property.line));
        }
        Ok(())
    }

    fn read_variables(&self, layers: &mut Layers) -> Result<(), ConfigError> {
        let options = [
            ("SPARK_DAEMON_JAVA_OPTS", &[Role::Master, Role::Worker][..]),
            ("SPARK_MASTER_OPTS", &[Role::Master]),
            ("SPARK_WORKER_OPTS", &[Role::Worker]),
        ];
        for (name, _) in options.into_iter().filter(|(_, roles)| roles.iter().any(|role| self.roles.contains(role))) {
            layers.layer += 1;
            let words = shlex::split(self.variables.get(name).map_or("", String::as_str)).ok_or_else(|| {
                ConfigError::new(Problem::BadKey, format!("{name} has a quote that is never closed; close it"))
            })?;
            for word in words {
                let (option, value) = word.split_once('=').unwrap_or((&word, ""));
                match option.strip_prefix("-D") {
                    Some(key) => layers.push(key, value, Origin::Options(name)),
                    None => layers.warnings.push(format!("{name}: {option:?} has no effect; only -Dkey=value is read")),
                }
            }
        }
        layers.layer += 1;
        for spec in ALL.iter().filter(|spec| concerns(spec, &self.roles)) {
            if let Some((name, value)) = spec.variables.iter().find_map(|name| Some((name, self.variables.get(*name)?)))
            {
                layers.push(spec.name, value, Origin::Variable(name));
            }
        }
        Ok(())
    }
}
