//! What follows for a task from its grant. A slot process meets the same few grants again and again, so it remembers.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use allot_core::{Grant, Mib};
use allot_proto::{Invalid, v1};

use super::environment;
use super::visibility::Visibility;

const REMEMBERED: usize = 16;

pub(crate) struct GrantDetails {
    wire: v1::Grant,
    pub(crate) grant: Grant,
    pub(crate) variables: Vec<(String, String)>,
    pub(crate) warning: Option<String>,
    pub(crate) is_confined: bool,
}

/// For the tasks of one command; the latest first.
#[derive(Default)]
pub(crate) struct GrantCache(RefCell<VecDeque<Rc<GrantDetails>>>);

impl GrantCache {
    /// `memory` is what each task has reserved.
    pub(crate) fn of(
        &self,
        wire: &v1::Grant,
        visibility: &Visibility,
        memory: Mib,
    ) -> Result<Rc<GrantDetails>, Invalid> {
        let mut known = self.0.borrow_mut();
        let details = match known.iter().position(|it| it.wire == *wire).and_then(|at| known.remove(at)) {
            Some(details) => details,
            None => {
                let grant = Grant { memory, ..wire.clone().try_into()? };
                let mut variables = environment::of_grant(&grant);
                variables.extend(visibility.variables(&grant).map(|(name, value)| (name.into(), value)));
                let (warning, is_confined) = (visibility.warning(&grant), visibility.is_confined(&grant));
                Rc::new(GrantDetails { wire: wire.clone(), grant, variables, warning, is_confined })
            }
        };
        known.truncate(REMEMBERED - 1);
        known.push_front(details.clone());
        Ok(details)
    }
}
