//! Programs and libraries built from `tests/fixtures`, once for each content and set of flags.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::places::profile_dir;
use crate::{finish, repository};

/// The path of a file under `tests/fixtures`. An absolute path stays as it is.
pub fn fixture(name: impl AsRef<Path>) -> PathBuf {
    repository().join("tests/fixtures").join(name)
}

/// The job that runs one function of a fixture whose `main` comes from `scenarios.h`.
pub fn scenario(source: &str, name: &str) -> Command {
    let mut job = Fixture::new(source).command();
    job.arg(name);
    job
}

/// `file:line` of the line of a fixture that has the comment `line: TAG`.
#[track_caller]
pub fn tagged_line(source: &str, tag: &str) -> String {
    let text = fs::read_to_string(fixture(source)).expect("the fixture exists");
    let index = text.lines().position(|line| line.contains(&format!("line: {tag}")));
    let file = source.rsplit('/').next().unwrap_or(source);
    format!("{file}:{}", index.expect("the fixture has that tag") + 1)
}

/// A C, C++ or Rust source file, built as distributions build: optimised, with no frame pointers
/// and no debug information.
#[derive(Hash)]
pub struct Fixture {
    source: PathBuf,
    output: String,
    flags: Vec<String>,
    musl: bool,
}

impl Fixture {
    pub fn new(name: impl AsRef<Path>) -> Self {
        let source = fixture(name);
        let output = source.file_stem().expect("a file").to_string_lossy().into_owned();
        Self { source, output, flags: Vec::new(), musl: false }
    }

    /// Adds compiler flags. They follow the source, so libraries can be among them.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|flag| flag.to_string()));
        self
    }

    /// Builds a C or C++ shared library with this file name instead of a program.
    pub fn library(self, file_name: &str) -> Self {
        Self { output: file_name.to_owned(), ..self }.flags(&["-shared", "-fPIC"])
    }

    /// Builds a C program against musl instead of glibc.
    pub fn musl(self) -> Self {
        Self { musl: true, ..self }
    }

    pub fn command(&self) -> Command {
        Command::new(self.build())
    }

    /// The built file, which other tests share: copy it before changing it.
    pub fn build(&self) -> PathBuf {
        let folder = profile_dir().join("fixtures").join(format!("{:016x}", self.fingerprint()));
        let output = folder.join(&self.output);
        if output.exists() {
            return output;
        }
        fs::create_dir_all(&folder).expect("the target folder is writable");
        let lock = File::create(folder.join(".lock")).expect("the target folder is writable");
        lock.lock().expect("the target folder takes locks");
        if !output.exists() {
            let partial = folder.join("partial");
            finish(self.compiler().arg("-o").arg(&partial).args(&self.flags)).success();
            fs::rename(partial, &output).expect("the compiler wrote its output");
        }
        output
    }

    fn compiler(&self) -> Command {
        let (program, standard) = match self.source.extension().and_then(|end| end.to_str()) {
            Some("c") if self.musl => ("musl-gcc", "-std=gnu17"),
            Some("c") => ("gcc", "-std=gnu17"),
            Some("cpp") => ("g++", "-std=gnu++17"),
            Some("rs") => {
                let mut rustc = Command::new("rustc");
                rustc.args(["-O", "--edition=2024"]).arg(&self.source);
                return rustc;
            }
            _ => panic!("no compiler for {}", self.source.display()),
        };
        let mut compiler = Command::new(program);
        compiler.args([standard, "-O2", "-fomit-frame-pointer", "-pthread", "-Wall"]);
        for folder in include_folders() {
            compiler.arg("-I").arg(folder);
        }
        compiler.arg(&self.source);
        compiler
    }

    /// Covers the flags, the source, and the headers beside it and in the include folders.
    fn fingerprint(&self) -> u64 {
        let beside = self.source.parent().expect("a folder").to_owned();
        let folders = include_folders().into_iter().chain([beside]);
        let entries =
            folders.flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten());
        let mut files: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        files.retain(|file| file.extension().is_some_and(|end| end == "h"));
        files.sort();
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        for file in files.iter().chain([&self.source]) {
            let contents = fs::read(file);
            contents
                .unwrap_or_else(|error| panic!("{}: {error}", file.display()))
                .hash(&mut hasher);
        }
        hasher.finish()
    }
}

fn include_folders() -> [PathBuf; 2] {
    [fixture("include"), repository().join("markers")]
}
