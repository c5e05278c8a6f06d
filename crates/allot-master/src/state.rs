//! The live state: the cluster, and beside it what each application is to run. What has ended goes to the archive.

pub(crate) mod device_loads;
pub(crate) mod ended;
pub(crate) mod entry;
pub(crate) mod extras;
pub(crate) mod identity;
pub(crate) mod teams;
pub(crate) mod tokens;
pub(crate) mod usage;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use allot_config::TimeLimits;
use allot_core::{
    AppId, Application, Cluster, Dependency, Event, ExecutorId, Moment, OnWorkerLost, Policy, StartConditions,
    TeamName, Teams, WorkerId,
};
use allot_proto::store::v1::{ChangeRecord, ClusterRecord, TermRecord};
use allot_spark::driver_id;

use self::device_loads::DeviceLoads;
use self::ended::Ended;
use self::extras::Extras;
use self::tokens::Tokens;
use self::usage::DailyUsage;
use crate::clock;
use crate::rejection::Rejection;
use crate::submissions::{BlobError, BlobSource, NewSubmission, Submission, SubmissionTable};

/// What a registration says about where and when it was made.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Origin {
    pub(crate) seat: String,
    pub(crate) attempt: u64,
    /// Of the worker's own secret.
    pub(crate) key_hash: Vec<u8>,
    pub(crate) addresses: allot_proto::v1::WorkerAddresses,
}

/// What is not stored, because workers say it again or it concerns only this run of the master.
#[derive(Default)]
pub(crate) struct Transient {
    /// What workers have to say about running executors.
    pub(crate) notes: BTreeMap<ExecutorId, String>,
    pub(crate) loads: HashMap<WorkerId, DeviceLoads>,
    /// What each worker finds wrong with its machine and its devices.
    pub(crate) warnings: BTreeMap<WorkerId, Vec<String>>,
    /// Why the last commit failed, if it did.
    pub(crate) store_trouble: Option<String>,
    /// Why the archive could not be written, if its last try failed.
    pub(crate) archive_trouble: Option<String>,
    /// Where a browser finds the master's pages, if it serves any.
    pub(crate) web_origin: Option<String>,
    /// Set during an outage.
    pub(crate) outage_ends: Option<Duration>,
}

/// What the next commit must write, besides what the cluster and the tokens keep track of.
#[derive(Default)]
pub(crate) struct Uncommitted {
    pub(crate) has_header: bool,
    /// Encoded, by application number.
    pub(crate) submissions: BTreeMap<u64, Vec<u8>>,
    /// The room that those need, in a store with a quota.
    pub(crate) submitted_bytes: u64,
    /// The teams that have changed or gone.
    pub(crate) teams: BTreeSet<TeamName>,
}

pub(crate) struct State {
    pub(crate) header: ClusterRecord,
    pub(crate) cluster: Cluster,
    pub(crate) tokens: Tokens,
    pub(crate) teams: Teams,
    /// There is one for every application.
    pub(crate) submissions: SubmissionTable,
    pub(crate) usage: DailyUsage,
    /// Oldest first. The last is the present one.
    pub(crate) terms: Vec<TermRecord>,
    /// Of each worker's latest registration.
    pub(crate) origins: BTreeMap<WorkerId, Origin>,
    /// What administrators last did to each worker, oldest first, for those that have been changed.
    pub(crate) worker_changes: BTreeMap<WorkerId, Vec<ChangeRecord>>,
    /// By application number, for those that have any.
    pub(crate) extras: BTreeMap<u64, Extras>,
    pub(crate) ended: Ended,
    pub(crate) uncommitted: Uncommitted,
    pub(crate) transient: Transient,
}

impl State {
    pub(crate) fn new(header: ClusterRecord, policy: Policy) -> Self {
        Self {
            header,
            cluster: Cluster::new(policy),
            tokens: Tokens::default(),
            teams: Teams::new(),
            submissions: SubmissionTable::default(),
            usage: DailyUsage::default(),
            terms: Vec::new(),
            origins: BTreeMap::new(),
            worker_changes: BTreeMap::new(),
            extras: BTreeMap::new(),
            ended: Ended::default(),
            uncommitted: Uncommitted::default(),
            transient: Transient::default(),
        }
    }

    /// Returns the application's number.
    pub(crate) fn submit(
        &mut self,
        now: Moment,
        NewSubmission { mut submission, blobs }: NewSubmission,
        dependencies: Vec<Dependency>,
        site_choice: OnWorkerLost,
        time_limits: TimeLimits,
    ) -> Result<u64, Rejection> {
        if let Some(earlier) = self.submissions.with_key_of(&submission).and_then(|it| self.cluster.application(it)) {
            return match submission.repeats(&self.submission(earlier)) {
                true => Ok(earlier.id.number()),
                false => Err(Rejection::KeyReused(earlier.id.to_string())),
            };
        }
        let driver = submission.driver().and_then(|id| self.find(id).ok());
        if let Some(driver) = driver.filter(|driver| *driver.spec.user != *submission.owner.user) {
            return Err(Rejection::NotYours(driver.id.to_string()));
        }
        submission.apply_time_limits(time_limits).map_err(Rejection::Invalid)?;
        submission.check_stop_signals().map_err(Rejection::Invalid)?;
        let conditions = StartConditions { is_held: submission.hold, dependencies };
        self.cluster.submit_with(now, self.next_id(now), submission.app_spec(site_choice), conditions)?;
        Ok(self.keep(NewSubmission { submission, blobs }))
    }

    /// `stage` is a job, and the position of a stage of it whose gang is due.
    pub(crate) fn submit_stage_gang(&mut self, now: Moment, stage: (&AppId, usize), new: NewSubmission) {
        self.cluster.submit_stage_gang(now, stage, self.next_id(now), new.submission.app_spec(OnWorkerLost::default()));
        self.keep(new);
    }

