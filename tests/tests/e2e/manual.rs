//! Every `trace` command of the README and the manual, run as it is written.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use tracer_tests::*;

/// Commands of other tools, which other tests or `cargo xtask` run.
const ELSEWHERE: [&str; 3] = ["cargo ", "pip install", "curl "];

/// The pod's first process is our job, and its files are in the test's folder.
const KUBECTL: &str = r#"case $1 in
    exec) while [ "$1" != -- ]; do shift; done; shift
          exec $(echo "$@" | sed "s/ 1 / $JOB /; s|/tmp/||");;
    cp) cp "${4##*/}" "$5";;
esac"#;

/// Stand-ins for what the examples take for granted. Each one that finds a process finds ours.
const PROGRAMS: [(&str, &str); 11] = [
    ("kubectl", KUBECTL),
    ("sudo", "[ \"$1\" = -E ] && shift; exec \"$@\""),
    ("srun", "while [ \"$1\" != sh ]; do shift; done; exec \"$@\""),
    ("docker", "echo $JOB"),
    ("pgrep", "echo $JOB"),
    ("grep", "cat"),
    ("pprof", "test -s \"$2\""),
    ("python", ""),
    ("server", ""),
    ("train", ""),
    ("soak-test", ""),
];

fn pages() -> impl Iterator<Item = PathBuf> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().unwrap() == "md").chain([repository().join("README.md")])
}

/// The lines of the shell blocks of a page.
fn commands(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap().replace("\\\n", "");
    let blocks = text.split("```").skip(1).step_by(2);
    let lines = blocks.flat_map(|block| match block.split_once('\n') {
        Some(("sh", body)) => body.lines().collect(),
        Some(("console", body)) => {
            body.lines().filter_map(|line| line.strip_prefix("$ ")).collect()
        }
        _ => Vec::new(),
    });
    lines
        .filter(|line| !ELSEWHERE.iter().any(|start| line.starts_with(start)))
        .map(str::to_owned)
        .collect()
}

/// Has all that the examples read: a kind named pymalloc, time, and snapshots.
fn sample_recording() -> Recording {
    let pool = "name=pymalloc,alloc=take,size=arg0,free=give";
    Recording::by_run(
        Fixture::new("markers/snapshots.c").command(),
        &["--allocator", pool, "--wall"],
    )
}

fn run(line: &str, recording: &Path) {
    let (job, folder) = (Job::start(Fixture::new("heap/leak.c").command()), scratch());
    let pid = job.pid().to_string();
    let line = line
        .replace("4242", &pid)
        .replace(" PID ", &format!(" {pid} "))
        .replace(":9464", ":0")
        .replace("~/.local/bin/", "");
    symlink(trace_path(), folder.path().join("trace")).unwrap();
    for (name, script) in PROGRAMS {
        fs::write(folder.path().join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(folder.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    fs::write(folder.path().join("caches.supp"), "leak:cache\n").unwrap();
    if !line.contains("sudo") && !line.contains("attach") {
        for name in ["job", "train", "test", "old", "new", "node1", "node2", "rank-0"] {
            fs::copy(recording, folder.path().join(format!("{name}.trace"))).unwrap();
        }
    }

    let in_terminal = line.contains("trace top");
    let mut shell = Command::new(if in_terminal { "script" } else { "bash" });
    shell
        .args(if in_terminal {
            ["--quiet", "--return", "--command"]
        } else {
            ["-o", "pipefail", "-c"]
        })
        .arg(&line);
    shell.env("PATH", format!("{}:/usr/bin:/bin", folder.path().display())).env("JOB", &pid);
    let mut shell = Process::spawn(shell.env_remove("SUDO_UID").current_dir(&folder));
    if in_terminal {
        shell.send_line("q");
    }
    wait_until("it has attached or ended", || {
        shell.has_ended() || shell.stderr().contains("attached")
    });
    job.finish().success();
    let ended = shell.finish();
    assert!(ended.status.success(), "{line}\n{ended}");
}

#[test]
fn every_command_of_the_manual_works() {
    let lines: Vec<String> = pages().flat_map(|page| commands(&page)).collect();
    assert!(lines.len() > 40, "{lines:#?}");
    let recording = sample_recording();
    lines.iter().for_each(|line| run(line, &recording.path()));
}

#[test]
fn every_link_of_the_manual_leads_to_a_file() {
    for page in pages() {
        for link in fs::read_to_string(&page)
            .unwrap()
            .split("](")
            .skip(1)
            .filter(|link| !link.starts_with("http"))
        {
            let target = link.split([')', '#']).next().unwrap();
            assert!(page.parent().unwrap().join(target).exists(), "{target} in {}", page.display());
        }
    }
}
