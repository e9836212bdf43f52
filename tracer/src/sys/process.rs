//! A process as procfs shows it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::files::{Root, open_regular};
use super::host::{field, number};

#[derive(Clone, Copy, Debug)]
pub struct Proc {
    pub pid: u32,
    /// A thread that is alive. Once the main thread has exited, most of `/proc/PID` is empty.
    pub thread: u32,
}

/// A line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub permissions: [u8; 4],
    pub offset: u64,
    /// Zero where no file is mapped.
    pub inode: u64,
    /// Without the ` (deleted)` of a file that is gone.
    pub path: PathBuf,
}

impl Mapping {
    pub fn is_executable(&self) -> bool {
        self.permissions[2] == b'x'
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut words = line.splitn(6, |&byte| byte == b' ');
        let mut word = || str::from_utf8(words.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = word()?.split_once('-')?;
        let permissions = word()?.as_bytes().try_into().ok()?;
        let offset = hex(word()?)?;
        let _device = word()?;
        let inode = word()?.parse().ok()?;
        let path = words.next().unwrap_or_default().trim_ascii_start();
        let path = OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into();
        Some(Self { range: hex(start)?..hex(end)?, permissions, offset, inode, path })
    }
}

/// Reads a file whose text may hold names that are not UTF-8.
pub fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn numbered_entries(folder: impl AsRef<Path>) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut numbers: Vec<u32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

impl Proc {
    /// The process with this PID, or with a thread of this id, if any of its threads still runs.
    pub fn find(id: u32) -> Option<Self> {
        let pid = number(&read_text(format!("/proc/{id}/status")).ok()?, "Tgid")? as u32;
        let leader = Self { pid, thread: pid };
        if leader.is_alive() {
            return Some(leader);
        }
        leader.threads().into_iter().map(|thread| Self { pid, thread }).find(Self::is_alive)
    }

    /// Whether `thread` has user memory: it is no zombie and no kernel thread.
    pub fn is_alive(&self) -> bool {
        self.status().is_ok_and(|status| field(&status, "VmSize").is_some())
    }

    /// Whether the process is still on its way out: neither a zombie nor gone.
    pub fn is_exiting(&self) -> bool {
        self.threads().len() > 1
            || self.stat().is_some_and(|stat| stat.first().is_some_and(|state| state != "Z"))
    }

    /// Whether it has been forked and has not called `exec` since.
    pub fn is_fork(&self) -> bool {
        const PF_FORKNOEXEC: u64 = 0x40;
        self.stat()
            .and_then(|stat| stat.get(6)?.parse::<u64>().ok())
            .is_some_and(|flags| flags & PF_FORKNOEXEC != 0)
    }

    /// Whether the kernel started it through a dynamic loader.
    pub fn has_loader(&self) -> bool {
        self.auxiliary(libc::AT_BASE).is_some_and(|base| base != 0)
    }

    /// An entry of the vector that the kernel passed to the program.
    pub fn auxiliary(&self, key: u64) -> Option<u64> {
        let vector = fs::read(self.path("auxv")).ok()?;
        let entries: &[[[u8; 8]; 2]] = vector.as_chunks().0.as_chunks().0;
        let [_, value] = entries.iter().find(|[found, _]| *found == key.to_le_bytes())?;
        Some(u64::from_le_bytes(*value))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }

    pub fn thread_file(&self, tid: u32, name: &str) -> io::Result<String> {
        read_text(format!("/proc/{}/task/{tid}/{name}", self.pid))
    }

    pub fn status(&self) -> io::Result<String> {
        read_text(self.path("status"))
    }

    pub fn thread_name(&self, tid: u32) -> Option<String> {
        let name = self.thread_file(tid, "comm").ok()?;
        Some(name.strip_suffix('\n').unwrap_or(&name).to_owned())
    }

    /// A thread's id as the process itself sees it, in its own PID namespace.
    pub fn inner_tid(&self, tid: u32) -> Option<u32> {
        let status = self.thread_file(tid, "status").ok()?;
        status
            .lines()
            .find(|line| line.starts_with("NSpid:"))?
            .split_whitespace()
            .last()?
            .parse()
            .ok()
    }

    pub fn name(&self) -> String {
        self.thread_name(self.pid).unwrap_or_default()
    }

    pub fn threads(&self) -> Vec<u32> {
        numbered_entries(format!("/proc/{}/task", self.pid))
    }

    pub fn descriptors(&self) -> Vec<u32> {
        numbered_entries(self.path("fd"))
    }

    /// The fields of `stat` that follow the name: the state is the first.
    pub fn stat(&self) -> Option<Vec<String>> {
        let stat = read_text(format!("/proc/{}/stat", self.pid)).ok()?;
        Some(stat.rsplit_once(')')?.1.split_whitespace().map(str::to_owned).collect())
    }

    /// Every process's PID with its parent's.
    pub fn parents() -> Vec<(u32, u32)> {
        let parent = |pid| Self { pid, thread: pid }.stat()?.get(1)?.parse().ok();
        numbered_entries("/proc").into_iter().filter_map(|pid| Some((pid, parent(pid)?))).collect()
    }

    fn strings(&self, name: &str) -> Vec<String> {
        let text = read_text(self.path(name)).unwrap_or_default();
        text.split_terminator('\0').map(str::to_owned).collect()
    }

    pub fn arguments(&self) -> Vec<String> {
        self.strings("cmdline")
    }

    /// As it was when the program started.
    pub fn environment(&self) -> Vec<(String, String)> {
        let split =
            |entry: &String| entry.split_once('=').map(|(key, value)| (key.into(), value.into()));
        self.strings("environ").iter().filter_map(split).collect()
    }

    pub fn mappings(&self) -> io::Result<Vec<Mapping>> {
        let text = fs::read(self.path("maps"))?;
        Ok(text.split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect())
    }

    /// The very file that is mapped, even if its path now names another, or nothing.
    pub fn open_mapped(&self, mapping: &Mapping) -> io::Result<File> {
        let Range { start, end } = mapping.range;
        open_regular(&self.path(&format!("map_files/{start:x}-{end:x}"))).or_else(|error| {
            let file = Root::of(self)?.open(&mapping.path)?;
            if file.metadata()?.ino() == mapping.inode { Ok(file) } else { Err(error) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_file_with_spaces_keeps_its_path() {
        let line = b"7f00-7f80 r-xp 00026000 fe:00 131   /opt/my app/libc.so.6 (deleted)";
        let mapping = Mapping::parse(line).unwrap();
        assert_eq!((mapping.range, mapping.offset, mapping.inode), (0x7f00..0x7f80, 0x26000, 131));
        assert_eq!(mapping.path, Path::new("/opt/my app/libc.so.6"));
    }
}
