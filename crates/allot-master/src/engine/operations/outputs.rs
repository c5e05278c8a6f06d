//! Takes the end of executors' output from their workers into the archive.

use std::collections::{BTreeMap, HashSet};

use allot_core::{AppId, WorkerId};
use allot_proto::store::v1::OutputRecord;
use allot_proto::v1;
use prost::Message;

use crate::auth::caller::Caller;
use crate::auth::rules::WORKERS;
use crate::clock;
use crate::engine::Handle;
use crate::rejection::Rejection;
use crate::state::entry::Entry;
use crate::state::identity::hash;

type ByApplication = BTreeMap<u64, Vec<v1::ExecutorName>>;

/// Those of the application's executors among these that were placed on the worker.
fn placed_on(worker: &WorkerId, entry: Entry<'_>, names: &ByApplication) -> Vec<v1::ExecutorName> {
    let app = entry.app();
    let is_there = |name: &&v1::ExecutorName| {
        name.app_id == app.id.as_str()
            && name.cluster_id == entry.cluster_id_of(name.index)
            && app.executor(name.index).is_some_and(|executor| executor.worker == *worker)
    };
    names[&app.id.number()].iter().filter(is_there).cloned().collect()
}

fn number(name: &v1::ExecutorName) -> Option<u64> {
    name.app_id.parse::<AppId>().ok().map(|id| id.number())
}

impl Handle {
    /// All workers have the same token, so each is believed only about its own executors.
    pub(crate) async fn keep_output(&self, caller: Caller, request: v1::KeepOutputRequest) -> Result<(), Rejection> {
        caller.require(WORKERS, "KeepOutput")?;
        let (worker, key_hash): (WorkerId, _) = (request.worker_id.parse()?, hash(&request.key));
        let worker = self.query(move |state| match state.origins.get(&worker) {
            Some(origin) if origin.key_hash == key_hash => Ok(worker),
            _ => Err(Rejection::WrongWorkerKey(worker)),
        });
        let worker = worker.await?;
        let mut names = ByApplication::new();
        for name in request.outputs.iter().filter_map(|output| output.name.as_ref()) {
            if let Some(number) = number(name) {
                names.entry(number).or_default().push(name.clone());
            }
        }
        let (numbers, names): (Vec<_>, _) = (names.keys().copied().collect(), std::sync::Arc::new(names));
        let own = self.read_all(&numbers, move |entry| Some(placed_on(&worker, entry, &names))).await?;
        let own: HashSet<_> = own.into_iter().flatten().collect();
        let record = |v1::ExecutorOutput { name, output }| {
            let name = name.filter(|name| own.contains(name))?;
            let output = output?.encode_to_vec();
            Some(OutputRecord { number: number(&name)?, executor: name.index, stored_unix_ms: clock::wall().0, output })
        };
        let records = request.outputs.into_iter().filter_map(record).collect();
        self.archive()?.add_output(records).await.map_err(Rejection::NotStored)
    }
}
