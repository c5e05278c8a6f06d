//! A master and workers, each a process started from its own properties file.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::net::SocketAddrV4;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use allot_config::{Credentials, MasterAddress, Masters, Token};
use serde_json::{Value, json};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::sandbox::{ALLOT, Ended, MASTER, Process, Sandbox, WORKER, wait_for};

/// A shell script that runs until the test writes the file `name`.
pub(crate) fn until(name: &str) -> String {
    format!("while [ ! -e {name} ]; do sleep 0.05; done")
}

/// A loopback address of its own for each cluster, so that nothing takes a master's port while it restarts.
pub(crate) fn own_host() -> String {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let pid = std::process::id();
    format!("127.{}.{}.{}", 1 + pid / 256 % 200, pid % 256, NEXT.fetch_add(1, Ordering::Relaxed))
}

pub(crate) struct Worker {
    pub(crate) process: Process,
    pub(crate) id: String,
}

/// The other ends of the connections that a master has at this address, once it has any.
#[track_caller]
pub(crate) fn peers_of(address: &str) -> BTreeSet<String> {
    const ESTABLISHED: &str = "01";
    let address: SocketAddrV4 = address.parse().unwrap();
    let local = format!("{:08X}:{:04X}", u32::from_ne_bytes(address.ip().octets()), address.port());
    wait_for("a connection", || {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let peers: BTreeSet<_> =
            rows.filter(|row| row[1] == local && row[3] == ESTABLISHED).map(|row| row[2].to_owned()).collect();
        (!peers.is_empty()).then_some(peers)
    })
}

pub(crate) struct Cluster {
    pub(crate) master: Process,
    pub(crate) address: String,
    pub(crate) sandbox: Sandbox,
}

impl Cluster {
    /// A master with these properties, and no worker.
    pub(crate) fn new(properties: &str) -> Self {
        Self::within(Sandbox::new(), &format!("spark.deploy.recoveryDirectory store\n{properties}"))
    }

    /// The same with no other property, in a sandbox that has been prepared.
    pub(crate) fn within(sandbox: Sandbox, properties: &str) -> Self {
        let file = sandbox.write("master.conf", properties);
        let master =
            sandbox.spawn(&mut sandbox.command(MASTER, &["-h", &own_host(), "-p", "0", "--properties-file", &file]));
        Self { address: master.word_after("listening on "), master, sandbox }
    }

    pub(crate) fn with_gpus(gpus: u32) -> (Self, Worker) {
        let cluster = Self::new("");
        let worker = cluster.worker("w", gpus, "");
        (cluster, worker)
    }

    /// Starts a master in place of one that has ended.
    pub(crate) fn start_master(&mut self) {
        let (host, port) = self.address.split_once(':').unwrap();
        let args = ["--host", host, "--port", port, "--properties-file", "master.conf"];
        self.master = self.sandbox.spawn(&mut self.sandbox.command(MASTER, &args));
        self.master.wait_for_stderr("listening on ");
    }

    /// Runs `allot-master` with the master's properties, for what it does besides serving.
    #[track_caller]
    pub(crate) fn run_master(&self, args: &[&str]) -> Ended {
        self.sandbox.run(MASTER, &[&["--port", "0", "--properties-file", "master.conf"], args].concat())
    }

    /// Starts a worker on a pretend host of its own, or again if the name has been used.
    pub(crate) fn spawn_worker(&self, name: &str, gpus: u32, properties: &str) -> Process {
        self.sandbox.spawn(&mut self.sandbox.command(WORKER, &self.worker_args(name, gpus, properties)))
    }

