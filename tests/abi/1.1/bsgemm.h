/**
 * @file
 * bsgemm: block-sparse matrix products for neural networks.
 *
 * A plan is a block pattern over a K x N matrix W, for one element type on one device. Three products run on it:
 * y = x W, dx = dy W^T, and dW = x^T dy at the pattern's blocks. Dense products and a fused chain of two need no plan.
 * Nor do attention and the mixture of experts, whose patterns lie in the caller's tensors.
 *
 * - **Ownership.** The library keeps no pointer to an argument. A CUDA call only queues work, so the memory that its
 *   views and scalars point to must stay valid until the stream has run it.
 * - **Threads.** Every function may be called from any thread, and threads and streams may share a plan.
 * - **Errors.** A call checks everything before it writes anything. It never aborts or prints.
 * - **Growth.** Structs that start with `size` grow at the end. Zero one, even if the library is to fill it in, then
 *   set `size` to its `sizeof`: zero is the default of every optional field. A struct larger than the library knows is
 *   accepted if its extra bytes are zero.
 */
#ifndef BSGEMM_H
#define BSGEMM_H

#include <stddef.h>
#include <stdint.h>

#ifndef BSGEMM_API
#if defined(__GNUC__)
/** Marks an exported function. */
#define BSGEMM_API __attribute__((visibility("default")))
#else
#define BSGEMM_API
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/** This header's version, as major * 10000 + minor * 100 + patch. */
#define BSGEMM_VERSION 10100

/** The most dimensions that a view can have. */
#define BSGEMM_MAX_DIMS 8

/** A side of an attention window that has no limit. */
#define BSGEMM_UNLIMITED (-1)

/** What a call returns. After any status but BSGEMM_OK, bsgemm_last_error() names the cause. */
typedef int32_t bsgemm_status;

/** Statuses. Later versions may add failures, so take any status but BSGEMM_OK for one. */
enum {
  BSGEMM_OK = 0,            /**< The call ran, or was queued on its stream. */
  BSGEMM_INVALID = 1,       /**< An argument is wrong. */
  BSGEMM_UNSUPPORTED = 2,   /**< The request is well formed, but this build or machine cannot serve it. */
  BSGEMM_OUT_OF_MEMORY = 3, /**< A host or device allocation failed. */
  BSGEMM_DEVICE_ERROR = 4,  /**< The CUDA runtime reported a failure. */
  BSGEMM_INTERNAL_ERROR = 5 /**< A fault in the library. */
};

/**
 * Element types. 0 is invalid. The wide integers and the booleans are only for patterns, lengths and routing. The last
 * three are the 8-bit types, whose elements stand for their value times a scale.
 */
enum {
  BSGEMM_F16 = 1,     /**< IEEE binary16. */
  BSGEMM_BF16 = 2,    /**< bfloat16. */
  BSGEMM_F32 = 3,     /**< IEEE binary32. */
  BSGEMM_F64 = 4,     /**< IEEE binary64. */
  BSGEMM_I32 = 5,     /**< `int32_t`. */
  BSGEMM_I64 = 6,     /**< `int64_t`. */
  BSGEMM_BOOL = 7,    /**< One byte, which is true unless it is 0. */
  BSGEMM_I8 = 8,      /**< `int8_t`. */
  BSGEMM_F8_E4M3 = 9, /**< OCP's fp8 E4M3: up to 448, with NaN and no infinity. */
  BSGEMM_F8_E5M2 = 10 /**< OCP's fp8 E5M2: up to 57,344, with infinities and NaN. */
};

/** Devices. */
enum {
  BSGEMM_CPU = 0, /**< Host memory and threads. */
  BSGEMM_CUDA = 1 /**< CUDA device 0; device i is BSGEMM_CUDA + i. */
};

/** How W and dW are stored. Absent blocks, and the part of a block past the matrix's edge, never reach a result. */
enum {
  BSGEMM_STORAGE_PACKED = 0, /**< `[..., blocks, block_rows, block_cols]`, in the plan's block order. */
  BSGEMM_STORAGE_DENSE = 1   /**< `[..., rows, cols]`. */
};

/** How fp32 inputs are multiplied. */
enum {
  BSGEMM_PRECISION_EXACT = 0, /**< True fp32. */
  BSGEMM_PRECISION_TF32 = 1   /**< A GPU may round the inputs to TF32's 10 mantissa bits, for speed. */
};

/** How a plan chooses its kernels. */
enum {
  BSGEMM_TUNING_NONE = 0,   /**< By a cost model. */
  BSGEMM_TUNING_MEASURE = 1 /**< By timing the candidates on scratch data while the plan is made. */
};

/** The order of a chain's two products. */
enum {
  BSGEMM_ASSOCIATION_LEFT = 0, /**< (A B^T) C. */
  /** A (B^T C): far less work for long B, but it can overflow where the other does not. No activation, and no mask. */
  BSGEMM_ASSOCIATION_RIGHT = 1
};

/** Activations. All pass NaN on. */
enum {
  BSGEMM_ACTIVATION_NONE = 0,       /**< The identity. */
  BSGEMM_ACTIVATION_RELU = 1,       /**< max(z, 0). */
  BSGEMM_ACTIVATION_LEAKY_RELU = 2, /**< z if z > 0, else slope * z. */
  BSGEMM_ACTIVATION_GELU = 3,       /**< GELU, by erf. */
  BSGEMM_ACTIVATION_GELU_TANH = 4,  /**< GELU, by its tanh approximation. */
  BSGEMM_ACTIVATION_SILU = 5        /**< z * sigmoid(z). */
};

