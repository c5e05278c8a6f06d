//! Puts the output of tasks that run side by side into whole lines.

use std::collections::BTreeMap;

use allot_proto::v1::{ReadLogsResponse, TaskOutput};

use crate::output::console;

/// A line that grows beyond this is broken, so that a task which never ends one cannot fill the memory.
const LONGEST_LINE_BYTES: usize = 16 << 20;

/// The unfinished lines of one executor's tasks.
pub(crate) struct Lines {
    /// If lines are tagged, the names of the stages.
    tags: Option<Vec<String>>,
    /// By stage, task and stream.
    unfinished: BTreeMap<(u32, u32, bool), Vec<u8>>,
}

impl Lines {
    pub(crate) fn new(tags: Option<Vec<String>>) -> Self {
        Self { tags, unfinished: BTreeMap::new() }
    }

    /// Adds the lines that this output completes.
    pub(crate) fn add(&mut self, output: TaskOutput, into: &mut ReadLogsResponse) {
        let key = (output.stage, output.task, output.is_stderr);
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
    pub(crate) fn finish(&mut self, into: &mut ReadLogsResponse) {
        std::mem::take(&mut self.unfinished).into_iter().for_each(|(key, text)| self.write(key, &text, into));
    }

    fn write(&self, (stage, task, is_stderr): (u32, u32, bool), text: &[u8], into: &mut ReadLogsResponse) {
        let tag = match self.tags.as_deref() {
            None => String::new(),
            Some([_]) => format!("[{task}] "),
            Some(names) => {
                format!("[{} {task}] ", console::plain(names.get(stage as usize).map_or("", String::as_str)))
            }
        };
        let into = if is_stderr { &mut into.stderr } else { &mut into.stdout };
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            into.extend(tag.as_bytes());
            into.extend(line);
            into.extend((!line.ends_with(b"\n")).then_some(b'\n'));
        }
    }
}
