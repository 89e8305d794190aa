/* cordon._native: a bridge as a Python object. _native.pyi describes it. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "bridge/bridge.h"
#include "bridge/host_copy.h"

#include <pthread.h>

/*
 * Held for reading inside the library, and for writing across os.fork(). A child thus never
 * inherits a transaction that is half done, or a lock of SQLite's that nobody will release.
 */
static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

struct bridge_object {
    PyObject base;
    struct bridge *bridge;
    bool is_busy;
};

static PyThreadState *enter_library(void)
{
    PyThreadState *thread = PyEval_SaveThread();
    pthread_rwlock_rdlock(&fork_lock);
    return thread;
}

static void leave_library(PyThreadState *thread)
{
    pthread_rwlock_unlock(&fork_lock);
    PyEval_RestoreThread(thread);
}

static PyObject *raise_os_error(int rc, const struct error *err)
{
    PyObject *details = Py_BuildValue("iN", -rc, PyUnicode_DecodeFSDefault(err->message));
    if (details)
        PyErr_SetObject(PyExc_OSError, details);
    Py_XDECREF(details);
    return NULL;
}

static PyObject *object_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    const char *store_path;
    int is_default_store;
    if (!PyArg_ParseTuple(arguments, "yp", &store_path, &is_default_store))
        return NULL;
    struct bridge_object *self = (struct bridge_object *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    struct error err;
    PyThreadState *thread = enter_library();
    int rc = bridge_new(store_path[0] ? store_path : NULL, is_default_store, &self->bridge, &err);
    leave_library(thread);
    if (rc == 0)
        return &self->base;
    Py_DECREF(self);
    return raise_os_error(rc, &err);
}

static void free_bridge(struct bridge_object *self)
{
    struct bridge *bridge = take_pointer(&self->bridge);
    if (!bridge)
        return;
    PyThreadState *thread = enter_library();
    bridge_free(bridge);
    leave_library(thread);
}

static void object_dealloc(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    free_bridge((struct bridge_object *)object);
    PyObject_Free(object);
    Py_DECREF(type);
}

static struct bridge_object *usable(PyObject *object)
{
    struct bridge_object *self = (struct bridge_object *)object;
    if (self->bridge && !self->is_busy)
        return self;
    PyErr_SetString(PyExc_RuntimeError,
                    self->bridge ? "the bridge is busy" : "the bridge is closed");
    return NULL;
}

static PyObject *object_close(PyObject *object, PyObject *unused)
{
    struct bridge_object *self = (struct bridge_object *)object;
    if (self->bridge && !usable(object))
        return NULL;
    free_bridge(self);
    Py_RETURN_NONE;
}

static PyObject *object_fileno(PyObject *object, PyObject *unused)
{
    const struct bridge_object *self = usable(object);
    return self ? PyLong_FromLong(bridge_fd(self->bridge)) : NULL;
}

static bool add_field(struct buf *commands, PyObject *field)
{
    char *bytes = NULL;
    Py_ssize_t len;
    size_t start = bridge_begin_field(commands);
    if (field == Py_None)
        return true;
    if (PyUnicode_Check(field))
        bytes = (char *)PyUnicode_AsUTF8AndSize(field, &len);
    else
        PyBytes_AsStringAndSize(field, &bytes, &len);
    if (!bytes)
        return false;
    buf_add(commands, bytes, (size_t)len);
    bridge_end_field(commands, start);
    return true;
}

static PyObject *pack(PyObject *module, PyObject *fields)
{
    auto_buf struct buf commands = { 0 };
    for (Py_ssize_t i = 0; i < PyTuple_Size(fields); i++)
        if (!add_field(&commands, PyTuple_GetItem(fields, i)))
            return NULL;
    return commands.failed ? PyErr_NoMemory()
                           : PyBytes_FromStringAndSize(commands.data, (Py_ssize_t)commands.len);
}

static PyObject *object_exchange(PyObject *object, PyObject *arguments)
{
    const char *commands;
    Py_ssize_t len;
    int event_limit;
    struct bridge_object *self = usable(object);
    if (!self || !PyArg_ParseTuple(arguments, "y#i", &commands, &len, &event_limit))
        return NULL;

    auto_buf struct buf events = { 0 };
    struct error err;
    self->is_busy = true;
    PyThreadState *thread = enter_library();
    int rc = bridge_exchange(self->bridge, (struct span){ commands, (size_t)len },
                             (enum bridge_event_limit)event_limit, &events, &err);
    leave_library(thread);
    self->is_busy = false;
    return rc < 0 ? raise_os_error(rc, &err)
                  : PyUnicode_FromStringAndSize(events.data, (Py_ssize_t)events.len);
}

/* The thread that was using it is not in this child, and was outside the library at the fork. */
static PyObject *object_disown(PyObject *object, PyObject *unused)
{
    ((struct bridge_object *)object)->is_busy = false;
    return object_close(object, NULL);
}

static PyObject *start_copy(PyObject *module, PyObject *arguments)
{
    struct host_copy_spec spec;
    int is_outward;
    unsigned long long max_bytes;
    if (!PyArg_ParseTuple(arguments, "yypK", &spec.source, &spec.destination, &is_outward,
                          &max_bytes))
        return NULL;

    struct host_copy_fds fds;
    struct error err;
    spec.is_outward = is_outward;
    spec.max_bytes = max_bytes;
    int rc = host_copy_start(&spec, &fds, &err);
    return rc < 0 ? raise_os_error(rc, &err) : Py_BuildValue("ii", fds.stream_fd, fds.result_fd);
}

static void before_fork(void)
{
    pthread_rwlock_wrlock(&fork_lock);
}

static void after_fork_in_parent(void)
{
    pthread_rwlock_unlock(&fork_lock);
}

static void after_fork_in_child(void)
{
    fork_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

static PyMethodDef methods[] = {
    { "exchange", object_exchange, METH_VARARGS, NULL },
    { "fileno", object_fileno, METH_NOARGS, NULL },
    { "close", object_close, METH_NOARGS, NULL },
    { "disown", object_disown, METH_NOARGS, NULL },
    { 0 },
};

static PyType_Slot slots[] = {
    { Py_tp_new, object_new },
    { Py_tp_dealloc, object_dealloc },
    { Py_tp_methods, methods },
    { 0 },
};

static PyType_Spec type_spec = { "cordon._native.Bridge", sizeof(struct bridge_object), 0,
                                 Py_TPFLAGS_DEFAULT, slots };

static PyMethodDef functions[] = {
    { "pack", pack, METH_VARARGS, NULL },
    { "start_copy", start_copy, METH_VARARGS, NULL },
    { 0 },
};

static PyModuleDef definition = { PyModuleDef_HEAD_INIT, "cordon._native", NULL, -1, functions };

static void register_fork_handlers(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handlers);
    PyObject *module = PyModule_Create(&definition);
    PyObject *type = module ? PyType_FromSpec(&type_spec) : NULL;
    if (!type || PyModule_AddObjectRef(module, "Bridge", type) < 0 ||
        PyModule_AddIntConstant(module, "NO_EVENTS", BRIDGE_NO_EVENTS) < 0 ||
        PyModule_AddIntConstant(module, "ONE_CALL", BRIDGE_ONE_CALL) < 0 ||
        PyModule_AddIntConstant(module, "ALL_EVENTS", BRIDGE_ALL_EVENTS) < 0)
        Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
