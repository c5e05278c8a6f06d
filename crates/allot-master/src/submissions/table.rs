//! Every application's submission, kept small enough for a queue of 100,000.
//!
//! Decoded, a command with its environment takes several kilobytes, and the commands of a sweep differ in little. So a
//! plain command is kept encoded, and each variable is kept once for all that have it.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use allot_core::{Application, Demand};
use allot_proto::v1;
use prost::Message;

use crate::submissions::spec::Submission;

type Variable = Arc<(String, String)>;

enum Kept {
    Open(Box<Submission>),
    Packed { rest: Box<[u8]>, variables: Box<[Variable]> },
}

/// By application number.
#[derive(Default)]
pub(crate) struct SubmissionTable {
    all: BTreeMap<u64, Kept>,
    variables: HashSet<Variable>,
}

fn decode(bytes: &[u8]) -> v1::SubmitRequest {
    v1::SubmitRequest::decode(bytes).expect("it was encoded here")
}

impl SubmissionTable {
    pub(crate) fn contains(&self, number: u64) -> bool {
        self.all.contains_key(&number)
    }

    pub(crate) fn insert(&mut self, number: u64, mut submission: Submission) {
        let is_plain = matches!(submission.demand, Demand::Command(_) | Demand::Gang(..));
        let kept = match submission.wire.command.as_mut().filter(|command| is_plain && command.spark.is_none()) {
            Some(command) => {
                let variables = std::mem::take(&mut command.env).into_iter().map(|it| self.share(it)).collect();
                Kept::Packed { rest: submission.wire.encode_to_vec().into(), variables }
            }
            None => Kept::Open(submission.into()),
        };
        self.all.insert(number, kept);
    }

    fn share(&mut self, variable: (String, String)) -> Variable {
        self.variables.get(&variable).cloned().unwrap_or_else(|| {
            let new = Arc::new(variable);
            self.variables.insert(new.clone());
            new
        })
    }

    fn let_go(known: &mut HashSet<Variable>, variables: Box<[Variable]>) {
        // The other count is the set's own.
        variables.into_iter().filter(|it| Arc::strong_count(it) == 2).for_each(|it| _ = known.remove(&it));
    }

    /// Returns it, perhaps without its environment.
    pub(crate) fn remove(&mut self, number: u64) -> Option<v1::SubmitRequest> {
        Some(match self.all.remove(&number)? {
            Kept::Open(submission) => submission.wire,
            Kept::Packed { rest, variables } => {
                Self::let_go(&mut self.variables, variables);
                decode(&rest)
            }
        })
    }

    /// A single command comes without its environment.
    pub(crate) fn of(&self, app: &Application) -> Cow<'_, Submission> {
        match &self.all[&app.id.number()] {
            Kept::Open(submission) => Cow::Borrowed(submission),
            Kept::Packed { rest, .. } => Cow::Owned(Submission::of_command(decode(rest), app.demand.clone())),
        }
    }

    /// As it was submitted, less what has been forgotten.
    pub(crate) fn whole(&self, number: u64) -> Option<Cow<'_, v1::SubmitRequest>> {
        Some(match self.all.get(&number)? {
            Kept::Open(submission) => Cow::Borrowed(&submission.wire),
            Kept::Packed { rest, variables } => {
                let mut wire = decode(rest);
                wire.command.as_mut()?.env = variables.iter().map(|variable| (**variable).clone()).collect();
                Cow::Owned(wire)
            }
        })
    }

    /// The same, encoded.
    pub(crate) fn encoded(&self, number: u64) -> Option<Vec<u8>> {
        self.whole(number).map(|wire| wire.encode_to_vec())
    }

    /// None for a plain command.
    fn open(&self, number: u64) -> Option<&Submission> {
        if let Kept::Open(submission) = self.all.get(&number)? { Some(submission) } else { None }
    }

    /// The application that runs its driver, if it is driven and the cluster does.
    pub(crate) fn driver_of(&self, number: u64) -> Option<&str> {
        self.open(number)?.driver()
    }

    pub(crate) fn is_spark_driver(&self, number: u64) -> bool {
        self.open(number).is_some_and(Submission::is_spark_driver)
    }

    /// An environment may hold secrets, so it is kept only while it may be needed. Returns whether there was any.
    pub(crate) fn forget_environment(&mut self, number: u64) -> bool {
        let forget = |wire: &mut v1::SubmitRequest| {
            let stages = wire.job.iter_mut().flat_map(|job| &mut job.stages);
            let commands = stages.map(|stage| &mut stage.command).chain([&mut wire.command]).flatten();
            commands.map(v1::Command::forget_secrets).filter(|had_any| *had_any).count() > 0
        };
        match self.all.get_mut(&number) {
            None => false,
            Some(Kept::Open(submission)) => forget(&mut submission.wire),
            Some(Kept::Packed { rest, variables }) => {
                let (mut wire, had_variables) = (decode(rest), !variables.is_empty());
                Self::let_go(&mut self.variables, std::mem::take(variables));
                let had_others = forget(&mut wire);
                if had_others {
                    *rest = wire.encode_to_vec().into();
                }
                had_variables || had_others
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_kept_once_and_for_as_long_as_any_command_has_it() {
        let wire = |seed: u64| {
            let env = [("PATH".into(), "/bin".into()), ("SEED".into(), seed.to_string())].into();
            let command =
                v1::Command { argv: vec!["x".into()], env, raw_env: vec![b"A=\xff".into()], ..Default::default() };
            v1::SubmitRequest { command: Some(command), ..Default::default() }
        };
        let mut all = SubmissionTable::default();
        (0..3).for_each(|number| all.insert(number, wire(number).try_into().unwrap()));
        assert_eq!((all.variables.len(), all.whole(1).unwrap().into_owned()), (4, wire(1)));

        assert!(all.forget_environment(0) && !all.forget_environment(0));
        let left = all.whole(0).unwrap().command.clone().unwrap();
        assert_eq!(left, v1::Command { argv: vec!["x".into()], ..Default::default() });
        all.remove(1);
        assert_eq!((all.variables.len(), all.whole(2).unwrap().into_owned()), (2, wire(2)));
        all.remove(2);
        assert!(all.variables.is_empty());
    }
}
