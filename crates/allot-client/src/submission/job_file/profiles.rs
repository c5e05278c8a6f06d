//! The `task` and `executor` tables of a job file, as resource profiles.

use allot_config::{JobSettings, parse_memory};
use allot_core::{
    Amount, Constraint, Criteria, ExecutorResource, Mib, ProfileBuilder, ProfileDefaults, ResourceName, ResourceProfile,
};

use super::format::{self, Either, Executor, Task};
use super::{optional, value};

fn criteria(task: &Task) -> Result<Criteria, String> {
    let mut criteria = Criteria::default();
    for text in Either::texts(task.constraints.as_ref()) {
        criteria.constraints.extend(Constraint::list(&text).map_err(|error| format!("in task.where, {error}"))?);
    }
    for text in Either::texts(task.prefer.as_ref()) {
        criteria.preferences.extend(Constraint::list(&text).map_err(|error| format!("in task.prefer, {error}"))?);
    }
    (criteria.alike, criteria.link) = (task.alike, optional("task.link", &task.link, str::parse)?.unwrap_or_default());
    Ok(criteria)
}

fn with_task(profile: ProfileBuilder, task: &Task) -> Result<ProfileBuilder, String> {
    let mut profile = (profile.task_cpus(optional("task.cpus", &task.cpus, str::parse)?)).task_memory(optional(
        "task.memory",
        &task.memory,
        parse_memory,
    )?);
    match (
        task.gpus.is_some(),
        task.resources.0.contains_key("gpu"),
        optional("task.gpu_memory", &task.gpu_memory, parse_memory)?,
    ) {
        (true, true, _) => return Err("task.gpus and task.resources.gpu are both set; keep one".into()),
        (false, false, Some(size @ Mib(1..))) => {
            profile = profile.task_resource(ResourceName::gpu(), Amount::Memory(size))
        }
        (_, _, Some(Mib(0))) => return Err("task.gpu_memory is too small; give at least 1m".into()),
        (_, _, Some(_)) => {
            return Err(
                "task.gpu_memory is a share of one card, and the task has an amount of gpu too; keep one".into()
            );
        }
        (_, _, None) => {}
    }
    let others =
        task.resources.0.iter().map(|(name, amount)| (format!("task.resources.{name}"), name.as_str(), amount));
    for (key, name, amount) in others.chain(task.gpus.iter().map(|amount| ("task.gpus".into(), "gpu", amount))) {
        profile = profile.task_resource(
            value("a name in task.resources", name, str::parse)?,
            value(&key, &amount.text, str::parse)?,
        );
    }
    Ok(profile.criteria(criteria(task)?))
}

fn with_executor(profile: ProfileBuilder, executor: &Executor) -> Result<ProfileBuilder, String> {
    let mut profile = (profile.executor_cores(executor.cores))
        .executor_memory(optional("executor.memory", &executor.memory, parse_memory)?)
        .executor_memory_overhead(optional("executor.memory_overhead", &executor.memory_overhead, parse_memory)?);
    if executor.gpus.is_some() && executor.resources.0.contains_key("gpu") {
        return Err("executor.gpus and executor.resources.gpu are both set; keep one".into());
    }
    let gpus = executor.gpus.map(|amount| Ok(("gpu", amount.into())));
    let others = executor.resources.0.iter().map(|(name, given)| match given {
        Either::Short(amount) => {
            let whole = |text: &str| text.parse::<u64>().map_err(|_| "write a whole number; only tasks take shares");
            value(&format!("executor.resources.{name}"), &amount.text, whole)
                .map(|amount| (name.as_str(), amount.into()))
        }
        Either::Long(it) => {
            let (discovery_script, vendor) = (it.discovery_script.clone(), it.vendor.clone());
            Ok((name.as_str(), ExecutorResource { amount: it.amount, discovery_script, vendor }))
        }
    });
    for resource in others.chain(gpus) {
        let (name, resource) = resource?;
        profile = profile.executor_resource(value("a name in executor.resources", name, str::parse)?, resource);
    }
    Ok(profile)
}

/// The file's default executor, with what the command line says on top.
pub(super) fn defaults(executor: Option<&Executor>, settings: &JobSettings) -> Result<ProfileDefaults, String> {
    let blank = ResourceProfile::builder();
    let file =
        executor.map_or(Ok(blank.clone()), |it| with_executor(blank, it))?.build().map_err(|it| it.to_string())?;
    let (file, typed) = (file.executor(), settings.profile.executor());
    let profile = (ProfileBuilder::from(settings.profile.clone()).executor_cores(typed.cores.or(file.cores)))
        .executor_memory(typed.memory.or(file.memory))
        .executor_memory_overhead(typed.memory_overhead.or(file.memory_overhead));
    let resources = file.resources.iter().chain(&typed.resources);
    let profile = resources.fold(profile, |profile, (name, it)| profile.executor_resource(name.clone(), it.clone()));
    Ok(ProfileDefaults {
        profile: profile.build().map_err(|it| it.to_string())?,
        dynamic_allocation: true,
        merge_conflicts: false,
    })
}

pub(super) fn profile(given: &format::Stage, defaults: &ProfileDefaults) -> Result<ResourceProfile, String> {
    if given.task.is_none() && given.executor.is_none() {
        return Ok(defaults.profile.clone());
    }
    let profile = given.task.iter().try_fold(ResourceProfile::builder(), with_task)?;
    let profile = given.executor.iter().try_fold(profile, with_executor)?;
    let own = profile.build().map_err(|error| error.to_string())?;
    let whole = defaults.complete(&own).map_err(|error| error.to_string())?;
    match own.task().criteria.idle(|name| whole.smallest_executor().resources.contains_key(name)) {
        Some((constraint, name)) => {
            Err(format!("task.where has {constraint}, but no {name} is asked for; ask for one"))
        }
        None => Ok(whole),
    }
}
