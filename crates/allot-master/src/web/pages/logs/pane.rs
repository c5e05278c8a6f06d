//! A pane that shows one log, and the lines that a search has found in one.

use allot_core::plain;
use allot_proto::v1::LogPiece;
use futures_util::future::try_join_all;
use maud::{Markup, PreEscaped, html};

use super::Viewer;
use crate::rejection::Rejection;
use crate::web::output::{Excerpt, LogId, OpenLog, Reader, Stream, draw_whole};
use crate::web::pages::widgets::{app_path, counted, in_url};

const MAX_SEARCH_BYTES: usize = 200;

fn name(id: LogId) -> &'static str {
    id.stream.map_or("output", Stream::name)
}

impl Viewer<'_> {
    pub(super) fn search_text(&self) -> Result<&str, Rejection> {
        match self.asked.get("q") {
            text if text.len() > MAX_SEARCH_BYTES || text.contains(['\n', '\r']) => {
                Err(Rejection::Invalid(format!("a search may be one line of {MAX_SEARCH_BYTES} bytes; shorten it")))
            }
            text => Ok(text),
        }
    }

    fn path(&self, route: &str, id: LogId) -> String {
        format!("{}/logs{route}?{}", app_path(&self.app.id), id.query())
    }

    pub(super) fn download_button(&self, id: LogId) -> Markup {
        html! { a.button data-downloads href=(self.path("/download", id)) { "Download" } }
    }

    pub(super) fn remarks(excerpt: &Excerpt) -> Markup {
        html! {
            @if excerpt.is_from_history { p.remark { "This is from the history, which keeps the end of an output. The worker is away, or has deleted the log." } }
            @else if excerpt.is_incomplete { p.remark { "The worker could not store all of this output." } }
        }
    }

    /// The search field, beside a form that chooses another log. `query` names what is searched, by numbers.
    pub(super) fn toolbar(&self, query: &str, picker: Markup) -> Markup {
        let is_narrowed = !self.asked.get("q").is_empty() || !self.asked.get("stream").is_empty();
        html! {
            div.toolbar {
                form.search role="search" action={ (app_path(&self.app.id)) "/logs" } autocomplete="off" {
                    @for (name, value) in query.split('&').filter_map(|pair| pair.split_once('=')) { input type="hidden" name=(name) value=(value); }
                    input type="search" name="q" value=(self.asked.get("q")) maxlength=(MAX_SEARCH_BYTES)
                        placeholder="Search all of this output" aria-label="Search all of this output";
                    button { "Search" }
                    @if is_narrowed { a.button href={ (app_path(&self.app.id)) "/logs?" (query) } { "All output" } }
                }
                (picker)
            }
        }
    }

    async fn pane(&self, log: &OpenLog, is_alone: bool) -> Result<Markup, Rejection> {
        let (reader, at) = (Reader { server: self.server, log, marked: self.search_text()? }, self.asked.number("at")?);
        let read = match at {
            Some(offset) => reader.from(offset, Vec::new()).await,
            None => reader.until(None).await,
        };
        let (id, name) = (log.id, name(log.id));
        let problem = read.as_ref().err().map(Rejection::to_string);
        let excerpt = read.unwrap_or_default();
        // The script gets the text from the page itself.
        let Excerpt { lines, screen, .. } = &excerpt;
        let place = Excerpt { lines: String::new(), screen: String::new(), state: excerpt.state.clone(), ..excerpt };
        Ok(html! {
            section.log.blank[lines.is_empty() && screen.is_empty()] data-source=(self.path("/read", id)) data-marked=(reader.marked)
                data-excerpt=[problem.is_none().then(|| serde_json::to_string(&place).unwrap_or_default())] data-opens-at-top[at.is_some()] {
                div.log-bar {
                    h2 { (name) }
                    span.position { @if let Some(problem) = problem { (plain(&problem)) } }
                    div.buttons {
                        button type="button" data-goes-to="earlier" hidden { "Look further back" }
                        button type="button" data-goes-to="beginning" { "Beginning" }
                        button type="button" data-goes-to="end" { "End" }
                        (self.download_button(id))
                        @if !is_alone { a.button href=(self.path("", id)) { "Expand" } }
                    }
                }
                (Self::remarks(&place))
                div.terminal id=(name) tabindex="0" role="region" aria-label=(name) {
                    pre.lines { (PreEscaped(lines)) }
                    pre.screen { (PreEscaped(screen)) }
                }
            }
        })
    }

    pub(super) async fn matches(&self, log: &OpenLog) -> Result<Markup, Rejection> {
        let (text, from) = (self.search_text()?, self.asked.number("from")?.unwrap_or(0));
        let answer = Reader { server: self.server, log, marked: text }.search(from).await?;
        let (found, marked) = (answer.matches.unwrap_or_default(), text.to_owned());
        let draw = move |line: LogPiece| (line.offset, line.writer(), draw_whole(line.data(), &marked));
        let lines: Vec<_> = self.server.draw(move || found.lines.into_iter().map(draw).collect()).await?;
        let is_of_several = log.id.stream.is_none() && log.id.task.is_none();
        let path = |id, place: &str, offset| format!("{}&q={}&{place}={offset}", self.path("", id), in_url(text));
        Ok(html! {
            section.matches data-key=(name(log.id)) {
                h2 { (name(log.id)) " " small { (counted(lines.len(), if from > 0 { "more matching line" } else { "matching line" })) @if found.next_offset.is_some() { " so far" } } }
                (Self::remarks(&Excerpt { is_from_history: answer.from_history, is_incomplete: answer.incomplete, ..Default::default() }))
                @if !lines.is_empty() {
                    div.terminal {
                        @for (offset, (stage, task, attempt), line) in lines {
                            @let id = if log.id.stream.is_some() { log.id } else { LogId { stage: Some(stage), task: Some(task), attempt: Some(attempt), ..log.id } };
                            a href=(path(id, "at", offset)) { @if is_of_several { span.faint { "task " (task) ": " } } (line) }
                        }
                    }
                }
                @if let Some(next) = found.next_offset { p.buttons { a.button href=(path(log.id, "from", next)) { "Search on" } } }
            }
        })
    }

    /// The logs, or what the search has found in them.
    pub(super) async fn panes(&self, ids: &[LogId], picker: Markup) -> Result<Markup, Rejection> {
        let is_search = !self.search_text()?.is_empty() && self.asked.get("at").is_empty();
        let render = async |id: LogId| {
            let log = OpenLog::find(self.server, self.caller, &self.app.id, id).await?;
            if is_search { self.matches(&log).await } else { self.pane(&log, ids.len() == 1).await }
        };
        let mut rendering = Vec::new();
        for id in ids {
            rendering.push(render(*id));
        }
        let parts = try_join_all(rendering).await?;
        Ok(
            html! { (self.toolbar(&LogId { stream: None, ..ids[0] }.query(), picker)) div.panes[!is_search] { @for part in parts { (part) } } },
        )
    }
}
