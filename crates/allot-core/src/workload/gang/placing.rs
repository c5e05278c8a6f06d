//! Where a gang's next attempt goes: not where it is paused, and away from where it has failed if it can.

use std::collections::BTreeSet;

use super::Gang;
use crate::Criteria;
use crate::attempt::Executor;
use crate::ids::WorkerId;
use crate::placement::{Avoid, DeviceKinds, Members};
use crate::resources::Packing;
use crate::resources::{Grant, Request};
use crate::workers::Availability;
use crate::workload::{AppView, Launch, Purpose, Turn, Want};

impl Gang {
    /// Where it may not go. Pauses give way if they would leave it no worker at all, since it should then fail with
    /// its own reason and not wait for ever.
    pub(crate) fn closed(&self, app: AppView<'_>) -> Avoid {
        let pauses = app.cx.pauses.of(&self.work_key(app.spec));
        let (mut paused, failed_starts) = (pauses.closed(), &self.attempt.failed_starts);
        let mut failed_before = self.attempt.avoid.clone();
        failed_before.places.retain(|worker, _| pauses.is_blamed(worker));
        let all = paused.union(&failed_starts.exhausted());
        for closed in failed_before.choices().iter().map(|failed| all.union(failed)) {
            if closed.is_empty() || self.could_start_without(app, &closed.union(&failed_starts.hopeless())) {
                return closed;
            }
        }
        paused.places.retain(|worker, _| failed_starts.0.contains_key(worker) && !pauses.is_blamed(worker));
        paused
    }

    pub(crate) fn want(&self, app: AppView<'_>) -> Want {
        let closed = self.closed(app);
        let kinds = match self.size > 1 && self.request.criteria.alike {
            true => self.members().idle_capacity(app.workers(), &closed, Availability::is_in_service).1,
            false => DeviceKinds::default(),
        };
        Want { request: Request::clone(&self.request), least: self.size, most: self.size.into(), closed, kinds }
    }

    pub(crate) fn want_for_claim(&self, app: AppView<'_>) -> Want {
        let mut want = self.want(app);
        let choices = self.attempt.avoid.choices().into_iter().map(|failed| want.closed.union(&failed));
        if let Some(avoid) = choices.into_iter().find(|avoid| self.waits_to_avoid(app, avoid)) {
            want.closed = avoid;
        }
        want
    }

    /// Whether a retry waits for room in another place, rather than go back to this one.
    pub(crate) fn waits_to_avoid(&self, app: AppView<'_>, avoid: &Avoid) -> bool {
        app.cx.now.awake < self.avoids_until && app.has_room_when_idle(self.members(), avoid)
    }

    fn place(
        &self,
        app: AppView<'_>,
        request: &Request,
        grown: Option<&BTreeSet<WorkerId>>,
    ) -> Option<Vec<(WorkerId, Grant)>> {
        let suspected = app.cx.pauses.of(&self.work_key(app.spec)).suspected();
        if self.size == 1 && suspected.is_empty() && !self.is_particular() {
            let worker = app.cx.placer.best(request, grown)?;
            let grant = app.workers().availability(&worker).free.choose(request, Packing::BestFit).ok()?;
            return Some(vec![(worker, grant)]);
        } else if !app.cx.placer.has_room(request, grown) {
            return None;
        }
        let (closed, doubted) = (self.closed(app), suspected.union(&self.attempt.failed_starts.all()));
        let place = |avoid: &Avoid| {
            let undoubted = Some(avoid.union(&doubted)).filter(|wider| wider != avoid);
            undoubted
                .iter()
                .chain([avoid])
                .find_map(|avoid| Members { request, size: self.size }.place(app.cx.placer, avoid))
        };
        for failed in self.attempt.avoid.choices().iter().filter(|failed| !failed.is_empty()) {
            let avoid = closed.union(failed);
            let members = place(&avoid);
            if members.is_some() || self.waits_to_avoid(app, &avoid) {
                return members;
            }
        }
        place(&closed)
    }

    pub(crate) fn plan(&self, app: AppView<'_>, turn: &mut Turn, grown: Option<&BTreeSet<WorkerId>>) -> Option<Launch> {
        if std::mem::replace(&mut turn.position, 1) > 0 {
            return None;
        }
        let place = |criteria: &Criteria| self.place(app, &self.request.with(criteria), grown);
        let members = self
            .request
            .criteria
            .with_preferences(&app.cx.policy.preferences, place)
            .or_else(|| self.place(app, &self.request, grown))?;
        let executors = members.into_iter().map(|(worker, grant)| Executor::new(worker, grant, app.cx.now.wall));
        Some(Launch { executors: executors.collect(), purpose: Purpose::Plain })
    }
}
