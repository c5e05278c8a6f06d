//! Which GPUs a task can open, what it is to call them, and the variables by which a vendor's runtime shows it those.

use std::collections::BTreeSet;

use allot_core::{Address, Device, Grant, Holding, Inventory, ResourceName, attribute};
use allot_devices::{AMD_GPU, is_gpu, is_gpu_uuid};
use allot_proto::executor::v1::Spec;
use allot_proto::v1::GangMember;

use crate::os::device_filter::Node;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const CONTAINERS: &str = "NVIDIA_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
/// From this driver on, a process sees one compute instance of each GPU instance. Before, it sees one in all.
const SEVERAL_INSTANCES_FROM: u32 = 570;
const MOST_INSTANCES: usize = 64;

/// Those that are not known to be AMD's, and those that are.
type ByVendor = [Vec<Device>; 2];

fn has_number(gpu: &Device) -> bool {
    gpu.current_address().as_str().parse::<u32>().is_ok()
}

/// How one executor's tasks are told their GPUs.
pub(crate) struct Visibility {
    known: Inventory,
    by_uuid: bool,
    has_amd_gpus: bool,
    is_enforced: bool,
    is_in_container: bool,
    /// Whether its tasks go by the real numbers of their GPUs, so that none may be hidden.
    pub(crate) sees_all: bool,
    /// For a member of a gang: the grants of all members on its worker. NCCL finds NVLink only between cards that each
    /// member can open.
    members: Vec<Grant>,
    /// If it is also shown their cards: all of them, by rank.
    row: Option<ByVendor>,
}

impl Visibility {
    pub(crate) fn new(spec: &Spec, by_uuid: bool) -> Result<Self, String> {
        Ok(Self {
            known: Inventory::try_from(spec.devices.clone().unwrap_or_default()).map_err(|error| error.to_string())?,
            by_uuid: by_uuid || spec.gpu_uuids,
            has_amd_gpus: spec.has_amd_gpus,
            is_enforced: spec.device_controller.is_some(),
            is_in_container: false,
            sees_all: false,
            members: Vec::new(),
            row: None,
        })
    }

    /// For tasks in containers, whose GPUs go by UUID.
    pub(crate) fn enter_container(&mut self, hides_other_devices: bool) {
        (self.by_uuid, self.is_in_container) = (true, true);
        self.is_enforced |= hides_other_devices;
    }

    /// The devices that a container needs, each with whether it is a GPU that is not known to be AMD's.
    pub(crate) fn devices_for_container(&self, grant: &Grant) -> Vec<(Device, bool)> {
        let reach = self.reach(grant);
        let [nvidia, _] = self.gpus(&reach);
        let devices = reach
            .devices()
            .filter(|_| self.is_in_container)
            .map(|(name, address, _)| (is_gpu(name), self.device(name, address)));
        devices.map(|(is_gpu, device)| (device.clone(), is_gpu && nvidia.contains(&device))).collect()
    }

    /// Returns whether the member's local rank is the number of its own card.
    ///
    /// Members with a different card each see one another's, as under `torchrun`. Where a runtime cannot be shown that,
    /// each sees only its own.
    pub(crate) fn join(&mut self, member: &GangMember) -> bool {
        self.members = member.local_grants.iter().filter_map(|it| it.clone().try_into().ok()).collect();
        let each: Vec<_> = self.members.iter().map(|grant| self.gpus(grant)).collect();
        let row = [0, 1].map(|vendor| each.iter().flat_map(|gpus| gpus[vendor].clone()).collect::<Vec<_>>());
        let is_row = |vendor: usize| {
            each.iter().all(|gpus| gpus[vendor].len() == 1 && gpus[1 - vendor].is_empty())
                && row[vendor].iter().map(|gpu| &gpu.address).collect::<BTreeSet<_>>().len() == each.len()
                && !row[vendor].iter().any(Device::is_mig_instance)
        };
        let has_no_gpus = row.iter().all(Vec::is_empty);
        self.row = (is_row(0) || is_row(1)).then_some(row);
        has_no_gpus || self.row.is_some()
    }

    pub(crate) fn device(&self, name: &ResourceName, address: &Address) -> Device {
        self.known.device(name, address).cloned().unwrap_or_else(|| address.clone().into())
    }

    fn gpus(&self, grant: &Grant) -> ByVendor {
        let mut gpus = [Vec::new(), Vec::new()];
        for (name, address, _) in grant.devices().filter(|(name, ..)| is_gpu(name)) {
            let device = self.device(name, address);
            gpus[usize::from(name.as_str() == AMD_GPU || device.is_by("amd"))].push(device);
        }
        for of_vendor in &mut gpus {
            of_vendor.sort_by_cached_key(Device::current_address);
        }
        gpus
    }

    /// All that the task may open.
    fn reach(&self, grant: &Grant) -> Grant {
        let mut reach = grant.clone();
        for member in &self.members {
            for (name, holding) in &member.resources {
                if let (Holding::Devices(theirs), Some(Holding::Devices(ours))) =
                    (holding, reach.resources.get_mut(name))
                {
                    ours.extend(theirs.clone());
                }
            }
        }
        reach
    }

