//! The executor's ends of its slot processes. They are started as they are needed.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use allot_proto::executor::v1::{SlotCall, SlotReply, slot_call, slot_reply};
use allot_proto::v1::StageOrder;
use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream, SelectAll};

use super::slot_process::PROGRAM_NAME;
use crate::executor::frames::Frames;

/// Never reused.
pub(crate) type SlotId = u64;

struct SlotProcess {
    pid: u32,
    /// Dropped to make the slot process stop its task and exit.
    calls: Option<Frames>,
    /// The stage that it has been told of.
    stage: Option<u32>,
}

#[derive(Default)]
pub(crate) struct Slots {
    all: BTreeMap<SlotId, SlotProcess>,
    idle: Vec<SlotId>,
    last_id: SlotId,
    /// Each ends with a `None` when its slot process has gone.
    replies: SelectAll<LocalBoxStream<'static, (SlotId, Option<slot_reply::Kind>)>>,
}

fn socket() -> io::Result<(Frames, OwnedFd)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((Frames::new(tokio::net::UnixStream::from_std(ours)?), theirs.into()))
}

impl Slots {
    fn spawn(&mut self) -> io::Result<SlotId> {
        let ((calls, stdin), (replies, stdout)) = (socket()?, socket()?);
        // It is reaped with whatever else ends below the executor.
        let pid = Command::new("/proc/self/exe").arg0(PROGRAM_NAME).stdin(stdin).stdout(stdout).spawn()?.id();
        self.last_id += 1;
        let id = self.last_id;
        let next = move |replies: Option<Frames>| async move {
            let mut replies = replies?;
            let reply = replies.receive::<SlotReply>().await.and_then(|reply| reply.kind);
            let rest = reply.is_some().then_some(replies);
            Some(((id, reply), rest))
        };
        self.replies.push(stream::unfold(Some(replies), next).boxed_local());
        self.all.insert(id, SlotProcess { pid, calls: Some(calls), stage: None });
        Ok(id)
    }

    /// Gives a task or a preparation to an idle slot process or a new one. If that has just died, its end says so.
    pub(crate) async fn start(&mut self, stage: &StageOrder, call: slot_call::Kind) -> io::Result<SlotId> {
        let id = self.idle.pop().map_or_else(|| self.spawn(), Ok)?;
        let slot = self.all.get_mut(&id).expect("idle slots are known");
        let begin =
            (slot.stage.replace(stage.stage) != Some(stage.stage)).then(|| slot_call::Kind::Begin(stage.clone()));
        for kind in begin.into_iter().chain([call]) {
            self.tell(id, kind).await;
        }
        Ok(id)
    }

    pub(crate) async fn tell(&mut self, id: SlotId, kind: slot_call::Kind) {
        if let Some(calls) = self.all.get_mut(&id).and_then(|slot| slot.calls.as_mut()) {
            let _ = calls.send(&SlotCall { kind: Some(kind) }).await;
        }
    }

    /// What a slot process says next, or `None` from one that has gone. Safe to cancel.
    pub(crate) async fn next(&mut self) -> (SlotId, Option<slot_reply::Kind>) {
        let Some((id, reply)) = self.replies.next().await else { return std::future::pending().await };
        match reply {
            Some(slot_reply::Kind::Output(_) | slot_reply::Kind::Overuse(_) | slot_reply::Kind::Preparing(_)) => {}
            Some(slot_reply::Kind::Ended(_)) => self.idle.extend(self.all[&id].calls.is_some().then_some(id)),
            None => {
                self.all.remove(&id);
                self.idle.retain(|idle| *idle != id);
            }
        }
        (id, reply)
    }

    /// Lets all but this many of the idle slot processes go.
    pub(crate) fn keep_idle(&mut self, count: usize) {
        for id in self.idle.drain(count.min(self.idle.len())..) {
            self.all.entry(id).and_modify(|slot| slot.calls = None);
        }
    }

    /// Tells every slot process to stop its task and exit.
    pub(crate) fn dismiss_all(&mut self) {
        self.idle.clear();
        for slot in self.all.values_mut() {
            slot.calls = None;
        }
    }

    pub(crate) fn has_pid(&self, pid: i32) -> bool {
        self.all.values().any(|slot| slot.pid == pid as u32)
    }
}
