//! All that the master remembers: the cluster, and beside it what each application is to run.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use allot_core::{AppId, Application, Cluster, Demand, Policy, Request, Timestamp};
use allot_proto::store::v1::ClusterRecord;
use allot_proto::{Invalid, Invocation, v1};

use crate::rejection::Rejection;

const MAX_LABEL_BYTES: usize = 200;

pub(crate) fn now() -> Timestamp {
    Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64))
}

/// A submission that has passed every check that needs no state.
pub(crate) struct Submission {
    wire: v1::SubmitRequest,
    request: Request,
}

impl TryFrom<v1::SubmitRequest> for Submission {
    type Error = Rejection;

    fn try_from(wire: v1::SubmitRequest) -> Result<Self, Rejection> {
        Invocation::try_from(wire.command.as_ref().ok_or(Invalid::missing("command"))?)?;
        for (what, text) in [("name", &wire.name), ("idempotency key", &wire.idempotency_key)] {
            if text.len() > MAX_LABEL_BYTES {
                let problem = format!("the {what} is longer than the limit of {MAX_LABEL_BYTES} bytes; shorten it");
                return Err(Rejection::Invalid(problem));
            }
        }
        if v1::OnWorkerLost::try_from(wire.on_worker_lost).is_err() {
            return Err(Rejection::Invalid("`on_worker_lost` has a value that this master does not know".into()));
        }
        Ok(Self { request: wire.request.clone().unwrap_or_default().try_into()?, wire })
    }
}

pub(crate) struct State {
    pub(crate) header: ClusterRecord,
    pub(crate) cluster: Cluster,
    /// By application number; there is one for every application.
    pub(crate) submissions: BTreeMap<u64, v1::SubmitRequest>,
    /// Submissions that are not stored yet.
    pub(crate) unstored: BTreeSet<u64>,
    by_key: HashMap<String, u64>,
}

impl State {
    pub(crate) fn new(header: ClusterRecord, policy: Policy) -> Self {
        let cluster = Cluster::new(policy);
        Self { header, cluster, submissions: BTreeMap::new(), unstored: BTreeSet::new(), by_key: HashMap::new() }
    }

    /// Returns the application's number.
    pub(crate) fn submit(&mut self, Submission { wire, request }: Submission) -> Result<u64, Rejection> {
        let demand = Demand::Command(request);
        if let Some(earlier) = self.by_key.get(&wire.idempotency_key).and_then(|it| self.cluster.application(*it)) {
            let words = |submission: &'_ v1::SubmitRequest| submission.command.clone().map(|it| (it.argv, it.raw_argv));
            return match earlier.demand == demand && words(self.submission(earlier)) == words(&wire) {
                true => Ok(earlier.id.number()),
                false => Err(Rejection::KeyReused(earlier.id.to_string())),
            };
        }
        let (now, number) = (now(), self.header.next_app_number);
        let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(now.0)).to_string();
        let id = AppId::new(number, &format!("app-{}-{number:04}", time.replace(|c: char| !c.is_ascii_digit(), "")));
        self.cluster.submit(now, id, demand, wire.on_worker_lost().into(), wire.wait_for_workers)?;
        self.header.next_app_number += 1;
        self.unstored.insert(number);
        self.keep_submission(number, wire);
        Ok(number)
    }

    pub(crate) fn keep_submission(&mut self, number: u64, submission: v1::SubmitRequest) {
        if !submission.idempotency_key.is_empty() {
            self.by_key.insert(submission.idempotency_key.clone(), number);
        }
        self.submissions.insert(number, submission);
    }

    pub(crate) fn drop_submission(&mut self, number: u64) {
        if let Some(submission) = self.submissions.remove(&number) {
            self.by_key.remove(&submission.idempotency_key);
        }
    }

    pub(crate) fn submission(&self, app: &Application) -> &v1::SubmitRequest {
        &self.submissions[&app.id.number()]
    }

    /// Finds an application by its whole id, or by the number at its end.
    pub(crate) fn find(&self, text: &str) -> Result<&Application, Rejection> {
        let found = text.parse().ok().and_then(|id: AppId| self.cluster.application(id.number()));
        found
            .filter(|app| app.id.as_str() == text || !text.contains('-'))
            .ok_or_else(|| Rejection::NoSuchApplication(text.into()))
    }
}
