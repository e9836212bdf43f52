//! The guest's only file system: an initramfs with the host's files at the host's paths.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use crate::process::{command, root, target_dir};

/// Followed by the status of the tests.
pub const STATUS_LINE: &str = "the tests ended with status ";

/// Files and folders of the host, besides the tests' own. Their libraries come along.
const SYSTEM: &[&str] =
    &["/bin/busybox", "/usr/bin/python3", "/usr/lib/python3.11", "/etc/ld.so.cache"];
/// The large parts of Python's library that no test needs.
const LEFT_OUT: &[&str] =
    &["test", "config-3.11-x86_64-linux-gnu", "ensurepip", "lib2to3", "pydoc_data"];

pub fn build(trace: &Path, tests: &Path, filters: &[&str]) -> Result<PathBuf> {
    let own = [
        trace.to_owned(),
        tests.to_owned(),
        trace.with_file_name("fixtures"),
        root().join("tests/fixtures"),
        root().join("markers/trace_op.h"),
    ];
    let mut files = BTreeSet::new();
    for path in own.into_iter().chain(SYSTEM.iter().map(PathBuf::from)) {
        add_tree(path, &mut files)?;
    }
    files.extend(libraries(&files)?);
    // The kernel creates no folder by itself. The set's order puts each before its contents.
    let entries =
        files.iter().flat_map(|file| file.ancestors()).filter_map(|it| it.strip_prefix("/").ok());
    let entries: BTreeSet<&Path> = entries.filter(|entry| entry.parent().is_some()).collect();

    let folder = target_dir().join("vm");
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("init"), init_script(trace, tests, filters))?;
    fs::set_permissions(folder.join("init"), Permissions::from_mode(0o755))?;
    let path = folder.join("initramfs.cpio");
    let image = File::create(&path)?;
    append_archive(&image, Path::new("/"), entries)?;
    append_archive(&image, &folder, [Path::new("init")])?;
    Ok(path)
}

fn init_script(trace: &Path, tests: &Path, filters: &[&str]) -> String {
    let quoted = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
    let [trace, tests] = [trace, tests].map(|path| quoted(&path.to_string_lossy()));
    let filters = filters.iter().map(|filter| quoted(filter)).collect::<Vec<_>>().join(" ");
    format!(
        r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin LANG=C.UTF-8 TRACE_TEST_GUEST=1 TRACE_BIN={trace}
mkdir -p /proc /sys /dev /tmp
chmod 1777 /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm
mount -t tmpfs tmpfs /dev/shm
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +memory > /sys/fs/cgroup/cgroup.subtree_control
ip link set lo up
uname -sr
{tests} --include-ignored --color never {filters}
echo "{STATUS_LINE}$?"
reboot -f
"#
    )
}

fn add_tree(path: PathBuf, files: &mut BTreeSet<PathBuf>) -> Result<()> {
    if path.is_dir() {
        for entry in fs::read_dir(&path)? {
            let entry = entry?;
            if !LEFT_OUT.iter().any(|name| entry.file_name() == *name) {
                add_tree(entry.path(), files)?;
            }
        }
    } else if path.exists() {
        files.insert(path);
    }
    Ok(())
}

fn libraries(files: &BTreeSet<PathBuf>) -> Result<Vec<PathBuf>> {
    let is_binary = |file: &&PathBuf| file.extension().is_none_or(|end| end == "so");
    // It fails for the files that are not dynamic, and lists the others' libraries all the same.
    let listed = command("ldd").args(files.iter().filter(is_binary)).output()?.stdout;
    let listed = String::from_utf8_lossy(&listed);
    let needed =
        listed.lines().filter(|line| line.starts_with('\t')).flat_map(str::split_whitespace);
    Ok(needed.filter(|word| word.starts_with('/')).map(PathBuf::from).collect())
}

/// The kernel unpacks archives that follow one another.
fn append_archive<'a>(
    image: &File,
    base: &Path,
    entries: impl IntoIterator<Item = &'a Path>,
) -> Result<()> {
    let mut cpio = command("cpio")
        .current_dir(base)
        .args(["--create", "--format=newc", "--dereference", "--null", "--owner=0:0", "--quiet"])
        .stdin(Stdio::piped())
        .stdout(image.try_clone()?)
        .spawn()
        .context("cannot start cpio")?;
    let mut names = cpio.stdin.take().expect("piped");
    for entry in entries {
        names.write_all(&[entry.as_os_str().as_encoded_bytes(), &[0]].concat())?;
    }
    drop(names);
    ensure!(cpio.wait()?.success(), "cpio failed");
    Ok(())
}
