//! Every application's submission, kept small enough for a queue of 100,000.
//!
//! Decoded, a command with its environment takes several kilobytes, and the commands of a sweep differ in little. So a
//! plain command is *packed*: it is kept encoded, and each variable is kept once for all that have it.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::spec::{Submission, Work};

type Variable = Arc<(String, String)>;
type Limits = Arc<BTreeMap<String, u64>>;

enum Entry {
    Whole(Box<Submission>),
    Packed { encoded: Box<[u8]>, variables: Box<[Variable]>, limits: Limits },
}

/// By application number.
#[derive(Default)]
pub(crate) struct SubmissionTable {
    entries: BTreeMap<u64, Entry>,
    variables: HashSet<Variable>,
    /// Those of the last command, which the next most likely shares.
    latest_limits: Limits,
    /// By user and idempotency key.
    by_key: HashMap<Box<str>, u64>,
    /// The latest driven application of each driver that the cluster runs itself.
    by_driver: HashMap<String, u64>,
}

fn key(submission: &Submission) -> Option<Box<str>> {
    let (user, key) = (&submission.owner.user, &submission.idempotency_key);
    (!key.is_empty()).then(|| format!("{} {user}{key}", user.len()).into())
}

fn share(known: &mut HashSet<Variable>, variable: (String, String)) -> Variable {
    if let Some(shared) = known.get(&variable) {
        return shared.clone();
    }
    let new = Arc::new(variable);
    known.insert(new.clone());
    new
}

fn release(known: &mut HashSet<Variable>, variables: Box<[Variable]>) {
    for variable in variables {
        // The other count is the set's own.
        if Arc::strong_count(&variable) == 2 {
            known.remove(&variable);
        }
    }
}

impl SubmissionTable {
    pub(crate) fn contains(&self, number: u64) -> bool {
        self.entries.contains_key(&number)
    }

    pub(crate) fn insert(&mut self, number: u64, mut submission: Submission) {
        if let Some(key) = key(&submission) {
            self.by_key.insert(key, number);
        }
        if let Some(driver) = submission.driver() {
            let latest = self.by_driver.entry(driver.into()).or_default();
            *latest = number.max(*latest);
        }
        let entry = match &mut submission.work {
            Work::Command(work) | Work::Gang { member: work, .. } if work.command.spark.is_none() => {
                let env = std::mem::take(&mut work.command.env);
                let variables = env.into_iter().map(|variable| share(&mut self.variables, variable)).collect();
                let limits = std::mem::take(&mut work.command.soft_limits);
                if *self.latest_limits != limits {
                    self.latest_limits = limits.into();
                }
                Entry::Packed { encoded: submission.encode().into(), variables, limits: self.latest_limits.clone() }
            }
            _ => Entry::Whole(submission.into()),
        };
        self.entries.insert(number, entry);
    }

    pub(crate) fn remove(&mut self, number: u64) {
        let submission = match self.entries.remove(&number) {
            None => return,
            Some(Entry::Whole(submission)) => *submission,
            Some(Entry::Packed { encoded, variables, .. }) => {
                release(&mut self.variables, variables);
                Submission::unpack(&encoded)
            }
        };
        if let Some(key) = key(&submission) {
            self.by_key.remove(&key);
        }
        if let Some(driver) = submission.driver().filter(|driver| self.by_driver.get(*driver) == Some(&number)) {
            self.by_driver.remove(driver);
        }
    }

    /// A packed one comes without its environment.
    pub(crate) fn get(&self, number: u64) -> Option<Cow<'_, Submission>> {
        Some(match self.entries.get(&number)? {
            Entry::Whole(submission) => Cow::Borrowed(submission),
            Entry::Packed { encoded, .. } => Cow::Owned(Submission::unpack(encoded)),
        })
    }

    /// As it was submitted, less what has been forgotten.
    pub(crate) fn with_environment(&self, number: u64) -> Option<Cow<'_, Submission>> {
        let mut submission = self.get(number)?;
        if let Some(Entry::Packed { variables, limits, .. }) = self.entries.get(&number) {
            for command in submission.to_mut().commands_mut() {
                command.env = variables.iter().map(|variable| (**variable).clone()).collect();
                command.soft_limits.clone_from(limits);
            }
        }
        Some(submission)
    }

    /// The application that the same user has submitted with the same idempotency key.
    pub(crate) fn with_key_of(&self, submission: &Submission) -> Option<u64> {
        self.by_key.get(&key(submission)?).copied()
    }

    /// The latest application whose executors this one drives.
    pub(crate) fn driven_by(&self, driver_app_id: &str) -> Option<u64> {
        self.by_driver.get(driver_app_id).copied()
    }

    /// Answers questions that concern no plain command, without unpacking one.
    fn unless_packed(&self, number: u64) -> Option<&Submission> {
        if let Entry::Whole(submission) = self.entries.get(&number)? { Some(submission) } else { None }
    }

    /// The application that runs its driver, if it is driven and the cluster does.
    pub(crate) fn driver_of(&self, number: u64) -> Option<&str> {
        self.unless_packed(number)?.driver()
    }

    pub(crate) fn is_spark_driver(&self, number: u64) -> bool {
        self.unless_packed(number).is_some_and(Submission::is_spark_driver)
    }

    /// An environment may hold secrets, so it is kept only while it may be needed. If there was any, returns what is to
    /// be stored in place of the submission.
    pub(crate) fn forget_environment(&mut self, number: u64) -> Option<Vec<u8>> {
        match self.entries.get_mut(&number)? {
            Entry::Whole(submission) => submission.forget_secrets().then(|| submission.clone().encode()),
            Entry::Packed { encoded, variables, limits } => {
                *limits = Limits::default();
                let had_variables = !variables.is_empty();
                release(&mut self.variables, std::mem::take(variables));
                let mut submission = Submission::unpack(encoded);
                let had_others = submission.forget_secrets();
                if had_others {
                    *encoded = submission.encode().into();
                }
                (had_variables || had_others).then(|| encoded.to_vec())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use allot_proto::v1;

    use super::*;

    fn submission(seed: u64) -> Submission {
        let env = [("PATH".into(), "/bin".into()), ("SEED".into(), seed.to_string())].into();
        let command =
            v1::Command { argv: vec!["x".into()], env, raw_env: vec![b"A=\xff".into()], ..Default::default() };
        v1::SubmitRequest { command: Some(command), ..Default::default() }.try_into().unwrap()
    }

    fn sweep(size: u64) -> SubmissionTable {
        let mut table = SubmissionTable::default();
        for number in 0..size {
            table.insert(number, submission(number));
        }
        table
    }

    #[test]
    fn a_packed_command_comes_back_as_it_was_submitted() {
        assert_eq!(*sweep(3).with_environment(1).unwrap(), submission(1));
    }

    #[test]
    fn a_variable_is_kept_once_for_as_long_as_any_command_has_it() {
        let mut table = sweep(3);
        assert_eq!(table.variables.len(), 4);
        table.forget_environment(0);
        table.remove(1);
        assert_eq!(table.variables.len(), 2);
        table.remove(2);
        assert!(table.variables.is_empty());
    }

    #[test]
    fn a_forgotten_environment_leaves_only_the_command() {
        let mut table = sweep(1);
        assert!(table.forget_environment(0).is_some() && table.forget_environment(0).is_none());
        let left = table.with_environment(0).unwrap();
        assert_eq!(left.executor_command(), Some(&v1::Command { argv: vec!["x".into()], ..Default::default() }));
    }
}
