//! How an application enters the cluster: by submission, or from the store.

use super::Cluster;
use crate::application::{AppState, Application, Demand, Terms, Timestamp};
use crate::driven::{DrivenDemand, Driving};
use crate::explanation::Explanation;
use crate::ids::{AppId, ExecutorId};
use crate::job::Progress;
use crate::resources::{Inventory, Request};

const MAX_CONSTRAINTS: usize = 100;
const MAX_GANG: u32 = 1000;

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

impl Cluster {
    /// Puts back a stored application with its grants. Fails with what is wrong with it.
    pub fn restore_application(&mut self, app: Application) -> Result<(), String> {
        let live = || (0..).zip(&app.executors).filter(|(_, executor)| executor.is_live());
        if let Some((_, executor)) = live().find(|(_, executor)| self.fleet.get(&executor.worker).is_none()) {
            return Err(format!("its worker {} has no record", executor.worker));
        }
        if let Demand::Staged(job) = &app.demand {
            let is_whole =
                |it: &Progress| it.suits(job) && it.assignments.keys().copied().eq(live().map(|(index, _)| index));
            if !app.progress.as_deref().is_some_and(is_whole) {
                return Err("the record of its tasks does not match its stages and executors".into());
            }
            self.untended.insert(app.id.clone());
        }
        if let Demand::Gang(_, size) = app.demand {
            let is_placed = app.state != AppState::Running || !app.executors.is_empty();
            if !is_placed || size == 0 || !app.executors.len().is_multiple_of(size as usize) {
                return Err("its executors do not make whole gangs".into());
            }
            self.untended.insert(app.id.clone());
        }
        if matches!(app.demand, Demand::Driven(_)) != app.driving.is_some() {
            return Err("the record of its driver's targets does not match its submission".into());
        } else if app.driving.is_some() && !app.state.has_ended() {
            self.driverless.insert(app.id.clone());
            self.untended.insert(app.id.clone());
        }
        for (index, executor) in live() {
            self.take(&app.user, &executor.worker, &executor.grant);
            self.fleet.executors_mut(&executor.worker).insert(ExecutorId { app: app.id.clone(), index });
        }
        self.begin_change(self.now);
        self.file(app.into());
        Ok(())
    }

    /// Queues an application under an id that has not been used.
    pub fn submit(&mut self, now: Timestamp, id: AppId, demand: Demand, terms: Terms) -> Result<(), Refusal> {
        assert!(!self.apps.contains_key(&id), "application ids are never reused");
        self.begin_change(now);
        self.check(&demand, &terms)?;
        let progress = if let Demand::Staged(job) = &demand { Some(Box::new(Progress::new(job))) } else { None };
        let driving = match &demand {
            Demand::Driven(first) => {
                Some(Box::new(Driving { targets: [(0, first.clone())].into(), ..Driving::default() }))
            }
            _ => None,
        };
        self.untended.extend((progress.is_some() || driving.is_some()).then(|| id.clone()));
        self.outcome.applications.insert(id.clone());
        self.file(Box::new(Application {
            id,
            demand,
            user: terms.user,
            priority: terms.priority,
            time_limit: terms.time_limit,
            on_worker_lost: terms.on_worker_lost,
            retries: terms.retries,
            progress,
            driving,
            state: AppState::Waiting,
            kill_requested: false,
            executors: Vec::new(),
            submitted_at: now,
            started_at: None,
            ended_at: None,
            exit: None,
        }));
        Ok(())
    }

    /// Says why no executor of this profile could ever be started, if that is so.
    pub fn check_profile(&self, demand: &DrivenDemand, wait_for_workers: bool) -> Result<(), Refusal> {
        let request = demand.smallest_executor();
        if let Some(cap) = demand.max_cores.or(self.policy.default_cores).filter(|cap| *cap < request.cores) {
            let key = if demand.max_cores.is_some() { "spark.cores.max" } else { "spark.deploy.defaultCores" };
            return Err(Refusal::Invalid(format!(
                "{key} is {cap}, less than the {} of one executor; raise it or lower spark.executor.cores",
                request.cores
            )));
        }
        self.check_request((&request, 1), wait_for_workers, |it| it)
    }

    fn check(&self, demand: &Demand, &Terms { ref user, wait_for_workers, .. }: &Terms) -> Result<(), Refusal> {
        if self.queue.len() >= self.policy.max_waiting {
            return Err(Refusal::QueueFull(self.policy.max_waiting));
        } else if !user.is_empty() && self.queue.len_of(user) >= self.policy.sharing.max_waiting {
            return Err(Refusal::UserQueueFull(self.policy.sharing.max_waiting));
        }
        let job = match demand {
            Demand::Command(request) => return self.check_request((request, 1), wait_for_workers, |it| it),
            Demand::Gang(request, size @ 1..=MAX_GANG) => {
                return self.check_request((request, *size), wait_for_workers, |it| it);
            }
            Demand::Gang(..) => return Err(Refusal::Invalid(format!("a gang has from 1 to {MAX_GANG} members"))),
            Demand::Driven(driven) => return self.check_profile(driven, wait_for_workers),
            Demand::Staged(job) => job,
        };
        for stage in job.stages().iter().filter(|stage| !stage.tasks.is_empty()) {
            for request in [stage.profile.smallest_executor(), stage.profile.task_request()] {
                self.check_request((&request, 1), wait_for_workers, |text| stage.about(text))?;
            }
        }
        Ok(())
    }

    fn check_request(
        &self,
        (request, count): (&Request, u32),
        may_wait: bool,
        about: impl Fn(String) -> String,
    ) -> Result<(), Refusal> {
        let max = Inventory::MAX_RESOURCES;
        if request.cores == 0 {
            Err(Refusal::Invalid("an executor needs at least 1 core".into()))
        } else if request.resources.len() > max {
            Err(Refusal::Invalid(about(format!("no worker can have more than {max} resources; ask for fewer"))))
        } else if request.criteria.constraints.len() > MAX_CONSTRAINTS {
            Err(Refusal::Invalid(about(format!("it has more than {MAX_CONSTRAINTS} constraints; join values with |"))))
        } else if let Some(why) = self.never_fits(request, count).filter(|_| !may_wait) {
            Err(Refusal::NeverFits(Explanation { summary: about(why.summary), ..why }))
        } else if let (Some(cap), load) = (self.policy.sharing.max_devices, self.shares.load_for(request).times(count))
            && !self.policy.sharing.allows(0, &load)
        {
            Err(Refusal::Invalid(about(format!(
                "it needs {} devices at once, and spark.allot.scheduler.maxDevicesPerUser is {cap}; ask for fewer",
                load.devices()
            ))))
        } else {
            Ok(())
        }
    }
}
