//! Whether a submission is accepted.

use crate::accounts::{Accounts, Restriction};
use crate::app::AppState;
use crate::explain::{Explanation, never_fits, service_note};
use crate::placement::{DrivenDemand, Members};
use crate::resources::Inventory;
use crate::scheduler::View;
use crate::text::counted;
use crate::workload::{AppSpec, Demand, MAX_GANG, Stage};

const MAX_CONSTRAINTS: usize = 100;
const MAX_PREFERENCES: usize = 10;

/// Why a submission was not accepted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// It contradicts itself, or is over a limit.
    #[error("{0}")]
    Invalid(String),
    /// No known worker could hold it even when idle.
    #[error("{0}")]
    NeverFits(Explanation),
    /// The queue is at its limit.
    #[error("the queue is full at {0} waiting; submit again when some have started")]
    QueueFull(usize),
    /// Its user's part of the queue is at its limit.
    #[error(
        "you have {0} applications waiting, which is the limit; submit again when some have started, or as an array"
    )]
    UserQueueFull(usize),
}

pub(crate) fn admit(view: View<'_>, spec: &AppSpec) -> Result<(), Refusal> {
    let (policy, queue) = (view.policy, view.turns.queue);
    // Held work waits outside the queue, and a running job may be in it.
    let (waiting, own) = (
        queue.len().max(view.apps.count(AppState::Waiting)),
        queue.len_of(&spec.user).max(view.apps.waiting_of(&spec.user)),
    );
    if waiting >= policy.max_waiting {
        return Err(Refusal::QueueFull(policy.max_waiting));
    } else if !spec.user.is_empty() && own >= policy.sharing.max_waiting {
        return Err(Refusal::UserQueueFull(policy.sharing.max_waiting));
    }
    check_team(view, spec)?;
    match &spec.demand {
        Demand::Gang { request, size: size @ 1..=MAX_GANG } => {
            check(view, Members { request, size: *size }, spec.wait_for_workers)
        }
        Demand::Gang { .. } => Err(Refusal::Invalid(format!("a gang has from 1 to {MAX_GANG} members"))),
        Demand::Driven(driven) => admit_profile(view, driven, spec.wait_for_workers),
        Demand::Job(job) => {
            for stage in job.stages().iter().filter(|stage| !stage.tasks.is_empty()) {
                for request in [&stage.profile.smallest_executor(), &stage.profile.task_request()] {
                    check(view, Members { request, size: stage.gang_size.max(1) }, spec.wait_for_workers)
                        .map_err(|it| it.about(stage))?;
                }
            }
            Ok(())
        }
    }
}

pub(crate) fn admit_profile(view: View<'_>, demand: &DrivenDemand, wait_for_workers: bool) -> Result<(), Refusal> {
    let (request, size) = (&demand.smallest_executor(), demand.together.max(1));
    let cores = u64::from(request.cores) * u64::from(size);
    if let Some(cap) = demand.max_cores.or(view.policy.default_cores).filter(|cap| u64::from(*cap) < cores) {
        let key = if demand.max_cores.is_some() { "spark.cores.max" } else { "spark.deploy.defaultCores" };
        let executors = if size == 1 { "one executor".into() } else { format!("{size} executors") };
        return Err(Refusal::Invalid(format!(
            "{key} is {cap}, less than the {cores} of {executors}; raise it or lower spark.executor.cores"
        )));
    }
    check(view, Members { request, size }, wait_for_workers)?;
    let has_more_rules = demand.service_memory.is_some() || (size > 1 && demand.executor_cores.is_none());
    let room = (has_more_rules && !wait_for_workers).then(|| idle_room(view, demand, size.into()));
    let Some(room) = room.filter(|room| *room < u64::from(size)) else { return Ok(()) };
    let mut details = vec![format!("when idle, they hold {room}")];
    details.extend(demand.service_memory.map(service_note));
    if demand.executor_cores.is_none() && size > 1 {
        details.push("without spark.executor.cores, each worker gets only one executor".into());
    }
    let summary = format!("the known workers could never hold {} with {request}", counted(size, "executor"));
    Err(Refusal::NeverFits(Explanation { summary, details }))
}

