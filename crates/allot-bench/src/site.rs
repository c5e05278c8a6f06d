//! A real master, and perhaps a worker, in a folder of their own and with the default settings.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use allot_config::{ADMIN_TOKEN_FILE, Credentials, MasterAddress, Masters, WORKER_TOKEN_FILE};
use anyhow::{Context, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::Options;
use crate::process::{self, Daemon};

pub(crate) const GPUS: &str =
    r#"[{"id":{"componentName":"spark.worker","resourceName":"gpu"},"addresses":["0","1","2","3","4","5","6","7"]}]"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Setup {
    Default,
    /// `spark.allot.auth=off`.
    PlainText,
    /// Each sync of the master's takes 10 ms longer.
    SlowDisk,
    /// One member, on this machine.
    Etcd,
}

impl Setup {
    /// The program that it needs and that this machine lacks.
    pub(crate) fn lacks(self) -> Option<&'static str> {
        let needed = match self {
            Self::Default | Self::PlainText => None,
            Self::SlowDisk => Some("cc"),
            Self::Etcd => Some("etcd"),
        };
        needed.filter(|program| !process::is_installed(program))
    }
}

pub(crate) struct Site {
    pub(crate) worker: Option<Daemon>,
    pub(crate) master: Daemon,
    _etcd: Option<Daemon>,
    pub(crate) address: String,
    setup: Setup,
    bin: PathBuf,
    /// Last, so that it goes after the daemons.
    folder: TempDir,
}

pub(crate) fn free_port() -> anyhow::Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

fn start_etcd(home: &Path) -> anyhow::Result<(Daemon, String)> {
    let [url, peer] = [free_port()?, free_port()?].map(|port| format!("http://127.0.0.1:{port}"));
    let line = format!(
        "--name=one --listen-client-urls={url} --advertise-client-urls={url} --listen-peer-urls={peer} \
         --initial-advertise-peer-urls={peer} --initial-cluster=one={peer}"
    );
    let mut etcd = Daemon::start(process::command("etcd", home).args(line.split(' ')), "etcd")?;
    etcd.word_after("ready to serve client requests")?;
    Ok((etcd, url))
}

fn build_slow_disk(home: &Path) -> anyhow::Result<()> {
    std::fs::write(home.join("slow_disk.c"), include_str!("slow_disk.c"))?;
    process::output(process::command("cc", home).args("-shared -fPIC -o slow_disk.so slow_disk.c".split(' '))).map(drop)
}

fn start_master(bin: &Path, home: &Path, setup: Setup, port: &str, name: &str) -> anyhow::Result<Daemon> {
    let mut command = process::command(bin.join("allot-master"), home);
    if setup == Setup::SlowDisk {
        command.env("LD_PRELOAD", "./slow_disk.so");
    }
    Daemon::start(command.args(["--port", port, "--properties-file", "master.conf"]), name)
}

