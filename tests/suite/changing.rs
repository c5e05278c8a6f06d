//! Finding, changing, chaining and entering work that has been submitted.

mod chains;
pub(crate) mod event_script;
mod everyday;
mod exec;
mod holds;
mod listing;
mod output;
mod reruns;
mod rows;
mod selections;
mod stops;
mod updates;
mod workflows;

use std::fs;

use rustix::process::Signal;

use crate::cluster::Cluster;
use crate::sandbox::wait_for;

impl Cluster {
    #[track_caller]
    pub(crate) fn wait_for_state(&self, id: &str, state: &str) {
        wait_for(&format!("{id} to be {state}"), || (self.state(id) == state).then_some(()));
    }

    #[track_caller]
    pub(crate) fn reason(&self, id: &str) -> String {
        self.allot(&["why", id]).ok().stdout
    }

    /// Waits until the file has that many lines, and returns them sorted.
    #[track_caller]
    pub(crate) fn lines_in(&self, name: &str, count: usize) -> Vec<String> {
        wait_for(&format!("{count} lines in {name}"), || {
            let text = fs::read_to_string(self.sandbox.path(name)).ok().filter(|text| text.ends_with('\n'))?;
            let mut lines: Vec<_> = text.lines().map(String::from).collect();
            lines.sort();
            (lines.len() >= count).then_some(lines)
        })
    }

    pub(crate) fn crash_and_restart_master(&mut self) {
        self.master.stop(Signal::KILL);
        self.start_master();
    }

    pub(crate) fn user(&self, name: &str) -> String {
        self.new_token(&[name])
    }

    /// Submits a shell script with this token, and returns its id.
    #[track_caller]
    pub(crate) fn detach_as(&self, token: &str, options: &[&str], script: &str) -> String {
        let args = [&["run", "--detach"], options, &["--", "sh", "-c", script]].concat();
        self.with(token, &args).ok().stdout.trim_end().into()
    }
}

/// The options that make a command, a gang and an array, with how many processes each then has.
pub(crate) const KINDS: [(&[&str], usize); 3] = [(&[], 1), (&["--gang", "2"], 2), (&["--array", "1-2"], 2)];