    /// Whether other devices are closed to the task, which takes knowing the files of its own GPUs.
    fn is_confined(&self, grant: &Grant) -> bool {
        let has_files = |gpu: &Device| gpu.list(attribute::NODES).iter().any(|path| Node::at(path).is_some());
        self.is_enforced && self.gpus(&self.reach(grant)).iter().flatten().all(has_files)
    }

    /// The device files that it can open, if the others are closed to it.
    pub(crate) fn open_files(&self, grant: &Grant) -> Option<Vec<String>> {
        let reach = self.is_confined(grant).then(|| self.reach(grant))?;
        Some(reach.devices().flat_map(|(name, address, _)| self.device(name, address).list(attribute::NODES)).collect())
    }

    /// A runtime, and `nvidia-smi` too, counts only the cards that it may open.
    fn number_inside(&self, gpu: &Device, grant: &Grant) -> Option<usize> {
        let open = self.is_confined(grant).then(|| self.gpus(&self.reach(grant)))?;
        let numbered = open.iter().filter(|of_vendor| of_vendor.iter().all(has_number));
        numbered.flat_map(|of_vendor| of_vendor.iter().position(|it| it == gpu)).next()
    }

    /// What the task is to call one of its devices.
    pub(crate) fn address_inside(&self, device: &Device, grant: &Grant) -> String {
        self.number_inside(device, grant).map_or_else(|| device.current_address().to_string(), |it| it.to_string())
    }

    /// The grant with the addresses that its devices have on the machine now.
    pub(crate) fn with_current_addresses(&self, mut grant: Grant) -> Grant {
        for (name, holding) in &mut grant.resources {
            if let Holding::Devices(shares) = holding {
                *shares = shares.iter().map(|(at, share)| (self.device(name, at).current_address(), *share)).collect();
            }
        }
        grant
    }

    /// Whether a runtime has other numbers for its GPUs than their addresses.
    pub(crate) fn renumbers(&self, grant: &Grant) -> bool {
        let is_confined = self.is_confined(grant);
        self.gpus(grant).iter().flatten().any(|it| is_confined || it.text(attribute::RUNTIME_NAME).is_some())
    }

    fn list(&self, gpus: &[Device], grant: &Grant) -> String {
        let by_uuid = self.by_uuid || gpus.iter().any(Device::is_mig_instance);
        let name = |gpu: &Device| match (gpu.text(attribute::UUID), gpu.text(attribute::RUNTIME_NAME)) {
            (Some(uuid), _) if by_uuid && is_gpu_uuid(&uuid) => uuid.into(),
            (_, Some(name)) if has_number(gpu) && (is_gpu_uuid(&name) || !self.is_confined(grant)) => name.into(),
            _ => self.address_inside(gpu, grant),
        };
        gpus.iter().map(name).collect::<Vec<_>>().join(",")
    }

    /// Unset shows every card, and empty none. HIP reads CUDA's variable too, and counts within what ROCR has left, so
    /// AMD's cards are chosen at one level only. HIP's own variable lists all of those, because Ray insists on it.
    pub(crate) fn variables(&self, grant: &Grant) -> Vec<(&'static str, String)> {
        let [nvidia, amd] = self.row.clone().unwrap_or_else(|| self.gpus(grant));
        let is_set = |gpus: &[Device], if_none: bool| if gpus.is_empty() { if_none } else { !self.sees_all };
        let mut variables = Vec::new();
        if is_set(&nvidia, amd.is_empty()) {
            variables.push((CUDA, self.list(&nvidia, grant)));
        }
        if is_set(&amd, self.has_amd_gpus) {
            variables.push((ROCR, self.list(&amd, grant)));
            // Ray and vLLM refuse one that differs from CUDA's.
            if nvidia.is_empty() {
                variables.push((HIP, (0..amd.len()).map(|it| it.to_string()).collect::<Vec<_>>().join(",")));
            }
        }
        // A container that a daemon starts for the task is outside its cgroups, where its numbers may mean other cards.
        let [own, _] = self.gpus(&if self.is_in_container { self.reach(grant) } else { grant.clone() });
        let uuids: Option<Vec<_>> =
            own.iter().map(|gpu| gpu.text(attribute::UUID).filter(|uuid| is_gpu_uuid(uuid))).collect();
        if let Some(uuids) = uuids.filter(|uuids| !uuids.is_empty()) {
            variables.push((CONTAINERS, uuids.join(",")));
        } else if self.is_in_container {
            // CUDA's images ask for all of them.
            variables.push((CONTAINERS, "void".into()));
        }
        variables
    }

    /// What the task may not expect of its GPUs.
    pub(crate) fn warnings(&self, grant: &Grant) -> Vec<String> {
        self.unseen_instances(grant).into_iter().chain(self.shared_with_member(grant)).collect()
    }

    fn shared_with_member(&self, grant: &Grant) -> Option<String> {
        let holders = |gpu: &Device| self.members.iter().filter(|it| self.gpus(it).concat().contains(gpu)).count();
        let shared = self.gpus(grant).concat().into_iter().find(|gpu| holders(gpu) > 1)?;
        Some(format!(
            "another member of its gang is on gpu {} too, which NCCL refuses; ask for whole cards, or use Gloo",
            shared.address
        ))
    }

    /// Says so if one process cannot see all that the task was given.
    fn unseen_instances(&self, grant: &Grant) -> Option<String> {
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