    pub(crate) fn worker_args(&self, name: &str, gpus: u32, properties: &str) -> Vec<String> {
        let entry = json!([{"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "count": gpus}]);
        self.sandbox.write(&format!("{name}.json"), entry.to_string());
        let base = format!(
            "spark.master spark://{}\nspark.worker.resourcesFile {name}.json\nspark.allot.worker.allowRoot true\n\
             spark.allot.worker.dir {name}\nspark.allot.worker.lockDir {name}.locks\nspark.allot.worker.detect false\n\
             spark.allot.worker.cores 16\nspark.allot.worker.memory 8g\nspark.allot.worker.host {name}\n",
            self.address
        );
        let file = self.sandbox.write(&format!("{name}.conf"), base);
        let conf = properties.lines().flat_map(|pair| ["--conf", pair]);
        ["--properties-file", &file].into_iter().chain(conf).map(Into::into).collect()
    }

    #[track_caller]
    pub(crate) fn worker(&self, name: &str, gpus: u32, properties: &str) -> Worker {
        let process = self.spawn_worker(name, gpus, properties);
        Worker { id: process.word_after("registered as "), process }
    }

    pub(crate) fn client(&self, args: &[impl AsRef<OsStr>]) -> Command {
        let mut command = self.sandbox.command(ALLOT, args);
        command.env("ALLOT_MASTER", &self.address);
        command
    }

    /// The text of `admin.token` or `worker.token`.
    pub(crate) fn own_token(&self, name: &str) -> String {
        std::fs::read_to_string(self.sandbox.path(&format!("store/{name}.token"))).unwrap().trim().into()
    }

    #[track_caller]
    pub(crate) fn new_token(&self, args: &[&str]) -> String {
        self.allot(&[&["token", "create"], args].concat()).ok().stdout.trim().into()
    }

    pub(crate) fn spawn_with(&self, token: &str, args: &[&str]) -> Process {
        self.sandbox.spawn(self.client(args).env("ALLOT_TOKEN", token))
    }

    #[track_caller]
    pub(crate) fn with(&self, token: &str, args: &[&str]) -> Ended {
        self.spawn_with(token, args).finish()
    }

    pub(crate) fn masters(&self, token: &str) -> Masters {
        Masters::at(MasterAddress::parse(&self.address).unwrap(), Some(Credentials::new(token.parse().unwrap())))
    }

    /// TLS as any gRPC library does it, with the master's certificate as the authority.
    pub(crate) async fn channel(&self, token: Option<&str>) -> allot_client::Channel {
        let certificate = Certificate::from_pem(std::fs::read(self.sandbox.path("store/master.crt")).unwrap());
        let tls = ClientTlsConfig::new().ca_certificate(certificate).domain_name(Token::SERVER_NAME);
        let endpoint = Endpoint::from_shared(format!("https://{}", self.address)).unwrap().tls_config(tls).unwrap();
        let bearer = token.map(|token| (&token.parse::<Token>().unwrap()).into()).unwrap_or_default();
        allot_client::Channel::new(endpoint.connect().await.unwrap(), bearer)
    }

    pub(crate) fn spawn(&self, args: &[&str]) -> Process {
        self.sandbox.spawn(&mut self.client(args))
    }

    #[track_caller]
    pub(crate) fn allot(&self, args: &[&str]) -> Ended {
        self.spawn(args).finish()
    }

    #[track_caller]
    pub(crate) fn json(&self, args: &[&str]) -> Value {
        self.allot(&[args, &["--json"]].concat()).json()
    }

    /// Attaches to a shell script.
    pub(crate) fn attach(&self, options: &[&str], script: &str) -> Process {
        self.spawn(&[&["run"], options, &["--", "sh", "-c", script]].concat())
    }

    /// Submits a shell script and returns its id.
    #[track_caller]
    pub(crate) fn detach(&self, options: &[&str], script: &str) -> String {
        self.attach(&[options, &["--detach"]].concat(), script).finish().ok().stdout.trim_end().into()
    }

    #[track_caller]
    pub(crate) fn state(&self, id: &str) -> String {
        self.json(&["show", id])["state"].as_str().unwrap().into()
    }

    /// Waits until that many of the application's tasks are `running`, `finished` or `failed`.
    #[track_caller]
    pub(crate) fn wait_for_tasks(&self, id: &str, state: &str, count: u64) {
        wait_for(&format!("{count} tasks of {id} to be {state}"), || {
            (self.json(&["show", id])["tasks"][state] == count).then_some(())
        });
    }

    /// Waits until this much of each card is held, by worker and address.
    #[track_caller]
    pub(crate) fn wait_for_cards(&self, used: &[f64]) {
        let is_so = |cards: Value| {
            cards.as_array().unwrap().iter().map(|it| it["used"].as_f64().unwrap()).eq(used.iter().copied())
        };
        wait_for(&format!("the cards to be used as {used:?}"), || is_so(self.json(&["devices"])).then_some(()));
    }

    #[track_caller]
    pub(crate) fn wait_for_worker(&self, id: &str, field: &str, value: Value) {
        let is_so = |worker: &Value| worker["id"] == id && worker[field] == value;
        wait_for(&format!("{field} of {id} to be {value}"), || {
            self.json(&["workers"]).as_array().unwrap().iter().any(is_so).then_some(())
        });
    }
}
