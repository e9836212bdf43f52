//! Which of CPython's own functions reports hide.
//!
//! Those that only pass a call or an allocation along say nothing that the Python frames do not.
//! The rest, such as `list_resize` or `unicode_lower`, say what the memory is for, and stay.

use crate::model::Frame;

/// Matched against the name without its leading underscores.
const PREFIXES: &[&str] = &[
    "PyEval_",
    "PyRun_",
    "Py_RunMain",
    "Py_BytesMain",
    "Py_Main",
    "pymain_",
    "pyrun_",
    "run_",
    "PyMem_",
    "PyObject_Malloc",
    "PyObject_Calloc",
    "PyObject_Realloc",
    "PyObject_Free",
    "pymalloc_",
    "PyObject_Call",
    "PyObject_MakeTpCall",
    "PyObject_FastCall",
    "PyCFunction_",
    "PyFunction_",
    "Py_Call",
    "Py_Builtin",
    "cfunction_",
    "method_",
    "function_code_",
    "call_",
    "do_call",
    "object_vacall",
    "slot_",
    "wrap",
    "type_call",
    "partial_",
    "bounded_lru_cache_",
    "infinite_lru_cache_",
    "builtin_exec",
    "builtin_eval",
    "builtin_next",
    "builtin___build_class__",
    "builtin___import__",
    "gen_",
    "PyGen_",
    "PyIter_Next",
    "PyIter_Send",
    "context_run",
    "task_step",
    "task_wakeup",
    "TaskStepMethWrapper_",
    "PyImport_",
    "import_",
    "imp_",
    "exec_builtin_or_dynamic",
    "thread_run",
    "t_bootstrap",
    "pythread_wrapper",
    "TAIL_CALL_",
    "PyObject_GetAttr",
    "PyObject_SetAttr",
    "PyObject_GenericGetAttr",
    "PyObject_GetItem",
    "PyObject_SetItem",
    "property_descr_",
    "binary_op",
    "binary_iop",
    "ternary_op",
    "PyNumber_",
];

/// `frame` is native, and in the binary that holds CPython.
pub fn is_plumbing(frame: &Frame) -> bool {
    let Some(name) = &frame.function else { return true };
    let name = name.trim_start_matches('_');
    name.contains("ectorcall")
        || name.contains("ectorCall")
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
