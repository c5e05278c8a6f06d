//! The site's default and maximum time limits. They leave Spark alone, whose executors have no time limit.

use allot_config::TimeLimits;
use allot_proto::words;

use super::spec::Submission;

fn check(limit_ms: u64, site: TimeLimits) -> Result<(), String> {
    let Some(max_ms) = site.max.map(|max| max.as_millis() as u64).filter(|max| limit_ms == 0 || limit_ms > *max) else {
        return Ok(());
    };
    let (asked, max) = (if limit_ms == 0 { "none".into() } else { words::duration(limit_ms) }, words::duration(max_ms));
    Err(format!(
        "the time limit would be {asked}, and the longest here is {max} (spark.allot.scheduler.maxTimeLimit); ask for less, or have an administrator extend it"
    ))
}

impl Submission {
    fn can_have_time_limit(&self) -> bool {
        self.driven().is_none() && !self.runs_spark()
    }

    /// Gives the default to each command that has no limit. Fails with the cause and the way out.
    pub(crate) fn apply_time_limits(&mut self, site: TimeLimits) -> Result<(), String> {
        let Some(default) = site.default.filter(|_| self.can_have_time_limit()) else { return Ok(()) };
        let limits = self.time_limits_ms();
        if limits.contains(&0) {
            self.original = Some(self.fingerprint());
        }
        for (command, _) in self.commands_mut().into_iter().zip(limits).filter(|(_, limit)| *limit == 0) {
            command.time_limit_ms = default.as_millis() as u64;
        }
        self.time_limits_ms().into_iter().try_for_each(|limit| check(limit, site))
    }

    /// To be called once it has the site's default.
    pub(crate) fn check_stop_signals(&self) -> Result<(), String> {
        match self.leads_ms().into_iter().zip(self.time_limits_ms()).find(|(lead, limit)| *lead > 0 && lead >= limit) {
            None => Ok(()),
            Some((_, 0)) => {
                Err("the signal is to come ahead of a time limit, and there is none; give one, or leave the @ out"
                    .into())
            }
            Some((_, limit)) => Err(format!(
                "the signal would be sent at the start; make the time after @ shorter than the time limit of {}",
                words::duration(limit)
            )),
        }
    }

    /// For an update. A limit that is above the maximum already may still be shortened.
    pub(crate) fn check_longer_limits(&self, before: &[u64], site: TimeLimits) -> Result<(), String> {
        let endless = |limit: u64| if limit == 0 { u64::MAX } else { limit };
        let changes = self.time_limits_ms().into_iter().zip(before).filter(|_| self.can_have_time_limit());
        changes
            .filter(|(after, before)| endless(*after) > endless(**before))
            .try_for_each(|(after, _)| check(after, site))
    }
}
