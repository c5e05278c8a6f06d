//! The running work that allows preemption, and what stopping each part of it would cost.

use std::collections::BTreeMap;

use crate::accounts::ResourceVector;
use crate::scheduler::{Priority, View};
use crate::workload::{Activity, Part, RunningPart};
use crate::{AppId, Application, ExecutorId, Grant, Uptime, User, WorkerId};

#[derive(Debug, Clone)]
pub(crate) struct Victim {
    pub(crate) app: AppId,
    pub(crate) part: Part,
    pub(super) user: User,
    pub(super) priority: Priority,
    pub(super) grants: Vec<(WorkerId, Grant)>,
    pub(super) amount: ResourceVector,
    /// Its executor, if it is a job's and so makes way between tasks before it is stopped.
    pub(super) yielding: Option<ExecutorId>,
    pub(super) activity: Activity,
    /// When it has had its minimum run time. Zero if it has.
    pub(super) stoppable_at: Uptime,
    /// In milliseconds times its share of the cluster.
    pub(super) lost_work: u128,
}

impl Victim {
    fn new(view: View<'_>, app: &Application, RunningPart { part, grants, ran_for, activity }: RunningPart) -> Self {
        let amount: ResourceVector = grants.iter().map(|(_, grant)| grant).collect();
        let time_left = view.policy.preemption.min_run_time.saturating_sub(ran_for);
        Self {
            app: app.id.clone(),
            part,
            user: app.spec.user.clone(),
            priority: view.turns.queue.priority(app),
            yielding: part
                .executor()
                .filter(|_| app.can_make_way())
                .map(|index| ExecutorId { app: app.id.clone(), index }),
            activity,
            stoppable_at: if time_left.is_zero() { Uptime::ZERO } else { view.now.awake.saturating_add(time_left) },
            lost_work: if activity == Activity::Busy {
                ran_for.as_millis() * view.turns.accounts.dominant(&amount)
            } else {
                0
            },
            grants,
            amount,
        }
    }

    pub(crate) fn is_vacant(&self) -> bool {
        matches!(self.part, Part::Slot { task: None, .. })
    }

    pub(super) fn grants_on<'a>(&'a self, worker: &'a WorkerId) -> impl Iterator<Item = &'a Grant> {
        self.grants.iter().filter(move |(id, _)| id == worker).map(|(_, grant)| grant)
    }
}

/// Victims are known by their positions here.
pub(super) struct Victims {
    pub(super) all: Vec<Victim>,
    pub(super) by_worker: BTreeMap<WorkerId, Vec<usize>>,
}

impl Victims {
    pub(super) fn new(view: View<'_>) -> Self {
        let mut all = Vec::new();
        for app in view.apps.preemptible() {
            let parts = view.ask(app, |own| app.workload.running_parts(own));
            all.extend(parts.into_iter().map(|part| Victim::new(view, app, part)));
        }
        // The outlook counts these as given back already.

        all.retain(|victim| {
            !(victim.is_vacant() && victim.yielding.as_ref().is_some_and(|id| super::outlook::is_yielding(view, id)))
        });
        let mut by_worker = BTreeMap::<_, Vec<_>>::new();
        for (position, victim) in all.iter().enumerate() {
            for (worker, _) in &victim.grants {
                let here = by_worker.entry(worker.clone()).or_default();
                here.extend((here.last() != Some(&position)).then_some(position));
            }
        }
        Self { all, by_worker }
    }
}