/// How many of the executors the workers would hold when idle, beside their services. It stops counting at `enough`.
fn idle_room(view: View<'_>, demand: &DrivenDemand, enough: u64) -> u64 {
    let (request, mut room) = (demand.smallest_executor(), 0);
    let most = if demand.executor_cores.is_some() { enough } else { 1 };
    let groups = view.workers().groups(&request).filter(|equals| equals.availability().total.fits(&request));
    for (_, id) in groups.flat_map(|equals| equals.iter()) {
        let mut ledger = view.workers().known(id).ledger.emptied();
        if demand.service().is_none_or(|service| ledger.allocate(&service).is_ok()) {
            room += ledger.times(&request, most);
        }
        if room >= enough {
            break;
        }
    }
    room
}

fn check(view: View<'_>, members: Members<'_>, wait_for_workers: bool) -> Result<(), Refusal> {
    let (request, sharing, max) = (members.request, &view.policy.sharing, Inventory::MAX_RESOURCES);
    if request.cores == 0 {
        Err(Refusal::Invalid("an executor needs at least 1 core".into()))
    } else if request.resources.len() > max {
        Err(Refusal::Invalid(format!("no worker can have more than {max} resources; ask for fewer")))
    } else if request.criteria.constraints.len() > MAX_CONSTRAINTS {
        Err(Refusal::Invalid(format!("it has more than {MAX_CONSTRAINTS} constraints; join values with |")))
    } else if request.criteria.preferences.len() > MAX_PREFERENCES {
        Err(Refusal::Invalid(format!("it has more than {MAX_PREFERENCES} preferences; join values with |")))
    } else if let Some(why) = never_fits(view.workers(), members).filter(|_| !wait_for_workers) {
        Err(Refusal::NeverFits(why))
    } else if let Some(cap) = sharing.max_devices
        && let amount = view.turns.accounts.vector_of(request).times(members.size)
        && !Accounts::could_ever_allow(sharing, &amount)
    {
        Err(Refusal::Invalid(format!(
            "it needs {} devices at once, and spark.allot.scheduler.maxDevicesPerUser is {cap}; ask for fewer",
            amount.devices()
        )))
    } else {
        Ok(())
    }
}

impl Refusal {
    fn about(self, stage: &Stage) -> Self {
        match self {
            Self::Invalid(problem) => Self::Invalid(stage.about(problem)),
            Self::NeverFits(why) => Self::NeverFits(Explanation { summary: stage.about(&why.summary), ..why }),
            Self::QueueFull(_) | Self::UserQueueFull(_) => self,
        }
    }
}

/// Refuses work that its team could never be allowed, however long it waited.
fn check_team(view: View<'_>, spec: &AppSpec) -> Result<(), Refusal> {
    let accounts = view.turns.accounts;
    let Some(team) = accounts.teams.of(&spec.user) else { return Ok(()) };
    let needed_at_once = match &spec.demand {
        Demand::Gang { request, size } => vec![accounts.vector_of(request).times(*size)],
        Demand::Driven(driven) => vec![accounts.vector_of(&driven.smallest_executor()).times(driven.together.max(1))],
        Demand::Job(job) => {
            let stages = job.stages().iter().filter(|stage| !stage.tasks.is_empty());
            stages
                .map(|stage| accounts.vector_of(&stage.profile.smallest_executor()).times(stage.gang_size.max(1)))
                .collect()
        }
    };
    for amount in &needed_at_once {
        let problem =
            match accounts.lasting_team_restriction(&spec.user, amount, spec.is_preemptible, view.workers().has_lost())
            {
                Some((Restriction::TeamLimit(dimension), limit)) => {
                    let (needed, limit) = (dimension.words(amount.get(&dimension)), dimension.words(limit));
                    format!("it needs {needed} at once, and the limit of team {} is {limit}; ask for less", team.name)
                }
                // More workers would be open capacity, and a request that no worker holds gets a message of its own.
                Some((Restriction::Quota(dimension), most))
                    if !spec.wait_for_workers && accounts.has_capacity_for(amount) =>
                {
                    let (needed, most) = (dimension.words(amount.get(&dimension)), dimension.words(most));
                    let whose = match &*team.name {
                        "" => {
                            format!(
                                "a user who is in no team can count on {most}, which is what the teams' quotas leave"
                            )
                        }
                        name => format!("team {name} can count on {most}"),
                    };
                    let option = if matches!(spec.demand, Demand::Driven(_)) {
                        "spark.allot.preemptible=true"
                    } else {
                        "--preemptible"
                    };
                    format!("it needs {needed} at once, and {whose}; add {option} to borrow what others leave idle")
                }
                _ => continue,
            };
        return Err(Refusal::Invalid(problem));
    }
    Ok(())
}
