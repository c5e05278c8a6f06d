//! The launch step that turns a Spark process into a plain command, and deletes its shuffle files afterwards.

use std::path::Path;

use allot_core::Grant;
use allot_proto::executor::v1::Spec;
use allot_proto::v1::ExecutorName;
use allot_proto::v1::spark_launch::Role;

use super::plan::Plan;
use super::visibility::Visibility;
use crate::disk::executor_dir;
use crate::os::account::Account;

pub(super) async fn prepare(spec: &Spec, account: &Account, plan: &mut Plan) -> Result<(), String> {
    let Some(site) = &spec.spark else { return Ok(()) };
    let grant = Grant::try_from(spec.grant.clone().unwrap_or_default()).map_err(|error| error.to_string())?;
    // Spark's addresses must be the numbers that CUDA has for the cards.
    let visibility = Visibility::new(spec, false)?;
    plan.command.spark.get_or_insert_default().narrow_gpus |= visibility.renumbers(&grant);
    let gpu_variables = visibility.variables(&grant);
    let grant = visibility.with_current_addresses(grant);
    let unusable = |reason: String| format!("cannot start Spark on worker {}: {reason}", spec.worker_id);
    let folder = &account.folder().map_err(|error| unusable(error.to_string()))?;
    let name = &spec.name.clone().unwrap_or_default();
    let service_folder = service_name(name, plan).map(|service| folder.with_file_name(executor_dir::key(&service)));
    let place = allot_spark::Place {
        site,
        name,
        key: &executor_dir::key(name),
        grant: &grant,
        folder,
        account_variables: &account.variables,
        copy: plan.copy.as_ref().map(|copy| copy.files.as_path()),
        service_folder,
        gpu_variables,
    };
    let prepared = account.act_throughout(allot_spark::prepare(&plan.command, &place)).await;
    let prepared = prepared.unwrap_or_else(|error| Err(error.to_string())).map_err(unusable)?;
    plan.command = prepared.command;
    plan.sees_all_gpus = prepared.sees_all_gpus;
    plan.warnings.extend(prepared.warnings);
    Ok(())
}

/// The shuffle service that this executor uses, or is.
fn service_name(own: &ExecutorName, plan: &Plan) -> Option<ExecutorName> {
    let Role::Executor(executor) = plan.command.spark.as_ref()?.role.as_ref()? else { return None };
    let service = executor.shuffle_service.as_ref()?;
    Some(ExecutorName { index: service.index, cluster_id: service.cluster_id.clone(), ..own.clone() })
}

pub(super) fn has_leftovers(folder: &Path) -> bool {
    allot_spark::has_leftovers(folder)
}

pub(super) fn clean_up(folder: &Path, key: &str) {
    allot_spark::clean_up(folder, key);
}
