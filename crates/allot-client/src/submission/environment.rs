//! The environment that submitted work inherits.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use allot_proto::{Invocation, v1};
use procfs::process::Process;

use super::limits::own_soft_limits;
use super::variables::{describes_the_submitter, is_reserved_variable};
use crate::bad_input::BadInput;

/// The directory, the umask, the limits and the variables that work starts with.
#[derive(Debug, Clone)]
pub struct Environment {
    directory: PathBuf,
    umask: Option<u32>,
    soft_limits: BTreeMap<String, u64>,
    variables: BTreeMap<OsString, OsString>,
    /// Those of the variables that were set, and not inherited.
    named: BTreeSet<String>,
    is_clean: bool,
}

impl Environment {
    /// This process's umask, and no variables or limits. The work starts in `directory`, or else in the current one.
    pub fn clean(directory: Option<&Path>) -> Result<Self, BadInput> {
        let directory = directory
            .map_or_else(std::env::current_dir, std::path::absolute)
            .map_err(|error| BadInput(format!("no directory to start in: {error}; name one with --chdir")))?;
        // The system call would change the mask for a moment, under the other threads of a program that embeds this.
        let status = Process::myself().and_then(|process| process.status());
        let status = status.map_err(|error| BadInput(format!("cannot read the umask: {error}; mount /proc")))?;
        Ok(Self {
            directory,
            umask: status.umask,
            soft_limits: BTreeMap::new(),
            variables: BTreeMap::new(),
            named: BTreeSet::new(),
            is_clean: true,
        })
    }

    /// Like [`Self::clean`], but with this process's limits and variables, less those that describe its own machine
    /// or grant.
    pub fn inherited(directory: Option<&Path>) -> Result<Self, BadInput> {
        let mut environment = Self { soft_limits: own_soft_limits(), is_clean: false, ..Self::clean(directory)? };
        for (name, value) in std::env::vars_os() {
            if name == "PWD" && directory.is_some() {
                environment.variables.insert(name, environment.directory.clone().into());
            } else if check_variable(&name).is_ok() && !describes_the_submitter(&name, &value) {
                environment.variables.insert(name, value);
            }
        }
        Ok(environment)
    }

    /// The absolute path that the work starts in.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub(super) fn set_directory(&mut self, directory: PathBuf) {
        self.directory = directory;
    }

    /// Sets a variable. The error is to follow the name of the option or the key that gave it.
    pub fn set(&mut self, name: &OsStr, value: &OsStr) -> Result<(), String> {
        check_variable(name)?;
        self.variables.insert(name.into(), value.into());
        self.named.insert(name.to_string_lossy().into());
        Ok(())
    }
}

impl From<Environment> for v1::Command {
    fn from(Environment { directory, umask, soft_limits, variables, named, is_clean }: Environment) -> Self {
        Self {
            umask,
            named_variables: named.into_iter().collect(),
            has_clean_env: is_clean,
            soft_limits,
            ..Invocation { argv: Vec::new(), env: variables, directory: Some(directory) }.into()
        }
    }
}

pub(super) fn check_variable(name: &OsStr) -> Result<(), String> {
    if is_reserved_variable(name) {
        Err(format!("cannot set {name:?}, which is Allot's to set; ask with --gpus, --cpus or --memory"))
    } else if name.is_empty() || name.as_bytes().contains(&b'=') {
        Err(format!("has {name:?}, which cannot name a variable; rename it"))
    } else {
        Ok(())
    }
}
