//! Tells a task the numbers of its named ports.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use allot_proto::executor::v1::SlotTask;
use allot_proto::{port_placeholder, port_variable, v1};

pub(super) struct Ports {
    names: Vec<String>,
    /// The variables that were set for the command, in which ports are filled in too.
    templates: Vec<(OsString, OsString)>,
}

impl Ports {
    pub(super) fn new(command: &v1::Command, env: &BTreeMap<OsString, OsString>) -> Self {
        let named = command.named_variables.iter().filter(|_| !command.ports.is_empty());
        let templates = named.filter_map(|name| Some((name.into(), env.get(OsStr::new(name))?.clone()))).collect();
        Self { names: command.ports.clone(), templates }
    }

    fn of<'a>(&'a self, task: &'a SlotTask) -> impl Iterator<Item = (&'a String, &'a u32)> {
        self.names.iter().zip(task.grant.iter().flat_map(|grant| &grant.ports))
    }

    pub(super) fn fill(&self, text: &OsStr, task: &SlotTask) -> OsString {
        let mut filled = Vec::new();
        for chunk in text.as_bytes().utf8_chunks() {
            let replace =
                |text: String, (name, port): (&String, &u32)| text.replace(&port_placeholder(name), &port.to_string());
            filled.extend(self.of(task).fold(chunk.valid().into(), replace).bytes());
            filled.extend(chunk.invalid());
        }
        OsString::from_vec(filled)
    }

    pub(super) fn variables<'a>(&'a self, task: &'a SlotTask) -> impl Iterator<Item = (OsString, OsString)> {
        let numbers = self.of(task).map(|(name, port)| (port_variable(name).into(), port.to_string().into()));
        self.templates.iter().map(|(name, template)| (name.clone(), self.fill(template, task))).chain(numbers)
    }
}
