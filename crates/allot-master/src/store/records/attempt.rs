//! What a gang or some tasks have been through, as it is stored.

use std::collections::BTreeMap;

use allot_core::{Attempt, Avoid, Devices, FailedStart, FailedStarts};
use allot_proto::store::v1::{AttemptRecord, AvoidRecord, DeviceListRecord, DeviceRecord, FailedStartRecord};

use super::convert::{Damage, Stored};

pub(super) fn devices_to_record(devices: &Devices) -> BTreeMap<String, DeviceListRecord> {
    let mut record = BTreeMap::<_, DeviceListRecord>::new();
    for (name, address) in devices {
        let device = DeviceRecord { address: address.to_string(), attributes: BTreeMap::new() };
        record.entry(name.to_string()).or_default().devices.push(device);
    }
    record
}

pub(super) fn devices_from_record(record: BTreeMap<String, DeviceListRecord>) -> Result<Devices, Damage> {
    let mut addresses = Devices::new();
    for (name, DeviceListRecord { devices }) in record {
        for device in devices {
            addresses.insert((name.parse()?, device.address.parse()?));
        }
    }
    Ok(addresses)
}

impl Stored for Avoid {
    type Record = Vec<AvoidRecord>;

    fn to_record(&self) -> Vec<AvoidRecord> {
        let places = self.places.iter();
        places
            .map(|(worker, devices)| AvoidRecord { worker_id: worker.to_string(), devices: devices_to_record(devices) })
            .collect()
    }

    fn from_record(records: Vec<AvoidRecord>) -> Result<Self, Damage> {
        let mut avoid = Self::default();
        for AvoidRecord { worker_id, devices } in records {
            avoid.places.insert(worker_id.parse()?, devices_from_record(devices)?);
        }
        Ok(avoid)
    }
}

impl Stored for FailedStarts {
    type Record = BTreeMap<String, FailedStartRecord>;

    fn to_record(&self) -> Self::Record {
        let record = |&FailedStart { tries, is_hopeless }| FailedStartRecord { tries, is_hopeless };
        self.0.iter().map(|(worker, failed)| (worker.to_string(), record(failed))).collect()
    }

    fn from_record(records: Self::Record) -> Result<Self, Damage> {
        let mut all = Self::default();
        for (worker, FailedStartRecord { tries, is_hopeless }) in records {
            all.0.insert(worker.parse()?, FailedStart { tries, is_hopeless });
        }
        Ok(all)
    }
}

impl Stored for Attempt {
    type Record = AttemptRecord;

    fn to_record(&self) -> AttemptRecord {
        AttemptRecord {
            tasks: String::new(),
            starts: self.starts,
            failures: self.failures,
            losses: self.losses,
            quick_endings: self.quick_endings,
            avoid: self.avoid.to_record(),
            avoids_whole_workers: self.avoid.whole_workers,
            failed_starts: self.failed_starts.to_record(),
        }
    }

    fn from_record(record: AttemptRecord) -> Result<Self, Damage> {
        Ok(Self {
            starts: record.starts,
            failures: record.failures,
            losses: record.losses,
            quick_endings: record.quick_endings,
            avoid: Avoid { whole_workers: record.avoids_whole_workers, ..Avoid::from_record(record.avoid)? },
            failed_starts: FailedStarts::from_record(record.failed_starts)?,
        })
    }
}
