//! The kernel's files for GPUs and FPGAs.

use std::fs;
use std::os::unix::fs::symlink;

use super::Machine;

pub(super) const KFD: &str = "sys/class/kfd/kfd";

impl Machine {
    fn link(&self, from: &str, to: &str) {
        fs::create_dir_all(self.root.join(from).parent().unwrap()).unwrap();
        symlink(self.root.join(to), self.root.join(from)).unwrap();
    }

    /// Puts a function below the first switch or the second, which are on NUMA nodes 0 and 1. Returns its folder.
    pub(super) fn plug_in(&self, pci_id: &str, switch: u32, files: &[(&str, &str)]) -> String {
        let folder = format!("sys/devices/pci0000:00/0000:00:0{switch}.1/0000:0{switch}:00.0/{pci_id}");
        self.write(&format!("{folder}/numa_node"), format!("{switch}\n"));
        files.iter().for_each(|(name, line)| self.write(&format!("{folder}/{name}"), format!("{line}\n")));
        self.link(&format!("sys/bus/pci/devices/{pci_id}"), &folder);
        folder
    }

    /// Has NVIDIA's kernel driver claim a card.
    pub(super) fn bind_to_nvidia(&self, pci_id: &str) {
        let folder = self.plug_in(pci_id, 0, &[("vendor", "0x10de"), ("class", "0x030000")]);
        self.link(&format!("sys/bus/pci/drivers/nvidia/{pci_id}"), &folder);
    }

    /// Node 0 is a processor. Nodes 1 and 3 are cards joined by XGMI, 2 is an old one without a unique id, and 4 and 5
    /// are the partitions of one card.
    pub(super) fn with_amd_gpus(self) -> Self {
        self.write(&format!("{KFD}/topology/nodes/0/properties"), "cpu_cores_count 64\nsimd_count 0\n");
        for (node, bus, function, unique_id, target, gib, peer) in [
            (1, 0x1b, 0, 0xaa_u64, 90010, 64_u64, Some(3)),
            (2, 0x2b, 0, 0, 80003, 8, None),
            (3, 0x3b, 0, 0xbb, 90010, 64, Some(1)),
            (4, 0x4b, 0, 0xcc, 90402, 96, None),
            (5, 0x4b, 1, 0xcc, 90402, 96, None),
        ] {
            let write = |file: &str, text: String| self.write(&format!("{KFD}/topology/nodes/{node}/{file}"), text);
            let (location, minor) = (bus << 8 | function, 127 + node);
            let properties = format!(
                "cpu_cores_count 0\nsimd_count 416\nvendor_id 4098\ngfx_target_version {target}\ndomain 0\n\
                 location_id {location}\ndrm_render_minor {minor}\nlocal_mem_size 0\nunique_id {unique_id}\n"
            );
            write("properties", properties);
            self.write(&format!("dev/dri/renderD{minor}"), "");
            write("gpu_id", format!("{}\n", 1000 + node));
            write("mem_banks/0/properties", format!("heap_type 1\nsize_in_bytes {}\n", gib << 30));
            write("io_links/0/properties", "type 2\nnode_to 0\n".into());
            peer.into_iter().for_each(|peer| write("io_links/1/properties", format!("type 11\nnode_to {peer}\n")));
            if function == 0 {
                let name = if node == 1 { "Test Instinct" } else { "" };
                let files = [("product_name", name), ("gpu_busy_percent", "0"), ("mem_info_vram_used", "0")];
                self.plug_in(&format!("0000:{bus:02x}:00.0"), u32::from(node > 2), &files);
            }
        }
        self
    }

    /// A GPU node with the figures of a real one. Its render file has the minor 127 plus its number.
    fn add_amd_node(&self, node: u32, location: u32, figures: &str) {
        let minor = 127 + node;
        let properties =
            format!("cpu_cores_count 0\ndomain 0\nlocation_id {location}\ndrm_render_minor {minor}\n{figures}");
        self.write(&format!("{KFD}/topology/nodes/0/properties"), "cpu_cores_count 16\nsimd_count 0\n");
        self.write(&format!("{KFD}/topology/nodes/{node}/properties"), properties);
        self.write(&format!("{KFD}/topology/nodes/{node}/gpu_id"), format!("{}\n", 1000 + node));
        self.write(&format!("dev/dri/renderD{minor}"), "");
        self.write("dev/kfd", "");
    }

    /// The GPU within a desktop Ryzen, as the first node.
    pub(super) fn with_ryzen(self) -> Self {
        self.add_amd_node(1, 0x1000, "simd_count 4\nsimd_per_cu 2\ngfx_target_version 100306\n");
        self
    }

    /// A Radeon RX 7900 XTX, as the second.
    pub(super) fn with_radeon(self) -> Self {
        self.add_amd_node(2, 0x0300, "simd_count 192\nsimd_per_cu 2\ngfx_target_version 110000\nunique_id 121\n");
        self
    }

    pub(super) fn with_strix_halo(self) -> Self {
        self.add_amd_node(1, 0xc500, "simd_count 80\nsimd_per_cu 2\ngfx_target_version 110501\n");
        self
    }

    /// An MI300X in two partitions, under a kernel that gives each a unique id.
    pub(super) fn with_mi300(self) -> Self {
        for part in [0, 1] {
            let figures =
                format!("simd_count 608\nsimd_per_cu 4\ngfx_target_version 90402\nunique_id {}\n", 0x30 + part);
            self.add_amd_node(1 + part, 0x4b00 | part, &figures);
        }
        let files =
            [("gpu_busy_percent", "70"), ("mem_info_vram_used", "0"), ("ras/umc_err_count", "ue: 0\nce: 0\nde: 0")];
        self.plug_in("0000:4b:00.0", 0, &files);
        self
    }

    /// An XRT card with both its functions and no `rom` yet, a network card of the same vendor, a DFL card with two
    /// ports, and a region that is no card.
    pub(super) fn with_fpgas(self) -> Self {
        let xilinx = ("vendor", "0x10ee");
        self.plug_in("0000:5e:00.0", 0, &[xilinx, ("mgmt_pf", "")]);
        let user = [xilinx, ("user_pf", ""), ("xmc.u.7/serial_num", "XFL1"), ("drm/renderD130/dev", "226:130")];
        self.plug_in("0000:5e:00.1", 0, &user);
        self.plug_in("0000:5f:00.0", 0, &[xilinx]);
        let card = self.plug_in("0000:af:00.0", 1, &[("vendor", "0x8086"), ("device", "0x0b2b")]);
        for (file, line) in
            [("dfl-fme.0/dev", "246:0"), ("dfl-port.2/afu_id", "d8424dc4"), ("dfl-port.3/errors/errors", "0x0")]
        {
            self.write(&format!("{card}/fpga_region/region1/{file}"), format!("{line}\n"));
        }
        self.link("sys/class/fpga_region/region1", &format!("{card}/fpga_region/region1"));
        self.write("sys/class/fpga_region/region2/compat_id", "0\n");
        self
    }
}
