//! What users change about applications after submitting them, one by one or by selection.

mod action;

use std::collections::BTreeSet;
use std::sync::Arc;

use allot_core::{AppId, AppState, Application};
use allot_proto::v1::change_request::Action;
use allot_proto::{Invalid, v1};

pub(in crate::engine) use self::action::Change;
use self::action::Done;
use crate::archive::Selection;
use crate::auth::caller::Caller;
use crate::auth::rules::OWNERS;
use crate::engine::{Engine, Handle};
use crate::rejection::Rejection;
use crate::state::entry::Entry;
use crate::views;

/// One commit changes this many, so that the engine answers others in between.
const CHANGED_AT_ONCE: usize = 2000;
const SHOWN: usize = 100;
const RUNNING_LISTED: usize = 50_000;

pub(crate) struct Killed {
    pub(crate) application: v1::Application,
    /// Whether there was nothing left to kill.
    pub(crate) had_ended: bool,
}

/// The applications that a change is for.
struct Targets {
    numbers: BTreeSet<u64>,
    /// Whether the caller has named each, and so hears of each that the change does not apply to.
    are_named: bool,
    /// An application may have left it since it was picked.
    filter: Selection,
}

#[derive(Default)]
struct Report {
    /// Each with whether it is running.
    changed: Vec<(AppId, bool)>,
    refused: Vec<(String, Rejection)>,
    /// Whether any that counts as changed was so already.
    was_needless: bool,
}

impl Engine {
    /// Adds what becomes of one application to the report, and returns what is left to do after the commit.
    fn change_target(&mut self, change: &Change, targets: &Targets, number: u64, report: &mut Report) -> Option<Done> {
        let app = self.state.cluster.application(number)?;
        // The change reaches a stage's gang through its job.
        let is_covered = self.state.cluster.job_of(&app.id).is_some_and(|job| targets.numbers.contains(&job.number()));
        if is_covered || !targets.filter.has_state(app.state) || app.submitted_at < targets.filter.since {
            return None;
        }
        let id = app.id.clone();
        let result = self.change(change, &id);
        let is_running = self.state.cluster.application(number).is_some_and(|app| app.state == AppState::Running);
        match result {
            Ok(None) | Err(Rejection::Unchangeable(..)) if !targets.are_named => None,
            Ok(done) => {
                report.was_needless |= done.is_none();
                report.changed.push((id, is_running));
                done
            }
            Err(rejection) => {
                report.refused.push((id.to_string(), rejection));
                None
            }
        }
    }
}

