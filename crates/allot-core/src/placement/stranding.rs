//! How much of a worker's free devices the requests in the mix could not use.
//!
//! Two measures are added up for each shape of request. The first is what the *next* such request cannot use: all that is
//! free if it does not fit, and otherwise the remainders that are too small for it. This is the fragmentation of Weng et al.,
//! "Beware of Fragmentation", USENIX ATC 2023. The second is what would be left after filling the worker with that shape,
//! which warns earlier of devices that will lack cores or memory.

use super::mix::{Mix, Shapes};
use crate::resources::{Capacity, Supply};
use crate::{Mib, Request};

/// The second measure assumes a future of one shape alone, so it counts for less.
const WEIGHT_OF_NEXT: u128 = 7;

fn stranded_for(free: &Capacity, Shapes { devices, sizes }: &Shapes) -> u128 {
    let is_welcome = devices.criteria.about(None).all(|constraint| constraint.accepts_labels(&free.inventory.labels));
    let mut stranded = 0;
    for want in devices.wants() {
        let Some(Supply::Devices(pool, units)) = free.resources.get(want.name) else { continue };
        let fit = pool.fit(units, want);
        let (most, each) = (if is_welcome { fit.copies } else { 0 }, fit.packed / u128::from(fit.copies.max(1)));
        for &(cores, memory, count) in sizes {
            let by_cores = free.cores.checked_div(cores).unwrap_or(u32::MAX);
            let by_memory = free.memory.0.checked_div(memory.0).unwrap_or(u32::MAX);
            let copies = most.min(by_cores.min(by_memory).into());
            let for_the_next = if copies == 0 { fit.free } else { fit.free - fit.usable };
            let after_filling = fit.free - each * u128::from(copies);
            stranded += (WEIGHT_OF_NEXT * for_the_next + after_filling) * u128::from(count);
        }
    }
    stranded
}

fn stranded(free: &Capacity, mix: &Mix) -> i128 {
    mix.shapes().iter().map(|shapes| stranded_for(free, shapes)).sum::<u128>() as i128
}

/// By how much it grows if the request, which must fit, is placed here. It falls where the request uses up a remainder.
pub(super) fn growth(free: &Capacity, request: &Request, mix: &Mix) -> i128 {
    let mut rest =
        Capacity { cores: free.cores - request.cores, memory: Mib(free.memory.0 - request.memory.0), ..free.clone() };
    for want in request.wants() {
        if let Some(Supply::Devices(pool, units)) = rest.resources.get_mut(want.name) {
            pool.take_tightest(units, want);
        }
    }
    stranded(&rest, mix) - stranded(free, mix)
}
