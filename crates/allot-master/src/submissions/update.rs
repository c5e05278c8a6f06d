//! A submission with the terms that a user has changed since.

use allot_core::Job;
use allot_proto::v1::update::TimeLimit;
use allot_proto::{v1, words};

use super::{Submission, Work};

const LONGEST_LIMIT_MS: u64 = 3650 * 86_400_000;

impl Submission {
    /// Returns what was done, in words. Fails with why it does not apply.
    pub(crate) fn update(&mut self, update: &v1::Update) -> Result<String, String> {
        let (original, mut done) = (self.original.unwrap_or_else(|| self.fingerprint()), Vec::new());
        if let Some(change) = update.time_limit {
            done.push(self.change_time_limits(change)?);
        }
        if let Some(priority) = update.priority {
            self.priority = priority;
            done.push(format!("set its priority to {priority}"));
        }
        if let Some(most) = update.max_running {
            let most = Some(most).filter(|most| *most < u32::MAX);
            self.set_max_running(most)?;
            done.push(most.map_or("removed its limit on running tasks".into(), |most| {
                format!("limited its running tasks to {most}")
            }));
        }
        self.original = Some(original);
        Ok(done.join(", and "))
    }

    fn change_time_limits(&mut self, change: TimeLimit) -> Result<String, String> {
        let before = self.time_limits_ms();
        if self.driven().is_some() {
            return Err("its executors run for as long as its driver wants them, so it has no time limit".into());
        } else if matches!(change, TimeLimit::ExtraTimeMs(_)) && before.iter().all(|limit| *limit == 0) {
            return Err("it has no time limit to extend; leave the + out to give it one".into());
        }
        let changed = |limit: &u64| match change {
            TimeLimit::TimeLimitMs(limit) => limit,
            TimeLimit::ExtraTimeMs(_) if *limit == 0 => 0,
            TimeLimit::ExtraTimeMs(more) => limit.saturating_add(more),
        };
        let after: Vec<_> = before.iter().map(changed).collect();
        if after.iter().any(|limit| *limit > LONGEST_LIMIT_MS) {
            return Err("a time limit may be up to 3650d; ask for less".into());
        } else if matches!(change, TimeLimit::TimeLimitMs(limit) if (1..=self.lead_ms()).contains(&limit)) {
            let lead = words::duration(self.lead_ms());
            return Err(format!("its signal comes {lead} ahead of its time limit; give a longer limit than that"));
        }
        // A job's defaults come last, and no stage is to fall back on them.
        for (command, limit) in self.commands_mut().into_iter().zip(after.iter().chain([&0])) {
            command.time_limit_ms = *limit;
        }
        Ok(match (change, after.as_slice()) {
            (TimeLimit::TimeLimitMs(0), _) => "removed its time limit".into(),
            (TimeLimit::TimeLimitMs(limit), _) => format!("set its time limit to {}", words::duration(limit)),
            (TimeLimit::ExtraTimeMs(more), [limit]) => {
                format!("extended its time limit by {} to {}", words::duration(more), words::duration(*limit))
            }
            (TimeLimit::ExtraTimeMs(more), _) => format!("extended its time limits by {}", words::duration(more)),
        })
    }

    fn set_max_running(&mut self, most: Option<u32>) -> Result<(), String> {
        let Work::Job(work) = &mut self.work else {
            return Err("only an array or a job has a limit on running tasks".into());
        };
        let mut stages = work.job.stages().to_vec();
        for (stage, submitted) in stages.iter_mut().zip(&mut work.submitted.stages) {
            (stage.max_running, submitted.max_running) = (most, most);
        }
        work.job = Job::new(stages, work.job.stop_after()).map_err(|error| error.to_string())?.into();
        Ok(())
    }
}
