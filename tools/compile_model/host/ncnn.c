/* Run the built-in ncnn model through ncnn_script.py, which is built in too and defines `model`. */
#include <Python.h>

#include "buffers.h"

extern char model_script[], model_layers[], model_weights[], model_weights_end[];

static PyObject *model;

static PyObject *checked(PyObject *result) {
    if (result)
        return result;
    PyObject *type = NULL, *value = NULL, *trace = NULL;
    PyErr_Fetch(&type, &value, &trace);
    fail("%s", PyUnicode_AsUTF8(PyObject_Str(value)));
}

static void start_python(void) {
    PyConfig config;
    PyConfig_InitIsolatedConfig(&config);
    config.site_import = 0;
    if (PyStatus_Exception(PyConfig_SetString(&config, &config.home, PYTHON_HOME)) ||
        PyStatus_Exception(Py_InitializeFromConfig(&config)))
        fail("cannot start Python");
}

void model_load(void) {
    tensors_allocate();
    start_python();
    PyObject *globals = PyModule_GetDict(checked(PyImport_AddModule("__main__")));
    checked(PyRun_String(model_script, Py_file_input, globals, globals));
    model = PyDict_GetItemString(globals, "model");
    PyObject *weights =
        PyMemoryView_FromMemory(model_weights, model_weights_end - model_weights, PyBUF_READ);
    checked(PyObject_CallMethod(model, "load", "sN", model_layers, checked(weights)));
}

void model_run(void) {
    PyObject *views = checked(PyTuple_New(TENSORS));
    for (int i = 0; i < TENSORS; i++) {
        Py_ssize_t size = (Py_ssize_t)tensor_bytes(&tensors[i]);
        PyObject *view = PyMemoryView_FromMemory(tensors[i].data, size, PyBUF_WRITE);
        PyTuple_SetItem(views, i, checked(view));
    }
    checked(PyObject_CallObject(checked(PyObject_GetAttrString(model, "run")), views));
}
