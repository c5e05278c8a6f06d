//! The variables by which a vendor's runtime shows a task its own GPUs and no others.

use std::collections::BTreeSet;

use allot_core::{Device, Grant, Inventory, attribute};
use allot_devices::AMD_GPU;
use allot_proto::executor::v1::Spec;
use allot_proto::v1::GangMember;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
/// From this driver on, a process sees one compute instance of each GPU instance. Before, it sees one in all.
const SEVERAL_INSTANCES_FROM: u32 = 570;
const MOST_INSTANCES: usize = 64;

/// How one executor's tasks are told their GPUs.
pub(crate) struct Visibility {
    pub(crate) known: Inventory,
    by_uuid: bool,
    has_amd_gpus: bool,
    is_enforced: bool,
    /// Whether its tasks go by the real numbers of their GPUs, so that none may be hidden.
    pub(crate) sees_all: bool,
    /// For a member of a gang that sees the cards of the others on its worker: all of them, by rank.
    row: Option<[Vec<Device>; 2]>,
}

impl Visibility {
    pub(crate) fn new(spec: &Spec, by_uuid: bool) -> Result<Self, String> {
        let known = Inventory::try_from(spec.devices.clone().unwrap_or_default()).map_err(|error| error.to_string())?;
        let (by_uuid, is_enforced) = (by_uuid || spec.gpu_uuids, spec.device_controller.is_some());
        Ok(Self { known, by_uuid, has_amd_gpus: spec.has_amd_gpus, is_enforced, sees_all: false, row: None })
    }

    /// Returns the member's local rank and the size that goes with it, such that this is the number of its own card.
    ///
    /// Members with a different card each see one another's, as under `torchrun`. Where a runtime cannot be shown that,
    /// each sees only its own and is rank 0 of 1.
    pub(crate) fn join(&mut self, member: &GangMember) -> (u32, usize) {
        let grants: Vec<Grant> = member.local_grants.iter().filter_map(|it| it.clone().try_into().ok()).collect();
        let each: Vec<_> = grants.iter().map(|grant| self.gpus(grant)).collect();
        let row = [0, 1].map(|vendor| each.iter().flat_map(|gpus| gpus[vendor].clone()).collect::<Vec<_>>());
        let is_row = |vendor: usize| {
            each.iter().all(|gpus| gpus[vendor].len() == 1 && gpus[1 - vendor].is_empty())
                && row[vendor].iter().map(|gpu| &gpu.address).collect::<BTreeSet<_>>().len() == each.len()
                && !row[vendor].iter().any(Device::is_mig_instance)
        };
        if row.iter().all(Vec::is_empty) {
            (member.local_rank, grants.len())
        } else if (is_row(0) || is_row(1)) && !grants.iter().any(|grant| self.is_confined(grant)) {
            self.row = Some(row);
            (member.local_rank, grants.len())
        } else {
            (0, 1)
        }
    }

    /// Those that are not known to be AMD's, and those that are.
    fn gpus(&self, grant: &Grant) -> [Vec<Device>; 2] {
        let mut gpus = [Vec::new(), Vec::new()];
        for (name, address, _) in grant.devices().filter(|(name, ..)| ["gpu", AMD_GPU].contains(&name.as_str())) {
            let device = self.known.device(name, address).cloned().unwrap_or_else(|| address.clone().into());
            gpus[usize::from(name.as_str() == AMD_GPU || device.is_by("amd"))].push(device);
        }
        gpus
    }

    /// Whether other devices are closed to the task, which takes knowing the files of its own GPUs. A runtime counts
    /// only the cards that it may open, so they are then numbered from 0.
    pub(crate) fn is_confined(&self, grant: &Grant) -> bool {
        self.is_enforced && self.gpus(grant).iter().flatten().all(|it| it.text(attribute::NODES).is_some())
    }

    /// Whether its GPUs have other numbers inside than their addresses.
    pub(crate) fn renumbers(&self, grant: &Grant) -> bool {
        self.gpus(grant)
            .iter()
            .flatten()
            .any(|it| self.is_confined(grant) || it.text(attribute::RUNTIME_NAME).is_some())
    }

    fn list(&self, gpus: &[Device], is_confined: bool) -> String {
        let by_uuid = self.by_uuid || gpus.iter().any(Device::is_mig_instance);
        let name = |(position, gpu): (usize, &Device)| match gpu.text(attribute::UUID) {
            Some(uuid) if by_uuid && ["GPU-", "MIG-"].iter().any(|kind| uuid.starts_with(kind)) => uuid.into(),
            _ if gpu.address.as_str().parse::<u32>().is_err() => gpu.address.to_string(),
            _ if is_confined => position.to_string(),
            _ => gpu.text(attribute::RUNTIME_NAME).map_or_else(|| gpu.address.to_string(), Into::into),
        };
        gpus.iter().enumerate().map(name).collect::<Vec<_>>().join(",")
    }

    /// Unset shows every card, and empty none. HIP reads CUDA's variable too, and counts within what ROCR has left, so
    /// AMD's cards are named at one level only.
    pub(crate) fn variables(&self, grant: &Grant) -> impl Iterator<Item = (&'static str, String)> {
        let ([nvidia, amd], is_confined) =
            (self.row.clone().unwrap_or_else(|| self.gpus(grant)), self.is_confined(grant));
        let is_set = |gpus: &[Device], if_none: bool| if gpus.is_empty() { if_none } else { !self.sees_all };
        let cuda = is_set(&nvidia, amd.is_empty()).then(|| (CUDA, self.list(&nvidia, is_confined)));
        cuda.into_iter().chain(is_set(&amd, self.has_amd_gpus).then(|| (ROCR, self.list(&amd, is_confined))))
    }

    /// Says so if one process cannot see all that the task was given.
    pub(crate) fn warning(&self, grant: &Grant) -> Option<String> {
        let [gpus, _] = self.gpus(grant);
        let instances: Vec<_> = gpus.iter().filter(|it| it.is_mig_instance()).collect();
        let driver = instances.first()?.text(attribute::DRIVER);
        let major = driver.as_ref().and_then(|it| it.split('.').next()?.parse::<u32>().ok());
        let (seen, rule) = match major {
            Some(SEVERAL_INSTANCES_FROM..) => {
                let places = instances.iter().map(|it| match it.text(attribute::GPU_INSTANCE) {
                    Some(instance) => (it.text(attribute::PARENT), instance),
                    None => (None, it.address.as_str().into()),
                });
                let seen = places.collect::<BTreeSet<_>>().len().min(MOST_INSTANCES) + gpus.len() - instances.len();
                (seen, "one compute instance of each GPU instance".into())
            }
            _ => (1, format!("one MIG instance and nothing beside it before driver {SEVERAL_INSTANCES_FROM}")),
        };
        (seen < gpus.len()).then(|| {
            format!(
                "it was given {} GPUs, but a process sees only {seen}: {rule} (this driver is {}); start a process for \
                 each, or add --where 'gpu.mig!=true'",
                gpus.len(),
                driver.as_deref().unwrap_or("not known")
            )
        })
    }
}
