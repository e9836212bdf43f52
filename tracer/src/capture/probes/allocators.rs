//! The allocators that are found without flags. A new one is a row.

use std::borrow::Cow;

use tracer_common::probe::Role;

use crate::capture::catalog::Sizes;
use crate::model::KindClass;

/// What a function does, and with which of its arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub role: Role,
    /// The positions of the pointer, size, count and out arguments.
    pub arguments: [Option<u8>; 4],
    pub sizes: Sizes,
    /// An exception may pass through it, so it must not get a return probe.
    pub throws: bool,
    /// It takes an alignment. Such calls are few, and tensors and other large arrays come from them.
    pub aligned: bool,
}

impl Shape {
    pub const fn new(role: Role, arguments: [Option<u8>; 4]) -> Self {
        Self { role, arguments, sizes: Sizes::AsAsked, throws: false, aligned: false }
    }

    /// Whether it gets a return probe.
    pub const fn hooks_return(self) -> bool {
        self.role.returns() && !self.throws
    }

    /// Returns a block whose size is the argument at `size`.
    const fn sized(size: u8) -> Self {
        Self::new(Role::Allocate, [None, Some(size), None, None])
    }

    const fn with(self, sizes: Sizes) -> Self {
        Self { sizes, ..self }
    }
}

const MALLOC: Shape = Shape::sized(0);
const ALIGNED: Shape = Shape { aligned: true, ..Shape::sized(1) };
const CALLOC: Shape = Shape::new(Role::Allocate, [None, Some(1), Some(0), None]);
const REALLOC: Shape = Shape::new(Role::Allocate, [Some(0), Some(1), None, None]);
const REALLOC_ARRAY: Shape = Shape::new(Role::Allocate, [Some(0), Some(2), Some(1), None]);
const POSIX_MEMALIGN: Shape = Shape { arguments: [None, Some(2), None, Some(0)], ..ALIGNED };
const FREE: Shape = Shape::new(Role::Release, [Some(0), None, None, None]);
const NEW: Shape = Shape { throws: true, ..MALLOC };
/// `f(void **out, size_t size, ...)`, returning zero for success.
const INTO: Shape = Shape::new(Role::Allocate, [None, Some(1), None, Some(0)]);

