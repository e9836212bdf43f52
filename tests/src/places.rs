//! Where things are: the repository, `trace` itself and the Python environments.

use std::env;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use tempfile::TempDir;

use crate::cache::environment_dir;

/// The environments that hold a bare CPython.
pub const PYTHON_VERSIONS: [&str; 7] = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "system"];

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the tests are inside the repository")
}

/// Such as `target/debug`, found from the test binary's own place in its `deps`.
pub(crate) fn profile_dir() -> PathBuf {
    let binary = env::current_exe().expect("the test binary has a path");
    binary.ancestors().nth(2).expect("the test binary is in a target folder").to_owned()
}

/// `$TRACE_BIN`, else a fresh build: cargo does not build another package's binary for a test.
pub fn trace_path() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| env::var_os("TRACE_BIN").map_or_else(build_trace, PathBuf::from))
}

fn build_trace() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args(["build", "--quiet", "--package", "tracer"]);
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    assert!(cargo.status().expect("cargo starts").success(), "trace does not build");
    profile_dir().with_file_name("debug").join("trace")
}

/// `trace`, as root would start it without sudo.
pub fn trace() -> Command {
    let mut command = Command::new(trace_path());
    for name in ["SUDO_UID", "SUDO_GID", "SUDO_USER", "SUDO_COMMAND"] {
        command.env_remove(name);
    }
    command
}

/// The interpreter of an environment of `xtask/packages/python.txt`, or Debian's for `system`.
pub fn python_path(environment: &str) -> PathBuf {
    let path = match environment {
        "system" => "/usr/bin/python3".into(),
        name => environment_dir(name).join("bin/python"),
    };
    assert!(path.exists(), "no Python environment `{environment}`\nRun `cargo xtask setup`.");
    path
}

pub fn python(environment: &str) -> Command {
    let mut command = Command::new(python_path(environment));
    command.env("PYTHONDONTWRITEBYTECODE", "1").env("OPENBLAS_NUM_THREADS", "1");
    command
}

/// A [`Job`](crate::Job) that runs `steps` steps of `tests/cases/NAME.py`. The environment is
/// `NAME` for the release with the bug, and `NAME-fixed` for its control.
pub fn case(environment: &str, steps: u64) -> Command {
    let cases = repository().join("tests/cases");
    let script = cases.join(format!("{}.py", environment.trim_end_matches("-fixed")));
    let mut command = python(environment);
    command.arg(cases.join("drive.py")).arg(script).arg(steps.to_string());
    command
}

/// A folder that is removed on drop. Other users may read it.
pub fn scratch() -> TempDir {
    let mut builder = tempfile::Builder::new();
    builder.prefix("trace-test-").permissions(Permissions::from_mode(0o755));
    builder.tempdir().expect("the temporary folder is writable")
}
