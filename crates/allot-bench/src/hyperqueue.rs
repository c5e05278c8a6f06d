//! HyperQueue's server and one worker, if `hq` is on the `PATH`.

use std::fs;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use crate::process::{self, Daemon};
use crate::report;

/// How long a job has the machine to itself, before anything looks for its output.
const UNDISTURBED: Duration = Duration::from_millis(20);

pub(crate) struct HyperQueue {
    daemons: Vec<Daemon>,
    folder: TempDir,
}

fn has_only_loopback() -> anyhow::Result<bool> {
    Ok(fs::read_to_string("/proc/net/route")?.lines().skip(1).all(|route| route.starts_with("lo\t")))
}

impl HyperQueue {
    pub(crate) fn start() -> anyhow::Result<Option<Self>> {
        if !process::is_installed("hq") {
            report::left_out("HyperQueue", "hq is not on the PATH");
            return Ok(None);
        } else if !has_only_loopback()? {
            report::left_out("HyperQueue", "it listens everywhere, and this is no network namespace of our own");
            return Ok(None);
        }
        let mut hq = Self { daemons: Vec::new(), folder: tempfile::tempdir()? };
        hq.daemons.push(Daemon::start(&mut hq.command("server start --host 127.0.0.1 --journal journal"), "server")?);
        process::wait_for("hq's server", || Ok(process::output(&mut hq.command("server info")).ok()))?;
        let worker = "worker start --cpus=32 --manager=none --detect-resources=none \
                      --resource=gpus/nvidia=[0,1,2,3,4,5,6,7]";
        hq.daemons.push(Daemon::start(&mut hq.command(worker), "worker")?);
        process::output(&mut hq.command("worker wait 1"))?;
        Ok(Some(hq))
    }

    fn command(&self, line: &str) -> Command {
        let mut command = process::command("hq", self.folder.path());
        command.args(line.split(' '));
        command
    }

    /// With `--wait`, it fails if a task does.
    pub(crate) fn array(&self, count: usize, program: &str) -> anyhow::Result<()> {
        let line = format!("submit --stdout=none --stderr=none --resource=gpus/nvidia=0.25 --array=1-{count} --wait");
        process::output(self.command(&line).args(["--", program])).map(drop)
    }

    /// Runs the words on one GPU, and returns the line that they print. It watches their file, because `--wait`
    /// sometimes never returns for so short a job.
    pub(crate) fn run(&self, words: &[&str]) -> anyhow::Result<String> {
        let line = "submit --stdout=printed --stderr=none --resource=gpus/nvidia=1 --";
        process::output(self.command(line).args(words))?;
        std::thread::sleep(UNDISTURBED);
        let file = self.folder.path().join("printed");
        let printed =
            process::wait_for("hq's job", || Ok(fs::read_to_string(&file).ok().filter(|it| it.ends_with('\n'))))?;
        fs::remove_file(file)?;
        Ok(printed)
    }
}
