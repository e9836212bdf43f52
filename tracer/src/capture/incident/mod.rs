//! Snapshots of a process: at its death, at a hang, and on request.

mod address;
mod death;
mod dump;
mod hang;
pub mod secrets;
mod signals;
mod status;
pub mod waits;

pub use death::Dying;
pub use dump::Stilled;
pub use hang::HangWatch;

/// The text before the first NUL of a buffer that the kernel filled.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
