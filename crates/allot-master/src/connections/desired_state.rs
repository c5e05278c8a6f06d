//! The entries of a worker's desired state.

use allot_core::{Application, Cause, Executor, ExecutorId, ExecutorState, Goal, Order, Worker};
use allot_proto::addresses_to_wire;
use allot_proto::v1::order::Kind;
use allot_proto::v1::spark_launch::Role;
use allot_proto::v1::{self, DesiredExecutor};

use crate::auth::keyring::driver_token;
use crate::state::State;
use crate::submissions::{BlobError, BlobSource, Work};
use crate::views::gang;

pub(crate) fn entry(state: &State, id: &ExecutorId, goal: Goal) -> DesiredExecutor {
    let app = state.cluster.application(id.app.number()).filter(|_| state.cluster.executor(id).is_some());
    let graceful_stop = app.filter(|_| goal == Goal::Stop).and_then(|app| app.graceful_stop(id.index));
    let retimed = app.filter(|_| goal == Goal::Run && state.extras_of(id.app.number()).has_new_time_limit);
    let goal = match goal {
        Goal::Run => v1::Goal::Run,
        Goal::Stop => v1::Goal::Stop,
        Goal::Forget => v1::Goal::Forget,
    };
    let results_offset = state.cluster.assignment(id).map(|assignment| assignment.results_bytes);
    DesiredExecutor {
        app_id: id.app.to_string(),
        index: id.index,
        goal: goal.into(),
        is_graceful: graceful_stop.is_some(),
        follows_time_limit: graceful_stop == Some(Cause::TimeLimit),
        time_limits_ms: retimed.map(|app| state.submission(app).time_limits_ms()).unwrap_or_default(),
        results_offset,
        cluster_id: state.inherited_id(id).unwrap_or_default().into(),
        ..Default::default()
    }
}

/// What is wanted of an executor that holds a grant.
pub(crate) fn live_entry(state: &State, id: &ExecutorId, executor: &Executor) -> DesiredExecutor {
    entry(state, id, if executor.is_wanted() { Goal::Run } else { Goal::Stop })
}

fn service(app: &Application, index: u32) -> Option<u32> {
    app.driving()?.targets.get(&0)?.service_memory?;
    allot_core::service_of(&app.executors, index)
}

/// Tells an executor of a driven application which one it is, and what it holds.
fn describe_to_driven(app: &Application, index: u32, executor: &Executor, command: &mut v1::Command) {
    let facts = [
        ("ALLOT_EXECUTOR_ID", index),
        ("ALLOT_PROFILE_ID", executor.profile),
        ("ALLOT_CORES", executor.grant.cores),
        ("ALLOT_MEMORY_MIB", executor.grant.memory.0),
    ];
    command.env.extend(facts.map(|(name, value)| (name.into(), value.to_string())));
    command.env.extend(service(app, index).map(|index| ("ALLOT_SERVICE_ID".into(), index.to_string())));
}

/// Adds what only the master knows to the command of a Spark process.
fn complete_for_spark(state: &State, app: &Application, index: u32, command: &mut v1::Command) {
    let log_variable = match command.spark.as_mut().and_then(|spark| spark.role.as_mut()) {
        Some(Role::Driver(driver)) => {
            driver.token = driver_token(state, app).map(|token| token.reveal()).unwrap_or_default();
            "SPARK_DRIVER_LOG_URL"
        }
        Some(Role::Executor(executor)) => {
            executor.shuffle_service = service(app, index).map(|index| {
                let host = state.cluster.worker(&app.executors[index as usize].worker).map(Worker::host);
                let mut on_host = state.cluster.workers("").filter(|(_, worker)| Some(worker.host()) == host);
                let cluster_id = state.cluster_id_of(&ExecutorId { app: app.id.clone(), index }).into();
                v1::SparkShuffleService { index, cluster_id, shares_host: on_host.nth(1).is_some() }
            });
            "SPARK_LOG_URL"
        }
        None => return,
    };
    if let Some(origin) = &state.transient.web_origin {
        for stream in ["stdout", "stderr"] {
            let url = format!("{origin}/apps/{}/logs?executor={index}#{stream}", app.id);
            command.env.insert(format!("{log_variable}_{}", stream.to_uppercase()), url);
        }
    }
}

