//! The service that a driven application may have on each worker, such as Spark's shuffle service.
//!
//! A service is placed just before the first executor that it serves, so the order of executors says which serves which.

use std::collections::BTreeSet;

use crate::attempt::Executor;
use crate::ids::WorkerId;

/// Whether this executor of a driven application is a service. No other is without cores.
pub(crate) fn is_service(executor: &Executor) -> bool {
    executor.grant.cores == 0
}

/// The service that this executor of a driven application uses, or is.
pub fn service_of(executors: &[Executor], index: u32) -> Option<u32> {
    let worker = &executors.get(index as usize)?.worker;
    let found = executors[..=index as usize].iter().rposition(|it| it.worker == *worker && is_service(it));
    found.map(|index| index as u32)
}

pub(super) fn served_by(executors: &[Executor], service: u32) -> impl Iterator<Item = u32> {
    let worker = &executors[service as usize].worker;
    let later = (0..).zip(executors).skip(service as usize + 1).filter(move |(_, it)| it.worker == *worker);
    later.take_while(|(_, it)| !is_service(it)).map(|(index, _)| index)
}

/// The workers on which a new executor needs no new service.
pub(super) fn served_workers(executors: &[Executor]) -> BTreeSet<&WorkerId> {
    executors.iter().filter(|it| is_service(it) && it.cause.is_none()).map(|it| &it.worker).collect()
}
