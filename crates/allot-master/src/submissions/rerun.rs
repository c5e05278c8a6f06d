//! The request that runs a command or a gang again, or what is left of a job.

use allot_core::{Application, Cpus};
use allot_proto::v1;

use super::{BlobError, BlobSource, Submission};
use crate::rejection::Rejection;

const DROPPED: &str = "its environment is no longer kept";

pub(crate) struct Rerun {
    /// It has yet to be checked, which takes long for a large job.
    pub(crate) request: v1::SubmitRequest,
    /// Whether it has the caller's environment, because its own is no longer kept.
    pub(crate) has_new_environment: bool,
    /// The runs whose files it needs, since it leaves out the tasks that have succeeded in them.
    pub(crate) resumed_app_ids: Vec<String>,
}

impl Submission {
    pub(crate) fn rerun(
        &self,
        app: &Application,
        mut changes: v1::RerunRequest,
        source: &mut dyn BlobSource,
    ) -> Result<Rerun, Rejection> {
        let refusal = |problem: String| Rejection::NotRerunnable(app.id.to_string(), problem);
        self.check_rerun(app).map_err(|problem| refusal(problem.into()))?;
        let (mut request, lacks_environment) = match self.clone().whole_request(source) {
            Ok(whole) => (whole, self.secrets.are_dropped()),
            Err(BlobError::Missing(_)) if self.job().is_none() => (self.clone().into(), true),
            Err(BlobError::Missing(_)) => {
                let problem =
                    "its lines or its environment are no longer kept (spark.allot.history.maxSize); submit it anew";
                return Err(refusal(problem.into()));
            }
            Err(BlobError::Unreadable(cause)) => return Err(Rejection::Unreadable(cause)),
        };
        let overrides = v1::Command { time_limit_ms: 0, ..changes.command.take().unwrap_or_default() };
        if !overrides.words().is_empty() {
            return Err(Rejection::Invalid("`command` has arguments; submit other arguments anew".into()));
        }
        if overrides.snapshot.is_some() {
            return Err(Rejection::Invalid("`command` has a snapshot; submit other code anew".into()));
        }
        let mut has_new_environment = false;
        if let Some(command) = request.command.as_mut().filter(|_| lacks_environment) {
            check_named_variables(command, &overrides).map_err(refusal)?;
            if !command.has_clean_env {
                take_environment(command, changes.environment.take()).map_err(refusal)?;
                has_new_environment = true;
            }
        }
        match (&mut request.job, app.job()) {
            (Some(job), Some((stages, progress))) => {
                for (index, stage) in job.stages.iter_mut().enumerate() {
                    stage.size = Some(v1::stage::Size::Tasks(progress.unfinished(stages, index).to_string()));
                }
                change_job(job, &changes, &overrides).map_err(refusal)?;
            }
            _ => change_single(&mut request, &changes, &overrides).map_err(refusal)?,
        }
        let has_choice = changes.on_worker_lost() != v1::OnWorkerLost::Unspecified;
        let request = v1::SubmitRequest {
            idempotency_key: changes.idempotency_key,
            name: changes.name.unwrap_or(request.name),
            priority: changes.priority.unwrap_or(request.priority),
            on_worker_lost: if has_choice { changes.on_worker_lost } else { request.on_worker_lost },
            after: changes.after,
            after_any: changes.after_any,
            hold: changes.hold,
            preemptible: changes.preemptible || request.preemptible,
            retry_on: if changes.retry_on == v1::RetryOn::Unspecified as i32 {
                request.retry_on
            } else {
                changes.retry_on
            },
            ..request
        };
        let resumed_app_ids = match self.job().and(self.snapshot()) {
            Some(_) => [&self.resumed_app_ids[..], &[app.id.to_string()]].concat(),
            None => Vec::new(),
        };
        Ok(Rerun { request, has_new_environment, resumed_app_ids })
    }

    fn check_rerun(&self, app: &Application) -> Result<(), &'static str> {
        let counts = app.job().map(|(job, progress)| progress.counts(job, None));
        if self.driven().is_some() {
            Err("its driver is not Allot's to start; submit it again")
        } else if self.runs_spark() {
            Err("it is a Spark driver; start it again with spark-submit")
        } else if !app.state.has_ended() {
            Err("it has not ended; wait for it, kill it, or use `allot requeue`")
        } else if counts.is_some_and(|counts| counts.finished == counts.total) {
            Err("all its tasks have succeeded, so there is nothing left to do")
        } else if self.has_terminal() {
            Err("it is a terminal session; start another with `allot run --pty`")
        } else {
            Ok(())
        }
    }
}

