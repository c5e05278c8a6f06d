//! Finds a program, and explains why it cannot be executed.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::io::Errno;

/// Looks the program up as a shell would, but in the task's PATH and from the task's directory.
pub(crate) fn resolve(program: &OsStr, search: &OsStr, directory: &Path) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return Some(directory.join(program));
    }
    let files = || std::env::split_paths(search).map(|dir| directory.join(dir).join(program)).filter(|it| it.is_file());
    files().find(|file| access(file, Access::EXEC_OK).is_ok()).or_else(|| files().next())
}

/// The way out, if the cause lies with the program.
pub(crate) fn advice(error: &io::Error, program: &Path) -> Option<&'static str> {
    Some(match Errno::from_io_error(error)? {
        Errno::NOENT if program.exists() => "the interpreter on its #! line is missing, or that line ends in CRLF",
        Errno::NOENT | Errno::NOTDIR => "check the path, which must exist on the worker",
        Errno::ACCESS => "it must be a file that its account on the worker may execute",
        Errno::NOEXEC => "a script needs a #! line, since no shell is involved, and a binary must suit the worker",
        _ => return None,
    })
}
