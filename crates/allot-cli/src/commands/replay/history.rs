//! A trace from what `allot apps --json` prints.

use std::collections::BTreeMap;
use std::time::Duration;

use allot_core::{Amount, AppSpec, Demand, Request, Share, TracedWork};
use allot_proto::v1;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// The most commands that stand for one array, job or Spark application.
const MOST_COPIES: u64 = 10_000;

#[derive(Deserialize)]
struct Application {
    user: Option<String>,
    priority: i32,
    #[serde(default)]
    preemptible: bool,
    gang: Option<u32>,
    request: Needs,
    /// Only a command or a gang has these.
    attempts: Option<IgnoredAny>,
    submitted_unix_ms: u64,
    started_unix_ms: Option<u64>,
    ended_unix_ms: Option<u64>,
    time_limit_ms: Option<u64>,
    usage: Usage,
}

#[derive(Deserialize)]
struct Needs {
    cores: u32,
    memory_mib: u32,
    resources: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Usage {
    reserved: Reserved,
}

#[derive(Deserialize)]
struct Reserved {
    core_ms: u64,
    device_ms: BTreeMap<String, u64>,
}

impl Application {
    /// A part of a card's memory becomes the share that it came to.
    fn request(&self) -> Result<Request, String> {
        let (Needs { cores, memory_mib, resources }, reserved) = (&self.request, &self.usage.reserved);
        let wire = v1::Request { cores: *cores, memory_mib: *memory_mib, resources: resources.clone(), criteria: None };
        let mut request = Request::try_from(wire).map_err(|error| error.to_string())?;
        for (name, amount) in request.resources.iter_mut().filter(|(_, amount)| matches!(amount, Amount::Memory(_))) {
            let device_ms = u128::from(reserved.device_ms.get(name.as_str()).copied().unwrap_or(0));
            let units = device_ms * u128::from(Share::WHOLE.units())
                / u128::from((reserved.core_ms / u64::from(request.cores)).max(1));
            let share = units.try_into().ok().and_then(Share::from_units).filter(|share| *share < Share::WHOLE);
            *amount = share.map_or(Amount::Whole(1), Amount::Share);
        }
        Ok(request)
    }

    /// For how long it has held what the request asks for, summed over its members, tasks or executors. Devices tell that
    /// better than cores, of which Spark may take more than it asks for.
    fn held_ms(&self, request: &Request) -> u64 {
        let by_devices = request.resources.iter().find_map(|(name, amount)| match amount {
            Amount::Whole(count) => self.usage.reserved.device_ms.get(name.as_str())?.checked_div(*count),
            Amount::Share(_) | Amount::Memory(_) => None,
        });
        by_devices.unwrap_or(self.usage.reserved.core_ms / u64::from(request.cores))
    }

    /// Work that is no command or gang becomes as many commands as it ran at a time, on average.
    fn traced(&self) -> Result<Vec<TracedWork>, String> {
        let (request, size) = (self.request()?, self.gang.unwrap_or(1).max(1));
        let held_ms = self.held_ms(&request);
        let (copies, time_limit_ms) = match self.started_unix_ms.zip(self.ended_unix_ms) {
            _ if held_ms == 0 => (0, None),
            _ if self.attempts.is_some() => (1, self.time_limit_ms),
            Some((start, end)) => (held_ms.div_ceil(end.saturating_sub(start).max(1)).min(MOST_COPIES), None),
            None => (0, None),
        };
        let spec = AppSpec {
            user: self.user.as_deref().unwrap_or_default().into(),
            priority: self.priority,
            is_preemptible: self.preemptible,
            time_limit: time_limit_ms.map(Duration::from_millis),
            ..Demand::Gang { request: request.into(), size }.into()
        };
        let duration = Duration::from_millis(held_ms / copies.max(1) / u64::from(size));
        Ok(vec![
            TracedWork { submitted_at: Duration::from_millis(self.submitted_unix_ms), duration, spec };
            copies as usize
        ])
    }
}

pub(super) fn read(text: &str) -> Result<Vec<TracedWork>, String> {
    let apps: Vec<Application> =
        serde_json::from_str(text).map_err(|error| format!("{error}; save it with `allot apps --json`"))?;
    let traced: Vec<_> = apps.iter().map(Application::traced).collect::<Result<_, _>>()?;
    Ok(traced.concat())
}
