//! Devices that Allot knows: through a stand-in for NVIDIA's library, and through trees of files like the kernel's.

mod amd;
mod containers;
mod declared;
mod desktop;
mod detection;
mod doctor;
mod drivers;
mod enforcement;
mod fabric;
mod foreign_processes;
mod health;
mod idle;
mod neighbours;
mod overuse;
mod real_gpu_check;
mod renumbering;
mod requests;
mod resets;
mod trees;
mod used;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

pub(crate) use self::neighbours::machine_with_device_files;
use crate::cluster::{Cluster, Worker};
use crate::sandbox::{ALLOT, Ended, Process, Sandbox, WORKER, repository, wait_for};

/// A folder that stands for a machine's root, with the stand-in library and what that is to say.
pub(crate) struct Machine {
    name: String,
    root: PathBuf,
}

impl Machine {
    /// `model` names a file in `tests/nvml`.
    pub(crate) fn new(sandbox: &Sandbox, model: &str) -> Self {
        let machine = Self { name: model.into(), root: sandbox.root.join(format!("{model}.root")) };
        if fs::create_dir(&machine.root).is_ok() {
            let library = std::env::current_exe().unwrap().with_file_name("liballot_fake_nvml.so");
            fs::copy(library, machine.root.join("libnvidia-ml.so.1")).unwrap();
            std::os::unix::fs::symlink("libnvidia-ml.so.1", machine.root.join("libcuda.so.1")).unwrap();
            fs::copy(repository().join(format!("tests/nvml/{model}.json")), machine.root.join("nvml.json")).unwrap();
        }
        machine
    }

    fn without_nvidia(sandbox: &Sandbox) -> Self {
        Self::new(sandbox, "driver-not-loaded")
    }

    pub(crate) fn under<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("LD_LIBRARY_PATH", &self.root).env("ALLOT_FAKE_NVML", self.root.join("nvml.json"))
    }

    /// Nobody sees half of it.
    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let (path, draft) = (self.root.join(path), self.root.join("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, path).unwrap();
    }

    fn change(&self, change: impl FnOnce(&mut Value)) {
        let mut described = serde_json::from_slice(&fs::read(self.root.join("nvml.json")).unwrap()).unwrap();
        change(&mut described);
        self.write("nvml.json", described.to_string());
    }

    pub(crate) fn set(&self, card: usize, field: &str, value: Value) {
        self.change(|machine| machine["cards"][card][field] = value);
    }

    /// Gives the first four minors device files, with the numbers of harmless devices. False where that is not permitted.
    fn make_device_files(&self) -> bool {
        fs::create_dir_all(self.root.join("dev")).unwrap();
        ["5", "7", "8", "9"].into_iter().enumerate().all(|(card, minor)| {
            let path = self.root.join(format!("dev/nvidia{card}"));
            Command::new("mknod").arg(&path).args(["c", "1", minor]).status().unwrap().success()
                && fs::File::open(path).is_ok()
        })
    }

    /// A program from outside Allot that has a card open, and runs until the test ends.
    fn stranger(&self, sandbox: &Sandbox, program: &str) -> Process {
        let script =
            format!("exec 3>>{}/dev/nvidiactl; echo up; {}", self.root.display(), crate::cluster::until("never"));
        self.write("dev/nvidiactl", "");
        let process = sandbox.spawn(&mut sandbox.command(program, &["-c", &script]));
        process.wait_for_stdout("up");
        process
    }

    fn root_setting(&self) -> String {
        format!("--conf=spark.allot.worker.deviceRoot={}", self.root.display())
    }

    fn discover(&self, sandbox: &Sandbox, name: &str, env: &[(&str, &str)]) -> Ended {
        let mut command = sandbox.command(ALLOT, &["discover", name, &self.root_setting()]);
        sandbox.spawn(self.under(&mut command).envs(env.iter().copied())).finish()
    }

    /// The arguments of a worker that detects, and checks often.
    pub(crate) fn worker_args(&self, cluster: &Cluster, properties: &str) -> Vec<String> {
        let often = "spark.allot.worker.detect=true\nspark.allot.worker.health.interval=100ms";
        let mut args = cluster.worker_args(&self.name, 0, &format!("{often}\n{properties}"));
        cluster.sandbox.write(&format!("{}.json", self.name), "[]");
        args.push(self.root_setting());
        args
    }

    pub(crate) fn start(&self, cluster: &Cluster, command: &mut Command) -> Worker {
        let process = cluster.sandbox.spawn(self.under(command));
        Worker { id: process.word_after("registered as "), process }
    }

    pub(crate) fn worker(&self, cluster: &Cluster, properties: &str) -> Worker {
        self.start(cluster, &mut cluster.sandbox.command(WORKER, &self.worker_args(cluster, properties)))
    }
}

/// A master, and one worker on a machine of this model.
fn cluster_of(model: &str, properties: &str) -> (Cluster, Machine, Worker) {
    let cluster = Cluster::new("");
    let machine = Machine::new(&cluster.sandbox, model);
    let worker = machine.worker(&cluster, properties);
    (cluster, machine, worker)
}

impl Cluster {
    /// What the first worker warns of, a line each.
    fn warnings(&self) -> String {
        let warnings = self.json(&["workers"])[0]["warnings"].clone();
        warnings.as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect::<Vec<_>>().join("\n")
    }

    /// Starts a command that runs until the file `name` is written, and returns its id and its process.
    fn start(&self, options: &[&str], name: &str) -> (String, i32) {
        let id = self.detach(options, &format!("echo $$ >{name}.pid; {}", crate::cluster::until(name)));
        (id, self.sandbox.pid_in(&format!("{name}.pid")))
    }

    /// One field of every device.
    fn column(&self, field: &str) -> Value {
        self.json(&["devices"]).as_array().unwrap().iter().map(|device| device[field].clone()).collect()
    }

    #[track_caller]
    fn wait_for_column(&self, field: &str, values: Value) {
        wait_for(&format!("{field} to be {values}"), || (self.column(field) == values).then_some(()));
    }

    /// A letter for each device: healthy, faulty, cordoned, occupied or unknown.
    #[track_caller]
    fn wait_for_health(&self, letters: &str) {
        let words = ["healthy", "faulty", "cordoned", "occupied", "unknown"];
        let word = |letter| json!(words.iter().find(|word| word.starts_with(letter)).unwrap());
        self.wait_for_column("health", letters.chars().map(word).collect());
    }

    /// What a shell prints for these words, in a command with these options.
    #[track_caller]
    fn told(&self, options: &[&str], words: &str) -> String {
        self.attach(options, &format!("echo {words}")).finish().ok().stdout.trim_end().into()
    }

    #[track_caller]
    fn addresses(&self, options: &[&str]) -> String {
        self.told(options, "$ALLOT_RESOURCE_GPU")
    }

    #[track_caller]
    fn cards(&self, options: &[&str]) -> String {
        self.told(options, "$CUDA_VISIBLE_DEVICES")
    }

    /// Holds what the options ask for until the file `name` is written. Returns the id, and the cards once it runs.
    #[track_caller]
    fn hold(&self, options: &[&str], name: &str) -> (String, String) {
        let id = self.detach(options, &format!("echo $CUDA_VISIBLE_DEVICES; {}", crate::cluster::until(name)));
        let cards = wait_for("its cards", || Some(self.allot(&["logs", &id]).stdout.strip_suffix('\n')?.to_owned()));
        (id, cards)
    }

    #[track_caller]
    fn why(&self, id: &str) -> String {
        self.allot(&["why", id]).ok().stdout
    }
}
