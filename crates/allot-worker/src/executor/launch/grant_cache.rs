//! What follows for a task from its grant. A slot process meets the same few grants again and again, so it remembers.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use allot_core::Device;
use allot_core::{Grant, Mib};
use allot_devices::is_gpu;
use allot_proto::executor::v1::Spec;
use allot_proto::{Invalid, v1};

use super::environment;
use super::overuse::{self, Allowance};
use super::task_cgroup::Rules;
use super::visibility::Visibility;
use crate::devices::inventory::files_to_open;

const REMEMBERED: usize = 16;

pub(crate) struct GrantDetails {
    wire: v1::Grant,
    pub(crate) variables: Vec<(String, String)>,
    pub(crate) warnings: Vec<String>,
    pub(crate) rules: Rules,
    /// What its account must be able to open to use its GPUs.
    pub(crate) device_files: Vec<String>,
    pub(crate) allowances: Vec<Allowance>,
    /// Empty unless it runs in a container.
    pub(crate) container_devices: Vec<(Device, bool)>,
}

/// For the tasks of one command; the latest first.
#[derive(Default)]
pub(crate) struct GrantCache(RefCell<VecDeque<Rc<GrantDetails>>>);

impl GrantCache {
    /// `memory` is what each task has reserved.
    pub(crate) fn of(
        &self,
        spec: &Spec,
        wire: &v1::Grant,
        visibility: &Visibility,
        memory: Mib,
    ) -> Result<Rc<GrantDetails>, Invalid> {
        let mut known = self.0.borrow_mut();
        let details = match known.iter().position(|it| it.wire == *wire).and_then(|at| known.remove(at)) {
            Some(details) => details,
            None => {
                let grant = Grant::try_from(wire.clone())?;
                let gpus = grant
                    .devices()
                    .filter(|(name, ..)| is_gpu(name))
                    .map(|(name, address, _)| visibility.device(name, address));
                Rc::new(GrantDetails {
                    wire: wire.clone(),
                    variables: environment::of_grant(&grant, visibility),
                    warnings: visibility.warnings(&grant),
                    rules: Rules::new(spec, visibility.open_files(&grant).as_deref(), memory),
                    device_files: gpus.flat_map(|device| files_to_open(&device)).collect(),
                    allowances: overuse::allowances(&grant, visibility),
                    container_devices: visibility.devices_for_container(&grant),
                })
            }
        };
        known.truncate(REMEMBERED - 1);
        known.push_front(details.clone());
        Ok(details)
    }
}