/** The products, for bsgemm_query_product() and bsgemm_query_grouped(). */
enum {
  BSGEMM_PRODUCT_FORWARD = 1,         /**< bsgemm_forward(). */
  BSGEMM_PRODUCT_BACKWARD_INPUT = 2,  /**< bsgemm_backward_input(). */
  BSGEMM_PRODUCT_BACKWARD_WEIGHTS = 3 /**< bsgemm_backward_weights(). */
};

/** Where a bsgemm_scalar's number comes from. */
enum {
  BSGEMM_SCALAR_DEFAULT = 0, /**< Unset: the option's default applies. A nonzero `value` or `pointer` is invalid. */
  BSGEMM_SCALAR_VALUE = 1,   /**< The `value` field. */
  BSGEMM_SCALAR_POINTER = 2  /**< The `pointer` field. */
};

/** An immutable block pattern or dense matrix shape, prepared for one type on one device and for every batch size. */
typedef struct bsgemm_plan bsgemm_plan;

/**
 * A strided view of memory that the caller owns. Its layout never changes.
 *
 * Any strides work, zero and negative ones too. An output must not share an element with itself or with an input,
 * except where a function says so. Entries of `shape` and `strides` from `ndim` on are ignored.
 */
typedef struct bsgemm_tensor {
  void* data;                       /**< Element (0, ..., 0), aligned to its own size. May be NULL if there is none. */
  int32_t dtype;                    /**< An element type, such as BSGEMM_F32. */
  int32_t device;                   /**< BSGEMM_CPU, or BSGEMM_CUDA + ordinal. */
  int32_t ndim;                     /**< 0 to BSGEMM_MAX_DIMS. */
  int32_t reserved;                 /**< 0. */
  int64_t shape[BSGEMM_MAX_DIMS];   /**< Extents, each from 0 to 2^31 - 1. */
  int64_t strides[BSGEMM_MAX_DIMS]; /**< In elements. */
} bsgemm_tensor;

/** An optional number, on the host or the device. Its layout never changes. */
typedef struct bsgemm_scalar {
  int32_t source;      /**< BSGEMM_SCALAR_DEFAULT, BSGEMM_SCALAR_VALUE or BSGEMM_SCALAR_POINTER. */
  int32_t reserved;    /**< 0. */
  double value;        /**< The number itself. */
  const void* pointer; /**< A float (a double in an fp64 call) on the call's device, read when the work runs. */
} bsgemm_scalar;

/** What a plan is for. */
typedef struct bsgemm_plan_desc {
  size_t size;        /**< `sizeof(bsgemm_plan_desc)`. */
  int64_t rows;       /**< K, in elements. The last block row may be partial. */
  int64_t cols;       /**< N, in elements. The last block column may be partial. */
  int32_t block_rows; /**< 1 to 1024. */
  int32_t block_cols; /**< 1 to 1024. */
  int32_t dtype;      /**< The type of the products' inputs. */
  int32_t device;     /**< BSGEMM_CPU, or BSGEMM_CUDA + ordinal. */
  int32_t storage;    /**< BSGEMM_STORAGE_PACKED by default. */
  int32_t precision;  /**< BSGEMM_PRECISION_EXACT by default. */
  int64_t batch_hint; /**< The M to prepare best for, or 0 if unknown. Every M works. */
  /**
   * Kernels to prefer, as names from bsgemm_call_info separated by commas, or NULL for the environment variable
   * BSGEMM_KERNEL. Names are outside the ABI: one that is unknown, or cannot serve a call, is passed over.
   */
  const char* kernel_hint;
  /**
   * BSGEMM_TUNING_NONE by default. Measuring needs a `batch_hint`, and waits for the device. The plan's `kernel_hint`
   * then reads back as the winners; give that to a later plan, without tuning, to run the same kernels again.
   */
  int32_t tuning;
  int32_t reserved; /**< 0. */
} bsgemm_plan_desc;

/**
 * Options of one call; NULL means all defaults. An option that a function does not take must be left unset.
 *
 * The products end in one epilogue, `out = alpha * activation(product + bias) + beta * addend`, computed in fp32
 * (fp64 for fp64). The backward products take alpha, beta and the addend only.
 */
