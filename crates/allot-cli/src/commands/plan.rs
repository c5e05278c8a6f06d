//! `allot plan`: feeds a file's workers and applications to the same state machine that a master runs.

mod file;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use allot_client::BadInput;
use allot_config::{ConfigError, Problem, Role, Settings, Sources, read_text};
use allot_core::{
    AppId, AppSpec, AppState, Cluster, Demand, Effect, Event, Executor, Exit, Goal, Moment, Observation, Phase,
    Registration, Timestamp, Uptime, User, quoted,
};
use allot_proto::v1;
use clap::Args;
use serde::Serialize;

use self::file::{App, Kind, PlanFile, Step, Worker};
use crate::output::{Format, console, json, tables};
use crate::settings::SettingsArgs;

const FORM: &str = r#"{"workers": [{"id": "w", "cores": 8, "memory_mib": 8192}], "apps": [{"id": "a", "conf": {}}]}"#;
const NOW: Moment = Moment { wall: Timestamp(0), awake: Uptime::ZERO };

#[derive(Debug, Args)]
pub(super) struct PlanArgs {
    /// A JSON file of workers and applications
    file: PathBuf,
    #[command(flatten)]
    format: Format,
}

struct Launch {
    app: AppId,
    executor: Executor,
    is_spark: bool,
}

type Launches = Vec<Launch>;

struct Planner {
    /// The file's name, for messages.
    place: String,
    /// The command line's settings, which apply to the master and to every Spark application.
    given: Sources,
    cluster: Cluster,
    apps: BTreeMap<String, AppId>,
    warnings: Vec<String>,
}

struct Plan {
    first: Launches,
    then: Option<Vec<Launches>>,
    waiting: Vec<(AppId, allot_core::Explanation)>,
    warnings: Vec<String>,
}

impl Planner {
    fn mistake(&self, subject: &str, id: &str, problem: impl std::fmt::Display) -> anyhow::Error {
        BadInput(format!("{}: {subject} {}: {problem}", self.place, quoted(id))).into()
    }

    fn warn(&mut self, warnings: Vec<String>) {
        for warning in warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    fn add_worker(&mut self, worker: Worker) -> anyhow::Result<Launches> {
        let host = worker.id.clone();
        let (worker, inventory) = worker.read().map_err(|error| self.mistake("worker", &host, error))?;
        if self.cluster.worker(&worker).is_some() {
            return Err(self.mistake("worker", &host, "the id is used twice; give each worker its own"));
        }
        self.cluster.apply(NOW, Event::Registered(Registration { worker, host, inventory, executors: Vec::new() }));
        Ok(self.settle())
    }

    fn add_app(&mut self, App { id: name, kind, conf, executor_limit }: App) -> anyhow::Result<Launches> {
        let sources = if matches!(kind, Kind::Command) { Sources::new(&[Role::Command]) } else { self.given.clone() };
        let place = format!("{}: application {}", self.place, quoted(&name));
        let settings = Settings::load(&sources.embedded(&place, conf.pairs()))?;
        self.warn(settings.warnings().into());
        let demand = match kind {
            Kind::Command => {
                let command = settings.command()?;
                self.warn(command.warnings);
                Demand::command(command.request)
            }
            Kind::Spark => {
                let demand = settings.driven()?;
                let max_executors = executor_limit.or(demand.max_executors);
                Demand::Driven(allot_core::DrivenDemand { max_executors, ..demand }.into())
            }
        };
        let id = AppId::new(self.apps.len() as u64, &name);
        if self.apps.insert(name.clone(), id.clone()).is_some() {
            return Err(self.mistake("application", &name, "the id is used twice; give each application its own"));
        }
        let submitted = self.cluster.submit(NOW, id, AppSpec { wait_for_workers: true, ..demand.into() });
        submitted.map_err(|refusal| self.mistake("application", &name, refusal))?;
        Ok(self.settle())
    }

    /// Ends the application, with its workers reporting at once that its executors are gone.
    fn finish_app(&mut self, name: &str) -> anyhow::Result<Launches> {
        let id = self.apps.get(name).ok_or_else(|| self.mistake("finish_app", name, "no application has that id"))?;
        self.cluster.apply(NOW, Event::Kill { app: id.clone(), by: User::default() });
        self.cluster.schedule(NOW, usize::MAX);
        for Effect { worker, executor, .. } in self.cluster.take_outcome().effects {
            let gone = Observation::new(executor, Default::default(), Phase::Ended(Exit::Code(0)));
            self.cluster.apply(NOW, Event::Observed(worker, gone));
        }
        Ok(self.settle())
    }

    fn settle(&mut self) -> Launches {
        self.cluster.schedule(NOW, usize::MAX);
        let outcome = self.cluster.take_outcome();
        let changed = outcome.applications.iter().filter_map(|id| self.cluster.application(id.number()));
        self.warn(changed.flat_map(|app| self.cluster.explainer().stranded_by(app)).collect());
        let launched = outcome.effects.into_iter().filter(|effect| effect.goal == Goal::Run);
        let launch = |Effect { executor: id, .. }| {
            let is_spark = self.cluster.application(id.app.number())?.driving().is_some();
            Some(Launch { executor: self.cluster.executor(&id)?.clone(), app: id.app, is_spark })
        };
        launched.filter_map(launch).collect()
    }
}

fn work_out(path: &Path, given: &SettingsArgs) -> anyhow::Result<Plan> {
    let place = path.display().to_string();
    let file: PlanFile = serde_json::from_str(&read_text(path)?)
        .map_err(|error| BadInput(format!("{place}: {error}; write it like {FORM}")))?;
    let given = given.only_given(&[Role::Driven]);
    let settings = Settings::load(&given.clone().embedded(&format!("{place}: master_conf"), file.master_conf.pairs()))?;
    let cluster = Cluster::new(settings.policy()?);
    let mut planner = Planner { place, given, cluster, apps: BTreeMap::new(), warnings: settings.warnings().into() };

    let mut first = Vec::new();
    for worker in file.workers {
        planner.add_worker(worker)?;
    }
    for app in file.apps {
        first.extend(planner.add_app(app)?);
    }
    let step = |step| match step {
        Step::AddWorker(worker) => planner.add_worker(worker),
        Step::FinishApp(name) => planner.finish_app(&name),
    };
    let then = file.then.map(|steps| steps.into_iter().map(step).collect()).transpose()?;
    let Planner { cluster, warnings, .. } = planner;
    let waiting = cluster.applications(0).filter(|app| app.state == AppState::Waiting);
    Ok(Plan {
        first,
        then,
        waiting: waiting.map(|app| (app.id.clone(), cluster.explainer().explain(app))).collect(),
        warnings,
    })
}

#[derive(Serialize)]
struct PlanJson<'a> {
    executors: Vec<LaunchJson<'a>>,
    waiting: Vec<WaitingJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    then: Option<Vec<Vec<LaunchJson<'a>>>>,
}

