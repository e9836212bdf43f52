//! Recognising CPython in a binary, from exported symbols alone, so that stripped builds work.

use std::ops::Range;
use std::sync::Arc;

use tracer_common::python::Layout;

use super::layouts::{self, Version};
use crate::binary::{Binary, Symbol, Symbols};
use crate::model::Memory;

/// The symbols that [`Build::detect`] looks at.
pub const SYMBOLS: [&str; 7] = [
    "_PyRuntime",
    "_PyEval_EvalFrameDefault",
    "PyCode_Type",
    "Py_Version",
    "Py_NewRef",
    "PyFrame_GetCode",
    "_Py_ForgetReference",
];

/// In a type object: the function that destroys an instance.
const TP_DEALLOC: u64 = 48;

#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{0} is not supported, so its stacks are native only. trace reads the default builds of CPython 3.9 to 3.14."
)]
pub struct Unsupported(String);

/// What a binary says of the CPython in it. Addresses are the ELF file's.
#[derive(Debug)]
pub struct Build {
    pub(super) version: Version,
    runtime: u64,
    code_type: u64,
    /// The code of the evaluation loop.
    evaluation: Vec<Range<u64>>,
}

/// A binary's initialised data, before relocation.
impl Memory for Binary {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        into.copy_from_slice(self.bytes_at(address)?.get(..into.len())?);
        Some(())
    }
}

impl Build {
    /// `None` if the binary holds no CPython.
    pub fn detect(binary: &Binary, symbols: &Symbols) -> Option<Result<Self, Unsupported>> {
        let code_type = symbols.get("PyCode_Type")?.address;
        let old = || Unsupported("This Python, older than 3.9,".into());
        let Some(&evaluate) = symbols.get("_PyEval_EvalFrameDefault") else {
            // A program that merely links to libpython can have a copy of the type.
            return None;
        };
        // `Py_Version` came with 3.11; the other two with 3.10 and 3.9.
        let minor = match symbols.get("Py_Version") {
            Some(symbol) => (binary.u32(symbol.address)? >> 16) as u8,
            None if symbols.contains_key("Py_NewRef") => 10,
            None if symbols.contains_key("PyFrame_GetCode") => 9,
            None => return Some(Err(old())),
        };
        let runtime = symbols.get("_PyRuntime")?.address;
        // Tracing references adds a header to every object. Without, 3.14 still has an empty stub.
        let plain = symbols.get("_Py_ForgetReference").is_none_or(|symbol| symbol.size <= 16);
        let version = layouts::version(minor, binary, runtime).filter(|_| plain);
        let build = version.map(|version| Self {
            version,
            runtime,
            code_type,
            evaluation: binary.parts(evaluate),
        });
        Some(build.ok_or_else(|| Unsupported(format!("This build of CPython 3.{minor}"))))
    }

    pub fn name(&self) -> String {
        format!("CPython 3.{}", self.version.minor)
    }

    /// The function that destroys code objects. It has no exported name, but their type points
    /// to it.
    pub fn code_destructor(&self, binary: &Binary) -> Option<Symbol> {
        let address = binary.relocated(self.code_type.wrapping_add(TP_DEALLOC))?;
        let function = binary.function_at(address).filter(|function| function.start == address)?;
        Some(Symbol { address, size: function.end - address })
    }
}

/// A CPython that is loaded in a process.
#[derive(Clone, Debug)]
pub struct Interpreter {
    pub build: Arc<Build>,
    pub bias: u64,
}

impl Interpreter {
    pub(super) fn runtime(&self) -> u64 {
        self.bias.wrapping_add(self.build.runtime)
    }

    pub fn layout(&self) -> Layout {
        let layout = self.build.version.layout;
        Layout { interpreters: self.runtime().wrapping_add(layout.interpreters), ..layout }
    }

    /// Whether the code at `address` is the evaluation loop.
    pub fn evaluates(&self, address: u64) -> bool {
        let address = address.wrapping_sub(self.bias);
        self.build.evaluation.iter().any(|part| part.contains(&address))
    }
}
