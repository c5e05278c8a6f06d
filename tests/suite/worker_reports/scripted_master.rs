//! A real worker, and a master on loopback that sends what the test says and records what it hears.

use std::sync::{Arc, Mutex};

use allot_proto::v1::link_request::Message as Up;
use allot_proto::v1::link_response::Message as Down;
use allot_proto::v1::worker_service_server::{WorkerService, WorkerServiceServer};
use allot_proto::v1::{self, DesiredExecutor, Goal, LinkRequest, LinkResponse, ObservedExecutor, order};
use rustix::process::Signal;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use crate::sandbox::{Process, Sandbox, WORKER, wait_for};

const CLUSTER: &str = "scripted";

#[derive(Default)]
struct Shared {
    heard: Vec<Up>,
    link: Option<mpsc::Sender<Result<LinkResponse, Status>>>,
    /// Sent whole to a worker that registers.
    desired: Vec<DesiredExecutor>,
    ignores_stopping: bool,
}

impl Shared {
    fn send(&self, message: Down) {
        self.link.as_ref().unwrap().try_send(Ok(LinkResponse { message: Some(message) })).unwrap();
    }

    fn send_desired(&self, executors: Vec<DesiredExecutor>, complete: bool) {
        self.send(Down::Desired(v1::Desired {
            cluster_id: CLUSTER.into(),
            epoch: 1,
            generation: 1,
            complete,
            executors,
        }));
    }
}

struct Service(Arc<Mutex<Shared>>);

#[tonic::async_trait]
impl WorkerService for Service {
    type LinkStream = ReceiverStream<Result<LinkResponse, Status>>;
    type RelayStream = ReceiverStream<Result<v1::RelayResponse, Status>>;
    type FetchSnapshotStream = ReceiverStream<Result<v1::FetchSnapshotResponse, Status>>;

    async fn fetch_snapshot(
        &self,
        _: Request<v1::FetchSnapshotRequest>,
    ) -> Result<Response<Self::FetchSnapshotStream>, Status> {
        Err(Status::unimplemented("this master has no snapshots"))
    }

    async fn keep_output(&self, _: Request<v1::KeepOutputRequest>) -> Result<Response<v1::KeepOutputResponse>, Status> {
        Err(Status::unimplemented("its welcome asks for no output"))
    }

    async fn link(&self, request: Request<Streaming<LinkRequest>>) -> Result<Response<Self::LinkStream>, Status> {
        let (shared, mut up, (link, down)) = (self.0.clone(), request.into_inner(), mpsc::channel(64));
        shared.lock().unwrap().link = Some(link);
        tokio::spawn(async move {
            while let Ok(Some(LinkRequest { message: Some(message) })) = up.message().await {
                let mut shared = shared.lock().unwrap();
                match message {
                    Up::Register(_) => {
                        let welcome = v1::Welcome {
                            cluster_id: CLUSTER.into(),
                            epoch: 1,
                            heartbeat_interval_ms: 3_600_000,
                            generation: 1,
                            kept_output_bytes: 0,
                        };
                        shared.send(Down::Welcome(welcome));
                        shared.send_desired(shared.desired.clone(), true);
                    }
                    Up::Stopping(_) if !shared.ignores_stopping => shared.link = None,
                    _ => {}
                }
                shared.heard.push(message);
            }
        });
        Ok(Response::new(ReceiverStream::new(down)))
    }

    async fn relay(&self, _: Request<Streaming<v1::RelayRequest>>) -> Result<Response<Self::RelayStream>, Status> {
        Err(Status::unimplemented("this master hands out no tickets"))
    }
}

pub(super) struct ScriptedMaster {
    shared: Arc<Mutex<Shared>>,
    address: String,
    _runtime: tokio::runtime::Runtime,
    pub(super) sandbox: Sandbox,
}