impl Site {
    /// A master alone.
    pub(crate) fn new(options: &Options, setup: Setup) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("allot-bench-").tempdir()?;
        let (home, auth) = (folder.path(), if setup == Setup::PlainText { "spark.allot.auth off\n" } else { "" });
        let (etcd, url) = (setup == Setup::Etcd).then(|| start_etcd(home)).transpose()?.unzip();
        let store = url.map(|url| format!("spark.deploy.recoveryMode ETCD\nspark.allot.etcd.endpoints {url}\n"));
        let store = store.unwrap_or_default();
        std::fs::write(home.join("master.conf"), format!("{auth}{store}spark.deploy.recoveryDirectory store\n"))?;
        if setup == Setup::SlowDisk {
            build_slow_disk(home)?;
        }
        let mut master = start_master(&options.bin, home, setup, "0", "master")?;
        let address = master.word_after("listening on ")?;
        ensure!(
            setup != Setup::SlowDisk || master.log()?.contains("syncs are slowed"),
            "the master's syncs were not slowed; it must be linked dynamically, and TMPDIR must allow programs"
        );
        if setup == Setup::Etcd {
            process::wait_for("the tokens", || Ok(home.join("store").join(WORKER_TOKEN_FILE).exists().then_some(())))?;
        }
        std::fs::write(home.join("client.conf"), format!("{auth}spark.master {address}\n"))?;
        Ok(Self { worker: None, master, _etcd: etcd, address, setup, bin: options.bin.clone(), folder })
    }

    /// With a worker that has 8 made-up GPUs and declares 32 cores.
    pub(crate) fn with_worker(options: &Options, setup: Setup) -> anyhow::Result<Self> {
        let mut site = Self::new(options, setup)?;
        std::fs::write(site.home().join("gpus.json"), GPUS)?;
        let line = "--cores 32 --memory 64g --host 127.0.0.1 --work-dir work --properties-file client.conf \
                    --conf spark.worker.resourcesFile=gpus.json --conf spark.allot.worker.lockDir=locks \
                    --conf spark.allot.worker.allowRoot=true";
        let mut command = process::command(site.bin.join("allot-worker"), site.home());
        site.worker.insert(Daemon::start(command.args(line.split(' ')), "worker")?).word_after("registered as ")?;
        Ok(site)
    }

    /// Another worker with one core and no devices, at the lowest priority.
    pub(crate) fn small_worker(&self, number: usize) -> anyhow::Result<Daemon> {
        let line = format!(
            "--cores 1 --work-dir work-{number} --properties-file client.conf --conf spark.allot.worker.lockDir=locks \
             --conf spark.allot.worker.allowRoot=true --conf spark.allot.worker.detect=false"
        );
        let mut command = process::command("nice", self.home());
        command.arg("-n19").arg(self.bin.join("allot-worker")).args(line.split(' '));
        let mut worker = Daemon::start(&mut command, &format!("worker-{number}"))?;
        worker.word_after("registered as ").map(|_| worker)
    }

    pub(crate) fn home(&self) -> &Path {
        self.folder.path()
    }

    /// On the same port and store, after it has been killed.
    pub(crate) fn start_master_again(&mut self) -> anyhow::Result<()> {
        let port = self.address.rsplit(':').next().unwrap_or_default();
        self.master = start_master(&self.bin, self.folder.path(), self.setup, port, "master")?;
        Ok(())
    }

    /// Another master on the same etcd, and its address.
    pub(crate) fn start_standby(&self) -> anyhow::Result<(Daemon, MasterAddress)> {
        let mut standby = start_master(&self.bin, self.folder.path(), self.setup, "0", "standby")?;
        let address =
            MasterAddress::parse(&standby.word_after("listening on ")?).context("the standby gave no address")?;
        Ok((standby, address))
    }

    /// `allot`, with these words.
    pub(crate) fn client(&self, line: &str) -> Command {
        let mut command = process::command(self.bin.join("allot"), self.home());
        command.args(["--properties-file", "client.conf"]).args(line.split(' '));
        command
    }

    pub(crate) fn json(&self, line: &str) -> anyhow::Result<Value> {
        Ok(serde_json::from_str(&process::output(self.client(line).arg("--json"))?)?)
    }

    fn masters(&self, token_file: &str) -> anyhow::Result<Masters> {
        let address = MasterAddress::parse(&self.address).context("the master gave no address")?;
        if self.setup == Setup::PlainText {
            return Ok(Masters::at(address, None));
        }
        let token = std::fs::read_to_string(self.home().join("store").join(token_file))?;
        Ok(Masters::at(address, Some(Credentials::new(token.trim().parse()?))))
    }

    pub(crate) fn for_clients(&self) -> anyhow::Result<Masters> {
        self.masters(ADMIN_TOKEN_FILE)
    }

    pub(crate) fn for_workers(&self) -> anyhow::Result<Masters> {
        self.masters(WORKER_TOKEN_FILE)
    }
}