impl Handle {
    /// Those that have ended, and those that cannot be found, go straight into the report.
    async fn named_targets(
        &self,
        change: &Change,
        names: Vec<String>,
        filter: &Selection,
        report: &mut Report,
    ) -> Result<BTreeSet<u64>, Rejection> {
        let mut numbers = BTreeSet::new();
        for text in names {
            let (caller, filter) = (change.caller.clone(), filter.clone());
            let read = move |entry: Entry<'_>| {
                let app: &Application = entry.app();
                caller.check_own(entry).map(|()| filter.matches(entry).then(|| (app.id.clone(), app.state.has_ended())))
            };
            match async { self.look_up(&self.resolve(&change.caller, text.clone()).await?, read).await }.await {
                Ok(None) => {}
                Ok(Some((id, false))) => _ = numbers.insert(id.number()),
                Ok(Some((id, true))) => report.note_ended(change, id),
                Err(rejection @ (Rejection::NoSuchApplication(_) | Rejection::NotYours(_))) => {
                    report.refused.push((text, rejection))
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(numbers)
    }

    async fn change_all(&self, change: Change, selection: v1::Selection) -> Result<Report, Rejection> {
        change.caller.require(OWNERS, "Change")?;
        let (mut filter, are_named, mut report) =
            (Selection::from(&selection), !selection.apps.is_empty(), Report::default());
        let numbers = if are_named {
            self.named_targets(&change, selection.apps, &filter, &mut report).await?
        } else {
            let user = filter.user.get_or_insert_with(|| change.caller.token.user.clone());
            if !change.caller.controls(user) {
                return Err(Rejection::NotYours(format!("the work of {}", allot_core::quoted(user))));
            }
            self.select_unended(filter.clone(), 0, usize::MAX).await?.into_iter().collect()
        };
        // The latest first: what waits is then killed before it could start in the room of what ran, and before the end
        // of what it follows could fail it.
        let latest_first: Vec<_> = numbers.iter().rev().copied().collect();
        let targets = Arc::new(Targets { numbers, are_named, filter });
        for batch in latest_first.chunks(CHANGED_AT_ONCE).map(<[u64]>::to_vec) {
            let (change, targets) = (change.clone(), targets.clone());
            let apply = move |engine: &mut Engine| {
                let done: Vec<_> =
                    batch.iter().filter_map(|it| engine.change_target(&change, &targets, *it, &mut report)).collect();
                Ok((report, done, change.caller))
            };
            let announce = |engine: &Engine, (report, done, caller): (Report, Vec<Done>, Caller)| {
                for done in done {
                    engine.announce(&caller, done);
                }
                Ok(report)
            };
            report = self.call(apply, announce).await?;
        }
        report.changed.sort_unstable();
        report.changed.dedup();
        Ok(report)
    }

    pub(crate) async fn change(
        &self,
        caller: Caller,
        request: v1::ChangeRequest,
    ) -> Result<v1::ChangeResponse, Rejection> {
        let selection = request.selection.ok_or(Invalid::missing("selection"))?;
        let is_for_one = selection.apps.len() == 1;
        let change = Change::new(caller, request.action.ok_or(Invalid::missing("action"))?, request.reason)?;
        let Report { changed, mut refused, .. } = self.change_all(change, selection).await?;
        if is_for_one && let Some((_, rejection)) = refused.pop() {
            return Err(rejection);
        }
        let shown: Vec<_> = changed.iter().take(SHOWN).map(|(id, _)| id.number()).collect();
        // Only a single one is whole, since each may be large.
        let view = move |entry: Entry<'_>| Some(if is_for_one { views::entry(entry) } else { views::outline(entry) });
        let refusal = |(app, rejection): (String, Rejection)| {
            let status = tonic::Status::from(rejection);
            v1::ChangeRefusal { app, reason: status.message().into(), code: status.code() as i32 }
        };
        let running = changed.iter().filter(|(_, is_running)| *is_running).map(|(id, _)| id.to_string());
        Ok(v1::ChangeResponse {
            changed: changed.len() as u64,
            applications: self.read_all(&shown, view).await?,
            refused: refused.len() as u64,
            refusals: refused.into_iter().take(SHOWN).map(refusal).collect(),
            running_ids: running.take(RUNNING_LISTED).collect(),
        })
    }

    /// Returns the application as it then stands, and whether it was so already.
    async fn change_one(
        &self,
        caller: Caller,
        app_id: String,
        action: Action,
    ) -> Result<(v1::Application, bool), Rejection> {
        let selection = v1::Selection { apps: vec![app_id.clone()], ..Default::default() };
        let mut report = self.change_all(Change::new(caller, action, String::new())?, selection).await?;
        if let Some((_, rejection)) = report.refused.pop() {
            return Err(rejection);
        }
        let id = report.changed.pop().map_or(app_id, |(id, _)| id.to_string());
        Ok((self.look_up_for_follower(&id, |entry| Ok(views::entry(entry))).await?, report.was_needless))
    }

    pub(crate) async fn kill(&self, caller: Caller, app_id: String) -> Result<Killed, Rejection> {
        let (application, was_needless) = self.change_one(caller, app_id, Action::Kill(true)).await?;
        Ok(Killed { had_ended: was_needless && application.exit.is_some(), application })
    }

    pub(crate) async fn requeue(&self, caller: Caller, app_id: String) -> Result<v1::Application, Rejection> {
        Ok(self.change_one(caller, app_id, Action::Requeue(true)).await?.0)
    }

    /// The caller is about to run a command beside the work, or to type into it. Its owner can read of that if it is
    /// someone else.
    pub(crate) async fn note_entry(&self, caller: Caller, number: u64, action: &'static str) -> Result<(), Rejection> {
        self.commit(move |engine| {
            let app = engine.state.cluster.application(number).filter(|app| !app.state.has_ended());
            if let Some(id) = app.filter(|app| *app.spec.user != caller.token.user).map(|app| app.id.clone()) {
                tracing::info!("{caller} entered {id}");
                engine.record_change(&id, &caller, action.into(), String::new());
            }
            Ok(())
        })
        .await
    }
}

impl Report {
    fn note_ended(&mut self, change: &Change, id: AppId) {
        match change.when_ended(&id) {
            Ok(()) => {
                self.was_needless = true;
                self.changed.push((id, false));
            }
            Err(rejection) => self.refused.push((id.to_string(), rejection)),
        }
    }
}
