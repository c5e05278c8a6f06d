//! Device rules for a version 2 cgroup, which takes them only as a BPF program. Numbers are from `linux/bpf.h`.

#![allow(unsafe_code, reason = "no safe binding has the bpf system call")]

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rustix::fs::{major, minor};

const PROG_LOAD: i32 = 5;
const PROG_ATTACH: i32 = 8;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_CGROUP_DEVICE: u32 = 6;
/// The programs of the cgroups above go on counting.
const ALLOW_MULTI: u32 = 2;

const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const MOVE: u8 = 0xb7;
const JUMP_UNLESS_EQUAL: u8 = 0x55;
const EXIT: u8 = 0x95;

/// A device as the kernel knows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Node {
    pub(crate) is_block: bool,
    pub(crate) major: u32,
    pub(crate) minor: u32,
}

impl Node {
    /// None for a file that is not there, or is no device.
    pub(crate) fn at(path: &str) -> Option<Self> {
        let file = std::fs::metadata(path).ok()?;
        let (is_block, is_char) = (file.file_type().is_block_device(), file.file_type().is_char_device());
        (is_block || is_char).then(|| Self { is_block, major: major(file.rdev()), minor: minor(file.rdev()) })
    }
}

#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: i32,
}

fn instruction(code: u8, (target, source): (u8, u8), offset: i16, value: u32) -> Instruction {
    let registers = if cfg!(target_endian = "little") { source << 4 | target } else { target << 4 | source };
    Instruction { code, registers, offset, value: value as i32 }
}

/// Register 1 points at the kind of access and of device, the major and the minor. A result of 0 refuses.
fn program(denied: &BTreeSet<Node>) -> Vec<Instruction> {
    let verdict = |allowed| [instruction(MOVE, (0, 0), 0, allowed), instruction(EXIT, (0, 0), 0, 0)];
    let mut program: Vec<_> = (0..3).map(|at| instruction(LOAD_WORD, (2 + at, 1), 4 * i16::from(at), 0)).collect();
    program.push(instruction(AND, (2, 0), 0, 0xffff));
    for node in denied {
        let tests = [(2, 4, if node.is_block { 1 } else { 2 }), (3, 3, node.major), (4, 2, node.minor)];
        program.extend(tests.map(|(register, rest, value)| instruction(JUMP_UNLESS_EQUAL, (register, 0), rest, value)));
        program.extend(verdict(0));
    }
    program.extend(verdict(1));
    program
}

/// The first fields of `bpf_attr` for loading.
#[repr(C)]
struct Load {
    kind: u32,
    length: u32,
    instructions: u64,
    licence: u64,
}

/// # Safety
///
/// `T` must be the start of `bpf_attr` for the command, without padding, and the pointers in it must be good.
unsafe fn bpf<T>(command: i32, attributes: &T) -> io::Result<i32> {
    // SAFETY: the kernel reads as many bytes as it is told, and these commands write none.
    match unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_ref(attributes), size_of::<T>()) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// The rules last for as long as the cgroup does.
pub(crate) fn deny(cgroup: &Path, denied: &BTreeSet<Node>) -> io::Result<()> {
    let (program, cgroup) = (program(denied), File::open(cgroup)?);
    let (length, instructions) = (program.len() as u32, program.as_ptr() as u64);
    let load = Load { kind: PROG_TYPE_CGROUP_DEVICE, length, instructions, licence: c"Apache-2.0".as_ptr() as u64 };
    // SAFETY: both pointers outlive the call, which returns a descriptor that nothing else owns.
    let loaded = unsafe { OwnedFd::from_raw_fd(bpf(PROG_LOAD, &load)?) };
    let attach = [cgroup.as_raw_fd() as u32, loaded.as_raw_fd() as u32, ATTACH_CGROUP_DEVICE, ALLOW_MULTI];
    // SAFETY: these are the four numbers that attaching begins with.
    unsafe { bpf(PROG_ATTACH, &attach) }.map(drop)
}