/// A function: the name that reports give it, its symbols (a trailing `*` matches any rest), and
/// its shape. Without symbols, they are the name under each of the allocator's prefixes.
pub type Row = (&'static str, &'static [&'static str], Shape);

const STANDARD: &[Row] = &[
    ("free", &[], FREE),
    ("free_sized", &[], FREE),
    ("free_aligned_sized", &[], FREE),
    ("realloc", &[], REALLOC),
    ("reallocarray", &[], REALLOC_ARRAY),
    ("malloc", &[], MALLOC),
    ("calloc", &[], CALLOC),
    ("posix_memalign", &[], POSIX_MEMALIGN),
    ("aligned_alloc", &[], ALIGNED),
    ("memalign", &[], ALIGNED),
    ("valloc", &[], MALLOC),
    ("pvalloc", &[], MALLOC),
];

/// Only for allocators with their own. The C++ library's go through `malloc` and `free`.
const OPERATORS: &[Row] = &[
    ("operator delete", &["_ZdlPv*", "_ZdaPv*"], FREE),
    (
        "operator new",
        &["_Znwm", "_Znam", "_ZnwmRKSt9*", "_ZnamRKSt9*", "_ZnwmSt11*", "_ZnamSt11*"],
        NEW,
    ),
];

const JEMALLOC: &[Row] = &[
    ("dallocx", &[], FREE),
    ("sdallocx", &[], FREE),
    ("rallocx", &[], REALLOC),
    ("mallocx", &[], MALLOC),
];

const TCMALLOC: &[Row] = &[("tc_malloc_skip_new_handler", &["tc_malloc_skip_new_handler"], MALLOC)];

const MIMALLOC: &[Row] = &[
    ("mi_free", &["mi_free_size", "mi_free_size_aligned", "mi_free_aligned"], FREE),
    ("mi_realloc", &["mi_realloc_aligned", "mi_rezalloc", "mi_rezalloc_aligned"], REALLOC),
    (
        "mi_malloc",
        &[
            "mi_zalloc",
            "mi_malloc_small",
            "mi_zalloc_small",
            "mi_malloc_aligned",
            "mi_zalloc_aligned",
        ],
        MALLOC,
    ),
    ("mi_calloc", &["mi_mallocn", "mi_calloc_aligned"], CALLOC),
    ("mi_new", &["mi_new", "mi_new_aligned", "mi_new_nothrow", "mi_new_aligned_nothrow"], NEW),
];

const MAPPINGS: &[Row] = &[
    ("munmap", &[], Shape::new(Role::Release, [Some(0), Some(1), None, None]).with(Sizes::Pages)),
    ("mremap", &[], Shape::new(Role::Remap, [Some(0), Some(2), Some(1), None]).with(Sizes::Pages)),
    (
        "mmap",
        &["mmap", "mmap64"],
        Shape::new(Role::Map, [None, Some(1), Some(2), Some(3)]).with(Sizes::Pages),
    ),
    ("brk", &[], Shape::new(Role::Break, [None; 4])),
];

/// Above this pymalloc calls `malloc`.
const SMALL: Sizes = Sizes::UpTo(512);

/// pymalloc's own functions, which take a context first. `pymalloc::find` supplies their symbols.
const PYMALLOC: &[Row] = &[
    ("PyObject_Free", &["_PyObject_Free"], Shape::new(Role::Release, [Some(1), None, None, None])),
    (
        "PyObject_Realloc",
        &["_PyObject_Realloc"],
        Shape::new(Role::Allocate, [Some(1), Some(2), None, None]).with(SMALL),
    ),
    ("PyObject_Malloc", &["_PyObject_Malloc"], Shape::sized(1).with(SMALL)),
    (
        "PyObject_Calloc",
        &["_PyObject_Calloc"],
        Shape::new(Role::Allocate, [None, Some(2), Some(1), None]).with(SMALL),
    ),
];

const CUDA_DEVICE: &[Row] = &[
    ("cudaFree", &["cudaFree", "cudaFreeAsync", "cudaFreeAsync_ptsz"], FREE),
    ("cuMemFree", &["cuMemFree_v2", "cuMemFreeAsync", "cuMemFreeAsync_ptsz"], FREE),
    ("cudaMalloc", &[], INTO),
    (
        "cudaMallocAsync",
        &[
            "cudaMallocAsync",
            "cudaMallocAsync_ptsz",
            "cudaMallocFromPoolAsync",
            "cudaMallocFromPoolAsync_ptsz",
        ],
        INTO,
    ),
    ("cuMemAlloc", &["cuMemAlloc_v2"], INTO),
    (
        "cuMemAllocAsync",
        &[
            "cuMemAllocAsync",
            "cuMemAllocAsync_ptsz",
            "cuMemAllocFromPoolAsync",
            "cuMemAllocFromPoolAsync_ptsz",
        ],
        INTO,
    ),
    // Physical memory by handle, as PyTorch's expandable segments use.
    ("cuMemRelease", &[], FREE),
    ("cuMemCreate", &[], INTO),
];

const CUDA_MANAGED: &[Row] = &[("cudaMallocManaged", &[], INTO), ("cuMemAllocManaged", &[], INTO)];

const CUDA_PINNED: &[Row] = &[
    ("cudaFreeHost", &["cudaFreeHost", "cuMemFreeHost"], FREE),
    ("cudaMallocHost", &["cudaMallocHost", "cudaHostAlloc"], INTO),
    ("cuMemAllocHost", &["cuMemAllocHost_v2", "cuMemHostAlloc"], INTO),
];

pub struct Allocator {
    pub kind: &'static str,
    pub class: KindClass,
    /// Allocators of one family free each other's blocks.
    pub family: &'static str,
    /// A binary has the allocator if it defines one of these.
    pub signs: &'static [&'static str],
    pub prefixes: &'static [&'static str],
    pub tables: &'static [&'static [Row]],
    /// Too costly to probe unless it is asked for.
    pub on_request: bool,
}