impl ScriptedMaster {
    pub(super) fn new() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, shared) = (listener.local_addr().unwrap().to_string(), Arc::<Mutex<Shared>>::default());
        let service = WorkerServiceServer::new(Service(shared.clone()));
        runtime.spawn(Server::builder().add_service(service).serve_with_incoming(TcpIncoming::from(listener)));
        let master = Self { shared, address, _runtime: runtime, sandbox: Sandbox::new() };
        master.set_system_state("running");
        master
    }

    /// What the workers' `systemctl is-system-running` prints.
    pub(super) fn set_system_state(&self, state: &str) {
        crate::shutdown::set_system_state(&self.sandbox, state);
    }

    pub(super) fn ignore_stopping(&self) {
        self.shared.lock().unwrap().ignores_stopping = true;
    }

    /// Starts the worker, or starts it again, and forgets what was heard before.
    pub(super) fn worker(&self, kill_grace: &str) -> Process {
        self.shared.lock().unwrap().heard.clear();
        let properties = format!(
            "spark.master spark://{}\nspark.allot.auth off\nspark.allot.worker.allowRoot true\n\
             spark.allot.worker.dir w\nspark.allot.worker.lockDir locks\nspark.allot.worker.detect false\n\
             spark.allot.worker.cores 4\nspark.allot.worker.killGrace {kill_grace}\n",
            self.address
        );
        let file = self.sandbox.write("w.conf", properties);
        let worker = crate::shutdown::spawn_worker(
            &self.sandbox,
            &mut self.sandbox.command(WORKER, &["--properties-file", &file]),
        );
        worker.wait_for_stderr("registered as ");
        worker
    }

    pub(super) fn shell(&self, script: &str) -> v1::Command {
        let argv = ["sh", "-c", script].map(String::from).into();
        v1::Command { argv, directory: self.sandbox.path(""), ..Default::default() }
    }

    fn entry(index: u32, goal: Goal) -> DesiredExecutor {
        DesiredExecutor { app_id: "0".into(), index, goal: goal.into(), ..Default::default() }
    }

    fn launch(&self, launch: DesiredExecutor) {
        let mut shared = self.shared.lock().unwrap();
        shared.desired.push(Self::entry(launch.index, Goal::Run));
        let grant = Some(v1::Grant { cores: 1, ..Default::default() });
        shared.send_desired(vec![DesiredExecutor { grant, ..launch }], false);
    }

    pub(super) fn run_command(&self, index: u32, attempt: u32, command: v1::Command) {
        self.run_encoded(index, attempt, prost::Message::encode_to_vec(&command));
    }

    pub(super) fn run_encoded(&self, index: u32, attempt: u32, command: Vec<u8>) {
        self.launch(DesiredExecutor { command, attempt, ..Self::entry(index, Goal::Run) });
    }

    /// Runs the tasks one at a time in executor 0.
    pub(super) fn run_tasks(&self, command: v1::Command, tasks: v1::RunOrder) {
        self.launch(DesiredExecutor { results_offset: Some(0), ..Self::entry(0, Goal::Run) });
        let profile = Some(v1::ResourceProfile { task_cpus: "1".into(), ..Default::default() });
        let stage = v1::StageOrder { command: Some(command), profile, ..Default::default() };
        let kinds = [order::Kind::Begin(stage), order::Kind::Keep(1), order::Kind::Run(tasks)];
        let orders = (0..).zip(kinds).map(|(number, kind)| DesiredExecutor {
            order: Some(v1::Order { number, kind: Some(kind), is_graceful: false }),
            ..Self::entry(0, Goal::Run)
        });
        self.shared.lock().unwrap().send_desired(orders.collect(), false);
    }

    pub(super) fn stop_executor(&self, index: u32) {
        self.shared.lock().unwrap().send_desired(vec![Self::entry(index, Goal::Stop)], false);
    }

    pub(super) fn heard(&self) -> Vec<Up> {
        self.shared.lock().unwrap().heard.clone()
    }

    /// How the executor has ended, if the worker has said so in a report or in its registration.
    pub(super) fn end_of(&self, index: u32) -> Option<ObservedExecutor> {
        let mut observed = self.heard().into_iter().flat_map(|message| match message {
            Up::Observed(executor) => vec![executor],
            Up::Register(register) => register.executors,
            _ => Vec::new(),
        });
        observed.find(|it| it.exit.is_some() && it.name.as_ref().unwrap().index == index)
    }

    #[track_caller]
    pub(super) fn wait_for_end(&self, index: u32) -> ObservedExecutor {
        wait_for("the executor's end", || self.end_of(index))
    }

    #[track_caller]
    pub(super) fn wait_for_exit(&self, index: u32) -> allot_core::Exit {
        self.wait_for_end(index).exit.unwrap().into()
    }

    #[track_caller]
    pub(super) fn wait_for_task_failure(&self) -> allot_core::TaskFailure {
        let failure = |message| match message {
            Up::Tasks(tasks) => tasks.report?.failures.pop(),
            _ => None,
        };
        wait_for("a task to fail", || self.heard().into_iter().find_map(failure)).try_into().unwrap()
    }

    /// Sends the worker TERM, and returns once it has exited and said `Stopping`.
    #[track_caller]
    pub(super) fn stop_worker(&self, worker: &mut Process) {
        worker.stop(Signal::TERM).ok();
        wait_for("Stopping", || matches!(self.heard().last(), Some(Up::Stopping(_))).then_some(()));
    }
}

/// The first attempt of these tasks.
pub(super) fn tasks(tasks: &str) -> v1::RunOrder {
    v1::RunOrder { tasks: tasks.into(), attempt: 1, ..Default::default() }
}
