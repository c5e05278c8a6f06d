//! Work that could cost the master more than it is worth, each at a usual size and at ten times that.

use std::time::Duration;

use allot_proto::v1;
use allot_proto::v1::{ExecutorState, SubmitRequest};
use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::fleet::Fleet;
use crate::site::{Setup, Site};
use crate::{Options, load, process, report};

const MOST_GROWTH: f64 = 12.0;
/// Until what has ended is archived, and wiped from the store.
const TIME_TO_SETTLE: Duration = Duration::from_millis(6500);
const WAITS: &str = "--detach --conf spark.allot.waitForWorkers=true";

type Step = fn(&Site, usize) -> anyhow::Result<()>;

struct Case {
    name: &'static str,
    usual_size: usize,
    has_worker: bool,
    /// Not measured.
    prepare: Step,
    work: Step,
}

const fn case(name: &'static str, usual_size: usize, has_worker: bool, work: Step) -> Case {
    Case { name, usual_size, has_worker, prepare: |_, _| Ok(()), work }
}

const CASES: [Case; 13] = [
    case("killed arrays of 100,000 lines", 2, false, killed_arrays),
    case("tasks in a stepped range", 100_000, false, |site, tasks| stepped_stages(site, 1, tasks)),
    case("stages of a million stepped tasks", 3, false, |site, stages| stepped_stages(site, stages, 1_000_000)),
    case("interruptions of an array", 30, true, interrupted_array),
    case("tasks, of which every other fails", 3000, true, scattered_failures),
    case("attempts at one command", 10, true, attempts),
    case("stages in a chain", 100, true, chain),
    case("members of a gang", 100, false, gang),
    case("equal environments of 100 KiB", 200, false, |site, count| {
        large_commands(site, count, |_, it| fill_env(it, 0))
    }),
    case("different environments of 100 KiB", 200, false, |site, count| {
        large_commands(site, count, |n, it| fill_env(it, n))
    }),
    case("argument lists of 100 KiB", 200, false, |site, count| {
        large_commands(site, count, |_, it| fill_arguments(it))
    }),
    Case { prepare: waiting_users, ..case("users who wait", 150, true, list_and_run) },
    Case { prepare: different_requests, ..case("different requests that wait", 300, true, list_and_run) },
];

fn allot(site: &Site, line: &str) -> anyhow::Result<String> {
    Ok(process::output(&mut site.client(line))?.trim().into())
}

fn killed_arrays(site: &Site, count: usize) -> anyhow::Result<()> {
    for array in 0..count {
        let lines: String =
            (0..100_000).map(|line| format!("/srv/data/sets/{array:08}/images/train/{line:012}.jpeg\n")).collect();
        std::fs::write(site.home().join("lines"), lines)?;
        let id = allot(site, &format!("run {WAITS} --each-line lines true"))?;
        allot(site, &format!("kill {id}"))?;
    }
    Ok(())
}

fn submit_job(site: &Site, stages: impl Iterator<Item = serde_json::Value>, options: &str) -> anyhow::Result<String> {
    std::fs::write(site.home().join("job.json"), json!({"stage": stages.collect::<Vec<_>>()}).to_string())?;
    allot(site, &format!("submit {options} job.json"))
}

fn stepped_stages(site: &Site, stages: usize, tasks: usize) -> anyhow::Result<()> {
    let stage =
        |index| json!({"name": format!("s{index}"), "tasks": format!("0-{}:2", 2 * (tasks - 1)), "command": ["true"]});
    let id = submit_job(site, (0..stages).map(stage), WAITS)?;
    allot(site, &format!("kill {id}"))?;
    allot(site, "apps").map(drop)
}

fn interrupted_array(site: &Site, interruptions: usize) -> anyhow::Result<()> {
    let id = allot(site, "run --detach --gpus 1 --array 1-1000000 sleep 0.02")?;
    for _ in 0..interruptions {
        allot(site, "run --priority 1 --gpus 1 true")?;
    }
    allot(site, &format!("kill {id}")).map(drop)
}

fn scattered_failures(site: &Site, tasks: usize) -> anyhow::Result<()> {
    let mut run = site.client(&format!("run --gpus 0.25 --array 1-{} -- sh -c", 2 * tasks.div_ceil(2)));
    run.arg("exit $(({task} % 2))").output()?;
    let failed = &site.json("show 0")?["tasks"]["failed"];
    ensure!(*failed == tasks.div_ceil(2), "{failed} of {tasks} tasks have failed");
    Ok(())
}

/// By requeueing, since a command that keeps failing is retried with growing pauses.
fn attempts(site: &Site, count: usize) -> anyhow::Result<()> {
    let (id, client) = (allot(site, "run --detach sleep 1000")?, load::client(site)?);
    load::block_on(async {
        for attempt in 0..count as u32 {
            let is_running =
                |last: &allot_proto::v1::Executor| last.index == attempt && last.state() == ExecutorState::Running;
            let mut watch = client.watch(&id);
            while !watch.next().await?.executors.last().is_some_and(is_running) {}
            let selection = Some(v1::Selection { apps: vec![id.clone()], ..Default::default() });
            let action = Some(v1::change_request::Action::Requeue(true));
            client.change(&v1::ChangeRequest { selection, action, ..Default::default() }).await?;
        }
        load::kill_all(&client, &[id]).await
    })
}

