// Generated from bsgemm.h by `./dev generate`. Do not edit.

/// This header's version, as major * 10000 + minor * 100 + patch.
pub const BSGEMM_VERSION: i32 = 10100;

/// The most dimensions that a view can have.
pub const BSGEMM_MAX_DIMS: i32 = 8;

/// A side of an attention window that has no limit.
pub const BSGEMM_UNLIMITED: i32 = -1;

/// The call ran, or was queued on its stream.
pub const BSGEMM_OK: i32 = 0;

/// An argument is wrong.
pub const BSGEMM_INVALID: i32 = 1;

/// The request is well formed, but this build or machine cannot serve it.
pub const BSGEMM_UNSUPPORTED: i32 = 2;

/// A host or device allocation failed.
pub const BSGEMM_OUT_OF_MEMORY: i32 = 3;

/// The CUDA runtime reported a failure.
pub const BSGEMM_DEVICE_ERROR: i32 = 4;

/// A fault in the library.
pub const BSGEMM_INTERNAL_ERROR: i32 = 5;

/// IEEE binary16.
pub const BSGEMM_F16: i32 = 1;

/// bfloat16.
pub const BSGEMM_BF16: i32 = 2;

/// IEEE binary32.
pub const BSGEMM_F32: i32 = 3;

/// IEEE binary64.
pub const BSGEMM_F64: i32 = 4;

/// `int32_t`.
pub const BSGEMM_I32: i32 = 5;

/// `int64_t`.
pub const BSGEMM_I64: i32 = 6;

/// One byte, which is true unless it is 0.
pub const BSGEMM_BOOL: i32 = 7;

/// `int8_t`.
pub const BSGEMM_I8: i32 = 8;

/// OCP's fp8 E4M3: up to 448, with NaN and no infinity.
pub const BSGEMM_F8_E4M3: i32 = 9;

/// OCP's fp8 E5M2: up to 57,344, with infinities and NaN.
pub const BSGEMM_F8_E5M2: i32 = 10;

/// Host memory and threads.
pub const BSGEMM_CPU: i32 = 0;

/// CUDA device 0; device i is BSGEMM_CUDA + i.
pub const BSGEMM_CUDA: i32 = 1;

/// `[..., blocks, block_rows, block_cols]`, in the plan's block order.
pub const BSGEMM_STORAGE_PACKED: i32 = 0;

/// `[..., rows, cols]`.
pub const BSGEMM_STORAGE_DENSE: i32 = 1;

/// True fp32.
pub const BSGEMM_PRECISION_EXACT: i32 = 0;

/// A GPU may round the inputs to TF32's 10 mantissa bits, for speed.
pub const BSGEMM_PRECISION_TF32: i32 = 1;

/// By a cost model.
pub const BSGEMM_TUNING_NONE: i32 = 0;

/// By timing the candidates on scratch data while the plan is made.
pub const BSGEMM_TUNING_MEASURE: i32 = 1;

/// (A B^T) C.
pub const BSGEMM_ASSOCIATION_LEFT: i32 = 0;

/// A (B^T C): far less work for long B, but it can overflow where the other does not. No activation, and no mask.
pub const BSGEMM_ASSOCIATION_RIGHT: i32 = 1;

/// The identity.
pub const BSGEMM_ACTIVATION_NONE: i32 = 0;

/// max(z, 0).
pub const BSGEMM_ACTIVATION_RELU: i32 = 1;

/// z if z > 0, else slope * z.
pub const BSGEMM_ACTIVATION_LEAKY_RELU: i32 = 2;

/// GELU, by erf.
pub const BSGEMM_ACTIVATION_GELU: i32 = 3;

/// GELU, by its tanh approximation.
pub const BSGEMM_ACTIVATION_GELU_TANH: i32 = 4;

/// z * sigmoid(z).
pub const BSGEMM_ACTIVATION_SILU: i32 = 5;

/// bsgemm_forward().
pub const BSGEMM_PRODUCT_FORWARD: i32 = 1;

/// bsgemm_backward_input().
pub const BSGEMM_PRODUCT_BACKWARD_INPUT: i32 = 2;

/// bsgemm_backward_weights().
pub const BSGEMM_PRODUCT_BACKWARD_WEIGHTS: i32 = 3;

/// Unset: the option's default applies. A nonzero `value` or `pointer` is invalid.
pub const BSGEMM_SCALAR_DEFAULT: i32 = 0;

/// The `value` field.
pub const BSGEMM_SCALAR_VALUE: i32 = 1;

/// The `pointer` field.
pub const BSGEMM_SCALAR_POINTER: i32 = 2;

/// The largest JSON header of a safetensors file, or index of shards, that is read.
pub const BSGEMM_MAX_HEADER_BYTES: i32 = 16777216;

/// The activation of a layer that release 1.0 saved, which did not record it. The products refuse it.
pub const BSGEMM_UNKNOWN_ACTIVATION: i32 = -1;