typedef struct bsgemm_options {
  size_t size;  /**< `sizeof(bsgemm_options)`. */
  void* stream; /**< A `cudaStream_t` of the call's device; NULL is the legacy default stream. The CPU ignores it. */
  /**
   * Scratch memory on the call's device: 256-byte aligned, with any contents, serving one call at a time, and as
   * large as the call's query says. If NULL, the library takes what it needs from a stream-ordered pool.
   */
  void* workspace;
  size_t workspace_bytes; /**< The size of `workspace`. */
  int32_t threads;        /**< The most CPU threads to use. The default and the limit is one for each usable CPU. */
  int32_t activation;     /**< BSGEMM_ACTIVATION_NONE by default. */
  bsgemm_scalar alpha;    /**< 1 by default. */
  /** 1 by default with an addend, else 0. With no addend, the output is the addend. If 0, no addend is read. */
  bsgemm_scalar beta;
  bsgemm_scalar slope; /**< Of the leaky ReLU; 0.01 by default. */
  /** Broadcasts against the output, and may be the very same view. Any type that the output could have. */
  const bsgemm_tensor* addend;
  const bsgemm_tensor* bias; /**< `[N]`, of any type that the output could have. */
  /** Receives `product + bias`. The output's shape, and any type that the output could have. */
  const bsgemm_tensor* preactivation;
  /**
   * `[blocks]` in fp32 (fp64 for fp64), shared by a batch. The products use `gate * W`, which may be rounded to the
   * input type, and a zero gate removes its block whatever it holds. bsgemm_backward_weights() returns `gate * dW`.
   */
  const bsgemm_tensor* gate;
  bsgemm_scalar scale;     /**< Of a chain's first product; 1 by default. */
  int32_t association;     /**< Of a chain; BSGEMM_ASSOCIATION_LEFT by default. */
  int32_t precision;       /**< As in bsgemm_plan_desc, for the calls that have no plan. */
  const char* kernel_hint; /**< As in bsgemm_plan_desc, for the same calls. */
  /**
   * Integers `[rows]`, for a grouped product: row r of its first operand is then that tensor's row `gather[r]`, or
   * zeros if it has no such row.
   */
  const bsgemm_tensor* gather;
  const bsgemm_tensor* up_scale;   /**< Of bsgemm_experts(), if `up` has 8 bits: fp32, one for each of its rows. */
  const bsgemm_tensor* down_scale; /**< Likewise for `down`. */
  /**
   * If 1, the activation of `z = product + bias` is `activation(z[j]) * z[N / 2 + j]`, so it has half as many columns
   * as the pre-activation. For bsgemm_grouped_forward() and the layer of experts.
   */
  int32_t gated;
  int32_t reserved; /**< 0. */
  /**
   * The fp32 scales of an 8-bit x, dy or a, which needs them; no other type takes them. They broadcast to that
   * operand's shape without its last dimension, or with a 1 there: one for each row, or one for all.
   */
  const bsgemm_tensor* x_scale;
  /** Likewise for an 8-bit W or b. They broadcast to `[..., N]`, where the leading dimensions are the weights'. */
  const bsgemm_tensor* w_scale;
} bsgemm_options;

/**
 * Options of attention and its backward pass; NULL means all defaults, which is dense attention.
 *
 * The pattern is `mask`, or `indices`, or with neither every block. Its B may be 1, its H may be 1, Hkv or Hq, and
 * leading ones may be left out. It and `lengths` lie on the call's device, are read when the work runs, and may hold
 * any values. `causal`, the window and `lengths` hide single keys inside the present blocks: query i stands at key
 * position p = i + length - Lq, as when decoding after a cache.
 */
typedef struct bsgemm_attention_options {
  size_t size;               /**< `sizeof(bsgemm_attention_options)`. */
  void* stream;              /**< As in bsgemm_options. */
  void* workspace;           /**< As in bsgemm_options. */
  size_t workspace_bytes;    /**< The size of `workspace`. */
  int32_t threads;           /**< As in bsgemm_options. */
  int32_t atomics;           /**< If 1, the backward pass may add to dq in no fixed order, where that is faster. */
  int32_t block_queries;     /**< The queries in a block; 64 by default. The last block may be partial. */
  int32_t block_keys;        /**< The keys in a block; likewise. */
  const bsgemm_tensor* mask; /**< Booleans `[B, H, query blocks, key blocks]`, true where a block is present. */
  /**
   * Integers `[B, H, query blocks, most]`: the key blocks that each query block sees, in any order. A repeated one
   * counts once, and one that names no block, such as -1, is skipped.
   */
  const bsgemm_tensor* indices;
  /** Integers `[B, H, query blocks]`: how many of each row of `indices` to read, clamped to [0, most]; all by default.
   */
  const bsgemm_tensor* counts;
  /** Integers `[B]`: how many keys of each batch entry are valid, clamped to [0, Lk]; all by default. */
  const bsgemm_tensor* lengths;
  bsgemm_scalar scale;     /**< Of q k^T; 1 / sqrt(D) by default. */
  int32_t causal;          /**< If 1, a query sees no key past p. */
  int32_t windowed;        /**< If 1, a query sees only keys p - window_before to p + window_after. */
  int64_t window_before;   /**< At least 0, or BSGEMM_UNLIMITED. */
  int64_t window_after;    /**< Likewise. */
  const char* kernel_hint; /**< As in bsgemm_plan_desc. */
  /**
   * Integers `[B, n]`, for a paged cache, which has no backward pass. k and v are then `[pages, Hkv, P, ...]`, Lk is
   * n * P, and key j of batch entry b is row j % P of page `page_table[b, j / P]`. An entry that names no page hides
   * its keys.
   */
  const bsgemm_tensor* page_table;
} bsgemm_attention_options;

/** How many key blocks bsgemm_select_blocks() keeps. Set `density` or `mass`; with neither, the density is 0.25. */
typedef struct bsgemm_selection {
  size_t size;    /**< `sizeof(bsgemm_selection)`. */
  double density; /**< Up to 1: this share of the key blocks that a query block may see, rounded up. */
  double mass;    /**< Up to 1: the fewest that hold this share of its estimated attention. */
  int64_t nearby; /**< Blocks within this many keys of its positions are always kept. */
} bsgemm_selection;

