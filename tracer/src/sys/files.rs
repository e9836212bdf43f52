//! Opening files as root where the job, or another user, chooses what a path leads to.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

use super::process::Proc;
use super::user::User;

/// A path that names the open file itself.
pub fn path_of(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

fn locate(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path)
}

/// Merely opening a device or a FIFO can act or block, so the type is checked first.
fn reopen_regular(located: File) -> io::Result<File> {
    if !located.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::open(path_of(&located))
}

pub fn open_regular(path: &Path) -> io::Result<File> {
    reopen_regular(locate(path)?)
}

/// A root folder. It stays usable after the process that it was taken from is gone.
#[derive(Debug)]
pub struct Root(OwnedFd);

impl Root {
    pub fn of(process: &Proc) -> io::Result<Self> {
        Ok(Self(locate(&process.path("root"))?.into()))
    }

    pub fn host() -> io::Result<Self> {
        Ok(Self(locate(Path::new("/"))?.into()))
    }

    /// Opens a regular file. No link on the way can lead out of this root.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        reopen_regular(openat2(&self.0, path, how)?.into())
    }
}

/// Maps a file for reading.
pub fn map(file: &File) -> io::Result<memmap2::Mmap> {
    super::truncation::read_as_zeros();
    // SAFETY: another process could change the file, but every reader checks what it parses.
    unsafe { memmap2::Mmap::map(file) }
}

/// A file in memory with these contents.
pub fn in_memory(name: &str, contents: &[u8]) -> io::Result<File> {
    let mut file =
        File::from(nix::sys::memfd::memfd_create(name, nix::sys::memfd::MFdFlags::MFD_CLOEXEC)?);
    io::Write::write_all(&mut file, contents)?;
    Ok(file)
}

/// What to do about a file that is already at an output's path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    /// Unless it is empty, as one from `mktemp` is.
    Keep,
    Replace,
}

#[derive(Debug, thiserror::Error)]
pub enum CreateError {
    #[error("{} already exists\nChoose another name with -o, or pass --force to replace it.", .0.display())]
    Exists(PathBuf),
    #[error("{} is a symbolic link, and trace never writes through one\nName the file itself.", .0.display())]
    Link(PathBuf),
    #[error("cannot write {}: {}\nName a file in a folder that exists and that you may write to.", .0.display(), .1)]
    Io(PathBuf, io::Error),
}

/// Creates or empties a report's file. Root follows no link but those to its own descriptors.
pub fn create_output(path: &Path) -> Result<File, CreateError> {
    let own = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    let follows = !nix::unistd::geteuid().is_root() || own.iter().any(|own| path.starts_with(own));
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).custom_flags(if follows {
        0
    } else {
        libc::O_NOFOLLOW
    });
    options.open(path).map_err(|error| match path.is_symlink() && !follows {
        true => CreateError::Link(path.to_owned()),
        false => CreateError::Io(path.to_owned(), error),
    })
}

/// Creates a file that only the invoking user can read. An old one is unlinked, never written to.
pub fn create_private(path: &Path, existing: Existing) -> Result<File, CreateError> {
    let failed = |error| CreateError::Io(path.to_owned(), error);
    let mut options = OpenOptions::new();
    options.write(true).custom_flags(libc::O_NOFOLLOW).mode(0o600);
    if let Ok(found) = fs::symlink_metadata(path) {
        if found.is_symlink() {
            return Err(CreateError::Link(path.to_owned()));
        } else if found.file_type().is_char_device() {
            return options.open(path).map_err(failed);
        } else if !found.is_file() {
            return Err(failed(io::Error::other("it is not a regular file")));
        } else if found.len() > 0 && existing == Existing::Keep {
            return Err(CreateError::Exists(path.to_owned()));
        }
        fs::remove_file(path).map_err(failed)?;
    }
    let file = options.create_new(true).open(path).map_err(failed)?;
    if let Some(user) = User::invoking() {
        // A file system without owners refuses, and the recording is still wanted.
        let _ = fchown(&file, Some(user.uid), Some(user.gid));
    }
    Ok(file)
}