/// What a call returns. After any status but BSGEMM_OK, bsgemm_last_error() names the cause.
pub type bsgemm_status = i32;

/// An immutable block pattern or dense matrix shape, prepared for one type on one device and for every batch size.
#[repr(C)]
pub struct bsgemm_plan {
    _opaque: [u8; 0],
    _foreign: std::marker::PhantomData<(*mut u8, std::marker::PhantomPinned)>,
}

/// An open checkpoint. It owns everything that a bsgemm_layer points to.
#[repr(C)]
pub struct bsgemm_checkpoint {
    _opaque: [u8; 0],
    _foreign: std::marker::PhantomData<(*mut u8, std::marker::PhantomPinned)>,
}

/// A strided view of memory that the caller owns. Its layout never changes.
///
/// Any strides work, zero and negative ones too. An output must not share an element with itself or with an input,
/// except where a function says so. Entries of `shape` and `strides` from `ndim` on are ignored.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct bsgemm_tensor {
    /// Element (0, ..., 0), aligned to its own size. May be NULL if there is none.
    pub data: *mut std::os::raw::c_void,
    /// An element type, such as BSGEMM_F32.
    pub dtype: i32,
    /// BSGEMM_CPU, or BSGEMM_CUDA + ordinal.
    pub device: i32,
    /// 0 to BSGEMM_MAX_DIMS.
    pub ndim: i32,
    /// 0.
    pub reserved: i32,
    /// Extents, each from 0 to 2^31 - 1.
    pub shape: [i64; 8],
    /// In elements.
    pub strides: [i64; 8],
}

impl Default for bsgemm_tensor {
    fn default() -> Self {
        // SAFETY: zero is a value of every number and raw pointer.
        unsafe { std::mem::zeroed() }
    }
}

/// An optional number, on the host or the device. Its layout never changes.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct bsgemm_scalar {
    /// BSGEMM_SCALAR_DEFAULT, BSGEMM_SCALAR_VALUE or BSGEMM_SCALAR_POINTER.
    pub source: i32,
    /// 0.
    pub reserved: i32,
    /// The number itself.
    pub value: f64,
    /// A float (a double in an fp64 call) on the call's device, read when the work runs.
    pub pointer: *const std::os::raw::c_void,
}

impl Default for bsgemm_scalar {
    fn default() -> Self {
        // SAFETY: zero is a value of every number and raw pointer.
        unsafe { std::mem::zeroed() }
    }
}

/// What a plan is for.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct bsgemm_plan_desc {
    /// `sizeof(bsgemm_plan_desc)`.
    pub size: usize,
    /// K, in elements. The last block row may be partial.
    pub rows: i64,
    /// N, in elements. The last block column may be partial.
    pub cols: i64,
    /// 1 to 1024.
    pub block_rows: i32,
    /// 1 to 1024.
    pub block_cols: i32,
    /// The type of the products' inputs.
    pub dtype: i32,
    /// BSGEMM_CPU, or BSGEMM_CUDA + ordinal.
    pub device: i32,
    /// BSGEMM_STORAGE_PACKED by default.
    pub storage: i32,
    /// BSGEMM_PRECISION_EXACT by default.
    pub precision: i32,
    /// The M to prepare best for, or 0 if unknown. Every M works.
    pub batch_hint: i64,
    /// Kernels to prefer, as names from bsgemm_call_info separated by commas, or NULL for the environment variable
    /// BSGEMM_KERNEL. Names are outside the ABI: one that is unknown, or cannot serve a call, is passed over.
    pub kernel_hint: *const std::os::raw::c_char,
    /// BSGEMM_TUNING_NONE by default. Measuring needs a `batch_hint`, and waits for the device. The plan's `kernel_hint`
    /// then reads back as the winners; give that to a later plan, without tuning, to run the same kernels again.
    pub tuning: i32,
    /// 0.
    pub reserved: i32,
}

impl Default for bsgemm_plan_desc {
    fn default() -> Self {
        // SAFETY: zero is a value of every number and raw pointer.
        Self { size: std::mem::size_of::<Self>(), ..unsafe { std::mem::zeroed() } }
    }
}

