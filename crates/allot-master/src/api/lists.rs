//! The lists that reach into the archive, a page at a time.

use allot_core::{Application, Timestamp};
use allot_proto::v1;
use prost::Message;

use crate::archive::Selection;
use crate::auth::caller::Caller;
use crate::engine::{Handle, MOST_LISTED};
use crate::rejection::Rejection;
use crate::state::State;
use crate::state::entry::Entry;
use crate::state::usage::period;
use crate::views::paging::{self, Page};
use crate::views::usage;
use crate::{clock, views};

/// Narrows the selection to what the caller may see.
fn seen_by(caller: &Caller, selection: Selection) -> Selection {
    match (caller.only_user(), &selection.user) {
        (Some(own), Some(other)) if own != *other => Selection { states: Some(Vec::new()), ..selection },
        (Some(own), _) => Selection { user: Some(own), ..selection },
        (None, _) => selection,
    }
}

/// Fills the page with what `read` makes of the selected applications, from the one that the token names.
async fn fill<T: Message + 'static>(
    page: &mut Page<T>,
    engine: &Handle,
    (selection, ended_limit): (Selection, Option<usize>),
    token: &str,
    read: impl Fn(Entry<'_>) -> Option<T> + Clone + Send + 'static,
) -> Result<(), Rejection> {
    let mut first = Some(paging::number(token)?);
    // `read` may pass over most of them, so each further round asks for more.
    let mut most = page.size + 1;
    while let Some(number) = first.filter(|_| page.next_token.is_empty()) {
        let numbers = engine.select(selection.clone(), ended_limit, number, most).await?;
        engine.read_each(&numbers, read.clone(), |number, item| page.add(number, item)).await?;
        first = numbers.get(most - 1).map(|last| last + 1);
        most *= 2;
    }
    Ok(())
}

pub(super) async fn applications(
    engine: &Handle,
    caller: Caller,
    request: v1::ListApplicationsRequest,
) -> Result<v1::ListApplicationsResponse, Rejection> {
    let v1::ListApplicationsRequest {
        page_size,
        page_token,
        states,
        user,
        name,
        since_unix_ms,
        until_unix_ms,
        ended_limit,
        brief,
    } = request;
    if ended_limit as usize > MOST_LISTED {
        return Err(Rejection::Invalid(format!(
            "a list can have {MOST_LISTED} ended applications; ask for fewer, and go further back by time"
        )));
    }
    let selection = Selection::from(&v1::Selection { apps: Vec::new(), user, states, name, since_unix_ms });
    let selection = Selection { until: until_unix_ms.map(Timestamp), ..selection };
    let selection = seen_by(&caller, selection);
    let selected = selection.clone();
    let read = move |entry: Entry<'_>| {
        // It may have changed since it was selected.
        let mut app = caller.screen(selected.has_state(entry.app().state).then(|| views::entry(entry))?);
        if brief {
            (app.argv, app.executors, app.attempts) = Default::default();
        }
        Some(app)
    };
    let mut page = Page::new(page_size);
    fill(&mut page, engine, (selection, (ended_limit > 0).then_some(ended_limit as usize)), &page_token, read).await?;
    Ok(v1::ListApplicationsResponse { applications: page.items, next_page_token: page.next_token })
}

pub(super) async fn queue(
    engine: &Handle,
    caller: Caller,
    request: v1::ListQueueRequest,
) -> Result<v1::ListQueueResponse, Rejection> {
    let selection = request.selection.unwrap_or_default();
    let (filter, mut ids) = (Selection::from(&selection), Vec::new());
    for text in selection.apps {
        ids.push(engine.resolve(&caller, text).await?);
    }
    let list = move |state: &State| {
        // A colleague's names are hidden, and must not be found out by asking for them.
        let is_wanted = |app: &Application| {
            (filter.name.is_none() || caller.sees(&app.spec.user))
                && app.submitted_at >= filter.since
                && filter.matches(Entry::Live(state, app))
        };
        Ok(views::queue::list(state, &caller, &ids, is_wanted, request.limit))
    };
    engine.query(list).await
}

pub(super) async fn usage(
    engine: &Handle,
    caller: Caller,
    request: v1::ListUsageRequest,
) -> Result<v1::ListUsageResponse, Rejection> {
    let now = clock::wall();
    if !request.by_application {
        return engine.query(move |state| Ok(usage::by_user(state, &caller, &request, now))).await;
    }
    let period = period(usage::days(&request));
    let selection =
        Selection { user: request.user, since: period.start, until: Some(period.end), ..Default::default() };
    let read = move |entry: Entry<'_>| usage::of_application(entry, &period, now);
    let mut page = Page::new(request.page_size);
    fill(&mut page, engine, (seen_by(&caller, selection), None), &request.page_token, read).await?;
    Ok(v1::ListUsageResponse { rows: page.items, next_page_token: page.next_token })
}
