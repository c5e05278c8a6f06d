//! Many short tasks on one worker: 32 at a time, each on a quarter of a GPU.

use std::fs::File;
use std::path::Path;
use std::process::Stdio;

use anyhow::ensure;

use crate::Options;
use crate::hyperqueue::HyperQueue;
use crate::process::{self, seconds};
use crate::report::{self, Samples};
use crate::site::{Setup, Site};
use crate::spark::Standalone;

const TASKS: usize = 10_000;
const AT_ONCE: usize = 32;
const PROGRAM: &str = "/bin/true";

type Contender<'a> = (&'a str, Box<dyn FnMut() -> anyhow::Result<f64> + 'a>);

/// Two threads with 16 children each. A command this plain is started with `posix_spawn`.
fn bare_loop(home: &Path, count: usize) -> anyhow::Result<()> {
    let half = |count: usize| {
        let (mut command, mut children) = (process::command(PROGRAM, home), std::collections::VecDeque::new());
        command.stdin(Stdio::inherit());
        for started in 0..count + AT_ONCE / 2 {
            if let Some(mut child) = (started >= AT_ONCE / 2).then(|| children.pop_front()).flatten() {
                ensure!(std::process::Child::wait(&mut child)?.success(), "{PROGRAM} failed");
            }
            children.extend((started < count).then(|| command.spawn()).transpose()?);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| half(count / 2));
        half(count - count / 2).and(other.join().expect("it does not panic"))
    })
}

/// xargs fails if any of its commands does.
fn xargs(home: &Path, count: usize) -> anyhow::Result<f64> {
    std::fs::write(home.join("lines"), "x\n".repeat(count))?;
    let mut xargs = process::command("xargs", home);
    xargs.args(["-n1", &format!("-P{AT_ONCE}"), PROGRAM]).stdin(File::open(home.join("lines"))?);
    seconds(|| process::output(&mut xargs).map(drop))
}

fn array(site: &Site, count: usize, options: &str) -> anyhow::Result<f64> {
    let line = format!("run --gpus 0.25 --array 1-{count} {options}-- {PROGRAM}");
    let took = seconds(|| process::output(&mut site.client(&line)).map(drop))?;
    let apps = site.json("apps")?;
    let app = apps.as_array().and_then(|apps| apps.last()).cloned().unwrap_or_default();
    ensure!(app["state"] == "finished" && app["tasks"]["finished"] == count, "the array did not finish: {app}");
    Ok(took)
}

/// Runs a fifth as many, each as an application of its own. Returns the seconds that all would take at that rate.
fn separate_commands(site: &Site, count: usize) -> anyhow::Result<f64> {
    let fewer = count.div_ceil(5);
    Ok(seconds(|| crate::load::run_commands(site, fewer, PROGRAM))? * count as f64 / fewer as f64)
}

/// Each round begins with another contender. Prints the seconds of each, and returns their medians.
fn race(options: &Options, mut contenders: Vec<Contender<'_>>) -> anyhow::Result<Vec<f64>> {
    let mut times = vec![Samples::default(); contenders.len()];
    for round in 0..options.rounds as usize {
        for at in (0..times.len()).map(|at| (at + round) % contenders.len()).collect::<Vec<_>>() {
            options.settle();
            times[at].add(contenders[at].1()?);
        }
    }
    for ((name, _), times) in contenders.iter().zip(&times) {
        report::figure(&format!("{name}, seconds"), times);
    }
    Ok(times.iter().map(Samples::median).collect())
}

pub(crate) fn beside_peers(options: &Options) -> anyhow::Result<()> {
    let (count, site) = (options.size(TASKS), Site::with_worker(options, Setup::Default)?);
    let (home, hq) = (site.home(), HyperQueue::start()?);
    let earlier = options.for_baseline().map(|it| Site::with_worker(&it, Setup::Default)).transpose()?;
    let mut spark = Standalone::start(options)?.map(Standalone::with_warm_executor).transpose()?;
    let mut contenders: Vec<Contender<'_>> = vec![
        ("posix_spawn loop", Box::new(|| seconds(|| bare_loop(home, count)))),
        ("xargs -P32", Box::new(|| xargs(home, count))),
        ("allot, --output none", Box::new(|| array(&site, count, "--output none "))),
        ("allot, output kept", Box::new(|| array(&site, count, ""))),
    ];
    contenders.push(("allot, separate commands", Box::new(|| separate_commands(&site, count))));
    if let Some(site) = &earlier {
        contenders.push(("baseline, --output none", Box::new(|| array(site, count, "--output none "))));
        contenders.push(("baseline, separate commands", Box::new(|| separate_commands(site, count))));
    }
    if let Some(hq) = &hq {
        contenders.push(("hq, journal on", Box::new(|| seconds(|| hq.array(count, PROGRAM)))));
    }
    if let Some(spark) = &mut spark {
        contenders.push(("Spark standalone, warm executor", Box::new(|| spark.pipe(count, PROGRAM))));
    }
    let medians = race(options, contenders)?;
    report::at_most("--output none / loop", medians[2] / medians[0], 1.15);
    report::at_most("--output none / xargs", medians[2] / medians[1], 0.9);
    report::at_most("output kept / loop", medians[3] / medians[0], 1.4);
    report::at_most("separate commands / loop", medians[4] / medians[0], 3.0);
    Ok(())
}

pub(crate) fn on_other_stores(options: &Options) -> anyhow::Result<()> {
    let (count, mut sites) = (options.size(TASKS), Vec::new());
    for (name, setup) in [("default", Setup::Default), ("10 ms commits", Setup::SlowDisk), ("etcd", Setup::Etcd)] {
        match setup.lacks() {
            Some(program) => report::left_out(name, &format!("{program} is not on the PATH")),
            None => {
                sites.push((format!("array, {name}"), format!("commands, {name}"), Site::with_worker(options, setup)?))
            }
        }
    }
    let separate = count.div_ceil(10);
    let mut contenders: Vec<Contender<'_>> = Vec::new();
    for (as_array, as_commands, site) in &sites {
        contenders.push((as_array, Box::new(move || array(site, count, "--output none "))));
        contenders
            .push((as_commands, Box::new(move || seconds(|| crate::load::run_commands(site, separate, PROGRAM)))));
    }
    println!("  an array of {count} tasks, and {separate} commands that are each an application");
    race(options, contenders).map(drop)
}