/// Options of one call; NULL means all defaults. An option that a function does not take must be left unset.
///
/// The products end in one epilogue, `out = alpha * activation(product + bias) + beta * addend`, computed in fp32
/// (fp64 for fp64). The backward products take alpha, beta and the addend only.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct bsgemm_options {
    /// `sizeof(bsgemm_options)`.
    pub size: usize,
    /// A `cudaStream_t` of the call's device; NULL is the legacy default stream. The CPU ignores it.
    pub stream: *mut std::os::raw::c_void,
    /// Scratch memory on the call's device: 256-byte aligned, with any contents, serving one call at a time, and as
    /// large as the call's query says. If NULL, the library takes what it needs from a stream-ordered pool.
    pub workspace: *mut std::os::raw::c_void,
    /// The size of `workspace`.
    pub workspace_bytes: usize,
    /// The most CPU threads to use. The default and the limit is one for each usable CPU.
    pub threads: i32,
    /// BSGEMM_ACTIVATION_NONE by default.
    pub activation: i32,
    /// 1 by default.
    pub alpha: bsgemm_scalar,
    /// 1 by default with an addend, else 0. With no addend, the output is the addend. If 0, no addend is read.
    pub beta: bsgemm_scalar,
    /// Of the leaky ReLU; 0.01 by default.
    pub slope: bsgemm_scalar,
    /// Broadcasts against the output, and may be the very same view. Any type that the output could have.
    pub addend: *const bsgemm_tensor,
    /// `[N]`, of any type that the output could have.
    pub bias: *const bsgemm_tensor,
    /// Receives `product + bias`. The output's shape, and any type that the output could have.
    pub preactivation: *const bsgemm_tensor,
    /// `[blocks]` in fp32 (fp64 for fp64), shared by a batch. The products use `gate * W`, which may be rounded to the
    /// input type, and a zero gate removes its block whatever it holds. bsgemm_backward_weights() returns `gate * dW`.
    pub gate: *const bsgemm_tensor,
    /// Of a chain's first product; 1 by default.
    pub scale: bsgemm_scalar,
    /// Of a chain; BSGEMM_ASSOCIATION_LEFT by default.
    pub association: i32,
    /// As in bsgemm_plan_desc, for the calls that have no plan.
    pub precision: i32,
    /// As in bsgemm_plan_desc, for the same calls.
    pub kernel_hint: *const std::os::raw::c_char,
    /// Integers `[rows]`, for a grouped product: row r of its first operand is then that tensor's row `gather[r]`, or
    /// zeros if it has no such row.
    pub gather: *const bsgemm_tensor,
    /// Of bsgemm_experts(), if `up` has 8 bits: fp32, one for each of its rows.
    pub up_scale: *const bsgemm_tensor,
    /// Likewise for `down`.
    pub down_scale: *const bsgemm_tensor,
    /// If 1, the activation of `z = product + bias` is `activation(z[j]) * z[N / 2 + j]`, so it has half as many columns
    /// as the pre-activation. For bsgemm_grouped_forward() and the layer of experts.
    pub gated: i32,
    /// 0.
    pub reserved: i32,
    /// The fp32 scales of an 8-bit x, dy or a, which needs them; no other type takes them. They broadcast to that
    /// operand's shape without its last dimension, or with a 1 there: one for each row, or one for all.
    pub x_scale: *const bsgemm_tensor,
    /// Likewise for an 8-bit W or b. They broadcast to `[..., N]`, where the leading dimensions are the weights'.
    pub w_scale: *const bsgemm_tensor,
}

impl Default for bsgemm_options {
    fn default() -> Self {
        // SAFETY: zero is a value of every number and raw pointer.
        Self { size: std::mem::size_of::<Self>(), ..unsafe { std::mem::zeroed() } }
    }
}

/// Options of attention and its backward pass; NULL means all defaults, which is dense attention.
///
/// The pattern is `mask`, or `indices`, or with neither every block. Its B may be 1, its H may be 1, Hkv or Hq, and
/// leading ones may be left out. It and `lengths` lie on the call's device, are read when the work runs, and may hold
/// any values. `causal`, the window and `lengths` hide single keys inside the present blocks: query i stands at key
/// position p = i + length - Lq, as when decoding after a cache.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct bsgemm_attention_options {
    /// `sizeof(bsgemm_attention_options)`.
    pub size: usize,
    /// As in bsgemm_options.
    pub stream: *mut std::os::raw::c_void,
    /// As in bsgemm_options.
    pub workspace: *mut std::os::raw::c_void,
    /// The size of `workspace`.
    pub workspace_bytes: usize,
    /// As in bsgemm_options.
    pub threads: i32,
    /// If 1, the backward pass may add to dq in no fixed order, where that is faster.
    pub atomics: i32,
    /// The queries in a block; 64 by default. The last block may be partial.
    pub block_queries: i32,
    /// The keys in a block; likewise.
    pub block_keys: i32,
    /// Booleans `[B, H, query blocks, key blocks]`, true where a block is present.
    pub mask: *const bsgemm_tensor,
    /// Integers `[B, H, query blocks, most]`: the key blocks that each query block sees, in any order. A repeated one
    /// counts once, and one that names no block, such as -1, is skipped.
    pub indices: *const bsgemm_tensor,
    /// Integers `[B, H, query blocks]`: how many of each row of `indices` to read, clamped to [0, most]; all by default.
    pub counts: *const bsgemm_tensor,
    /// Integers `[B]`: how many keys of each batch entry are valid, clamped to [0, Lk]; all by default.
    pub lengths: *const bsgemm_tensor,
    /// Of q k^T; 1 / sqrt(D) by default.
    pub scale: bsgemm_scalar,
    /// If 1, a query sees no key past p.
    pub causal: i32,
    /// If 1, a query sees only keys p - window_before to p + window_after.
    pub windowed: i32,
    /// At least 0, or BSGEMM_UNLIMITED.
    pub window_before: i64,
    /// Likewise.
    pub window_after: i64,
    /// As in bsgemm_plan_desc.
    pub kernel_hint: *const std::os::raw::c_char,
    /// Integers `[B, n]`, for a paged cache, which has no backward pass. k and v are then `[pages, Hkv, P, ...]`, Lk is
    /// n * P, and key j of batch entry b is row j % P of page `page_table[b, j / P]`. An entry that names no page hides
    /// its keys.
    pub page_table: *const bsgemm_tensor,
}

