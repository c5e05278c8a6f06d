//! Device-hours as clients see them, by user or by application.

use std::collections::BTreeMap;

use std::ops::Range;

use allot_core::Timestamp;
use allot_proto::v1;

use super::paging::page;
use crate::auth::caller::Caller;
use crate::state::State;
use crate::state::entry::Entry;
use crate::state::usage::{DAY_MS, DeviceMs, add, period};

const HOUR_MS: f64 = 3_600_000.;

fn row(user: &str, held: impl IntoIterator<Item = (impl ToString, u64)>) -> v1::UsageRow {
    let device_hours = held.into_iter().map(|(name, ms)| (name.to_string(), ms as f64 / HOUR_MS)).collect();
    v1::UsageRow { user: user.into(), device_hours, ..Default::default() }
}

pub(crate) fn days(request: &v1::ListUsageRequest) -> Range<u64> {
    request.since_unix_ms / DAY_MS..request.until_unix_ms.unwrap_or(u64::MAX) / DAY_MS + 1
}

/// None if it held no device in the period.
pub(crate) fn of_application(entry: Entry<'_>, period: &Range<Timestamp>, now: Timestamp) -> Option<v1::UsageRow> {
    let app = entry.app();
    let held = Some(app.device_ms(period, now)).filter(|held| !held.is_empty())?;
    let (app_id, app_name) = (app.id.to_string(), entry.submission().display_name());
    Some(v1::UsageRow { app_id, app_name, ..row(&app.spec.user, held) })
}

pub(crate) fn by_user(
    state: &State,
    caller: &Caller,
    request: &v1::ListUsageRequest,
    now: Timestamp,
) -> v1::ListUsageResponse {
    let days = days(request);
    let is_wanted = |user: &str| caller.sees(user) && request.user.as_ref().is_none_or(|only| only == user);
    let mut users = BTreeMap::<&str, DeviceMs>::new();
    for app in state.cluster.applications(0).filter(|app| !app.executors.is_empty() && is_wanted(&app.spec.user)) {
        let held = app.device_ms(&period(days.clone()), now);
        if !held.is_empty() {
            add(users.entry(&app.spec.user).or_default(), held);
        }
    }
    let summed = state.usage.0.range((days.start, String::new())..).take_while(|((day, _), _)| *day < days.end);
    for ((_, user), held) in summed.filter(|((_, user), _)| is_wanted(user)) {
        add(users.entry(user).or_default(), held.iter().map(|(name, ms)| (name, *ms)));
    }
    let users = users.split_off(request.page_token.as_str());
    let (rows, next_page_token) =
        page(request.page_size, users.into_iter().map(|(user, held)| (user, row(user, held))));
    v1::ListUsageResponse { rows, next_page_token }
}