/** What a call would run. Zero it and set `size`; the library fills in the rest. */
typedef struct bsgemm_call_info {
  size_t size;            /**< `sizeof(bsgemm_call_info)`. */
  size_t workspace_bytes; /**< The least that a caller's own workspace must hold. */
  int32_t tile_rows;      /**< Of the output tile that one work item computes; 0 where that has no meaning. */
  int32_t tile_cols;      /**< Likewise. */
  int32_t stages;         /**< How many steps of loads can be in flight. */
  int32_t splits;         /**< The most parts that one sum is cut into. */
  int32_t tensor_cores;   /**< 1 if the product runs on tensor cores, else 0. */
  int32_t launches;       /**< GPU kernel launches, copies of operands included; 0 on the CPU. */
  char kernel[64];        /**< `family` or `family:variant`, NUL-terminated. */
} bsgemm_call_info;

/** A device's description. Zero it and set `size`; the library fills in the rest. */
typedef struct bsgemm_device_info {
  size_t size;                /**< `sizeof(bsgemm_device_info)`. */
  int32_t processors;         /**< Usable CPUs, or a GPU's multiprocessors. */
  int32_t compute_capability; /**< major * 10 + minor for a GPU; 0 for the CPU. */
  char name[256];             /**< NUL-terminated. */
} bsgemm_device_info;

/** @name Library and devices
 * @{ */

/** The library's version, in the form of BSGEMM_VERSION. */
BSGEMM_API int32_t bsgemm_version(void);

/** Why this thread's latest failed call failed. Never NULL; valid until the thread's next failure. */
BSGEMM_API const char* bsgemm_last_error(void);

/** A status's name, such as "invalid". Never NULL, and valid for good. */
BSGEMM_API const char* bsgemm_status_name(bsgemm_status status);

/** How many devices there are, the CPU included; they are numbered from 0. It is 1 with no driver or no CUDA build. */
BSGEMM_API int32_t bsgemm_device_count(void);

/** Describes a device. */
BSGEMM_API bsgemm_status bsgemm_query_device(int32_t device, bsgemm_device_info* info);

/** Fills in `tensor` as a contiguous row-major view of `data`, with `ndim` extents from `shape`. */
BSGEMM_API bsgemm_status bsgemm_tensor_init(bsgemm_tensor* tensor, void* data, int32_t dtype, int32_t device,
                                            int32_t ndim, const int64_t* shape);

/** @}
 * @name Plans
 * @{ */

/**
 * Makes a plan from a mask in host memory: row-major, ceil(rows / block_rows) x ceil(cols / block_cols), nonzero where
 * a block is present. Blocks are numbered row by row. On failure `*plan` is left as it was.
 */
BSGEMM_API bsgemm_status bsgemm_plan_create(bsgemm_plan** plan, const bsgemm_plan_desc* desc, const uint8_t* mask);

/** Makes a plan from `count` distinct block coordinates in host memory. Blocks are numbered in the caller's order. */
BSGEMM_API bsgemm_status bsgemm_plan_create_from_blocks(bsgemm_plan** plan, const bsgemm_plan_desc* desc, int64_t count,
                                                        const int32_t* block_row, const int32_t* block_col);

/**
 * Makes a plan for a dense W. It has dense storage, no blocks and no gate, so the block sides and the storage in `desc`
 * are ignored, and read back as 0 and BSGEMM_STORAGE_DENSE. It serves the three products and no function of blocks.
 */
BSGEMM_API bsgemm_status bsgemm_plan_create_dense(bsgemm_plan** plan, const bsgemm_plan_desc* desc);

/**
 * Destroys a plan; NULL is ignored. It is safe with the plan's work still queued and during a stream capture, but not
 * while another thread is inside a call on the plan. A plan must outlive the CUDA graphs that captured it.
 */
BSGEMM_API void bsgemm_plan_destroy(bsgemm_plan* plan);

/** Reads a plan's description into a zeroed `desc` whose `size` is set. The plan owns `kernel_hint`, never NULL. */
BSGEMM_API bsgemm_status bsgemm_plan_get_desc(const bsgemm_plan* plan, bsgemm_plan_desc* desc);

/** Gives the number of blocks in a plan, which is 0 for a dense one. */
BSGEMM_API bsgemm_status bsgemm_plan_block_count(const bsgemm_plan* plan, int64_t* count);

/** Writes the blocks' coordinates, in block order, to two host arrays that each have room for `capacity` of them. */
BSGEMM_API bsgemm_status bsgemm_plan_get_blocks(const bsgemm_plan* plan, int64_t capacity, int32_t* block_row,
                                                int32_t* block_col);

/** @}
 * @name Products
 *
 * Activations are `[..., M, features]`, or `[features]` for one row. Leading dimensions of the weights broadcast,
 * right-aligned, against those before M. Inputs have the plan's type; so does the output, or fp32 if that type has 16
 * bits. Every element of the output is written. A CUDA product never synchronises, and can be captured in a graph.
 *
 * Unless the plan is fp64, either input of bsgemm_forward() and bsgemm_backward_input() may have an 8-bit type instead,
 * with `x_scale` or `w_scale`. bsgemm_backward_input() may round the scaled weights to the plan's type.
 * @{ */

/** y = x W, with x `[..., M, rows]` and y `[..., M, cols]`. */
BSGEMM_API bsgemm_status bsgemm_forward(const bsgemm_plan* plan, const bsgemm_tensor* x, const bsgemm_tensor* w,
                                        const bsgemm_tensor* y, const bsgemm_options* options);