pub const HEAP_FAMILY: &str = "heap";

const HEAP: Allocator = Allocator {
    kind: "malloc",
    class: KindClass::Heap,
    family: HEAP_FAMILY,
    signs: &["malloc"],
    prefixes: &[""],
    tables: &[STANDARD],
    on_request: false,
};

const CUDA: Allocator = Allocator {
    kind: "cuda",
    class: KindClass::Device,
    family: "cuda",
    signs: &["cudaMalloc", "cuMemAlloc_v2"],
    tables: &[CUDA_DEVICE],
    ..HEAP
};

/// A function belongs to the first row that matches it. So the plain `malloc` of a binary is
/// jemalloc's if its `mallocx` is plain too, and not if that has a prefix.
pub const ALLOCATORS: &[Allocator] = &[
    Allocator {
        kind: "jemalloc",
        signs: &["mallocx"],
        tables: &[STANDARD, JEMALLOC, OPERATORS],
        ..HEAP
    },
    Allocator {
        kind: "jemalloc",
        signs: &["je_mallocx", "_rjem_mallocx", "_rjem_malloc", "je_arrow_mallocx"],
        prefixes: &["je_", "_rjem_", "je_arrow_"],
        tables: &[STANDARD, JEMALLOC],
        ..HEAP
    },
    Allocator {
        kind: "tcmalloc",
        signs: &["tc_malloc", "TCMallocInternalMalloc"],
        prefixes: &["", "tc_"],
        tables: &[STANDARD, TCMALLOC, OPERATORS],
        ..HEAP
    },
    Allocator {
        kind: "mimalloc",
        signs: &["mi_free"],
        prefixes: &["", "mi_"],
        tables: &[STANDARD, MIMALLOC, OPERATORS],
        ..HEAP
    },
    Allocator { kind: "musl", signs: &["__dls3", "__malloc_context"], ..HEAP },
    HEAP,
    Allocator {
        kind: "mmap",
        class: KindClass::Mapping,
        signs: &["__libc_start_main"],
        tables: &[MAPPINGS],
        ..HEAP
    },
    Allocator {
        kind: "pymalloc",
        class: KindClass::Carved,
        family: "pymalloc",
        signs: &["_PyObject_Malloc"],
        tables: &[PYMALLOC],
        on_request: true,
        ..HEAP
    },
    CUDA,
    Allocator { kind: "cuda-managed", tables: &[CUDA_MANAGED], ..CUDA },
    Allocator { kind: "cuda-pinned", class: KindClass::Carved, tables: &[CUDA_PINNED], ..CUDA },
];

/// Text that an allocator leaves in a binary, however stripped.
pub const FINGERPRINTS: &[(&str, &[u8])] = &[
    ("jemalloc", b"<jemalloc>: "),
    ("tcmalloc", b"TCMALLOC_RELEASE_RATE"),
    ("mimalloc", b"mimalloc: warning: "),
];

impl Allocator {
    /// Each function's name, one of its symbols, and its shape.
    pub fn functions(&self) -> Vec<(&'static str, Cow<'static, str>, Shape)> {
        let mut functions = Vec::new();
        for &(name, symbols, shape) in self.tables.iter().copied().flatten() {
            let prefixed = self
                .prefixes
                .iter()
                .filter(|_| symbols.is_empty())
                .map(|prefix| format!("{prefix}{name}").into());
            functions.extend(
                symbols
                    .iter()
                    .map(|&symbol| symbol.into())
                    .chain(prefixed)
                    .map(|symbol| (name, symbol, shape)),
            );
        }
        functions
    }
}
