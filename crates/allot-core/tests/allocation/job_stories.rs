//! When a job's executors pass from stage to stage, and what becomes of the tasks on a lost worker.

use allot_core::*;

use crate::world::{Step, World};

fn stage(name: &str, tasks: u32, gpus: &str, after: &[&str]) -> Stage {
    let profile =
        ResourceProfile::builder().task_resource("gpu".parse().unwrap(), gpus.parse().unwrap()).build().unwrap();
    let after = after.iter().map(ToString::to_string).collect();
    Stage { name: name.into(), tasks: TaskSet::range(1, tasks), profile, after, ..Stage::default() }
}

fn started(stages: Vec<Stage>, on_worker_lost: OnWorkerLost) -> World {
    let mut world = World::new();
    world.step(Step::Submit(Job::new(stages, None).unwrap(), on_worker_lost));
    world.step(Step::Settle);
    world
}

fn app(world: &World) -> &Application {
    world.cluster.application(0).unwrap()
}

/// Has the task succeed in the first executor, and the master hear of it.
fn finish(world: &mut World, task: u32) {
    let first = ExecutorId { app: app(world).id.clone(), index: 0 };
    world.end_task(&first, task, true);
    world.report(&first);
    world.act();
}

#[test]
fn a_stage_that_cannot_reuse_an_executor_waits_until_that_is_gone() {
    let mut world = started(vec![stage("gpu", 1, "1", &[]), stage("cpu", 1, "0", &["gpu"])], OnWorkerLost::Rerun);
    finish(&mut world, 1);
    assert!(matches!(app(&world).executors[..], [Executor { state: ExecutorState::Stopping, .. }]));
    world.step(Step::Settle);
    assert_eq!(app(&world).executors[1].grant.resources, Default::default());
}

#[test]
fn idle_slots_wait_for_the_next_stage_only_for_a_moment() {
    let stages = vec![stage("a", 4, "0.25", &[]), stage("b", 1, "1", &["a"])];
    let mut brisk = started(stages.clone(), OnWorkerLost::Rerun);
    (1..=4).for_each(|task| finish(&mut brisk, task));
    brisk.step(Step::Settle);
    assert_eq!((app(&brisk).executors.len(), brisk.fakes.values().next().unwrap().stage), (1, 1));

    let mut straggling = started(stages, OnWorkerLost::Rerun);
    (1..=3).for_each(|task| finish(&mut straggling, task));
    straggling.step(Step::Settle);
    let held: Vec<_> = app(&straggling).executors[0].grant.devices().map(|(_, _, share)| share.to_string()).collect();
    assert_eq!((held, straggling.now), (vec!["0.25".to_owned()], Timestamp(2000)));
}

#[test]
fn tasks_on_a_lost_worker_follow_the_applications_choice() {
    // Only the third worker has four cards, so there is no room elsewhere.
    for (choice, meanwhile, failed, executors) in [
        (OnWorkerLost::Rerun, AppState::Waiting, 0, 1),
        (OnWorkerLost::Wait, AppState::Running, 0, 1),
        (OnWorkerLost::Fail, AppState::Waiting, 1, 2),
    ] {
        let mut world = started(vec![stage("", 2, "4", &[])], choice);
        world.step(Step::Lose(2));
        assert_eq!(app(&world).state, meanwhile);
        assert!(world.cluster.explainer().explain(app(&world)).to_string().contains("that worker is lost"));
        world.connect_all();
        world.step(Step::Settle);
        let (job, progress) = app(&world).job().unwrap();
        let counts = progress.counts(job, None);
        assert_eq!((counts.running, counts.failed, app(&world).executors.len()), (1, failed, executors));
    }
}

#[test]
fn one_failure_keeps_a_retry_off_its_card_for_a_minute_and_two_do_for_good() {
    for (failing, running) in [(1, 14), (2, 12)] {
        // The tasks fill all seven cards, so the only room for a retry is where it failed.
        let mut world = started(vec![Stage { retries: 1, ..stage("", 14, "0.5", &[]) }], OnWorkerLost::Rerun);
        let first = ExecutorId { app: app(&world).id.clone(), index: 0 };
        (1..=failing).for_each(|task| world.end_task(&first, task, false));
        world.step(Step::Settle);
        let (job, progress) = app(&world).job().unwrap();
        assert_eq!(progress.counts(job, None).running, running);
        assert_eq!(world.now, Timestamp(60_000));
    }
}

#[test]
fn an_awaited_task_is_explained_as_counting_against_the_limit() {
    let mut world = started(vec![Stage { max_running: Some(1), ..stage("", 3, "1", &[]) }], OnWorkerLost::Wait);
    world.step(Step::Lose(0));
    let why = world.cluster.explainer().explain(app(&world)).to_string();
    assert!(why.contains("more tasks are waiting under the limit of 1 task at a time"), "{why}");
}

#[test]
fn a_task_that_was_granted_ahead_to_a_lost_worker_is_not_said_to_wait_for_room() {
    let mut world = started(vec![Stage { max_running: Some(1), ..stage("", 2, "1", &[]) }], OnWorkerLost::Wait);
    world.step(Step::Lose(0));
    let why = world.cluster.explainer().explain(app(&world)).to_string();
    assert!(!why.contains("more tasks are") && why.contains("waiting for worker w0"), "{why}");
}

#[test]
fn a_success_on_one_card_does_not_end_the_pause_of_another() {
    let mut world = started(vec![Stage { retries: 1, ..stage("", 28, "0.25", &[]) }], OnWorkerLost::Rerun);
    let (id, widest) = world.fakes.iter().max_by_key(|(_, fake)| fake.running.len()).unwrap();
    let (id, worker, tasks) = (id.clone(), widest.worker.clone(), Vec::from_iter(widest.running.keys().copied()));
    for task in &tasks[..3] {
        world.end_task(&id, *task, false);
    }
    world.end_task(&id, tasks[4], true);
    for _ in 0..4 {
        world.report(&id);
    }
    assert_eq!(world.cluster.pauses_on(&worker).count(), 1);
}

#[test]
fn a_running_task_is_lost_and_not_failed_when_its_executor_vanishes_after_a_failed_start() {
    // Only one worker has four cards, so a task that counted as unable to start there would fail.
    let mut world = started(vec![stage("", 1, "4", &[])], OnWorkerLost::Rerun);
    let first = ExecutorId { app: app(&world).id.clone(), index: 0 };
    world.fakes.get_mut(&first).unwrap().exit = Some(Exit::NotStarted("no such program".into()));
    world.report(&first);
    world.act();
    world.step(Step::Settle);
    let (job, progress) = app(&world).job().unwrap();
    assert_eq!((progress.counts(job, None).failed, progress.counts(job, None).running), (0, 1));
}