/** dx = dy W^T, with dy `[..., M, cols]` and dx `[..., M, rows]`. */
BSGEMM_API bsgemm_status bsgemm_backward_input(const bsgemm_plan* plan, const bsgemm_tensor* dy, const bsgemm_tensor* w,
                                               const bsgemm_tensor* dx, const bsgemm_options* options);

/**
 * dW = x^T dy at the pattern's blocks; the product is exactly zero at absent blocks and past the matrix's edge. It sums
 * over M, and over the leading dimensions that dw lacks or has as 1.
 */
BSGEMM_API bsgemm_status bsgemm_backward_weights(const bsgemm_plan* plan, const bsgemm_tensor* x,
                                                 const bsgemm_tensor* dy, const bsgemm_tensor* dw,
                                                 const bsgemm_options* options);

/**
 * Checks a product's arguments, given in that product's order, and describes what it would run, without running it.
 * `product` is a BSGEMM_PRODUCT_ value. The workspace in `options` is ignored, and no element is read or written.
 */
BSGEMM_API bsgemm_status bsgemm_query_product(int32_t product, const bsgemm_plan* plan, const bsgemm_tensor* a,
                                              const bsgemm_tensor* b, const bsgemm_tensor* out,
                                              const bsgemm_options* options, bsgemm_call_info* info);

/** @}
 * @name Products without a plan
 *
 * The first operand gives the type and the device. Leading dimensions broadcast, right-aligned. The output has the
 * inputs' type, or fp32 if that has 16 bits. Streams, graphs and workspaces are as for the three products.
 * @{ */

/**
 * c = a b, with a `[..., M, K]` (or `[K]` for one row), b `[..., K, N]` and c `[..., M, N]`. Takes the whole epilogue
 * but the gate, and `precision` and `kernel_hint`. a and b may have 8 bits as in bsgemm_forward(); the call's type is
 * then that of the first of a, b and c that does not.
 */
BSGEMM_API bsgemm_status bsgemm_gemm(const bsgemm_tensor* a, const bsgemm_tensor* b, const bsgemm_tensor* c,
                                     const bsgemm_options* options);

/** As bsgemm_query_product(), for bsgemm_gemm(). */
BSGEMM_API bsgemm_status bsgemm_query_gemm(const bsgemm_tensor* a, const bsgemm_tensor* b, const bsgemm_tensor* c,
                                           const bsgemm_options* options, bsgemm_call_info* info);

/**
 * e = (activation(scale * a b^T), masked) c.
 *
 * a is `[..., M, K]`, b `[..., N, K]`, c `[..., N, L]` and e `[..., M, L]`. The M x N middle matrix is rounded to the
 * input type after the activation, and is never stored whole. `mask` is NULL, or an M x N plan of the operands' type
 * and device, outside whose blocks the middle matrix is zero. Takes `scale`, `activation`, `slope`, `association`,
 * `precision` and `kernel_hint`.
 */
BSGEMM_API bsgemm_status bsgemm_chain(const bsgemm_plan* mask, const bsgemm_tensor* a, const bsgemm_tensor* b,
                                      const bsgemm_tensor* c, const bsgemm_tensor* e, const bsgemm_options* options);

/** As bsgemm_query_product(), for bsgemm_chain(). */
BSGEMM_API bsgemm_status bsgemm_query_chain(const bsgemm_plan* mask, const bsgemm_tensor* a, const bsgemm_tensor* b,
                                            const bsgemm_tensor* c, const bsgemm_tensor* e,
                                            const bsgemm_options* options, bsgemm_call_info* info);

/** @}
 * @name Attention
 *
 * q is `[B, Hq, Lq, D]`, k `[B, Hkv, Lk, D]`, v `[B, Hkv, Lk, Dv]` and out `[B, Hq, Lq, Dv]`, all of one type, where Hq
 * is a multiple of Hkv, and D and Dv are at most 256. lse is `[B, Hq, Lq]` in fp32 (fp64 for fp64), the type of the
 * softmax and of all sums. A gradient has its tensor's shape and type.
 *
 * A query that sees no key gives zeros, an lse of minus infinity and zero gradients. What lies past a length, or in a
 * key block that no query of a head sees, never reaches that head's results, even if it is NaN. The scores are never
 * stored whole. Streams, graphs and workspaces are as for the three products, and a graph follows new patterns.
 * @{ */

/**
 * out = softmax(scale * q k^T, over the keys that each query sees) v. Unless it is NULL, lse receives the natural
 * logarithm of each softmax's denominator.
 */
BSGEMM_API bsgemm_status bsgemm_attention(const bsgemm_tensor* q, const bsgemm_tensor* k, const bsgemm_tensor* v,
                                          const bsgemm_tensor* out, const bsgemm_tensor* lse,
                                          const bsgemm_attention_options* options);

/** As bsgemm_query_product(), for bsgemm_attention(). */
BSGEMM_API bsgemm_status bsgemm_query_attention(const bsgemm_tensor* q, const bsgemm_tensor* k, const bsgemm_tensor* v,
                                                const bsgemm_tensor* out, const bsgemm_tensor* lse,
                                                const bsgemm_attention_options* options, bsgemm_call_info* info);

/**
 * Writes dq, dk and dv, from the gradients of out and, unless dlse is NULL, of lse. q to lse, and the options that
 * describe the attention, are those of the forward call. It gives the same bits every time, unless `atomics` is set.
 */
