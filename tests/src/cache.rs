//! The per-user folder that `cargo xtask setup` fills. xtask compiles this file too.

use std::env;
use std::path::PathBuf;

pub fn cache_dir() -> PathBuf {
    if let Some(dir) = env::var_os("TRACE_DEV_CACHE") {
        return dir.into();
    }
    let home = || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("trace-dev")
}

/// The prefix of a Python environment of `xtask/packages/python.txt`.
pub fn environment_dir(name: &str) -> PathBuf {
    cache_dir().join("python").join(name)
}
