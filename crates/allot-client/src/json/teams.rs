//! A team.

use std::collections::BTreeMap;

use allot_proto::v1;
use serde::Serialize;

use super::unless_empty;

#[derive(Serialize)]
pub struct Team {
    /// Null for the users who are in no team.
    name: Option<String>,
    quota: BTreeMap<String, f64>,
    effective_quota: BTreeMap<String, f64>,
    limit: BTreeMap<String, f64>,
    weight: u32,
    members: Vec<String>,
    used: BTreeMap<String, f64>,
    borrowed: BTreeMap<String, f64>,
    past_use: f64,
    waiting: u64,
}

impl From<&v1::Team> for Team {
    fn from(team: &v1::Team) -> Self {
        let v1::Team { name, quota, effective_quota, limit, weight, members, used, borrowed, past_use, waiting } =
            team.clone();
        Self {
            name: unless_empty(&name),
            quota,
            effective_quota,
            limit,
            weight,
            members,
            used,
            borrowed,
            past_use,
            waiting,
        }
    }
}
