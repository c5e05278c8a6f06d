//! What work has used, and what it has reserved.

use std::collections::BTreeMap;

use allot_proto::v1;
use allot_proto::words::reserved_memory;
use serde::Serialize;

use super::unless_empty;

/// Each is null if it was not measured.
#[derive(Serialize)]
pub struct Used {
    cpu_ms: Option<u64>,
    peak_memory_mib: Option<u32>,
    gpu_utilisation_percent: Option<f64>,
    peak_gpu_memory_mib: Option<u32>,
}

impl From<Option<v1::Used>> for Used {
    fn from(used: Option<v1::Used>) -> Self {
        Self {
            cpu_ms: used.map(|used| used.cpu_ms),
            peak_memory_mib: used.map(|used| used.peak_memory_mib),
            gpu_utilisation_percent: used.and_then(|used| used.gpu_utilisation_percent()),
            peak_gpu_memory_mib: used.and_then(|used| used.peak_gpu_memory_mib),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Usage {
    #[serde(flatten)]
    used: Used,
    reserved: Reserved,
}

#[derive(Serialize)]
struct Reserved {
    core_ms: u64,
    memory_mib: Option<u32>,
    device_ms: BTreeMap<String, u64>,
}

impl From<&v1::Application> for Usage {
    fn from(app: &v1::Application) -> Self {
        let v1::Consumption { device_ms, core_ms, used } = app.usage.clone().unwrap_or_default();
        let memory_mib = reserved_memory(app).map(|memory| memory.0);
        Self { used: used.into(), reserved: Reserved { core_ms, memory_mib, device_ms } }
    }
}

#[derive(Serialize)]
pub struct UsageReport<'a> {
    teams: Vec<TeamHours<'a>>,
    users: Vec<UserHours<'a>>,
    applications: Vec<ApplicationHours<'a>>,
}

#[derive(Serialize)]
struct TeamHours<'a> {
    team: &'a str,
    device_hours: &'a BTreeMap<String, f64>,
    core_hours: f64,
    past_use: f64,
}

#[derive(Serialize)]
struct UserHours<'a> {
    #[serde(flatten)]
    usage: Hours<'a>,
    team: Option<String>,
    past_use: f64,
}

#[derive(Serialize)]
struct Hours<'a> {
    user: &'a str,
    device_hours: &'a BTreeMap<String, f64>,
    core_hours: f64,
    used: Used,
}

#[derive(Serialize)]
struct ApplicationHours<'a> {
    id: &'a str,
    name: &'a str,
    #[serde(flatten)]
    usage: Hours<'a>,
}

impl<'a> From<&'a crate::UsageReport> for UsageReport<'a> {
    fn from(report: &'a crate::UsageReport) -> Self {
        fn usage(row: &v1::UsageRow) -> Hours<'_> {
            Hours {
                user: &row.user,
                device_hours: &row.device_hours,
                core_hours: row.core_hours,
                used: row.used.into(),
            }
        }
        let users = report.users.iter().map(|row| UserHours {
            usage: usage(row),
            team: unless_empty(&row.team),
            past_use: row.past_use,
        });
        let teams = report.teams.iter().map(|row| TeamHours {
            team: &row.team,
            device_hours: &row.device_hours,
            core_hours: row.core_hours,
            past_use: row.past_use,
        });
        let applications = report.applications.iter().map(|row| ApplicationHours {
            id: &row.app_id,
            name: &row.app_name,
            usage: usage(row),
        });
        Self { teams: teams.collect(), users: users.collect(), applications: applications.collect() }
    }
}
