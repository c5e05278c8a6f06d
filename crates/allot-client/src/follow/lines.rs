//! Puts the output of tasks that run side by side into whole lines.

use std::collections::BTreeMap;

use allot_core::plain;
use allot_proto::v1::TaskOutput;

use super::Chunk;

/// A line that grows beyond this is broken, so that a task which never ends one cannot fill the memory.
const LONGEST_LINE_BYTES: usize = 16 << 20;

/// The unfinished lines of one executor's tasks.
pub(super) struct Lines {
    /// If lines are tagged, the names of the stages.
    tags: Option<Vec<String>>,
    unfinished: BTreeMap<TaskStream, Vec<u8>>,
}

/// The stdout or the stderr of one task.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TaskStream {
    stage: u32,
    task: u32,
    is_stderr: bool,
}

impl Lines {
    pub(super) fn new(tags: Option<Vec<String>>) -> Self {
        Self { tags, unfinished: BTreeMap::new() }
    }

    /// Adds the lines that this output completes.
    pub(super) fn add(&mut self, output: TaskOutput, into: &mut Chunk) {
        let key = TaskStream { stage: output.stage, task: output.task, is_stderr: output.is_stderr };
        let mut text = self.unfinished.remove(&key).unwrap_or_default();
        let whole = match output.data.iter().rposition(|byte| *byte == b'\n') {
            Some(last) => text.len() + last + 1,
            None if output.data.is_empty() || text.len() > LONGEST_LINE_BYTES => text.len() + output.data.len(),
            None => 0,
        };
        text.extend(output.data);
        self.write(key, &text[..whole], into);
        if whole < text.len() {
            text.drain(..whole);
            self.unfinished.insert(key, text);
        }
    }

    /// Adds what is left, once there will be no more.
    pub(super) fn finish(&mut self, into: &mut Chunk) {
        for (key, text) in std::mem::take(&mut self.unfinished) {
            self.write(key, &text, into);
        }
    }

    fn write(&self, TaskStream { stage, task, is_stderr }: TaskStream, text: &[u8], into: &mut Chunk) {
        let tag = match self.tags.as_deref() {
            None => String::new(),
            Some([_]) => format!("[{task}] "),
            Some(names) => {
                format!("[{} {task}] ", plain(names.get(stage as usize).map_or("", String::as_str)))
            }
        };
        let into = if is_stderr { &mut into.stderr } else { &mut into.stdout };
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            into.extend(tag.as_bytes());
            into.extend(line);
            if !line.ends_with(b"\n") {
                into.push(b'\n');
            }
        }
    }
}
