//! The stdout and stderr of an executor that runs one command: a plain command, a member of a gang, or Spark's.

use allot_core::plain;
use allot_proto::v1;
use allot_proto::words::word;
use maud::{Markup, html};

use super::choice::{self, attempt_of, cause};
use super::{Viewer, executor_path};
use crate::rejection::Rejection;
use crate::web::output::{LogId, Stream};
use crate::web::pages::applications::reason;
use crate::web::pages::widgets::{app_path, text, worker_link};

const ATTEMPTS_SHOWN: usize = 20;

impl Viewer<'_> {
    fn whose(&self, executor: &v1::Executor) -> Markup {
        let app = self.app;
        html! {
            @if app.driven.is_some() { "executor " (executor.index) } @else {
                @if let Some(rank) = executor.index.checked_rem(app.gang_size) { "rank " (rank) ", " }
                "attempt " (attempt_of(app, executor.index).map_or(1, |attempt| attempt.number))
            }
            " on " (worker_link(&executor.worker_id))
        }
    }

    /// How it ended, and the same rank's other attempts.
    fn state_of(&self, executor: &v1::Executor) -> Markup {
        let (app, rank) = (self.app, executor.index.checked_rem(self.app.gang_size).unwrap_or(0));
        let why = match executor.cause() {
            v1::Cause::Released if app.gang_size > 0 => "stopped with the gang".into(),
            other => cause(other, executor.exit.clone()),
        };
        html! {
            p #state hidden[executor.state() == v1::ExecutorState::Running] {
                (word(executor.state().as_str_name())) @if !why.is_empty() { ": " (text(why)) }
                @if executor.state() == v1::ExecutorState::Launching && !app.preparing.is_empty() { ": " (plain(&app.preparing)) }
                @if let Some(latest) = app.attempts.last().filter(|latest| latest.first_executor > executor.index) {
                    ". " a href=(executor_path(&app.id, latest.first_executor + rank)) { "Go on to attempt " (latest.number) }
                }
            }
            @if app.attempts.len() > 1 {
                nav.tabs aria-label="Attempts" {
                    @for attempt in &app.attempts[app.attempts.len().saturating_sub(ATTEMPTS_SHOWN)..] {
                        @let index = attempt.first_executor + rank;
                        a data-key=(index) href=(executor_path(&app.id, index)) title=(plain(&cause(attempt.cause(), attempt.exit.clone())))
                            aria-current=[(index == executor.index).then_some("true")] { "attempt " (attempt.number) }
                    }
                }
            }
        }
    }

    fn picker(&self, executor: &v1::Executor) -> Markup {
        let app = self.app;
        html! {
            form.search.picker action={ (app_path(&app.id)) "/logs" } autocomplete="off" {
                @if app.driven.is_some() {
                    label { "Executor " input type="number" name="executor" min="0" value=(executor.index); }
                } @else {
                    label { "Rank " input type="number" name="rank" min="0" max=(app.gang_size - 1) value=(executor.index % app.gang_size); }
                    input type="hidden" name="attempt" value=[attempt_of(app, executor.index).map(|attempt| attempt.number)];
                }
                button { "Open" }
            }
        }
    }

    pub(super) async fn of_process(&self) -> Result<Markup, Rejection> {
        let app = self.app;
        let Some(executor) = choice::executor(app, self.asked)? else {
            return Ok(self.heading(html! {}, None, html! { p #state { "It has no output: " (reason(app, false)) } }));
        };
        let has_begun = executor.state() != v1::ExecutorState::Launching;
        let pinned = has_begun.then(|| format!("executor={}", executor.index));
        let heading = self.heading(self.whose(executor), pinned, self.state_of(executor));
        if self.is_refresh() || !has_begun {
            return Ok(heading);
        }
        let streams = match self.asked.get("stream") {
            "stderr" => &[Stream::Stderr][..],
            "stdout" => &[Stream::Stdout],
            _ if app.has_terminal => &[Stream::Stdout],
            _ => &[Stream::Stdout, Stream::Stderr],
        };
        let logs: Vec<_> = streams
            .iter()
            .map(|stream| LogId { executor: executor.index, stream: Some(*stream), ..Default::default() })
            .collect();
        let picker = html! { @if app.driven.is_some() || app.gang_size > 1 { (self.picker(executor)) } };
        Ok(html! {
            (heading)
            @match &app.output {
                Some(output) => { (picker) (self.elsewhere(output, Some(&executor.worker_id))) }
                None if allot_client::never_started(executor) => (picker),
                None => (self.panes(&logs, picker).await?),
            }
        })
    }
}
