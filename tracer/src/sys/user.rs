//! The user who ran `sudo`.

use std::env;
use std::ffi::CString;
use std::path::PathBuf;

use nix::unistd::{self, Gid, Uid};

pub struct User {
    pub uid: u32,
    pub gid: u32,
}

/// What the user database says of a user.
pub struct Account {
    pub name: String,
    pub home: PathBuf,
    pub groups: Vec<Gid>,
}

impl User {
    /// `None` unless this process is root on another user's behalf.
    pub fn invoking() -> Option<Self> {
        let id = |name| env::var(name).ok()?.parse().ok();
        let user = Self { uid: id("SUDO_UID")?, gid: id("SUDO_GID")? };
        (Uid::effective().is_root() && user.uid != 0).then_some(user)
    }

    pub fn account(&self) -> Option<Account> {
        let entry = unistd::User::from_uid(self.uid.into()).ok()??;
        let groups =
            unistd::getgrouplist(&CString::new(entry.name.as_str()).ok()?, self.gid.into());
        Some(Account { name: entry.name, home: entry.dir, groups: groups.ok()? })
    }
}
