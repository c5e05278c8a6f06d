//! Device-hours as clients see them, by user or by application.

use std::collections::BTreeMap;

use allot_core::{ResourceName, Timestamp};
use allot_proto::v1;

use super::paging::{self, page};
use crate::auth::caller::Caller;
use crate::rejection::Rejection;
use crate::state::State;
use crate::state::usage::{DAY_MS, DeviceMs, add, period};

const HOUR_MS: f64 = 3_600_000.;

fn row(user: &str, held: impl IntoIterator<Item = (impl ToString, u64)>) -> v1::UsageRow {
    let device_hours = held.into_iter().map(|(name, ms)| (name.to_string(), ms as f64 / HOUR_MS)).collect();
    v1::UsageRow { user: user.into(), device_hours, ..Default::default() }
}

pub(crate) fn list(
    state: &State,
    (caller, request): (Caller, v1::ListUsageRequest),
    now: Timestamp,
) -> Result<v1::ListUsageResponse, Rejection> {
    let days = request.since_unix_ms / DAY_MS..request.until_unix_ms.unwrap_or(u64::MAX) / DAY_MS + 1;
    let is_wanted = |user: &str| caller.sees(user) && request.user.as_ref().is_none_or(|only| only == user);
    let holders = |first| {
        let apps = state.cluster.applications(first).filter(|app| is_wanted(&app.spec.user));
        apps.map(|app| (app, app.device_ms(&period(days.clone()), now)))
            .filter(|(_, held): &(_, BTreeMap<ResourceName, u64>)| !held.is_empty())
    };
    let (rows, next_page_token) = if request.by_application {
        let rows = holders(paging::number(&request.page_token)?).map(|(app, held)| {
            let (app_id, app_name) = (app.id.to_string(), state.submission(app).display_name());
            (app.id.number(), v1::UsageRow { app_id, app_name, ..row(&app.spec.user, held) })
        });
        page(request.page_size, rows)
    } else {
        let mut users = BTreeMap::<&str, DeviceMs>::new();
        for (app, held) in holders(0) {
            add(users.entry(&app.spec.user).or_default(), held);
        }
        let archived = state.usage.0.range((days.start, String::new())..).take_while(|((day, _), _)| *day < days.end);
        for ((_, user), held) in archived.filter(|((_, user), _)| is_wanted(user)) {
            add(users.entry(user).or_default(), held.iter().map(|(name, ms)| (name, *ms)));
        }
        let users = users.split_off(request.page_token.as_str());
        page(request.page_size, users.into_iter().map(|(user, held)| (user, row(user, held))))
    };
    Ok(v1::ListUsageResponse { rows, next_page_token })
}