BSGEMM_API bsgemm_status bsgemm_attention_backward(const bsgemm_tensor* dout, const bsgemm_tensor* dlse,
                                                   const bsgemm_tensor* q, const bsgemm_tensor* k,
                                                   const bsgemm_tensor* v, const bsgemm_tensor* out,
                                                   const bsgemm_tensor* lse, const bsgemm_tensor* dq,
                                                   const bsgemm_tensor* dk, const bsgemm_tensor* dv,
                                                   const bsgemm_attention_options* options);

/** As bsgemm_query_product(), for bsgemm_attention_backward(). */
BSGEMM_API bsgemm_status bsgemm_query_attention_backward(
    const bsgemm_tensor* dout, const bsgemm_tensor* dlse, const bsgemm_tensor* q, const bsgemm_tensor* k,
    const bsgemm_tensor* v, const bsgemm_tensor* out, const bsgemm_tensor* lse, const bsgemm_tensor* dq,
    const bsgemm_tensor* dk, const bsgemm_tensor* dv, const bsgemm_attention_options* options, bsgemm_call_info* info);

/**
 * Chooses each query block's key blocks, for an attention call with the same q, k and options, which hold no pattern.
 *
 * The attention that a key block gets is estimated as its number of keys times exp(scale * mean query . mean key),
 * leaving out the keys past the last that the query block sees. The blocks at its own positions are always kept, and
 * with `causal` the first; the rest go by their estimates, the later of equals first. `selection` may be NULL.
 *
 * indices receives integers `[B, H, query blocks, most]`: at most `most` blocks in ascending order, then -1. H is Hq,
 * or Hkv to pool each group's queries into one list. Unless it is NULL, counts receives `[B, H, query blocks]`.
 */
BSGEMM_API bsgemm_status bsgemm_select_blocks(const bsgemm_tensor* q, const bsgemm_tensor* k,
                                              const bsgemm_tensor* indices, const bsgemm_tensor* counts,
                                              const bsgemm_selection* selection,
                                              const bsgemm_attention_options* options);

/** As bsgemm_query_product(), for bsgemm_select_blocks(). */
BSGEMM_API bsgemm_status bsgemm_query_select_blocks(const bsgemm_tensor* q, const bsgemm_tensor* k,
                                                    const bsgemm_tensor* indices, const bsgemm_tensor* counts,
                                                    const bsgemm_selection* selection,
                                                    const bsgemm_attention_options* options, bsgemm_call_info* info);

/** @}
 * @name Grouped products
 *
 * Each of G groups of consecutive rows has its own dense matrix: w and dw are `[G, K, N]`. `ends` holds integers `[G]`
 * on the call's device, which are read when the work runs and may have any values: a group starts where the one before
 * it ends, and its end is clamped to [its start, rows]. Rows past the last group, and the matrix of an empty group,
 * never reach a result, even if they hold NaN.
 *
 * The first operand gives the type and the device. All three take `gather`, `alpha`, `beta`, `addend`, `precision` and
 * `kernel_hint`. Outputs' types, streams, graphs and workspaces are as for the three products.
 * @{ */

/**
 * y = x w[g] in the rows of each group g, with x `[rows, K]` and y `[rows, N]`. It also takes `activation`, `slope`,
 * `gated`, `preactivation`, and a `bias` and `w_scale` of `[G, N]` or `[N]`. Past the last group, the product and the
 * bias are zero.
 */
BSGEMM_API bsgemm_status bsgemm_grouped_forward(const bsgemm_tensor* x, const bsgemm_tensor* w,
                                                const bsgemm_tensor* ends, const bsgemm_tensor* y,
                                                const bsgemm_options* options);

/** dx = dy w[g]^T in the rows of each group g, with dy `[rows, N]` and dx `[rows, K]`. Past the last group it is zero.
 */
BSGEMM_API bsgemm_status bsgemm_grouped_backward_input(const bsgemm_tensor* dy, const bsgemm_tensor* w,
                                                       const bsgemm_tensor* ends, const bsgemm_tensor* dx,
                                                       const bsgemm_options* options);

/** dw[g] = x^T dy over the rows of each group g, which is zero for an empty one. */
BSGEMM_API bsgemm_status bsgemm_grouped_backward_weights(const bsgemm_tensor* x, const bsgemm_tensor* dy,
                                                         const bsgemm_tensor* ends, const bsgemm_tensor* dw,
                                                         const bsgemm_options* options);

/** As bsgemm_query_product(), for the grouped products. */
BSGEMM_API bsgemm_status bsgemm_query_grouped(int32_t product, const bsgemm_tensor* a, const bsgemm_tensor* b,
                                              const bsgemm_tensor* ends, const bsgemm_tensor* out,
                                              const bsgemm_options* options, bsgemm_call_info* info);

/** @}
 * @name Mixture of experts
 *
 * x and y are `[tokens, d]`, down is `[E, d, f]`, and up is `[E, f, d]`, or with `gated` `[E, 2f, d]` with the gate's
 * rows first. choice holds integers `[tokens, top]`, which are read when the work runs and may have any values: one
 * that names no expert is skipped, whatever its weight. weights is `[tokens, top]`. It, y and the gradients have x's
 * type, or fp32 if that has 16 bits. Intermediates are rounded to x's type.
 *
 * The weights of an expert that no token chose never reach a result. Both passes take `activation`, `slope`, `gated`,
 * `precision` and `kernel_hint`. Streams, graphs and workspaces are as for the three products.
 * @{ */

