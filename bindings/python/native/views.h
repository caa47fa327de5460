// Makes bsgemm_tensor views of Python's arrays. On failure, each function sets a Python exception.
#pragma once

#include <Python.h>

#include "bsgemm.h"

// The type code of uint8, which only a workspace may have. Other types that the library lacks have 0.
enum { kBytes = -1 };

// The leading fields of what NumPy's `__array_struct__` points to.
typedef struct {
  int two, ndim;
  char kind;
  int item_size, flags;
  intptr_t *shape, *strides;
  void* data;
} NumpyArray;

// DLPack's DLTensor, with which an unversioned capsule starts, and its DLManagedTensorVersioned.
typedef struct {
  char* data;
  int32_t device_type, device_id, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} DlTensor;

typedef struct {
  uint32_t major, minor;
  void* context;
  void (*deleter)(void*);
  uint64_t flags;
  DlTensor tensor;
} DlVersioned;

// The leading fields of DLPackExchangeAPI, the table of C functions in a class's `__dlpack_c_exchange_api__`.
typedef struct {
  uint32_t major, minor;
  void *previous, *allocate, *to_managed, *from_managed;
  int (*describe)(void* array, DlTensor* tensor);  // Optional. Returns 0 on success, and waits for no stream.
} DlExchange;

enum { kDlCpu = 1, kDlCuda = 2, kDlCudaHost = 3, kDlCudaManaged = 13 };
enum { kDlSigned = 0, kDlUnsigned = 1, kDlFloat = 2, kDlBfloat = 4, kDlBool = 6, kDlE4M3Fn = 10, kDlE5M2 = 12 };
enum { kDlReadOnly = 1, kDlCopied = 2 };

// Several times faster than `array.ctypes.data`, and unlike DLPack it takes every type in every NumPy.
static void* numpy_address(PyObject* array) {
  PyObject* capsule = PyObject_GetAttrString(array, "__array_struct__");
  if (capsule == NULL) return NULL;
  const NumpyArray* described = PyCapsule_GetPointer(capsule, NULL);
  void* data = described != NULL ? described->data : NULL;
  Py_DECREF(capsule);
  return data;
}

static int set_ndim(bsgemm_tensor* view, Py_ssize_t ndim) {
  if (ndim < 0 || ndim > BSGEMM_MAX_DIMS) {
    PyErr_Format(PyExc_ValueError, "ndim is %zd; expected at most %d", ndim, BSGEMM_MAX_DIMS);
    return 0;
  }
  view->ndim = (int32_t)ndim;
  return 1;
}

// `shape` and `strides` are tuples, and `stride_unit` is the stride from one element to the next in memory.
static void view_strided(bsgemm_tensor* view, void* data, int32_t dtype, int32_t device, PyObject* shape,
                         PyObject* strides, int64_t stride_unit) {
  *view = (bsgemm_tensor){.data = data, .dtype = dtype, .device = device};
  if (dtype == 0 || !set_ndim(view, PyTuple_Size(shape))) return;
  for (int dim = 0; dim < view->ndim; dim++) {
    view->shape[dim] = PyLong_AsLongLong(PyTuple_GetItem(shape, dim));
    const long long stride = PyLong_AsLongLong(PyTuple_GetItem(strides, dim));
    if (stride_unit < 1 || (view->shape[dim] > 1 && stride % stride_unit != 0)) {
      PyErr_Format(PyExc_ValueError, "strides are %R bytes; expected multiples of the element's size", strides);
      return;
    }
    view->strides[dim] = stride / stride_unit;
  }
}

// In elements, for the tuple `shape`.
static PyObject* row_major_strides(PyObject* shape) {
  const Py_ssize_t ndim = PyTuple_Size(shape);
  PyObject* strides = ndim < 0 ? NULL : PyTuple_New(ndim);
  uint64_t stride = 1;  // If it wraps, the array is too large to be made.
  for (Py_ssize_t dim = ndim - 1; strides != NULL && dim >= 0; dim--) {
    PyTuple_SetItem(strides, dim, PyLong_FromLongLong((long long)(stride & INT64_MAX)));
    const long long extent = PyLong_AsLongLong(PyTuple_GetItem(shape, dim));
    if (extent > 1) stride *= (uint64_t)extent;
  }
  return strides;
}

