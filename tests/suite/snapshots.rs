//! `--snapshot` and `allot cp`. The client's directory is `project` in the sandbox.

mod contents;
mod protocol;
mod results;
mod storage;

use std::fs;

use crate::cluster::Cluster;
use crate::sandbox::{Ended, Process};

impl Cluster {
    /// Writes each file, with its directories.
    pub(crate) fn project(&self, files: &[(&str, &str)]) {
        for (name, content) in files {
            let path = self.sandbox.root.join("project").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
    }

    pub(crate) fn spawn_in_project(&self, args: &[&str]) -> Process {
        self.sandbox.spawn(self.client(args).current_dir(self.sandbox.path("project")))
    }

    /// Runs a shell script in a snapshot of the project.
    #[track_caller]
    pub(crate) fn in_snapshot(&self, options: &[&str], script: &str) -> Ended {
        self.spawn_in_project(&[&["run", "--snapshot"], options, &["--", "sh", "-c", script]].concat()).finish()
    }

    #[track_caller]
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.sandbox.path(name)).unwrap()
    }

    /// How many of these the stores in a folder have together: `files` or `manifests`.
    pub(crate) fn count_stored(&self, folder: &str, part: &str) -> usize {
        let stores = fs::read_dir(self.sandbox.path(folder)).into_iter().flatten().flatten();
        stores.flat_map(|store| fs::read_dir(store.path().join(part))).flatten().count()
    }
}