fn chain(site: &Site, length: usize) -> anyhow::Result<()> {
    let stage = |index: usize| {
        let after: Vec<_> = index.checked_sub(1).map(|before| format!("s{before}")).into_iter().collect();
        json!({"name": format!("s{index}"), "after": after, "command": ["true"]})
    };
    submit_job(site, (0..length).map(stage), "--name chain").map(drop)
}

fn gang(site: &Site, size: usize) -> anyhow::Result<()> {
    load::block_on(async {
        let fleet = Fleet::gather(site.for_workers()?, size.div_ceil(4)).await?;
        load::client(site)?.submit(SubmitRequest { gang_size: size as u32, ..load::one_of_a_sweep(0) }).await?;
        fleet.until_launched(size).await
    })
}

fn fill_env(request: &mut SubmitRequest, variety: usize) {
    request.command.get_or_insert_default().env.insert("LARGE".into(), format!("{variety}{}", "x".repeat(100 << 10)));
}

fn fill_arguments(request: &mut SubmitRequest) {
    request.command.get_or_insert_default().argv.extend(vec!["x".repeat(99); 1024]);
}

fn large_commands(site: &Site, count: usize, fill: fn(usize, &mut SubmitRequest)) -> anyhow::Result<()> {
    let client = load::client(site)?;
    load::block_on(async {
        let mut ids = Vec::new();
        for number in 0..count {
            let mut request = SubmitRequest { wait_for_workers: true, ..load::one_of_a_sweep(number) };
            fill(number, &mut request);
            ids.push(client.submit(request).await?.id);
        }
        load::kill_all(&client, &ids).await
    })?;
    allot(site, "apps").map(drop)
}

fn hold_every_gpu(site: &Site) -> anyhow::Result<()> {
    allot(site, "run --detach --gpus 8 sleep 1000").map(drop)
}

fn waiting_users(site: &Site, users: usize) -> anyhow::Result<()> {
    hold_every_gpu(site)?;
    let admin = load::client(site)?;
    let submit = async |user: usize| {
        let token = load::new_token(&admin, format!("user{user}")).await?;
        Ok(load::client_with(site, &token)?.submit(load::one_of_a_sweep(user)).await.map(drop)?)
    };
    load::block_on(stream::iter(0..users).map(Ok).try_for_each_concurrent(16, submit))
}

fn different_requests(site: &Site, count: usize) -> anyhow::Result<()> {
    hold_every_gpu(site)?;
    let client = load::client(site)?;
    let submit = async |number: usize| {
        let share = format!("{}/{}", number + 1, count + 1);
        Ok(client
            .submit(load::submission(load::one_of_a_sweep(number).command.unwrap_or_default(), &share))
            .await
            .map(drop)?)
    };
    load::block_on(stream::iter(0..count).map(Ok).try_for_each_concurrent(64, submit))
}

/// One listing, and ten commands that have nothing to do with those that wait.
fn list_and_run(site: &Site, _: usize) -> anyhow::Result<()> {
    allot(site, "apps")?;
    (0..10).try_for_each(|_| allot(site, "run --priority 1 true").map(drop))
}

/// MiB written, CPU seconds, and MiB of memory at the peak and at the end.
fn measure(options: &Options, case: &Case, size: usize) -> anyhow::Result<[f64; 4]> {
    let site =
        if case.has_worker { Site::with_worker(options, Setup::Default) } else { Site::new(options, Setup::Default) }?;
    (case.prepare)(&site, size)?;
    let master = &site.master;
    let (written, cpu) = (master.written_mib()?, master.cpu_seconds()?);
    (case.work)(&site, size)?;
    std::thread::sleep(TIME_TO_SETTLE / options.shrink);
    let costs =
        [master.written_mib()? - written, master.cpu_seconds()? - cpu, master.peak_mib()?, master.resident_mib()?];
    // Executors outlive their worker.
    if let Some(id) = site.json("apps --state running --limit 1")?[0]["id"].as_str().filter(|_| case.has_worker) {
        allot(&site, &format!("kill {id}"))?;
    }
    Ok(costs)
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    for (position, case) in CASES.iter().enumerate() {
        let size = options.size(case.usual_size);
        let large_size = if options.shrink == 1 { 10 * size } else { 2 * size };
        let (usual, large) = (measure(options, case, size)?, measure(options, case, large_size)?);
        println!("  {size} and {large_size} {}", case.name);
        for (index, what) in ["MiB written", "CPU seconds", "MiB of memory at most"].into_iter().enumerate() {
            let what = format!(
                "  {} and {} {what}, a factor of",
                report::rounded(usual[index]),
                report::rounded(large[index])
            );
            report::at_most(&what, large[index] / usual[index], MOST_GROWTH);
        }
        if position == 0 {
            report::at_most("  MiB of memory afterwards", large[3], 60.0);
        }
    }
    Ok(())
}
