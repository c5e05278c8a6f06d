//! Random histories of jobs, with results that arrive late, lost workers, reboots and restarts of the master.

use allot_core::*;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::world::{GPUS, Step, World};

fn any_stage() -> impl Strategy<Value = (Stage, bool)> {
    let task = (select(vec!["0", "0.25", "1/3", "0.6", "1", "2"]), select(vec!["0.5", "1", "1", "2"]));
    let executor = (prop::option::weighted(0.2, Just(4)), prop::option::weighted(0.2, Just(2)));
    let limits = (prop::option::weighted(0.2, 1..5_u32), prop::option::weighted(0.1, 1..3_u32), 0..3_u32);
    (task, executor, limits, 1..30_u32, any::<bool>()).prop_map(|(task, executor, limits, count, follows)| {
        let gpu = || "gpu".parse().unwrap();
        let profile = (ResourceProfile::builder().task_resource(gpu(), task.0.parse().unwrap()))
            .task_cpus(task.1.parse::<Cpus>().unwrap())
            .executor_cores(executor.0)
            .executor_resource(gpu(), executor.1.unwrap_or(0));
        let (max_running, max_executors, retries) = limits;
        let (tasks, profile) = (TaskSet::range(1, count), profile.build().unwrap());
        (Stage { tasks, profile, max_running, max_executors, retries, ..Stage::default() }, follows)
    })
}

fn any_step() -> impl Strategy<Value = Step> {
    let job = prop::collection::vec(any_stage(), 1..4).prop_map(|stages| {
        let stage = |(index, (stage, follows)): (usize, (Stage, bool))| {
            let after = index.checked_sub(1).filter(|_| follows).map(|earlier| earlier.to_string());
            Stage { name: index.to_string(), after: after.into_iter().collect(), ..stage }
        };
        Job::new(stages.into_iter().enumerate().map(stage).collect(), None).unwrap()
    });
    let worker = || 0..GPUS.len();
    prop_oneof![
        5 => (job, select(vec![OnWorkerLost::Rerun, OnWorkerLost::Wait, OnWorkerLost::Fail])).prop_map(|(job, it)| Step::Submit(job, it)),
        100 => (any::<Index>(), prop::bool::weighted(0.75)).prop_map(|(index, succeeds)| Step::EndTask(index, succeeds)),
        40 => any::<Index>().prop_map(Step::Report),
        20 => any::<Index>().prop_map(Step::Hear),
        5 => Just(Step::Settle),
        1 => any::<Index>().prop_map(Step::Kill),
        1 => worker().prop_map(Step::Cut),
        1 => worker().prop_map(Step::Lose),
        1 => worker().prop_map(Step::Reboot),
        4 => worker().prop_map(Step::Connect),
        1 => Just(Step::RestartMaster),
        2 => (worker(), any::<bool>()).prop_map(|(worker, is_draining)| Step::Drain(worker, is_draining)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn every_task_gets_one_result_and_nothing_is_oversold_or_held_idle(
        steps in prop::collection::vec(any_step(), 0..250),
        pick in any::<Index>(),
    ) {
        let mut world = World::new();
        steps.into_iter().for_each(|step| world.step(step));
        world.connect_all();
        world.step(Step::Settle);
        while world.fakes.values().any(|fake| !fake.running.is_empty()) {
            [Step::EndTask(pick, true), Step::EndTask(pick, true), Step::Settle].into_iter().for_each(|step| world.step(step));
        }
        for app in world.stored.values() {
            let (job, progress) = app.job().unwrap();
            prop_assert!(app.state.has_ended());
            for (index, stage) in job.stages().iter().enumerate() {
                let unfinished = progress.unfinished(job, index);
                for task in stage.tasks.iter() {
                    let (successes, failures) = world.outcomes.get(&(app.id.number(), index, task)).copied().unwrap_or_default();
                    prop_assert!(unfinished.contains(task) || successes > 0);
                    prop_assert!(world.has_lost || (successes <= 1 && failures <= stage.retries + 1));
                }
                let is_excused = app.killed_by.is_some() || progress.states(job)[index] == StageState::Skipped;
                prop_assert!(is_excused || unfinished == progress.stages[index].failed);
            }
        }
        prop_assert!(world.cluster.workers("").all(|(_, worker)| worker.ledger().used_cores() == 0));
    }
}
