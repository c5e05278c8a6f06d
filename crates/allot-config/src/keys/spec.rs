//! What is known of one key.

use self::Role::{Master, Worker};

/// Who reads a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A master.
    Master,
    /// A worker.
    Worker,
    /// Anything that talks to a master.
    Client,
    /// `allot run` and `allot submit`, for what they submit.
    Command,
    /// A Spark application, running or in `allot plan`.
    Driven,
    /// Whoever submits a Spark driver in cluster mode.
    Driver,
    /// `allot profile`.
    Profile,
    /// `allot yarn`.
    Yarn,
}

/// Everything about a key except the type of its value.
#[derive(Debug)]
pub(crate) struct Spec {
    /// May hold `{name}`, which stands for a resource, or end in `*`.
    pub(crate) name: &'static str,
    pub(crate) roles: &'static [Role],
    /// Read like any other value.
    pub(crate) default: Option<&'static str>,
    /// What holds when it is not set and there is no fixed default.
    pub(crate) otherwise: &'static str,
    pub(crate) older: Option<&'static str>,
    pub(crate) variables: &'static [&'static str],
    pub(crate) flag: Option<&'static str>,
    /// Roles that accept the key and do not act on it, and why.
    pub(crate) idle: Option<(&'static [Role], &'static str)>,
    /// Whether a master that runs takes a new value on SIGHUP.
    pub(crate) reloads: bool,
    pub(crate) meaning: &'static str,
}

pub(super) const PLAIN: Spec = Spec {
    name: "",
    roles: &[],
    default: None,
    otherwise: "",
    older: None,
    variables: &[],
    flag: None,
    idle: None,
    reloads: false,
    meaning: "",
};

impl Spec {
    pub(crate) fn spellings(&self) -> impl Iterator<Item = &'static str> {
        [self.name].into_iter().chain(self.older)
    }

    pub(crate) fn matches(&self, key: &str) -> bool {
        self.spellings().any(|spelling| match spelling.strip_suffix('*') {
            Some(prefix) => key.starts_with(prefix),
            None => key == spelling || resource_in(spelling, key).is_some(),
        })
    }

    pub(crate) fn is_for(&self, roles: &[Role]) -> bool {
        self.roles.iter().any(|role| roles.contains(role))
    }

    /// Why a program with these roles accepts the key and does not act on it, if that is so.
    pub(crate) fn idle_for(&self, roles: &[Role]) -> Option<&'static str> {
        self.idle.filter(|(idle, _)| idle.iter().any(|role| roles.contains(role))).map(|(_, why)| why)
    }
}

pub(crate) fn is_daemon(roles: &[Role]) -> bool {
    roles.contains(&Master) || roles.contains(&Worker)
}

/// What stands for `{name}` in the key, if the key has that spelling. A name may have dots in it.
pub(crate) fn resource_in<'a>(spelling: &str, key: &'a str) -> Option<&'a str> {
    let (prefix, suffix) = spelling.split_once("{name}")?;
    key.strip_prefix(prefix)?.strip_suffix(suffix)
}

pub(crate) struct Key<T> {
    pub(crate) spec: Spec,
    pub(crate) parse: fn(&str) -> Result<T, String>,
}