/// A variable that was set for the command must not silently be missing, or have the value of the caller's shell.
fn check_named_variables(command: &v1::Command, overrides: &v1::Command) -> Result<(), String> {
    let missing = command
        .named_variables
        .iter()
        .filter(|name| !overrides.named_variables.contains(name) && !overrides.env.contains_key(*name));
    let flags: Vec<_> = missing.map(|name| format!("--env {name}=VALUE")).collect();
    if !flags.is_empty() {
        return Err(format!("{DROPPED}, and it was given variables of its own; add {}", flags.join(" ")));
    }
    Ok(())
}

fn take_environment(command: &mut v1::Command, given: Option<v1::Command>) -> Result<(), String> {
    let given = given.ok_or_else(|| format!("{DROPPED}; send one in `environment`"))?;
    (command.env, command.raw_env, command.soft_limits) = (given.env, given.raw_env, given.soft_limits);

    if !command.directory.is_empty() {
        command.env.insert("PWD".into(), command.directory.clone());
    }
    Ok(())
}

fn change_command(command: &mut v1::Command, changes: &v1::RerunRequest, overrides: &v1::Command) {
    let earlier = std::mem::take(command);
    *command = overrides.on_top_of(Some(&earlier));
    command.named_variables.sort_unstable();
    command.named_variables.dedup();
    (command.argv, command.raw_argv, command.columns) = (earlier.argv, earlier.raw_argv, earlier.columns);
    command.time_limit_ms = changes.time_limit_ms.unwrap_or(earlier.time_limit_ms);
    // What was piped into the first run is gone.
    (command.open_stdin, command.terminal, command.spark) = (false, None, None);
}

fn change_criteria(criteria: &mut Option<v1::Criteria>, changes: &v1::ResourceChanges) {
    let Some(given) = changes.criteria.clone() else { return };
    let criteria = criteria.get_or_insert_default();
    criteria.alike |= given.alike;
    if given.link() != v1::Link::Unspecified {
        criteria.link = given.link;
    }
    if !given.constraints.is_empty() {
        criteria.constraints = given.constraints;
    }
    if !given.preferences.is_empty() {
        criteria.preferences = given.preferences;
    }
}

fn change_single(
    request: &mut v1::SubmitRequest,
    changes: &v1::RerunRequest,
    overrides: &v1::Command,
) -> Result<(), String> {
    if changes.stop_after.is_some() || changes.max_running.is_some() {
        return Err("it is no array or job; leave --stop-after and --max-running out".into());
    }
    let command = request.command.get_or_insert_default();
    change_command(command, changes, overrides);
    request.retries = changes.retries.unwrap_or(request.retries);
    request.gang_size = changes.gang_size.unwrap_or(request.gang_size);
    command.open_stdin = overrides.open_stdin && request.gang_size == 0;
    if request.gang_size > 1 && command.output_path().is_some_and(|path| !path.contains("{task}")) {
        return Err("the members would overwrite each other's output; give an --output with {task} in it".into());
    }
    if let Some(resources) = &changes.resources {
        let wanted = request.request.get_or_insert_default();
        if !resources.cpus.is_empty() {
            wanted.cores = resources.cpus.parse::<Cpus>().map_err(|error| format!("`cpus`: {error}"))?.cores_for(1);
        }
        wanted.memory_mib = resources.memory_mib.unwrap_or(wanted.memory_mib);
        wanted.resources.extend(resources.resources.clone());
        change_criteria(&mut wanted.criteria, resources);
    }
    Ok(())
}

fn change_job(job: &mut v1::Job, changes: &v1::RerunRequest, overrides: &v1::Command) -> Result<(), String> {
    if changes.gang_size.is_some() {
        return Err("it is no command or gang; leave --gang out".into());
    } else if changes.resources.is_some() && job.stages.len() > 1 {
        return Err("its stages need different resources; change those in the job file, and submit that".into());
    }
    job.stop_after = changes.stop_after.or(job.stop_after);
    for stage in &mut job.stages {
        change_command(stage.command.get_or_insert_default(), changes, overrides);
        stage.retries = changes.retries.unwrap_or(stage.retries);
        stage.max_running = changes.max_running.or(stage.max_running);
        if let Some(resources) = &changes.resources {
            let profile = stage.profile.get_or_insert_default();
            if !resources.cpus.is_empty() {
                profile.task_cpus.clone_from(&resources.cpus);
            }
            profile.task_memory_mib = resources.memory_mib.unwrap_or(profile.task_memory_mib);
            profile.task_resources.extend(resources.resources.clone());
            change_criteria(&mut profile.criteria, resources);
        }
    }
    Ok(())
}
