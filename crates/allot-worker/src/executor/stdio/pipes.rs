//! A task's stdout and stderr, as they come.
//!
//! The task gets pipes, not files: `echo oops > /dev/stderr` opens its target afresh, and would empty a file. No daemon
//! and no reader is in the way, so none can stall the task.

use std::convert::Infallible;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use tokio::net::unix::pipe::Receiver;

const BUFFER_BYTES: usize = 64 << 10;
/// More than the largest pipe holds. The limit is for a writer outside the tree that was handed the pipe.
const READS_AT_END: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stream {
    Stdout,
    Stderr,
}

struct Pipe {
    stream: Stream,
    reader: Receiver,
    /// Kept open while the runtime looks, which would never forget an end of file.
    writer: PipeWriter,
    buffer: Vec<u8>,
}

impl Pipe {
    fn open(stream: Stream) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self {
            stream,
            reader: Receiver::from_owned_fd(reader.into())?,
            writer,
            buffer: Vec::with_capacity(BUFFER_BYTES),
        })
    }

    async fn copy(&mut self, sink: &impl Fn(Stream, &[u8])) {
        while self.reader.readable().await.is_ok() {
            if let Ok(1..) = self.reader.try_read_buf(&mut self.buffer) {
                sink(self.stream, &self.buffer);
                self.buffer.clear();
                // A task that writes without pause must not keep a stop from being heard.
                tokio::task::yield_now().await;
            }
        }
    }

    /// Returns it as good as new, unless some process can still write to it.
    fn drain(mut self, sink: &impl Fn(Stream, &[u8])) -> Option<Self> {
        drop(self.writer);
        for _ in 0..READS_AT_END {
            // Not through the runtime, which may not have heard yet that there is something to read.
            if rustix::io::read(&self.reader, rustix::buffer::spare_capacity(&mut self.buffer)).ok()? == 0 {
                let path = format!("/proc/self/fd/{}", self.reader.as_raw_fd());
                let writer = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
                return Some(Self { writer: writer.into(), ..self });
            }
            sink(self.stream, &self.buffer);
            self.buffer.clear();
        }
        None
    }
}

/// They serve one task after another, since new ones would add a twentieth to the cost of a process.
pub(crate) struct Pipes {
    both: [Pipe; 2],
    /// Whether the first is a terminal, which then takes all that is written.
    pub(crate) is_terminal: bool,
}

impl Pipes {
    pub(crate) fn open() -> io::Result<Self> {
        Ok(Self { both: [Pipe::open(Stream::Stdout)?, Pipe::open(Stream::Stderr)?], is_terminal: false })
    }

    pub(crate) fn of_terminal(ours: OwnedFd, theirs: OwnedFd) -> io::Result<Self> {
        let mut pipes = Self { is_terminal: true, ..Self::open()? };
        (pipes.both[0].reader, pipes.both[0].writer) = (Receiver::from_owned_fd_unchecked(ours)?, theirs.into());
        Ok(pipes)
    }

    /// The task's ends, stdout first. `merged` makes both write to the pipe of stderr, which alone keeps them in order
    /// with each other.
    pub(crate) fn ends(&self, merged: bool) -> [BorrowedFd<'_>; 2] {
        let [stdout, stderr] = if self.is_terminal { [0, 0] } else { [usize::from(merged), 1] };
        [stdout, stderr].map(|pipe| self.both[pipe].writer.as_fd())
    }

    /// Passes everything to `sink` while `work` sees the writers to their end, and then what is still in the pipes.
    /// Gives them back unless a writer outside the tree has one.
    pub(crate) async fn copy_during<T>(
        mut self,
        work: impl Future<Output = T>,
        sink: impl Fn(Stream, &[u8]),
    ) -> (T, Option<Self>) {
        let [stdout, stderr] = &mut self.both;
        let pump = async {
            tokio::join!(stdout.copy(&sink), stderr.copy(&sink));
            std::future::pending::<Infallible>().await
        };
        let result = tokio::select! {
            biased;
            result = work => result,
            never = pump => match never {},
        };
        let [stdout, stderr] = self.both.map(|pipe| pipe.drain(&sink));
        (result, stdout.zip(stderr).map(|both| Self { both: both.into(), is_terminal: self.is_terminal }))
    }
}
