//! The JVMs that are traced, and the classes that they run.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;

use crate::cache::environment_dir;
use crate::places::profile_dir;
use crate::{Fixture, finish, fixture, repository};

pub const JDKS: [u32; 2] = [17, 25];

fn home(jdk: u32) -> PathBuf {
    let home = match jdk {
        17 => "/usr/lib/jvm/java-17-openjdk-amd64".into(),
        _ => environment_dir(&format!("jdk{jdk}")).join("lib/jvm"),
    };
    assert!(home.exists(), "no JDK {jdk}\nRun `cargo xtask setup`.");
    home
}

/// `java`, with the classes of the fixtures and the cases on its path. It leaves no files behind.
pub fn java(jdk: u32) -> Command {
    let include = home(17).join("include");
    let headers = [include.join("linux"), include].map(|folder| format!("-I{}", folder.display()));
    let library = Fixture::new("java/native.c").flags(&[&headers[0], &headers[1]]);
    let mut java = Command::new(home(jdk).join("bin/java"));
    java.arg("-cp").arg(classes());
    java.arg(format!("-Dnative={}", library.library("libnative.so").build().display()));
    java.args(["-XX:+ErrorFileToStderr", "-XX:+PerfDisableSharedMem"]);
    java
}

fn classes() -> PathBuf {
    let sources = [
        fixture("java/Frames.java"),
        fixture("time/Shares.java"),
        repository().join("tests/cases/DeflaterLeak.java"),
    ];
    let mut hasher = DefaultHasher::new();
    sources.iter().for_each(|source| fs::read(source).expect("it exists").hash(&mut hasher));
    let folder = profile_dir().join("fixtures").join(format!("{:016x}", hasher.finish()));
    fs::create_dir_all(&folder).expect("the target folder is writable");
    let lock = File::create(folder.join(".lock")).expect("the target folder is writable");
    lock.lock().expect("the target folder takes locks");
    let (partial, classes) = (folder.join("partial"), folder.join("classes"));
    if !classes.exists() {
        let mut javac = Command::new(home(17).join("bin/javac"));
        finish(javac.args(["-encoding", "UTF-8", "-d"]).arg(&partial).args(sources)).success();
        fs::rename(partial, &classes).expect("the compiler wrote its output");
    }
    classes
}