#[derive(Serialize)]
struct LaunchJson<'a> {
    app: &'a str,
    worker: &'a str,
    #[serde(flatten)]
    grant: json::Grant,
}

#[derive(Serialize)]
struct WaitingJson<'a> {
    app: &'a str,
    reason: &'a str,
    details: &'a [String],
}

#[derive(Serialize)]
struct ErrorJson {
    error: &'static str,
}

fn launches_json(launches: &Launches) -> Vec<LaunchJson<'_>> {
    let mut all = Vec::new();
    for Launch { app, executor, is_spark } in launches {
        let mut grant = v1::Grant::from(&executor.grant);
        // Spark lists addresses as text, and its executors have the same share of each.
        for devices in grant.resources.values_mut().filter(|_| *is_spark) {
            devices.addresses.sort();
        }
        all.push(LaunchJson { app: app.as_str(), worker: executor.worker.as_str(), grant: grant.into() });
    }
    all
}

fn to_json(plan: &Plan) -> PlanJson<'_> {
    let waiting = plan.waiting.iter().map(|(app, why)| WaitingJson {
        app: app.as_str(),
        reason: &why.summary,
        details: &why.details,
    });
    PlanJson {
        executors: launches_json(&plan.first),
        waiting: waiting.collect(),
        then: plan.then.as_ref().map(|steps| steps.iter().map(launches_json).collect()),
    }
}

fn error_json(error: &anyhow::Error) -> ErrorJson {
    let error = match error.downcast_ref::<ConfigError>().map(|error| &error.problem) {
        Some(Problem::BadValue("spark.deploy.workerSelectionPolicy")) => "bad_policy",
        Some(_) => "bad_setting",
        None => "bad_plan",
    };
    ErrorJson { error }
}

fn to_text(plan: &Plan) -> String {
    let steps = (0..).zip([&plan.first].into_iter().chain(plan.then.iter().flatten()));
    let rows = steps.flat_map(|(step, launches)| {
        launches.iter().map(move |Launch { app, executor: Executor { worker, grant, .. }, .. }| {
            let step = if step == 0 { "start".into() } else { format!("step {step}") };
            let size = [grant.cores.to_string(), grant.memory.to_string(), allot_proto::words::holdings(grant)];
            [step, app.to_string(), worker.to_string()].into_iter().chain(size).collect()
        })
    });
    let waiting = plan
        .waiting
        .iter()
        .map(|(app, why)| format!("\n{} is {}", console::plain(app.as_str()), console::plain_lines(why)));
    tables::table(&["WHEN", "APP", "WORKER", "CORES", "MEMORY", "RESOURCES"], rows) + &waiting.collect::<String>()
}

pub(super) fn plan(PlanArgs { file, format }: &PlanArgs, given: &SettingsArgs) -> anyhow::Result<()> {
    let plan = match work_out(file, given) {
        Ok(plan) => plan,
        Err(error) => {
            if format.json {
                let _ = console::print_json(&error_json(&error));
            }
            return Err(error);
        }
    };
    console::warn_all(&plan.warnings);
    Ok(format.print(|| to_json(&plan), || to_text(&plan))?)
}
