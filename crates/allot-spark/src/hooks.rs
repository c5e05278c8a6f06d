//! The lines that `allot spark install` adds at the end of two of Spark's files, and takes out again.
//!
//! Spark has no extension point early enough for either. Cluster mode leaves for the master before there is a context
//! to load a plug-in, and a JVM that Python has started is not told how Python ends.

use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use crate::{Spark, SparkError};

/// Holds the number of the process that has been through the hook. `exec` keeps it, and a child has another.
pub(crate) const HOOKED: &str = "ALLOT_SPARK_HOOKED";
/// Every route to a driver runs `spark-class`, which sources this with its arguments.
const SHELL_FILE: &str = "bin/load-spark-env.sh";
/// As pip lays it out, and as Spark's archive does.
const PYTHON_FILES: [&str; 2] = ["java_gateway.py", "python/pyspark/java_gateway.py"];
const BEGIN: &str = "\n# Added by `allot spark install`, and removed by `allot spark uninstall`.\n";
const END: &str = "# The end of Allot's lines.\n";

fn shell_hook(program: &Path) -> Vec<u8> {
    let program = shlex::bytes::try_quote(program.as_os_str().as_bytes()).expect("a path has no NUL");
    let before = format!(
        r#"case "${{0##*/}} ${{1-}}" in
"spark-class org.apache.spark.deploy.SparkSubmit" | "spark-class org.apache.spark.deploy.Client")
  if [ "${{{HOOKED}-}}" != $$ ]; then
    for allot_program in "#
    );
    let after = r#" "$(command -v allot)"; do
      if [ -x "$allot_program" ]; then exec "$allot_program" spark hook -- "$@"; fi
    done
  fi
esac
"#;
    [before.as_bytes(), &program, after.as_bytes()].concat()
}

fn python_hook() -> Vec<u8> {
    [include_str!("../python/exit_report.py"), "\n\nlaunch_gateway = _allot_reporting_exit(launch_gateway)\n"]
        .concat()
        .into()
}

fn without_hook(text: &[u8]) -> Vec<u8> {
    let find = |part: &str| text.windows(part.len()).position(|window| window == part.as_bytes());
    match find(BEGIN).zip(find(END)) {
        Some((begin, end)) => [&text[..begin], &text[end + END.len()..]].concat(),
        None => text.into(),
    }
}

/// Replaces the file and does not write into it, since conda and uv link their files to a cache that others use.
fn set_hook(path: &Path, hook: Option<&[u8]>) -> io::Result<()> {
    let (before, metadata) = (fs::read(path)?, fs::metadata(path)?);
    let mut after = without_hook(&before);
    after.extend(hook.map(|hook| [BEGIN.as_bytes(), hook, END.as_bytes()].concat()).unwrap_or_default());
    if after == before {
        return Ok(());
    }
    let mut draft = tempfile::Builder::new().prefix(".allot-").tempfile_in(path.parent().unwrap_or(path))?;
    draft.write_all(&after)?;
    if rustix::process::geteuid().is_root() {
        fchown(draft.as_file(), Some(metadata.uid()), Some(metadata.gid()))?;
    }
    draft.as_file().set_permissions(metadata.permissions())?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    remove_bytecode(path)
}

/// Some installers write bytecode that Python uses without a look at its source.
fn remove_bytecode(source: &Path) -> io::Result<()> {
    let cached = fs::read_dir(source.with_file_name("__pycache__")).into_iter().flatten().flatten();
    let start = [source.file_stem().unwrap_or_default().as_bytes(), b"."].concat();
    cached.filter(|file| file.file_name().as_bytes().starts_with(&start)).try_for_each(|it| fs::remove_file(it.path()))
}

/// With `program`, adds the hooks or renews them. Without, removes them. Returns the files.
pub fn set_hooks(spark: &Spark, program: Option<&Path>) -> Result<Vec<PathBuf>, SparkError> {
    let python = PYTHON_FILES.iter().map(|file| spark.home.join(file)).filter(|path| path.is_file());
    let python = python.map(|path| (path, program.map(|_| python_hook())));
    let set = |(path, hook): (PathBuf, Option<Vec<u8>>)| match set_hook(&path, hook.as_deref()) {
        Ok(()) => Ok(path),
        Err(error) => Err(SparkError::Failed(format!(
            "cannot change {}: {}; run this as Spark's owner",
            path.display(),
            error.kind()
        ))),
    };
    [(spark.home.join(SHELL_FILE), program.map(shell_hook))].into_iter().chain(python).map(set).collect()
}
