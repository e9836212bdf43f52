//! What the names of frames mean in the libraries that are known without any flag.

use crate::model::{Frame, Language};

/// A function named `{prefix}{name}{suffix}...` is the op `{label}{name}`.
struct Rule {
    /// Part of the path of the frame's binary or, for Python, source file.
    place: &'static str,
    prefix: &'static str,
    suffix: &'static str,
    label: &'static str,
    name: fn(&str) -> Option<&str>,
}

const fn rule(
    place: &'static str,
    (prefix, suffix): (&'static str, &'static str),
    label: &'static str,
    name: fn(&str) -> Option<&str>,
) -> Rule {
    Rule { place, prefix, suffix, label, name }
}

const NUMPY: &str = "_multiarray_umath";

/// The first row whose place and prefix fit decides.
const NATIVE: &[Rule] = &[
    rule("", ("at::_ops::", "::call"), "aten::", without_overload),
    rule("", ("at::_ops::", "::redispatch"), "aten::", without_overload),
    rule("", ("torch::autograd::generated::", "::apply"), "", itself),
    rule("", ("torch::autograd::AccumulateGrad::apply", ""), "AccumulateGrad", nothing),
    rule(NUMPY, ("array_implement_", ""), "", no_op),
    rule(NUMPY, ("array_function_", ""), "", no_op),
    rule(NUMPY, ("array_dealloc", ""), "", no_op),
    rule(NUMPY, ("array_assign_subscript", ""), "numpy.ndarray.__setitem__", nothing),
    rule(NUMPY, ("array_subscript", ""), "numpy.ndarray.__getitem__", nothing),
    rule(NUMPY, ("array_matrixproduct", ""), "numpy.dot", nothing),
    rule(NUMPY, ("array_matrix_multiply", ""), "numpy.matmul", nothing),
    rule(NUMPY, ("array_new", ""), "numpy.ndarray", nothing),
    rule(NUMPY, ("array_", ""), "numpy.", itself),
    rule(NUMPY, ("iter_ass_subscript", ""), "numpy.flatiter.__setitem__", nothing),
    rule(NUMPY, ("iter_subscript", ""), "numpy.flatiter.__getitem__", nothing),
    rule(NUMPY, ("PyUFunc_GenericReduction", ""), "numpy.ufunc.reduce", nothing),
    rule(NUMPY, ("ufunc_generic_", ""), "numpy.ufunc", nothing),
    rule("/numpy/random/", ("__pyx_p", ""), "numpy.random", nothing),
    rule(NUMPY, ("PyArray_", ""), "numpy.PyArray_", itself),
];

const PYTHON: &[Rule] = &[
    rule("/numpy/linalg/", ("", ""), "numpy.linalg.", public),
    rule("/numpy/fft/", ("", ""), "numpy.fft.", public),
    rule("/numpy/", ("", ""), "numpy.", public),
];

/// Everything under this function belongs to PyTorch's backward pass.
const BACKWARD: &str = "torch::autograd::Engine::evaluate_function";

/// Functions that load code or start a runtime. What they keep is start-up, however it grows.
const START_UP: &[&str] = &[
    "_find_and_load",
    "PyImport_ImportModuleLevelObject",
    "Py_InitializeFromConfig",
    "pymain_init",
    "_dl_init",
    "_dl_open",
    "dl_open_worker",
    "JNI_CreateJavaVM",
];

/// Functions that run only as a process ends.
const SHUT_DOWN: &[&str] = &["Py_FinalizeEx", "Py_Finalize", "__run_exit_handlers", "_dl_fini"];

/// PyTorch joins an op and its overload with `_`. Most overloads are capitalised; these are not.
const OVERLOADS: &str = include_str!("aten_overloads.txt");

/// The op that a frame is, if any.
pub fn op(frame: &Frame) -> Option<String> {
    let function = frame.function.as_deref()?;
    let (rules, place) = rules_for(frame);
    let mut fitting = rules.iter().filter(|rule| place.contains(rule.place));
    let (rule, name) = fitting.find_map(|rule| {
        let rest = function.strip_prefix(rule.prefix)?;
        let end = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        let is_method = frame.language == Language::Python && end < rest.len();
        (rest[end..].starts_with(rule.suffix) && !is_method).then_some((rule, &rest[..end]))
    })?;
    Some(format!("{}{}", rule.label, (rule.name)(name)?))
}

/// Whether a Python frame is a known library's, so that the ops it calls are not the user's.
pub fn is_library(frame: &Frame) -> bool {
    let (rules, place) = rules_for(frame);
    rules.iter().any(|rule| place.contains(rule.place))
}

pub fn is_backward(frame: &Frame) -> bool {
    frame.function.as_deref().is_some_and(|name| name.starts_with(BACKWARD))
}

pub fn is_start_up(frame: &Frame) -> bool {
    frame.function.as_deref().is_some_and(|name| START_UP.contains(&name))
}

pub fn is_shut_down(frame: &Frame) -> bool {
    frame.function.as_deref().is_some_and(|name| SHUT_DOWN.contains(&name))
}

fn rules_for(frame: &Frame) -> (&'static [Rule], &str) {
    match frame.language {
        Language::Python => (PYTHON, frame.file.as_deref().unwrap_or_default()),
        Language::Native => (NATIVE, frame.module.as_deref().unwrap_or_default()),
        _ => (&[], ""),
    }
}

fn itself(name: &str) -> Option<&str> {
    Some(name)
}

fn nothing(_: &str) -> Option<&str> {
    Some("")
}

fn no_op(_: &str) -> Option<&str> {
    None
}

fn public(name: &str) -> Option<&str> {
    (!name.is_empty() && !name.starts_with('_')).then_some(name)
}

/// `add_Tensor` is `add`, `add__Tensor` is `add_`, and `sum_dim_IntList` is `sum`.
fn without_overload(name: &str) -> Option<&str> {
    let capitalised = |&(at, _): &(usize, &str)| {
        at > 0 && name[at + 1..].starts_with(|c: char| c.is_ascii_uppercase())
    };
    let mut op = &name[..name.match_indices('_').find(capitalised).map_or(name.len(), |m| m.0)];
    let rows = || OVERLOADS.lines().filter(|row| !row.starts_with('#')).flat_map(|r| r.split(' '));
    while !rows().any(|row| row.strip_prefix('=') == Some(op)) {
        let stems =
            rows().filter(|row| row.starts_with('_')).filter_map(|row| op.strip_suffix(row));
        match stems.filter(|stem| !stem.is_empty()).min_by_key(|stem| stem.len()) {
            Some(stem) => op = stem,
            None => break,
        }
    }
    Some(op)
}
