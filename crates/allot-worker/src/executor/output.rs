//! Copies the task's stdout and stderr into their files.
//!
//! The task gets pipes, not the files themselves: `echo oops > /dev/stderr` opens its target afresh, and would empty
//! a file. No daemon and no reader is in the way, so none can stall the task.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, PipeWriter, Write};

use allot_proto::executor::v1::Progress;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::watch;

use crate::folder::{INCOMPLETE, STDERR, STDOUT};

const BUFFER_BYTES: usize = 64 << 10;
/// More than the largest pipe holds. The limit is for a writer outside the tree that was handed the pipe.
const READS_AT_END: usize = 64;

struct Stream {
    pipe: Receiver,
    file: File,
}

pub(super) struct Output<'a> {
    stdout: Stream,
    stderr: Stream,
    progress: &'a watch::Sender<Progress>,
}

impl Stream {
    fn open(name: &str) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let stream =
            Self { pipe: Receiver::from_owned_fd(reader.into())?, file: File::options().append(true).open(name)? };
        Ok((stream, writer))
    }
}

impl<'a> Output<'a> {
    /// Also returns the task's ends of the pipes.
    pub(super) fn open(progress: &'a watch::Sender<Progress>) -> io::Result<(Self, [PipeWriter; 2])> {
        let ((stdout, out), (stderr, err)) = (Stream::open(STDOUT)?, Stream::open(STDERR)?);
        Ok((Self { stdout, stderr, progress }, [out, err]))
    }

    /// On a full disk the output is dropped and the task goes on, and readers are told.
    fn store(&self, mut file: &File, bytes: &[u8]) {
        match file.write_all(bytes) {
            Ok(()) => self.progress.send_modify(|progress| progress.output_bytes += bytes.len() as u64),
            Err(_) => drop(File::create(INCOMPLETE)),
        }
    }

    /// Adds a line of our own to the task's stderr.
    pub(super) fn remark(&self, text: &str) {
        self.store(&self.stderr.file, format!("allot: {text}\n").as_bytes());
    }

    async fn copy(&self, stream: &Stream) {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        while stream.pipe.readable().await.is_ok() {
            match stream.pipe.try_read_buf(&mut buffer) {
                Ok(0) => return,
                Ok(_) => self.store(&stream.file, &buffer),
                Err(_) => {}
            }
            buffer.clear();
            // A task that writes without pause must not keep a stop from being heard.
            tokio::task::yield_now().await;
        }
    }

    pub(super) async fn pump(&self) -> Infallible {
        tokio::join!(self.copy(&self.stdout), self.copy(&self.stderr));
        std::future::pending().await
    }

    /// Stores what is still in the pipes, once the writers are gone.
    pub(super) fn drain(&self) {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        for stream in [&self.stdout, &self.stderr] {
            for _ in 0..READS_AT_END {
                // Not through the runtime, which may not have heard yet that there is something to read.
                match rustix::io::read(&stream.pipe, rustix::buffer::spare_capacity(&mut buffer)) {
                    Ok(1..) => self.store(&stream.file, &buffer),
                    _ => break,
                }
                buffer.clear();
            }
        }
    }
}
