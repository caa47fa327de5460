// How Python's values cross into the header's types.

%{
#include "attention.h"
#include "rerun.h"
#include "views.h"
%}

// A call fills in these structs first, and releasing the GIL for each field would only slow it.
%extend bsgemm_tensor { %nothread; }
%extend bsgemm_scalar { %nothread; }
%extend bsgemm_options { %nothread; }
%extend bsgemm_attention_options { %nothread; }
%extend bsgemm_selection { %nothread; }
%extend bsgemm_call_info { %nothread; }

#define SWIGWORDSIZE64  // int64_t is long.
%include <stdint.i>

// Memory and streams are integer addresses, as every array library gives them.
%typemap(in) void*, const void*, const uint8_t*, const int32_t*, int32_t*, const int64_t* {
  $1 = ($1_ltype)PyLong_AsVoidPtr($input);
  if ($1 == NULL && PyErr_Occurred()) SWIG_fail;
}
%typemap(out) void*, const void*, const uint8_t* "$result = PyLong_FromVoidPtr((void*)$1);"

// What a function writes through these is returned after its status.
%typemap(in, numinputs=0) bsgemm_plan** (bsgemm_plan* made = NULL) "$1 = &made;"
%typemap(argout) bsgemm_plan** { %append_output(SWIG_NewPointerObj(*$1, $*1_descriptor, 0)); }
%typemap(in, numinputs=0) bsgemm_checkpoint** (bsgemm_checkpoint* made = NULL) "$1 = &made;"
%typemap(argout) bsgemm_checkpoint** = bsgemm_plan**;
%typemap(in, numinputs=0) int64_t* count (int64_t found = 0) "$1 = &found;"
%typemap(argout) int64_t* count { %append_output(PyLong_FromLongLong(*$1)); }

// The hint is borrowed from a bytes object that the caller keeps, where SWIG would leak a copy.
%typemap(in) const char* kernel_hint {
  $1 = $input == Py_None ? NULL : PyBytes_AsString($input);
  if ($1 == NULL && PyErr_Occurred()) SWIG_fail;
}
%typemap(freearg) const char* kernel_hint ""
%typemap(memberin) const char* kernel_hint "$1 = $input;"

// A path is bytes, since it need not be UTF-8.
%typemap(in) const char* path = const char* kernel_hint;
%typemap(freearg) const char* path ""
%immutable bsgemm_layer::name;

// A new struct is zeroed and knows its size.
%define SIZED(type)
%extend type {
  type() {
    type* made = calloc(1, sizeof(type));
    if (made != NULL) made->size = sizeof(type);
    return made;
  }
}
%enddef
SIZED(bsgemm_plan_desc)
SIZED(bsgemm_options)
SIZED(bsgemm_attention_options)
SIZED(bsgemm_selection)
SIZED(bsgemm_call_info)
SIZED(bsgemm_device_info)
SIZED(bsgemm_layer)

// Filling in views, which would take most of a call's time if Python did it field by field.
%nothread;
%exception {
  $action
  if (PyErr_Occurred()) SWIG_fail;
}
void* numpy_address(PyObject* array);
void view_strided(struct bsgemm_tensor* view, void* data, int32_t dtype, int32_t device, PyObject* shape,
                  PyObject* strides, int64_t stride_unit);
PyObject* row_major_strides(PyObject* shape);
int view_dlpack(struct bsgemm_tensor* view, PyObject* capsule);
int try_view_exchanged(struct bsgemm_tensor* view, PyObject* table, PyObject* array);
void move_axis_last(struct bsgemm_tensor* view, int32_t axis);
PyObject* shape_of(const struct bsgemm_tensor* view);
int is_contiguous_vector(const struct bsgemm_tensor* view);
void fill_attention_options(struct bsgemm_attention_options* options, const struct bsgemm_options* common,
                            const struct bsgemm_tensor* mask, const struct bsgemm_tensor* indices,
                            const struct bsgemm_tensor* counts, const struct bsgemm_tensor* lengths,
                            const struct bsgemm_tensor* page_table, int32_t block_queries, int32_t block_keys,
                            int32_t causal, int64_t before, int64_t after);
%constant int32_t BYTES = kBytes;
%exception;
%clearnothread;

// For layers, which make the same call again and again.
int32_t rerun_product(int32_t product, const struct bsgemm_plan* plan, const struct bsgemm_tensor* a,
                      const struct bsgemm_tensor* b, const struct bsgemm_tensor* out,
                      const struct bsgemm_options* options, void* a_data, void* b_data, void* out_data, void* bias,
                      void* preactivation, void* gate, void* x_scale, void* w_scale, void* workspace, void* stream,
                      int32_t threads);