impl Default for bsgemm_attention_options {
    fn default() -> Self {
        // SAFETY: zero is a value of every number and raw pointer.
        Self { size: std::mem::size_of::<Self>(), ..unsafe { std::mem::zeroed() } }
    }
}

/// How many key blocks bsgemm_select_blocks() keeps. Set `density` or `mass`; with neither, the density is 0.25.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct bsgemm_selection {
    /// `sizeof(bsgemm_selection)`.
    pub size: usize,
    /// Up to 1: this share of the key blocks that a query block may see, rounded up.
    pub density: f64,
    /// Up to 1: the fewest that hold this share of its estimated attention.
    pub mass: f64,
    /// Blocks within this many keys of its positions are always kept.
    pub nearby: i64,
}

impl Default for bsgemm_selection {
    fn default() -> Self {
        // SAFETY: zero is a value of every number and raw pointer.
        Self { size: std::mem::size_of::<Self>(), ..unsafe { std::mem::zeroed() } }
    }
}

/// What a call would run. Zero it and set `size`; the library fills in the rest.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct bsgemm_call_info {
    /// `sizeof(bsgemm_call_info)`.
    pub size: usize,
    /// The least that a caller's own workspace must hold.
    pub workspace_bytes: usize,
    /// Of the output tile that one work item computes; 0 where that has no meaning.
    pub tile_rows: i32,
    /// Likewise.
    pub tile_cols: i32,
    /// How many steps of loads can be in flight.
    pub stages: i32,
    /// The most parts that one sum is cut into.
    pub splits: i32,
    /// 1 if the product runs on tensor cores, else 0.
    pub tensor_cores: i32,
    /// GPU kernel launches, copies of operands included; 0 on the CPU.
    pub launches: i32,
    /// `family` or `family:variant`, NUL-terminated.
    pub kernel: [std::os::raw::c_char; 64],
}

impl Default for bsgemm_call_info {
    fn default() -> Self {
        // SAFETY: zero is a value of every number and raw pointer.
        Self { size: std::mem::size_of::<Self>(), ..unsafe { std::mem::zeroed() } }
    }
}

/// A device's description. Zero it and set `size`; the library fills in the rest.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct bsgemm_device_info {
    /// `sizeof(bsgemm_device_info)`.
    pub size: usize,
    /// Usable CPUs, or a GPU's multiprocessors.
    pub processors: i32,
    /// major * 10 + minor for a GPU; 0 for the CPU.
    pub compute_capability: i32,
    /// NUL-terminated.
    pub name: [std::os::raw::c_char; 256],
}

impl Default for bsgemm_device_info {
    fn default() -> Self {
        // SAFETY: zero is a value of every number and raw pointer.
        Self { size: std::mem::size_of::<Self>(), ..unsafe { std::mem::zeroed() } }
    }
}

/// A checkpoint's layer, y = activation(x W + bias). Zero it and set `size`; the library fills in the rest.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct bsgemm_layer {
    /// `sizeof(bsgemm_layer)`.
    pub size: usize,
    /// Its name in the model; empty if it was saved on its own.
    pub name: *const std::os::raw::c_char,
    /// K, the in features.
    pub rows: i64,
    /// N, the out features.
    pub cols: i64,
    /// As in bsgemm_plan_desc.
    pub block_rows: i32,
    /// Likewise.
    pub block_cols: i32,
    /// The plan's type, which is the weight's unless that has 8 bits.
    pub dtype: i32,
    /// The weight's storage.
    pub storage: i32,
    /// The version of the checkpoint format.
    pub format: i32,
    /// For bsgemm_options, or BSGEMM_UNKNOWN_ACTIVATION.
    pub activation: i32,
    /// For bsgemm_options.
    pub slope: bsgemm_scalar,
    /// For bsgemm_plan_create().
    pub mask: *const u8,
    /// W in host memory, as the products take it.
    pub weight: *const bsgemm_tensor,
    /// For bsgemm_options, in host memory; NULL if the layer has none.
    pub bias: *const bsgemm_tensor,
    /// Likewise.
    pub gate: *const bsgemm_tensor,
    /// Likewise; a layer has them if its weight has 8 bits.
    pub w_scale: *const bsgemm_tensor,
    /// The weight's type.
    pub weight_dtype: i32,
    /// `dtype`, or the 8-bit type that the model quantised each row of x to.
    pub input_dtype: i32,
}

