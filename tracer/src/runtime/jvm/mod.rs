//! HotSpot, read from outside through the tables that it exports for debuggers.

mod code;
mod instance;
mod methods;
mod prologue;
mod scopes;
mod stream;
mod tables;

pub use code::Site;
pub use instance::{Jvm, Unready};
pub use methods::Method;
pub use tables::{Exports, symbols};
