//! Stages that are gangs. Each runs as an application of its own, so it is placed, retried and stopped as any gang is.
//! To its job it is one task, which stays fresh until the gang has finished.

use super::{JobChange, JobView, StageGang, StageState};
use crate::app::AppState;
use crate::attempt::Exit;
use crate::ids::AppId;
use crate::workload::Action;

impl JobView<'_> {
    pub(crate) fn is_gang(self, stage: usize) -> bool {
        self.job.stages()[stage].gang_size > 0
    }

    fn lacks_gang(self, stage: usize) -> bool {
        self.is_gang(stage) && self.progress.stages[stage].gang.is_none() && !self.app.is_held
    }

    pub(crate) fn is_gang_due(self, stage: usize) -> bool {
        self.lacks_gang(stage) && !self.is_halted() && self.progress.states(self.job)[stage] == StageState::Active
    }
}

impl JobChange<'_, '_> {
    pub(super) fn reconcile_gangs(&mut self, active: &[usize]) {
        for &stage in active {
            if self.view().lacks_gang(stage) {
                self.step.act(Action::StartGang(stage));
            }
        }
        if self.view().is_halted() {
            self.step.actions.extend(self.progress.live_gangs().cloned().map(Action::KillGang));
        }
    }

    pub(crate) fn gang_submitted(&mut self, stage: usize, app: AppId) {
        self.progress.stages[stage].gang = Some(StageGang { app, has_ended: false });
    }

    pub(crate) fn gang_ended(&mut self, app: &AppId, state: AppState, exit: &Exit) {
        let is_halted = self.view().is_halted();
        for ours in &mut self.progress.stages {
            let Some(gang) = ours.gang.as_mut().filter(|gang| gang.app == *app) else { continue };
            gang.has_ended = true;
            match state {
                AppState::Finished => (ours.next, ours.fresh, ours.finished) = (u64::from(u32::MAX) + 1, 0, 1),
                _ if is_halted => {}
                AppState::Killed => ours.abandoned = Some(format!("its gang {app} was killed")),
                _ => ours.abandoned = Some(format!("its gang {app} failed: {exit}")),
            }
        }
    }
}