    fn next_id(&self, now: Moment) -> AppId {
        let number = self.header.next_app_number;
        AppId::new(number, &format!("app-{}-{number:04}", clock::format_utc(now.wall, "%Y%m%d%H%M%S")))
    }

    /// Keeps the submission of the application that has just been given the next id, and returns its number.
    fn keep(&mut self, NewSubmission { submission, blobs }: NewSubmission) -> u64 {
        let number = self.header.next_app_number;
        self.header.next_app_number += 1;
        self.uncommitted.has_header = true;
        let encoded = submission.clone().encode();
        self.submissions.insert(number, submission, &encoded, blobs);
        self.uncommitted.submissions.insert(number, encoded);
        number
    }

    /// Puts an updated submission in the place of the application's.
    pub(crate) fn update(&mut self, now: Moment, id: &AppId, submission: Submission) {
        self.cluster.apply(now, Event::Updated(id.clone(), submission.app_spec(OnWorkerLost::default()).into()));
        let encoded = submission.clone().encode();
        self.submissions.replace(id.number(), submission, &encoded);
        self.uncommitted.submissions.insert(id.number(), encoded);
    }

    /// Whether nothing can be started from its submission any more.
    pub(crate) fn is_spent(&self, app: &Application) -> bool {
        entry::is_spent(app, self.submissions.is_never_rerun(app.id.number()))
    }

    /// Drops what was kept beside an application that the cluster has forgotten.
    pub(crate) fn forget_application(&mut self, number: u64) {
        self.extras.remove(&number);
        for executor in self.notes_on(number).map(|(executor, _)| executor.clone()).collect::<Vec<_>>() {
            self.transient.notes.remove(&executor);
        }
        self.submissions.remove(number);
    }

    /// Those on the executors of the application with this number.
    pub(crate) fn notes_on(&self, number: u64) -> impl Iterator<Item = (&ExecutorId, &String)> {
        let first = ExecutorId { app: AppId::new(number, ""), index: 0 };
        self.transient.notes.range(first..).take_while(move |(executor, _)| executor.app.number() == number)
    }

    /// How many applications have left the store for the history. It counts those that are left, so it is not cheap.
    pub(crate) fn moved_to_history(&self) -> u64 {
        let elsewhere = self.cluster.applications(0).count() as u64 + self.header.dropped_before_history();
        self.header.next_app_number.saturating_sub(elsewhere)
    }

    /// That of the latest commit.
    pub(crate) fn generation(&self) -> u64 {
        self.terms.last().map_or(0, |term| term.last)
    }

    /// Whether a worker that has seen this has heard from a store with commits that this one lacks.
    pub(crate) fn is_behind(&self, epoch: u64, generation: u64) -> bool {
        let term = self.terms.iter().find(|term| term.epoch == epoch).filter(|_| generation > 0);
        epoch > self.header.epoch || term.is_some_and(|term| !(term.first..=term.last).contains(&generation))
    }

    /// The cluster id that the executor was placed under, if that is not the present one.
    pub(crate) fn inherited_id(&self, id: &ExecutorId) -> Option<&str> {
        self.extras_of(id.app.number()).inherited_id(id.index).filter(|_| self.cluster.executor(id).is_some())
    }

    pub(crate) fn cluster_id_of(&self, id: &ExecutorId) -> &str {
        self.inherited_id(id).unwrap_or(&self.header.cluster_id)
    }

    /// The application whose executors this one drives, if it is a driver.
    pub(crate) fn driven_by(&self, driver: &Application) -> Option<&Application> {
        self.cluster.application(self.submissions.driven_by(driver.id.as_str())?)
    }

    pub(crate) fn extras_of(&self, number: u64) -> &Extras {
        self.extras.get(&number).unwrap_or(Extras::NONE)
    }

    /// Keeps the lines of the job's new failures at hand, since every view of it shows them.
    pub(crate) fn note_failures(&mut self, number: u64, source: &mut dyn BlobSource) -> Result<(), BlobError> {
        let Some((app, submission)) = self.cluster.application(number).zip(self.submissions.get(number)) else {
            return Ok(());
        };
        self.extras.entry(number).or_default().note_failures(app, &submission, source)
    }

    pub(crate) fn submission(&self, app: &Application) -> Cow<'_, Submission> {
        self.submissions.get(app.id.number()).expect("every application has one")
    }

    /// Finds a worker by its id, or by a host name that only it has.
    pub(crate) fn find_worker(&self, text: &str) -> Result<WorkerId, Rejection> {
        if let Some(id) = text.parse().ok().filter(|id| self.cluster.worker(id).is_some()) {
            return Ok(id);
        }
        let mut on_host = self.cluster.workers("").filter(|(_, worker)| worker.host() == text);
        match (on_host.next(), on_host.next()) {
            (Some((id, _)), None) => Ok(id.clone()),
            (Some((one, _)), Some((other, _))) => {
                Err(Rejection::Invalid(format!("that host has several workers, such as {one} and {other}; name one")))
            }
            _ => Err(Rejection::NoSuchWorker(text.into())),
        }
    }

    /// Finds an application by its whole id, by its id as a Spark driver, or by the number at its end.
    pub(crate) fn find(&self, text: &str) -> Result<&Application, Rejection> {
        let text = &*driver_id::application_id(text);
        let found = text.parse().ok().and_then(|id: AppId| self.cluster.application(id.number()));
        found.filter(|app| entry::is_named(&app.id, text)).ok_or_else(|| Rejection::NoSuchApplication(text.into()))
    }
}
