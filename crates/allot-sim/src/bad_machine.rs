//! Promise 7. At the end of a history one machine goes bad, and a queue of work that runs well elsewhere must get
//! past it.

use allot_core::Presence;
use allot_proto::v1::{self, SubmitRequest};
use fastrand::Rng;

use crate::flood::{array, command};
use crate::users::{self, STEADY};
use crate::world::{Verdict, World};

const USER: &str = "dee";
const QUEUED: u32 = 30;
const MOST_FAILED: u64 = 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Defect {
    CannotStart,
    FailsAtOnce,
}

impl Defect {
    pub(crate) fn any(rng: &mut Rng) -> Self {
        if rng.bool() { Self::CannotStart } else { Self::FailsAtOnce }
    }
}

pub(crate) struct Expectation {
    most_failed: u64,
    failed_before: u64,
    restarts_before: u64,
}

#[derive(Default)]
pub(crate) enum Trial {
    #[default]
    NotYet,
    Running(Expectation),
}

fn queue(rng: &mut Rng, retries: u32) -> Vec<SubmitRequest> {
    if rng.u32(..3) == 0 {
        let mut request = array("trial".into(), USER, "1");
        let stage = &mut request.job.as_mut().expect("it is an array").stages[0];
        (stage.command, stage.size, stage.retries) =
            (users::command(STEADY), Some(v1::stage::Size::Count(QUEUED)), retries);
        return vec![request];
    }
    let gang_size = if rng.bool() { 2 } else { 0 };
    let one = |number| SubmitRequest {
        command: users::command(STEADY),
        retries,
        gang_size,
        ..command(format!("trial {number}"), USER, "1")
    };
    (0..QUEUED).map(one).collect()
}

impl World {
    /// A master that starts, or loads its store again, has to learn of the bad machine anew.
    fn restarts(&self) -> u64 {
        ["terms", "reloads"].iter().filter_map(|what| self.tally.get(what)).sum()
    }

    /// To be called when all work has ended. Returns whether the trial goes on.
    pub(crate) fn advance_trial(&mut self) -> Verdict<bool> {
        if let Trial::Running(expected) = &self.trial {
            let failed = self.judge.failed_tasks() - expected.failed_before;
            if self.restarts() > expected.restarts_before {
                return Ok(false);
            } else if failed > expected.most_failed {
                return Err(format!(
                    "a bad machine has failed {failed} of {QUEUED}, and may fail {}",
                    expected.most_failed
                ));
            }
            self.count("queues kept from a bad machine");
            return Ok(false);
        }
        let cluster = self.cluster().ok_or("no master leads")?;
        let is_up = |index: &usize| {
            cluster.worker(&self.machines[*index].id).is_some_and(|it| it.presence() == Presence::Connected)
        };
        let up: Vec<_> = (0..self.machines.len()).filter(is_up).collect();
        if up.len() < 2 {
            return Ok(false);
        }
        let (defect, retries) = (Defect::any(&mut self.rng), self.rng.u32(..2));
        self.machines[up[self.rng.usize(..up.len())]].defect = Some((defect, u64::MAX));
        self.trace(format_args!("TRIAL {defect:?} with {retries} retries"));
        for request in queue(&mut self.rng, retries) {
            self.users.submit(self.now, request);
        }
        self.trial = Trial::Running(Expectation {
            most_failed: if defect == Defect::FailsAtOnce && retries == 0 { MOST_FAILED } else { 0 },
            failed_before: self.judge.failed_tasks(),
            restarts_before: self.restarts(),
        });
        Ok(true)
    }
}
