//! Whether a submission with a known idempotency key is the same request again.

use super::Digest;
use super::secrets::Secrets;
use super::spec::Submission;

impl Submission {
    /// Everything counts but the environment, which differs from shell to shell and is not kept for long. Spark's
    /// settings are dropped together with it, and count until then.
    pub(crate) fn repeats(mut self, earlier: &Self) -> bool {
        if let Some(original) = earlier.original {
            return self.fingerprint() == original;
        }
        self.secrets.environments.clone_from(&earlier.secrets.environments);
        self.secrets.spark_settings = earlier.secrets.spark_settings.and(self.secrets.spark_settings);
        self.is_priority_granted = earlier.is_priority_granted;
        self == *earlier
    }

    /// Stands for all of it but its secrets.
    pub(super) fn fingerprint(&self) -> Digest {
        Digest::of(&Self { secrets: Secrets::default(), is_priority_granted: false, ..self.clone() }.encode())
    }
}

#[cfg(test)]
mod tests {
    use allot_proto::v1::command::Output;
    use allot_proto::v1::{self, SubmitRequest};

    use super::*;
    use crate::submissions::NewSubmission;

    type Edit = fn(&mut SubmitRequest);

    fn command(request: &mut SubmitRequest) -> &mut v1::Command {
        match &mut request.job {
            Some(job) => job.stages[0].command.as_mut().unwrap(),
            None => request.command.as_mut().unwrap(),
        }
    }

    /// A command, a gang, a job and a driven application.
    fn kinds() -> [SubmitRequest; 4] {
        let env = [("SECRET".into(), "1".into())].into();
        let command = Some(v1::Command { argv: vec!["train".into()], env, ..Default::default() });
        let stage = v1::Stage { command: command.clone(), size: Some(v1::stage::Size::Count(3)), ..Default::default() };
        let single = SubmitRequest { command, ..Default::default() };
        [
            single.clone(),
            SubmitRequest { gang_size: 2, ..single.clone() },
            SubmitRequest { job: Some(v1::Job { stages: vec![stage], stop_after: None }), ..Default::default() },
            SubmitRequest { driven: Some(v1::Driven::default()), ..single },
        ]
    }

    /// Whether the edited request repeats the first: as accepted, as stored, and as stored without its environment.
    fn verdicts(first: &SubmitRequest, edit: Edit) -> [bool; 3] {
        let mut second = first.clone();
        edit(&mut second);
        let accepted = NewSubmission::try_from(first.clone()).unwrap().submission;
        let ended = Submission { secrets: Default::default(), ..accepted.clone() };
        let stored = |submission: Submission| Submission::decode(&submission.encode()).unwrap();
        let earlier = [accepted.clone(), stored(accepted), stored(ended)];
        earlier.map(|earlier| NewSubmission::try_from(second.clone()).unwrap().submission.repeats(&earlier))
    }

    #[test]
    fn another_environment_is_still_a_repeat() {
        for first in kinds() {
            assert_eq!(verdicts(&first, |it| command(it).env.clear()), [true; 3], "{first:?}");
            assert_eq!(verdicts(&first, |it| command(it).raw_env.push(b"A=\xff".into())), [true; 3], "{first:?}");
        }
    }

    #[test]
    fn any_other_difference_is_no_repeat() {
        let edits: [(&str, Edit); 11] = [
            ("preemptible", |it| it.preemptible = true),
            ("which failures are retried", |it| it.set_retry_on(v1::RetryOn::TimeLimit)),
            ("arguments", |it| command(it).argv.push("--fast".into())),
            ("directory", |it| command(it).directory = "/other".into()),
            ("output", |it| command(it).output = Some(Output::DiscardOutput(true))),
            ("time limit", |it| command(it).time_limit_ms = 1),
            ("umask", |it| command(it).umask = Some(0o77)),
            ("priority", |it| it.priority = 1),
            ("name", |it| it.name = "other".into()),
            ("policy", |it| it.on_worker_lost = v1::OnWorkerLost::Fail.into()),
            ("waiting for workers", |it| it.wait_for_workers = true),
        ];
        for first in kinds() {
            for (what, edit) in edits {
                assert_eq!(verdicts(&first, edit), [false; 3], "{what} of {first:?}");
            }
        }
    }

    #[test]
    fn a_difference_in_the_options_of_one_kind_is_no_repeat() {
        let [single, gang, job, driven] = &kinds();
        let cases: [(&SubmitRequest, Edit); 8] = [
            (single, |it| it.retries = 1),
            (single, |it| it.gang_size = 1),
            (single, |it| it.request = Some(v1::Request { cores: 2, ..Default::default() })),
            (gang, |it| it.gang_size = 3),
            (job, |it| it.job.as_mut().unwrap().stages[0].retries = 1),
            (job, |it| it.job.as_mut().unwrap().stop_after = Some(1)),
            (driven, |it| it.driven.as_mut().unwrap().max_cores = Some(4)),
            (driven, |it| it.driven.as_mut().unwrap().ui_url = "http://driver".into()),
        ];
        for (index, (first, edit)) in cases.into_iter().enumerate() {
            assert_eq!(verdicts(first, edit), [false; 3], "case {index}");
        }
    }

    #[test]
    fn the_settings_of_a_spark_driver_count_while_they_are_kept() {
        fn launch(value: &str) -> Option<v1::SparkLaunch> {
            let driver =
                v1::SparkDriver { properties: [("spark.x".into(), value.into())].into(), ..Default::default() };
            Some(v1::SparkLaunch { role: Some(v1::spark_launch::Role::Driver(driver)), ..Default::default() })
        }
        let [mut first, ..] = kinds();
        command(&mut first).spark = launch("1");
        assert_eq!(verdicts(&first, |_| {}), [true; 3]);
        assert_eq!(verdicts(&first, |it| command(it).spark = launch("2")), [false, false, true]);
    }
}