static int32_t dlpack_dtype(const DlTensor* tensor) {
  if (tensor->lanes != 1) return 0;
  if (tensor->code == kDlUnsigned && tensor->bits == 8) return kBytes;
  if (tensor->code == kDlBool && tensor->bits == 8) return BSGEMM_BOOL;
  if (tensor->code == kDlSigned && tensor->bits == 8) return BSGEMM_I8;
  if (tensor->code == kDlE4M3Fn && tensor->bits == 8) return BSGEMM_F8_E4M3;
  if (tensor->code == kDlE5M2 && tensor->bits == 8) return BSGEMM_F8_E5M2;
  if (tensor->code == kDlSigned) return tensor->bits == 32 ? BSGEMM_I32 : tensor->bits == 64 ? BSGEMM_I64 : 0;
  if (tensor->code == kDlBfloat && tensor->bits == 16) return BSGEMM_BF16;
  if (tensor->code != kDlFloat) return 0;
  return tensor->bits == 16 ? BSGEMM_F16 : tensor->bits == 32 ? BSGEMM_F32 : tensor->bits == 64 ? BSGEMM_F64 : 0;
}

static void view_dltensor(bsgemm_tensor* view, const DlTensor* tensor) {
  const int on_gpu = tensor->device_type == kDlCuda || tensor->device_type == kDlCudaManaged;
  if (!on_gpu && tensor->device_type != kDlCpu && tensor->device_type != kDlCudaHost) {
    PyErr_Format(PyExc_ValueError, "device has DLPack type %d; expected the CPU or CUDA", (int)tensor->device_type);
    return;
  }
  *view = (bsgemm_tensor){.data = tensor->data != NULL ? tensor->data + tensor->byte_offset : NULL,
                          .dtype = dlpack_dtype(tensor),
                          .device = on_gpu ? BSGEMM_CUDA + tensor->device_id : BSGEMM_CPU};
  if (!set_ndim(view, tensor->ndim)) return;
  int64_t row_major = 1;
  for (int dim = view->ndim - 1; dim >= 0; dim--) {
    view->shape[dim] = tensor->shape[dim];
    view->strides[dim] = tensor->strides != NULL ? tensor->strides[dim] : row_major;
    row_major *= tensor->shape[dim];
  }
}

// Returns whether writes reach the exporter's array. The capsule is borrowed, not consumed: the view is valid while the
// capsule lives, and the capsule's own destructor releases the tensor.
static int view_dlpack(bsgemm_tensor* view, PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    const DlTensor* tensor = PyCapsule_GetPointer(capsule, "dltensor");
    if (tensor != NULL) view_dltensor(view, tensor);
    return 1;
  }
  const DlVersioned* managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
  if (managed->major != 1) {
    PyErr_Format(PyExc_ValueError, "__dlpack__ gave version %u; expected 1", (unsigned)managed->major);
    return 0;
  }
  view_dltensor(view, &managed->tensor);
  return (managed->flags & (kDlReadOnly | kDlCopied)) == 0;
}

// Returns whether the table of the array's class could describe it. If not, it sets no exception.
static int try_view_exchanged(bsgemm_tensor* view, PyObject* table, PyObject* array) {
  const DlExchange* exchange = PyCapsule_GetPointer(table, "dlpack_exchange_api");
  DlTensor tensor;
  if (exchange != NULL && exchange->major == 1 && exchange->describe != NULL &&
      exchange->describe(array, &tensor) == 0) {
    view_dltensor(view, &tensor);
    if (!PyErr_Occurred()) return 1;
  }
  PyErr_Clear();
  return 0;
}

// `axis` is negative. A view that lacks it broadcasts along it, so gains a last dimension of 1.
static void move_axis_last(bsgemm_tensor* view, int32_t axis) {
  if (axis >= 0 || view->ndim < 0 || view->ndim > BSGEMM_MAX_DIMS) {
    PyErr_SetString(PyExc_ValueError, "expected a negative axis and a valid view");
    return;
  }
  const int from = view->ndim + axis;
  const int64_t extent = from < 0 ? 1 : view->shape[from];
  const int64_t stride = from < 0 ? 0 : view->strides[from];
  if (from < 0 && !set_ndim(view, view->ndim + 1)) return;
  for (int dim = from; dim >= 0 && dim < view->ndim - 1; dim++) {
    view->shape[dim] = view->shape[dim + 1];
    view->strides[dim] = view->strides[dim + 1];
  }
  view->shape[view->ndim - 1] = extent;
  view->strides[view->ndim - 1] = stride;
}

static PyObject* shape_of(const bsgemm_tensor* view) {
  PyObject* shape = PyTuple_New(view->ndim);
  for (int dim = 0; shape != NULL && dim < view->ndim; dim++) {
    PyTuple_SetItem(shape, dim, PyLong_FromLongLong(view->shape[dim]));
  }
  return shape;
}

static int is_contiguous_vector(const bsgemm_tensor* view) {
  return view->ndim == 1 && (view->shape[0] <= 1 || view->strides[0] == 1);
}
