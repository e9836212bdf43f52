/* trace_op._native: the markers of trace_op.h as a context manager. */
#include <Python.h>

#include "trace_op.h"

typedef struct {
    PyObject_HEAD
    PyObject *encoded; /* bytes, which own `name` */
    char *name;
    Py_ssize_t length;
} Op;

/* Under this key each thread's state has a list of its open ops, outermost first. The list keeps
 * their names alive, and lets an op be left out of turn. */
static PyObject *open_ops_key;

/* A borrowed reference, or null with an exception set. */
static PyObject *open_ops(void) {
    PyObject *state = PyThreadState_GetDict();
    if (!state) return PyErr_NoMemory();
    PyObject *ops = PyDict_GetItemWithError(state, open_ops_key);
    if (ops || PyErr_Occurred()) return ops;
    ops = PyList_New(0);
    if (!ops) return NULL;
    int failed = PyDict_SetItem(state, open_ops_key, ops);
    Py_DECREF(ops);
    return failed ? NULL : ops;
}

static PyObject *encode(PyObject *text) {
    if (!PyUnicode_Check(text)) {
        return PyErr_Format(PyExc_TypeError, "a name must be a str, as in @op(\"name\"), not %R", text);
    }
    return PyUnicode_AsEncodedString(text, NULL, "backslashreplace");
}

static PyObject *op_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"name", NULL};
    PyObject *text, *encoded;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O:op", names, &text)) return NULL;
    if (!(encoded = encode(text))) return NULL;
    Op *op = (Op *)PyType_GenericAlloc(type, 0);
    if (!op) {
        Py_DECREF(encoded);
        return NULL;
    }
    op->encoded = encoded;
    PyBytes_AsStringAndSize(encoded, &op->name, &op->length);
    return (PyObject *)op;
}

static void op_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    Py_XDECREF(((Op *)self)->encoded);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static void enter(PyObject *op) { trace_op_enter_n(((Op *)op)->name, (size_t)((Op *)op)->length); }

static PyObject *op_enter(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    PyObject *ops = open_ops();
    if (!ops || PyList_Append(ops, self) < 0) return NULL;
    enter(self);
    Py_INCREF(self);
    return self;
}

/* A `with` that spans a yield or an await may end while later ops are open: those are left and
 * entered again. One that ends on another thread than it began on has nothing to leave here. */
static PyObject *op_exit(PyObject *self, PyObject *Py_UNUSED(exception)) {
    PyObject *ops = open_ops();
    if (!ops) return NULL;
    Py_ssize_t count = PyList_Size(ops), place = count - 1;
    while (place >= 0 && PyList_GetItem(ops, place) != self) place--;
    if (place >= 0) {
        for (Py_ssize_t i = place; i < count; i++) trace_op_leave();
        for (Py_ssize_t i = place + 1; i < count; i++) enter(PyList_GetItem(ops, i));
        if (PyList_SetSlice(ops, place, place + 1, NULL) < 0) return NULL;
    }
    /* Not Py_RETURN_NONE: some later headers omit the increment that earlier Pythons need. */
    Py_IncRef(Py_None);
    return Py_None;
}

static PyObject *snapshot(PyObject *Py_UNUSED(module), PyObject *label) {
    PyObject *encoded = encode(label);
    if (!encoded) return NULL;
    trace_op_snapshot_n(PyBytes_AsString(encoded), (size_t)PyBytes_Size(encoded));
    Py_DECREF(encoded);
    Py_IncRef(Py_None);
    return Py_None;
}

/* Whether a tracer's breakpoint has replaced the probe's nop. */
static PyObject *is_probed(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
#ifdef TRACE_OP_RECORD_
    return PyBool_FromLong(*(const volatile unsigned char *)(uintptr_t)trace_op_probe_v1_ != 0x90);
#else
    return PyBool_FromLong(0);
#endif
}

static PyObject *op_name(PyObject *self, void *Py_UNUSED(closure)) {
    return PyUnicode_FromStringAndSize(((Op *)self)->name, ((Op *)self)->length);
}

static PyGetSetDef op_properties[] = {
    {"name", op_name, NULL, NULL, NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

static PyMethodDef op_methods[] = {
    {"__enter__", op_enter, METH_NOARGS, NULL},
    {"__exit__", op_exit, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot op_slots[] = {
    {Py_tp_new, op_new},
    {Py_tp_dealloc, op_dealloc},
    {Py_tp_methods, op_methods},
    {Py_tp_getset, op_properties},
    {0, NULL},
};

static PyType_Spec op_spec = {
    "trace_op._native.Op", sizeof(Op), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, op_slots,
};

static PyMethodDef functions[] = {
    {"is_probed", is_probed, METH_NOARGS, NULL},
    {"snapshot", snapshot, METH_O, "Keep this moment in the recording, under a label."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "trace_op._native", .m_size = -1, .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void) {
    if (!(open_ops_key = PyUnicode_InternFromString("trace_op.open_ops"))) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (!module) return NULL;
    PyObject *type = PyType_FromSpec(&op_spec);
    if (!type || PyModule_AddObject(module, "Op", type) < 0) {
        Py_XDECREF(type);
        Py_DECREF(module);
        return NULL;
    }
    return module;
}