/**
 * y[t] = the sum over k, in that order, of weights[t, k] * down[e] activation(up[e] x[t]), where e = choice[t, k].
 *
 * up and down have x's type, or 8 bits with `up_scale` `[E, f or 2f]` and `down_scale` `[E, d]`. For a backward pass,
 * give a `preactivation` `[tokens * top, f or 2f]` of x's type. It receives up[e] x[t] for each choice, in the order of
 * a stable sort by expert, and then zeros for those skipped.
 */
BSGEMM_API bsgemm_status bsgemm_experts(const bsgemm_tensor* x, const bsgemm_tensor* up, const bsgemm_tensor* down,
                                        const bsgemm_tensor* choice, const bsgemm_tensor* weights,
                                        const bsgemm_tensor* y, const bsgemm_options* options);

/** As bsgemm_query_product(), for bsgemm_experts(). */
BSGEMM_API bsgemm_status bsgemm_query_experts(const bsgemm_tensor* x, const bsgemm_tensor* up,
                                              const bsgemm_tensor* down, const bsgemm_tensor* choice,
                                              const bsgemm_tensor* weights, const bsgemm_tensor* y,
                                              const bsgemm_options* options, bsgemm_call_info* info);

/**
 * Writes those of dx, dup, ddown and dweights that are not NULL, from the gradient of y, which has x's type. x to
 * preactivation, and the options that describe the layer, are those of the forward call. up and down have x's type.
 */
BSGEMM_API bsgemm_status bsgemm_experts_backward(const bsgemm_tensor* dy, const bsgemm_tensor* x,
                                                 const bsgemm_tensor* up, const bsgemm_tensor* down,
                                                 const bsgemm_tensor* choice, const bsgemm_tensor* weights,
                                                 const bsgemm_tensor* preactivation, const bsgemm_tensor* dx,
                                                 const bsgemm_tensor* dup, const bsgemm_tensor* ddown,
                                                 const bsgemm_tensor* dweights, const bsgemm_options* options);

/** As bsgemm_query_product(), for bsgemm_experts_backward(). */
BSGEMM_API bsgemm_status bsgemm_query_experts_backward(const bsgemm_tensor* dy, const bsgemm_tensor* x,
                                                       const bsgemm_tensor* up, const bsgemm_tensor* down,
                                                       const bsgemm_tensor* choice, const bsgemm_tensor* weights,
                                                       const bsgemm_tensor* preactivation, const bsgemm_tensor* dx,
                                                       const bsgemm_tensor* dup, const bsgemm_tensor* ddown,
                                                       const bsgemm_tensor* dweights, const bsgemm_options* options,
                                                       bsgemm_call_info* info);

/** @}
 * @name The rest of a layer
 *
 * These take `stream` and `threads`, and the other options that each names. They use no caller's workspace.
 * @{ */

/**
 * Copies the pattern's blocks from `[..., rows, cols]` to `[..., blocks, block_rows, block_cols]`, with zeros past the
 * matrix's edge. The two may have any types, and the plan any storage.
 */
BSGEMM_API bsgemm_status bsgemm_pack(const bsgemm_plan* plan, const bsgemm_tensor* dense, const bsgemm_tensor* packed,
                                     const bsgemm_options* options);

/** The reverse of bsgemm_pack(), with zeros at absent blocks. */
BSGEMM_API bsgemm_status bsgemm_unpack(const bsgemm_plan* plan, const bsgemm_tensor* packed, const bsgemm_tensor* dense,
                                       const bsgemm_options* options);

/**
 * dz = alpha * dy * activation'(preactivation), element by element: the gradient of `product + bias`. Takes
 * `activation`, `slope` and `alpha`. The three have one shape, and are all fp64 or all of the narrower types. dz may be
 * the very same view as either input. The derivative of the ReLUs at 0 is the one from the left.
 */
BSGEMM_API bsgemm_status bsgemm_backward_activation(const bsgemm_tensor* dy, const bsgemm_tensor* preactivation,
                                                    const bsgemm_tensor* dz, const bsgemm_options* options);

/**
 * Sums dz `[..., N]` over all but its last dimension into dbias `[N]`, which has dz's type, or fp32 if that has 16
 * bits. Takes `alpha`, `beta` and `addend`.
 */
BSGEMM_API bsgemm_status bsgemm_backward_bias(const bsgemm_tensor* dz, const bsgemm_tensor* dbias,
                                              const bsgemm_options* options);

/**
 * The gate's gradient: the sum of dW * W over each block and any leading dimensions, from the ungated dW. dw and w have
 * one shape, in the plan's storage, and any type that a product's output could have. dgate is `[blocks]` in fp32 (fp64
 * for fp64). Takes `alpha`, `beta` and `addend`.
 */
BSGEMM_API bsgemm_status bsgemm_backward_gate(const bsgemm_plan* plan, const bsgemm_tensor* dw, const bsgemm_tensor* w,
                                              const bsgemm_tensor* dgate, const bsgemm_options* options);

/**
 * Each block's Frobenius norm, over any leading dimensions too, for pruning. w and norms are as w and dgate in
 * bsgemm_backward_gate().
 */
BSGEMM_API bsgemm_status bsgemm_block_norms(const bsgemm_plan* plan, const bsgemm_tensor* w, const bsgemm_tensor* norms,
                                            const bsgemm_options* options);

