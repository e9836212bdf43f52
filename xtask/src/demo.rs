//! Tracing a small leaking program, and leaving its report and flamegraph.

use std::fs;

use anyhow::Result;

use crate::process::{Run, as_root, command, target_dir};
use crate::test::{Profile, build_trace};

pub fn run() -> Result<()> {
    let trace = build_trace(Profile::Dev)?;
    let folder = target_dir().join("demo");
    fs::create_dir_all(&folder)?;
    let [program, recording, report, picture] =
        ["server", "server.trace", "report.txt", "flamegraph.svg"].map(|name| folder.join(name));

    command("cc").args(["-O2", "-g", "xtask/demo/server.c", "-o"]).arg(&program).run()?;
    let mut record = as_root(&trace);
    record.args(["run", "--mode", "exact", "--force", "-o"]).arg(&recording);
    record.arg("--").arg(&program).run()?;

    fs::write(&report, command(&trace).arg("report").arg(&recording).read()? + "\n")?;
    if picture.exists() {
        fs::remove_file(&picture)?;
    }
    command(&trace).arg("flamegraph").arg(&recording).arg("-o").arg(&picture).run()?;
    println!("\nrecording:  {}", recording.display());
    println!("report:     {}", report.display());
    println!("flamegraph: {}", picture.display());
    Ok(())
}
