//! Keeps `spark.executorEnv` from pointing a Python task at other GPUs than its executor's.
//!
//! PySpark sends those variables with each task, and they replace the executor's own. So they are put right when each
//! Python process starts.

use std::collections::BTreeMap;
use std::{fs, io};

use super::Place;
use super::site::Site;

/// The variables by which a runtime chooses GPUs.
pub(crate) const GPU_VARIABLES: [&str; 5] = [
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "NVIDIA_VISIBLE_DEVICES",
];
const FOLDER: &str = "spark-python";

pub(super) fn protect(site: &mut Site, place: &Place<'_>) -> io::Result<()> {
    let folder = place.folder.join(FOLDER);
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("sitecustomize.py"), include_str!("../../python/sitecustomize.py"))?;
    site.put_first("PYTHONPATH", &folder.to_string_lossy());
    let mut values: BTreeMap<_, _> = GPU_VARIABLES.map(|name| (name, None)).into();
    values.extend(place.gpu_variables.iter().map(|(name, value)| (*name, Some(value))));
    site.env.insert("ALLOT_GPU_VARIABLES".into(), serde_json::to_string(&values)?.into());
    Ok(())
}
