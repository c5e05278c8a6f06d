//! What an application was submitted to follow, and what has become of that.

use std::collections::BTreeMap;

use allot_core::AppId;
use allot_proto::v1;
use maud::{Markup, html};

use crate::auth::caller::Caller;
use crate::rejection::Rejection;
use crate::state::entry::{Entry, is_id};
use crate::web::WebServer;
use crate::web::pages::widgets::{app_link, badge, in_url, table, text};

const SHOWN: usize = 50;

pub(super) struct Dependencies {
    /// Whether each must finish and not only end, by its number. Those that it still waits for come first.
    numbered: Vec<(u64, bool)>,
    /// The same for those that were given by name. Which application a name stood for is known only until that has ended.
    named: Vec<(String, bool)>,
    count: usize,
}

impl Dependencies {
    pub(super) fn read(entry: Entry<'_>) -> Self {
        let (unmet, submitted) = (&entry.app().dependencies, &entry.submission().after);
        let mut numbered: Vec<_> = unmet.iter().take(SHOWN).map(|it| (it.app.number(), it.needs_success)).collect();
        let mut named = Vec::new();
        for prerequisite in submitted.iter().take(SHOWN) {
            let id = allot_spark::driver_id::application_id(&prerequisite.app);
            match id.parse::<AppId>().ok().filter(|_| is_id(&id)).map(|id| id.number()) {
                Some(number) if numbered.iter().any(|(known, _)| *known == number) => {}
                Some(number) => numbered.push((number, prerequisite.needs_success)),
                None => named.push((prerequisite.app.clone(), prerequisite.needs_success)),
            }
        }
        Self { numbered, named, count: submitted.len() }
    }

    pub(super) async fn render(&self, server: &WebServer, caller: &Caller) -> Result<Markup, Rejection> {
        let (numbers, caller): (Vec<_>, _) =
            (self.numbered.iter().map(|(number, _)| *number).collect(), caller.clone());
        let read = move |entry: Entry<'_>| {
            let app = entry.app();
            let name = caller.sees(&app.spec.user).then(|| entry.submission().display_name());
            Some((app.id.number(), (app.id.to_string(), name, v1::ApplicationState::from(app.state).word())))
        };
        let found: BTreeMap<_, _> = server.engine.read_all(&numbers, read).await?.into_iter().collect();
        let condition = |needs_success: &bool| text(if *needs_success { "must finish" } else { "must end" });
        let numbered = self.numbered.iter().map(|(number, needs_success)| {
            let (link, state) = match found.get(number) {
                Some((id, Some(name), state)) => (app_link(id, name), badge(state)),
                Some((id, None, state)) => (text(id), badge(state)),
                None => (text(number.to_string()), text("no longer in the history")),
            };
            (number.to_string(), [link, condition(needs_success), state])
        });
        let is_listed = |name: &String| found.values().any(|(_, known, _)| known.as_ref() == Some(name));
        let named = self.named.iter().filter(|(name, _)| !is_listed(name)).map(|(name, needs_success)| {
            let link = html! { a href={ "/apps?q=" (in_url(name)) } { (text(name)) } };
            (name.clone(), [link, condition(needs_success), badge(if *needs_success { "finished" } else { "ended" })])
        });
        Ok(html! {
            @if self.count > 0 {
                section #dependencies {
                    h2 { "Depends on " small { (self.count) @if self.count > SHOWN { ", not all of which are listed" } } }
                    (table(["Application", "Condition", "State"], numbered.chain(named)))
                }
            }
        })
    }
}