/// All that a worker needs to start the executor, if it has still to be started.
pub(crate) fn launch(
    state: &State,
    id: &ExecutorId,
    blobs: &mut dyn BlobSource,
) -> Result<Option<DesiredExecutor>, BlobError> {
    let executor = state.cluster.executor(id).filter(|executor| executor.state == ExecutorState::Launching);
    let app = state.cluster.application(id.app.number()).filter(|app| app.is_cleared_to_start(id.index));
    let Some((executor, app)) = executor.zip(app) else { return Ok(None) };
    let submission = state.submission(app);
    let gang = matches!(submission.work, Work::Gang { .. }).then(|| gang::member(state, app, id.index)).flatten();
    let account = submission.owner.account.clone();
    let command = submission.encode_executor_command(blobs, |command| {
        command.gang = gang;
        if app.driving().is_some() {
            describe_to_driven(app, id.index, executor, command);
        }
        submission.complete_for_worker(&app.id, command);
        complete_for_spark(state, app, id.index, command);
    })?;
    Ok(Some(DesiredExecutor {
        grant: Some((&executor.grant).into()),
        command,
        account,
        attempt: executor.attempt,
        ..entry(state, id, Goal::Run)
    }))
}

/// The executor's orders from number `first` on, as far as it has yet to hear them.
pub(crate) fn orders(
    state: &State,
    id: &ExecutorId,
    first: u64,
    blobs: &mut dyn BlobSource,
) -> Result<Vec<DesiredExecutor>, BlobError> {
    let executor = state.cluster.executor(id).filter(|it| it.is_wanted());
    let Some((executor, assignment)) = executor.zip(state.cluster.assignment(id)) else { return Ok(Vec::new()) };
    let app = state.cluster.application(id.app.number()).expect("it has an executor");
    let submission = state.submission(app);
    let ((job, _), work) = app.job().zip(submission.job()).expect("only a job has assignments");
    let mut entries = Vec::new();
    for (number, order) in (assignment.heard..).zip(&assignment.orders).filter(|(number, _)| *number >= first) {
        let kind = match order {
            Order::Kill(tasks) | Order::Preempt(tasks) => Kind::Kill(tasks.to_string()),
            Order::Begin(stage) => Kind::Begin(v1::StageOrder {
                stage: *stage as u32,
                name: job.stages()[*stage].name.clone(),
                command: submission.whole_stage_command(*stage, blobs)?.map(|mut command| {
                    submission.complete_for_worker(&app.id, &mut command);
                    command
                }),
                profile: Some((&job.stages()[*stage].profile).into()),
                retries: job.stages()[*stage].retries,
                stop_after: job.stop_after(),
            }),
            Order::Keep(slots) => Kind::Keep(*slots),
            Order::Run(tasks, attempt) => Kind::Run(v1::RunOrder {
                tasks: tasks.to_string(),
                // An executor changes stage only when it has no tasks, so these are of the stage that it serves now.
                entries: work.lines[assignment.stage].read(tasks.iter(), blobs)?,
                failures: attempt.failures,
                attempt: attempt.number(),
                avoid: addresses_to_wire(attempt.avoid.places.get(&executor.worker).into_iter().flatten()),
            }),
            Order::Recall(tasks) => Kind::Recall(tasks.to_string()),
        };
        let order = Some(v1::Order { number, kind: Some(kind), is_graceful: matches!(order, Order::Preempt(_)) });
        entries.push(DesiredExecutor { order, time_limits_ms: Vec::new(), ..entry(state, id, Goal::Run) });
    }
    Ok(entries)
}