impl Default for bsgemm_layer {
    fn default() -> Self {
        // SAFETY: zero is a value of every number and raw pointer.
        Self { size: std::mem::size_of::<Self>(), ..unsafe { std::mem::zeroed() } }
    }
}

extern "C" {

    /// The library's version, in the form of BSGEMM_VERSION.
    pub fn bsgemm_version(
    ) -> i32;

    /// Why this thread's latest failed call failed. Never NULL; valid until the thread's next failure.
    pub fn bsgemm_last_error(
    ) -> *const std::os::raw::c_char;

    /// A status's name, such as "invalid". Never NULL, and valid for good.
    pub fn bsgemm_status_name(
        status: bsgemm_status,
    ) -> *const std::os::raw::c_char;

    /// How many devices there are, the CPU included; they are numbered from 0. It is 1 with no driver or no CUDA build.
    pub fn bsgemm_device_count(
    ) -> i32;

    /// Describes a device.
    pub fn bsgemm_query_device(
        device: i32,
        info: *mut bsgemm_device_info,
    ) -> bsgemm_status;

    /// Fills in `tensor` as a contiguous row-major view of `data`, with `ndim` extents from `shape`.
    pub fn bsgemm_tensor_init(
        tensor: *mut bsgemm_tensor,
        data: *mut std::os::raw::c_void,
        dtype: i32,
        device: i32,
        ndim: i32,
        shape: *const i64,
    ) -> bsgemm_status;

    /// Makes a plan from a mask in host memory: row-major, ceil(rows / block_rows) x ceil(cols / block_cols), nonzero where
    /// a block is present. Blocks are numbered row by row. On failure `*plan` is left as it was.
    pub fn bsgemm_plan_create(
        plan: *mut *mut bsgemm_plan,
        desc: *const bsgemm_plan_desc,
        mask: *const u8,
    ) -> bsgemm_status;

    /// Makes a plan from `count` distinct block coordinates in host memory. Blocks are numbered in the caller's order.
    pub fn bsgemm_plan_create_from_blocks(
        plan: *mut *mut bsgemm_plan,
        desc: *const bsgemm_plan_desc,
        count: i64,
        block_row: *const i32,
        block_col: *const i32,
    ) -> bsgemm_status;

    /// Makes a plan for a dense W. It has dense storage, no blocks and no gate, so the block sides and the storage in `desc`
    /// are ignored, and read back as 0 and BSGEMM_STORAGE_DENSE. It serves the three products and no function of blocks.
    pub fn bsgemm_plan_create_dense(
        plan: *mut *mut bsgemm_plan,
        desc: *const bsgemm_plan_desc,
    ) -> bsgemm_status;

    /// Destroys a plan; NULL is ignored. It is safe with the plan's work still queued and during a stream capture, but not
    /// while another thread is inside a call on the plan. A plan must outlive the CUDA graphs that captured it.
    pub fn bsgemm_plan_destroy(
        plan: *mut bsgemm_plan,
    );

    /// Reads a plan's description into a zeroed `desc` whose `size` is set. The plan owns `kernel_hint`, never NULL.
    pub fn bsgemm_plan_get_desc(
        plan: *const bsgemm_plan,
        desc: *mut bsgemm_plan_desc,
    ) -> bsgemm_status;

    /// Gives the number of blocks in a plan, which is 0 for a dense one.
    pub fn bsgemm_plan_block_count(
        plan: *const bsgemm_plan,
        count: *mut i64,
    ) -> bsgemm_status;

    /// Writes the blocks' coordinates, in block order, to two host arrays that each have room for `capacity` of them.
    pub fn bsgemm_plan_get_blocks(
        plan: *const bsgemm_plan,
        capacity: i64,
        block_row: *mut i32,
        block_col: *mut i32,
    ) -> bsgemm_status;

    /// y = x W, with x `[..., M, rows]` and y `[..., M, cols]`.
    pub fn bsgemm_forward(
        plan: *const bsgemm_plan,
        x: *const bsgemm_tensor,
        w: *const bsgemm_tensor,
        y: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// dx = dy W^T, with dy `[..., M, cols]` and dx `[..., M, rows]`.
    pub fn bsgemm_backward_input(
        plan: *const bsgemm_plan,
        dy: *const bsgemm_tensor,
        w: *const bsgemm_tensor,
        dx: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// dW = x^T dy at the pattern's blocks; the product is exactly zero at absent blocks and past the matrix's edge. It sums
    /// over M, and over the leading dimensions that dw lacks or has as 1.
    pub fn bsgemm_backward_weights(
        plan: *const bsgemm_plan,
        x: *const bsgemm_tensor,
        dy: *const bsgemm_tensor,
        dw: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// Checks a product's arguments, given in that product's order, and describes what it would run, without running it.
    /// `product` is a BSGEMM_PRODUCT_ value. The workspace in `options` is ignored, and no element is read or written.
    pub fn bsgemm_query_product(
        product: i32,
        plan: *const bsgemm_plan,
        a: *const bsgemm_tensor,
        b: *const bsgemm_tensor,
        out: *const bsgemm_tensor,
        options: *const bsgemm_options,
        info: *mut bsgemm_call_info,
    ) -> bsgemm_status;

    /// c = a b, with a `[..., M, K]` (or `[K]` for one row), b `[..., K, N]` and c `[..., M, N]`. Takes the whole epilogue
    /// but the gate, and `precision` and `kernel_hint`. a and b may have 8 bits as in bsgemm_forward(); the call's type is
    /// then that of the first of a, b and c that does not.
    pub fn bsgemm_gemm(
        a: *const bsgemm_tensor,
        b: *const bsgemm_tensor,
        c: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// As bsgemm_query_product(), for bsgemm_gemm().
    pub fn bsgemm_query_gemm(
        a: *const bsgemm_tensor,
        b: *const bsgemm_tensor,
        c: *const bsgemm_tensor,
        options: *const bsgemm_options,
        info: *mut bsgemm_call_info,
    ) -> bsgemm_status;

    /// e = (activation(scale * a b^T), masked) c.
    ///
    /// a is `[..., M, K]`, b `[..., N, K]`, c `[..., N, L]` and e `[..., M, L]`. The M x N middle matrix is rounded to the
    /// input type after the activation, and is never stored whole. `mask` is NULL, or an M x N plan of the operands' type
    /// and device, outside whose blocks the middle matrix is zero. Takes `scale`, `activation`, `slope`, `association`,
    /// `precision` and `kernel_hint`.
    pub fn bsgemm_chain(
        mask: *const bsgemm_plan,
        a: *const bsgemm_tensor,
        b: *const bsgemm_tensor,
        c: *const bsgemm_tensor,
        e: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// As bsgemm_query_product(), for bsgemm_chain().
    pub fn bsgemm_query_chain(
        mask: *const bsgemm_plan,
        a: *const bsgemm_tensor,
        b: *const bsgemm_tensor,
        c: *const bsgemm_tensor,
        e: *const bsgemm_tensor,
        options: *const bsgemm_options,
        info: *mut bsgemm_call_info,
    ) -> bsgemm_status;

    /// out = softmax(scale * q k^T, over the keys that each query sees) v. Unless it is NULL, lse receives the natural
    /// logarithm of each softmax's denominator.
    pub fn bsgemm_attention(
        q: *const bsgemm_tensor,
        k: *const bsgemm_tensor,
        v: *const bsgemm_tensor,
        out: *const bsgemm_tensor,
        lse: *const bsgemm_tensor,
        options: *const bsgemm_attention_options,
    ) -> bsgemm_status;

    /// As bsgemm_query_product(), for bsgemm_attention().
    pub fn bsgemm_query_attention(
        q: *const bsgemm_tensor,
        k: *const bsgemm_tensor,
        v: *const bsgemm_tensor,
        out: *const bsgemm_tensor,
        lse: *const bsgemm_tensor,
        options: *const bsgemm_attention_options,
        info: *mut bsgemm_call_info,
    ) -> bsgemm_status;

    /// Writes dq, dk and dv, from the gradients of out and, unless dlse is NULL, of lse. q to lse, and the options that
    /// describe the attention, are those of the forward call. It gives the same bits every time, unless `atomics` is set.
    pub fn bsgemm_attention_backward(
        dout: *const bsgemm_tensor,
        dlse: *const bsgemm_tensor,
        q: *const bsgemm_tensor,
        k: *const bsgemm_tensor,
        v: *const bsgemm_tensor,
        out: *const bsgemm_tensor,
        lse: *const bsgemm_tensor,
        dq: *const bsgemm_tensor,
        dk: *const bsgemm_tensor,
        dv: *const bsgemm_tensor,
        options: *const bsgemm_attention_options,
    ) -> bsgemm_status;

    /// As bsgemm_query_product(), for bsgemm_attention_backward().
    pub fn bsgemm_query_attention_backward(
        dout: *const bsgemm_tensor,
        dlse: *const bsgemm_tensor,
        q: *const bsgemm_tensor,
        k: *const bsgemm_tensor,
        v: *const bsgemm_tensor,
        out: *const bsgemm_tensor,
        lse: *const bsgemm_tensor,
        dq: *const bsgemm_tensor,
        dk: *const bsgemm_tensor,
        dv: *const bsgemm_tensor,
        options: *const bsgemm_attention_options,
        info: *mut bsgemm_call_info,
    ) -> bsgemm_status;

    /// Chooses each query block's key blocks, for an attention call with the same q, k and options, which hold no pattern.
    ///
    /// The attention that a key block gets is estimated as its number of keys times exp(scale * mean query . mean key),
    /// leaving out the keys past the last that the query block sees. The blocks at its own positions are always kept, and
    /// with `causal` the first; the rest go by their estimates, the later of equals first. `selection` may be NULL.
    ///
    /// indices receives integers `[B, H, query blocks, most]`: at most `most` blocks in ascending order, then -1. H is Hq,
    /// or Hkv to pool each group's queries into one list. Unless it is NULL, counts receives `[B, H, query blocks]`.
    pub fn bsgemm_select_blocks(
        q: *const bsgemm_tensor,
        k: *const bsgemm_tensor,
        indices: *const bsgemm_tensor,
        counts: *const bsgemm_tensor,
        selection: *const bsgemm_selection,
        options: *const bsgemm_attention_options,
    ) -> bsgemm_status;

    /// As bsgemm_query_product(), for bsgemm_select_blocks().
    pub fn bsgemm_query_select_blocks(
        q: *const bsgemm_tensor,
        k: *const bsgemm_tensor,
        indices: *const bsgemm_tensor,
        counts: *const bsgemm_tensor,
        selection: *const bsgemm_selection,
        options: *const bsgemm_attention_options,
        info: *mut bsgemm_call_info,
    ) -> bsgemm_status;

    /// y = x w\[g\] in the rows of each group g, with x `[rows, K]` and y `[rows, N]`. It also takes `activation`, `slope`,
    /// `gated`, `preactivation`, and a `bias` and `w_scale` of `[G, N]` or `[N]`. Past the last group, the product and the
    /// bias are zero.
    pub fn bsgemm_grouped_forward(
        x: *const bsgemm_tensor,
        w: *const bsgemm_tensor,
        ends: *const bsgemm_tensor,
        y: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// dx = dy w\[g\]^T in the rows of each group g, with dy `[rows, N]` and dx `[rows, K]`. Past the last group it is zero.
    pub fn bsgemm_grouped_backward_input(
        dy: *const bsgemm_tensor,
        w: *const bsgemm_tensor,
        ends: *const bsgemm_tensor,
        dx: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// dw\[g\] = x^T dy over the rows of each group g, which is zero for an empty one.
    pub fn bsgemm_grouped_backward_weights(
        x: *const bsgemm_tensor,
        dy: *const bsgemm_tensor,
        ends: *const bsgemm_tensor,
        dw: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// As bsgemm_query_product(), for the grouped products.
    pub fn bsgemm_query_grouped(
        product: i32,
        a: *const bsgemm_tensor,
        b: *const bsgemm_tensor,
        ends: *const bsgemm_tensor,
        out: *const bsgemm_tensor,
        options: *const bsgemm_options,
        info: *mut bsgemm_call_info,
    ) -> bsgemm_status;

    /// y\[t\] = the sum over k, in that order, of weights[t, k] * down\[e\] activation(up\[e\] x\[t\]), where e = choice[t, k].
    ///
    /// up and down have x's type, or 8 bits with `up_scale` `[E, f or 2f]` and `down_scale` `[E, d]`. For a backward pass,
    /// give a `preactivation` `[tokens * top, f or 2f]` of x's type. It receives up\[e\] x\[t\] for each choice, in the order of
    /// a stable sort by expert, and then zeros for those skipped.
    pub fn bsgemm_experts(
        x: *const bsgemm_tensor,
        up: *const bsgemm_tensor,
        down: *const bsgemm_tensor,
        choice: *const bsgemm_tensor,
        weights: *const bsgemm_tensor,
        y: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// As bsgemm_query_product(), for bsgemm_experts().
    pub fn bsgemm_query_experts(
        x: *const bsgemm_tensor,
        up: *const bsgemm_tensor,
        down: *const bsgemm_tensor,
        choice: *const bsgemm_tensor,
        weights: *const bsgemm_tensor,
        y: *const bsgemm_tensor,
        options: *const bsgemm_options,
        info: *mut bsgemm_call_info,
    ) -> bsgemm_status;

    /// Writes those of dx, dup, ddown and dweights that are not NULL, from the gradient of y, which has x's type. x to
    /// preactivation, and the options that describe the layer, are those of the forward call. up and down have x's type.
    pub fn bsgemm_experts_backward(
        dy: *const bsgemm_tensor,
        x: *const bsgemm_tensor,
        up: *const bsgemm_tensor,
        down: *const bsgemm_tensor,
        choice: *const bsgemm_tensor,
        weights: *const bsgemm_tensor,
        preactivation: *const bsgemm_tensor,
        dx: *const bsgemm_tensor,
        dup: *const bsgemm_tensor,
        ddown: *const bsgemm_tensor,
        dweights: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// As bsgemm_query_product(), for bsgemm_experts_backward().
    pub fn bsgemm_query_experts_backward(
        dy: *const bsgemm_tensor,
        x: *const bsgemm_tensor,
        up: *const bsgemm_tensor,
        down: *const bsgemm_tensor,
        choice: *const bsgemm_tensor,
        weights: *const bsgemm_tensor,
        preactivation: *const bsgemm_tensor,
        dx: *const bsgemm_tensor,
        dup: *const bsgemm_tensor,
        ddown: *const bsgemm_tensor,
        dweights: *const bsgemm_tensor,
        options: *const bsgemm_options,
        info: *mut bsgemm_call_info,
    ) -> bsgemm_status;

    /// Copies the pattern's blocks from `[..., rows, cols]` to `[..., blocks, block_rows, block_cols]`, with zeros past the
    /// matrix's edge. The two may have any types, and the plan any storage.
    pub fn bsgemm_pack(
        plan: *const bsgemm_plan,
        dense: *const bsgemm_tensor,
        packed: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// The reverse of bsgemm_pack(), with zeros at absent blocks.
    pub fn bsgemm_unpack(
        plan: *const bsgemm_plan,
        packed: *const bsgemm_tensor,
        dense: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// dz = alpha * dy * activation'(preactivation), element by element: the gradient of `product + bias`. Takes
    /// `activation`, `slope` and `alpha`. The three have one shape, and are all fp64 or all of the narrower types. dz may be
    /// the very same view as either input. The derivative of the ReLUs at 0 is the one from the left.
    pub fn bsgemm_backward_activation(
        dy: *const bsgemm_tensor,
        preactivation: *const bsgemm_tensor,
        dz: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// Sums dz `[..., N]` over all but its last dimension into dbias `[N]`, which has dz's type, or fp32 if that has 16
    /// bits. Takes `alpha`, `beta` and `addend`.
    pub fn bsgemm_backward_bias(
        dz: *const bsgemm_tensor,
        dbias: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// The gate's gradient: the sum of dW * W over each block and any leading dimensions, from the ungated dW. dw and w have
    /// one shape, in the plan's storage, and any type that a product's output could have. dgate is `[blocks]` in fp32 (fp64
    /// for fp64). Takes `alpha`, `beta` and `addend`.
    pub fn bsgemm_backward_gate(
        plan: *const bsgemm_plan,
        dw: *const bsgemm_tensor,
        w: *const bsgemm_tensor,
        dgate: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// Each block's Frobenius norm, over any leading dimensions too, for pruning. w and norms are as w and dgate in
    /// bsgemm_backward_gate().
    pub fn bsgemm_block_norms(
        plan: *const bsgemm_plan,
        w: *const bsgemm_tensor,
        norms: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// Quantises x `[..., M, K]` with a scale for each row, `[..., M]`, or with `x_scale`.
    pub fn bsgemm_quantize(
        x: *const bsgemm_tensor,
        values: *const bsgemm_tensor,
        scales: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// Quantises w, in the plan's storage, with a scale for each output feature, `[..., cols]`, or with `w_scale`. `values`
    /// gets zeros at absent blocks and past the matrix's edge. Any strides work in the products, but a GPU is fastest if
    /// each block's columns are contiguous (its last two strides are 1 and block_rows), and the CPU if its rows are.
    pub fn bsgemm_quantize_weights(
        plan: *const bsgemm_plan,
        w: *const bsgemm_tensor,
        values: *const bsgemm_tensor,
        scales: *const bsgemm_tensor,
        options: *const bsgemm_options,
    ) -> bsgemm_status;

    /// Opens a safetensors file, the `.json` index of a sharded one, or a folder that `save_pretrained` wrote, and checks
    /// everything but the weights' values, which stay on the disk. On failure `*checkpoint` is left as it was.
    pub fn bsgemm_checkpoint_open(
        checkpoint: *mut *mut bsgemm_checkpoint,
        path: *const std::os::raw::c_char,
    ) -> bsgemm_status;

    /// Closes a checkpoint, and frees what was read from it; NULL is ignored. Plans for its layers stay valid.
    pub fn bsgemm_checkpoint_close(
        checkpoint: *mut bsgemm_checkpoint,
    );

    /// Gives the number of sparse layers.
    pub fn bsgemm_checkpoint_layer_count(
        checkpoint: *const bsgemm_checkpoint,
        count: *mut i64,
    ) -> bsgemm_status;

    /// Describes a layer without reading its values: its tensors are NULL. Layers are sorted by name.
    pub fn bsgemm_checkpoint_describe_layer(
        checkpoint: *const bsgemm_checkpoint,
        index: i64,
        layer: *mut bsgemm_layer,
    ) -> bsgemm_status;

    /// Describes the named layer, with its values. They are read at the first call, and kept.
    pub fn bsgemm_checkpoint_read_layer(
        checkpoint: *const bsgemm_checkpoint,
        name: *const std::os::raw::c_char,
        layer: *mut bsgemm_layer,
    ) -> bsgemm_status;

    /// Makes the plan that a layer's weight needs, on a device, with default settings.
    pub fn bsgemm_plan_create_for_layer(
        plan: *mut *mut bsgemm_plan,
        layer: *const bsgemm_layer,
        device: i32,
    ) -> bsgemm_status;
}
