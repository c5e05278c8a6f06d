//! A task's stdout and stderr, as they come.
//!
//! The task gets pipes, not files: `echo oops > /dev/stderr` opens its target afresh, and would empty a file. No daemon
//! and no reader is in the way, so none can stall the task.

use std::convert::Infallible;
use std::io::{self, PipeWriter};

use tokio::net::unix::pipe::Receiver;

const BUFFER_BYTES: usize = 64 << 10;
/// More than the largest pipe holds. The limit is for a writer outside the tree that was handed the pipe.
const READS_AT_END: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

pub(super) struct Pipes([(Stream, Receiver); 2]);

async fn copy((stream, pipe): &(Stream, Receiver), sink: &impl Fn(Stream, &[u8])) {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while pipe.readable().await.is_ok() {
        match pipe.try_read_buf(&mut buffer) {
            Ok(0) => return,
            Ok(_) => sink(*stream, &buffer),
            Err(_) => {}
        }
        buffer.clear();
        // A task that writes without pause must not keep a stop from being heard.
        tokio::task::yield_now().await;
    }
}

impl Pipes {
    /// Also returns the task's ends, stdout first. `merged` makes both write to the pipe of stderr, which alone keeps
    /// them in order with each other.
    pub(super) fn open(merged: bool) -> io::Result<(Self, [PipeWriter; 2])> {
        let ((stdout, out), (stderr, err)) = (io::pipe()?, io::pipe()?);
        let out = if merged { err.try_clone()? } else { out };
        let (stdout, stderr) = (Receiver::from_owned_fd(stdout.into())?, Receiver::from_owned_fd(stderr.into())?);
        Ok((Self([(Stream::Stdout, stdout), (Stream::Stderr, stderr)]), [out, err]))
    }

    /// Passes everything to `sink` while `work` sees the writers to their end, and then what is still in the pipes.
    pub(super) async fn copy_during<T>(&self, work: impl Future<Output = T>, sink: impl Fn(Stream, &[u8])) -> T {
        let pump = async {
            tokio::join!(copy(&self.0[0], &sink), copy(&self.0[1], &sink));
            std::future::pending::<Infallible>().await
        };
        let result = tokio::select! {
            result = work => result,
            never = pump => match never {},
        };
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        for (stream, pipe) in &self.0 {
            for _ in 0..READS_AT_END {
                // Not through the runtime, which may not have heard yet that there is something to read.
                match rustix::io::read(pipe, rustix::buffer::spare_capacity(&mut buffer)) {
                    Ok(1..) => sink(*stream, &buffer),
                    _ => break,
                }
                buffer.clear();
            }
        }
        result
    }
}
