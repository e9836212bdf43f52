//! The Python environments of `packages/python.txt`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::{conda_create, rows};
use crate::cache::environment_dir;
use crate::process::{Run, command};

/// The environment whose interpreter the `pip` ones share.
const BASE: &str = "3.11";

pub fn install() -> Result<()> {
    for row in rows(include_str!("../../packages/python.txt")) {
        let [name, source, packages @ ..] = row.as_slice() else {
            bail!("python.txt has a row with no source: {row:?}");
        };
        let prefix = environment_dir(name);
        // Written last, so that an interrupted installation starts over.
        let stamp = prefix.join(".installed");
        let wanted = row.join(" ");
        if fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
            continue;
        }
        eprintln!("installing the Python environment {wanted}");
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        match *source {
            "conda" => conda_create(&prefix, packages),
            "pip" => pip_create(&prefix, packages),
            other => bail!("python.txt names the source `{other}`\nUse `conda` or `pip`."),
        }
        .with_context(|| format!("cannot install the Python environment `{name}`"))?;
        fs::write(stamp, wanted)?;
    }
    Ok(())
}

fn pip_create(prefix: &Path, packages: &[&str]) -> Result<()> {
    let base = environment_dir(BASE).join("bin/python");
    command(&base).args(["-m", "venv", "--without-pip"]).arg(prefix).run()?;
    // Compiling every module of a package takes longer than the tests take to import a few.
    command(&base)
        .args(["-m", "pip", "--python"])
        .arg(prefix.join("bin/python"))
        .args(["install", "--quiet", "--no-compile", "--only-binary=:all:"])
        .args(packages)
        .run()
}
