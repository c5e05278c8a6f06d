//! The whole cluster at one moment, to be read.

use crate::accounts::ResourceVector;
use crate::app::{Application, Applications};
use crate::idleness::Idleness;
use crate::ids::AppId;
use crate::pauses::Pauses;
use crate::placement::Placer;
use crate::policy::Policy;
use crate::scheduler::Turns;
use crate::time::Moment;
use crate::workers::{Availability, WorkerIndex};
use crate::workload::{AppView, Context, Entitlement, Want};

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) now: Moment,
    pub(crate) policy: &'a Policy,
    pub(crate) placer: Placer<'a>,
    pub(crate) pauses: &'a Pauses,
    pub(crate) idleness: &'a Idleness,
    pub(crate) apps: &'a Applications,
    pub(crate) turns: Turns<'a>,
}

impl<'a> View<'a> {
    pub(crate) fn workers(self) -> &'a WorkerIndex {
        self.placer.workers
    }

    /// Asks something of one application, as its workload sees the cluster.
    pub(crate) fn ask<T>(self, app: &Application, question: impl FnOnce(AppView<'_>) -> T) -> T {
        let Self { now, policy, placer, pauses, .. } = self;
        question(app.view(Context { now, policy, placer, pauses, entitlement: &self.turns.of(app) }))
    }

    pub(crate) fn want(self, app: &Application) -> Option<Want> {
        self.ask(app, |view| app.workload.want(view))
    }

    /// What its user would hold more if it started.
    pub(crate) fn amount_of(self, want: &Want) -> ResourceVector {
        self.turns.accounts.vector_of(&want.request).times(want.least)
    }

    /// Nothing is reserved for one that a quota would keep from using it, or that has a claim.
    pub(crate) fn reservable_want(self, head: &AppId) -> Option<Want> {
        let app = &self.apps[head];
        self.want(app).filter(|want| !app.has_claim && self.turns.of(app).allows(&self.amount_of(want)))
    }

    /// Whether the workers that are in service would hold it when idle.
    pub(crate) fn could_ever_serve(self, want: &Want) -> bool {
        want.members().idle_capacity(self.workers(), &want.closed, Availability::is_in_service).0 == want.least.into()
    }
}
