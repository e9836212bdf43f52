//! Programs that read `trace`'s output in tests. They are unpacked rather than installed, since
//! installing Debian's `prometheus` would start a server.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::cache::{cache_dir, environment_dir};
use crate::process::{Run, command};

pub fn install() -> Result<()> {
    unpack("prometheus", |folder| {
        let script = "apt-get download -qq prometheus && dpkg-deb --extract *.deb . && rm *.deb";
        let download = || command("sh").args(["-c", script]).current_dir(folder).run();
        download().or_else(|_| {
            super::update_apt();
            download()
        })
    })?;
    unpack("speedscope", |folder| {
        let script = r#"PATH="$0:$PATH" npm pack --silent speedscope@1.25.0 && tar xzf *.tgz"#;
        let node = environment_dir("readers").join("bin");
        command("sh").args(["-c", script]).arg(node).current_dir(folder).run()
    })
}

fn unpack(name: &str, fill: impl Fn(&Path) -> Result<()>) -> Result<()> {
    let folder = cache_dir().join("readers").join(name);
    let stamp = folder.join(".installed");
    if stamp.exists() {
        return Ok(());
    }
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    fill(&folder).with_context(|| format!("cannot unpack {name}"))?;
    Ok(fs::write(stamp, "")?)
}