/** @}
 * @name Quantisation
 *
 * These convert any floating-point type to 8-bit `values` of the same shape: each element, as fp32, is divided by its
 * scale and rounded to nearest even. It saturates at 127, 448 or 57,344, infinities too, and NaN stays NaN in fp8.
 *
 * `scales` receives fp32 scales, which map the largest finite magnitude to that limit. Zeros get a scale of 1. int8 has
 * no NaN, so there one makes its scale NaN. If `scales` has no dimensions, it receives one scale for the whole tensor.
 * If it is NULL, the scales are read from the option that each function names, and a NaN becomes 0 in int8.
 *
 * Every device gives the same bits. They take `stream` and `threads`, and use no caller's workspace.
 * @{ */

/** Quantises x `[..., M, K]` with a scale for each row, `[..., M]`, or with `x_scale`. */
BSGEMM_API bsgemm_status bsgemm_quantize(const bsgemm_tensor* x, const bsgemm_tensor* values,
                                         const bsgemm_tensor* scales, const bsgemm_options* options);

/**
 * Quantises w, in the plan's storage, with a scale for each output feature, `[..., cols]`, or with `w_scale`. `values`
 * gets zeros at absent blocks and past the matrix's edge. Any strides work in the products, but a GPU is fastest if
 * each block's columns are contiguous (its last two strides are 1 and block_rows), and the CPU if its rows are.
 */
BSGEMM_API bsgemm_status bsgemm_quantize_weights(const bsgemm_plan* plan, const bsgemm_tensor* w,
                                                 const bsgemm_tensor* values, const bsgemm_tensor* scales,
                                                 const bsgemm_options* options);

/** @}
 * @name Checkpoints
 *
 * These read the sparse layers of a safetensors file that `bsgemm.torch` has saved.
 * @{ */

/** An open checkpoint. It owns everything that a bsgemm_layer points to. */
typedef struct bsgemm_checkpoint bsgemm_checkpoint;

/** The largest JSON header of a safetensors file, or index of shards, that is read. */
#define BSGEMM_MAX_HEADER_BYTES (1 << 24)

/** The activation of a layer that release 1.0 saved, which did not record it. The products refuse it. */
#define BSGEMM_UNKNOWN_ACTIVATION (-1)

/** A checkpoint's layer, y = activation(x W + bias). Zero it and set `size`; the library fills in the rest. */
typedef struct bsgemm_layer {
  size_t size;                  /**< `sizeof(bsgemm_layer)`. */
  const char* name;             /**< Its name in the model; empty if it was saved on its own. */
  int64_t rows;                 /**< K, the in features. */
  int64_t cols;                 /**< N, the out features. */
  int32_t block_rows;           /**< As in bsgemm_plan_desc. */
  int32_t block_cols;           /**< Likewise. */
  int32_t dtype;                /**< The plan's type, which is the weight's unless that has 8 bits. */
  int32_t storage;              /**< The weight's storage. */
  int32_t format;               /**< The version of the checkpoint format. */
  int32_t activation;           /**< For bsgemm_options, or BSGEMM_UNKNOWN_ACTIVATION. */
  bsgemm_scalar slope;          /**< For bsgemm_options. */
  const uint8_t* mask;          /**< For bsgemm_plan_create(). */
  const bsgemm_tensor* weight;  /**< W in host memory, as the products take it. */
  const bsgemm_tensor* bias;    /**< For bsgemm_options, in host memory; NULL if the layer has none. */
  const bsgemm_tensor* gate;    /**< Likewise. */
  const bsgemm_tensor* w_scale; /**< Likewise; a layer has them if its weight has 8 bits. */
  int32_t weight_dtype;         /**< The weight's type. */
  int32_t input_dtype;          /**< `dtype`, or the 8-bit type that the model quantised each row of x to. */
} bsgemm_layer;

/**
 * Opens a safetensors file, the `.json` index of a sharded one, or a folder that `save_pretrained` wrote, and checks
 * everything but the weights' values, which stay on the disk. On failure `*checkpoint` is left as it was.
 */
BSGEMM_API bsgemm_status bsgemm_checkpoint_open(bsgemm_checkpoint** checkpoint, const char* path);

/** Closes a checkpoint, and frees what was read from it; NULL is ignored. Plans for its layers stay valid. */
BSGEMM_API void bsgemm_checkpoint_close(bsgemm_checkpoint* checkpoint);

/** Gives the number of sparse layers. */
BSGEMM_API bsgemm_status bsgemm_checkpoint_layer_count(const bsgemm_checkpoint* checkpoint, int64_t* count);

/** Describes a layer without reading its values: its tensors are NULL. Layers are sorted by name. */
BSGEMM_API bsgemm_status bsgemm_checkpoint_describe_layer(const bsgemm_checkpoint* checkpoint, int64_t index,
                                                          bsgemm_layer* layer);

/** Describes the named layer, with its values. They are read at the first call, and kept. */
BSGEMM_API bsgemm_status bsgemm_checkpoint_read_layer(const bsgemm_checkpoint* checkpoint, const char* name,
                                                      bsgemm_layer* layer);

/** Makes the plan that a layer's weight needs, on a device, with default settings. */
BSGEMM_API bsgemm_status bsgemm_plan_create_for_layer(bsgemm_plan** plan, const bsgemm_layer* layer, int32_t device);

/** @} */

#ifdef __cplusplus
}
#endif

#endif /* BSGEMM_H */
