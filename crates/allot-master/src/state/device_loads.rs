//! What is really on one worker's devices, as it last said. Every busy worker says so often and few are asked about, so
//! it is kept encoded.

use allot_core::{Address, ResourceName};
use allot_proto::v1::DeviceLoad;
use prost::Message;

const PROCESSES_KEPT: usize = 64;

type Device = (ResourceName, Address);

/// In the order of the devices.
#[derive(Default)]
pub(crate) struct DeviceLoads(Box<[(Device, Box<[u8]>)]>);

impl FromIterator<(Device, DeviceLoad)> for DeviceLoads {
    fn from_iter<I: IntoIterator<Item = (Device, DeviceLoad)>>(loads: I) -> Self {
        let encode = |(device, mut load): (_, DeviceLoad)| {
            load.processes.truncate(PROCESSES_KEPT);
            (device, load.encode_to_vec().into())
        };
        let mut all: Box<[_]> = loads.into_iter().map(encode).collect();
        all.sort_unstable();
        Self(all)
    }
}

impl DeviceLoads {
    pub(crate) fn of(&self, name: &ResourceName, address: &Address) -> Option<DeviceLoad> {
        let at = self.0.binary_search_by_key(&(name, address), |((name, address), _)| (name, address)).ok()?;
        DeviceLoad::decode(&*self.0[at].1).ok()
    }
}
