# Generated from bsgemm.h by `./dev generate`. Do not edit.

"This header's version, as major * 10000 + minor * 100 + patch."
const BSGEMM_VERSION = Int32(10100)

"The most dimensions that a view can have."
const BSGEMM_MAX_DIMS = Int32(8)

"A side of an attention window that has no limit."
const BSGEMM_UNLIMITED = Int32(-1)

"The call ran, or was queued on its stream."
const BSGEMM_OK = Int32(0)

"An argument is wrong."
const BSGEMM_INVALID = Int32(1)

"The request is well formed, but this build or machine cannot serve it."
const BSGEMM_UNSUPPORTED = Int32(2)

"A host or device allocation failed."
const BSGEMM_OUT_OF_MEMORY = Int32(3)

"The CUDA runtime reported a failure."
const BSGEMM_DEVICE_ERROR = Int32(4)

"A fault in the library."
const BSGEMM_INTERNAL_ERROR = Int32(5)

"IEEE binary16."
const BSGEMM_F16 = Int32(1)

"bfloat16."
const BSGEMM_BF16 = Int32(2)

"IEEE binary32."
const BSGEMM_F32 = Int32(3)

"IEEE binary64."
const BSGEMM_F64 = Int32(4)

"`int32_t`."
const BSGEMM_I32 = Int32(5)

"`int64_t`."
const BSGEMM_I64 = Int32(6)

"One byte, which is true unless it is 0."
const BSGEMM_BOOL = Int32(7)

"`int8_t`."
const BSGEMM_I8 = Int32(8)

"OCP's fp8 E4M3: up to 448, with NaN and no infinity."
const BSGEMM_F8_E4M3 = Int32(9)

"OCP's fp8 E5M2: up to 57,344, with infinities and NaN."
const BSGEMM_F8_E5M2 = Int32(10)

"Host memory and threads."
const BSGEMM_CPU = Int32(0)

"CUDA device 0; device i is BSGEMM_CUDA + i."
const BSGEMM_CUDA = Int32(1)

"`[..., blocks, block_rows, block_cols]`, in the plan's block order."
const BSGEMM_STORAGE_PACKED = Int32(0)

"`[..., rows, cols]`."
const BSGEMM_STORAGE_DENSE = Int32(1)

"True fp32."
const BSGEMM_PRECISION_EXACT = Int32(0)

"A GPU may round the inputs to TF32's 10 mantissa bits, for speed."
const BSGEMM_PRECISION_TF32 = Int32(1)

"By a cost model."
const BSGEMM_TUNING_NONE = Int32(0)

"By timing the candidates on scratch data while the plan is made."
const BSGEMM_TUNING_MEASURE = Int32(1)

"(A B^T) C."
const BSGEMM_ASSOCIATION_LEFT = Int32(0)

"A (B^T C): far less work for long B, but it can overflow where the other does not. No activation, and no mask."
const BSGEMM_ASSOCIATION_RIGHT = Int32(1)

"The identity."
const BSGEMM_ACTIVATION_NONE = Int32(0)

"max(z, 0)."
const BSGEMM_ACTIVATION_RELU = Int32(1)

"z if z > 0, else slope * z."
const BSGEMM_ACTIVATION_LEAKY_RELU = Int32(2)

"GELU, by erf."
const BSGEMM_ACTIVATION_GELU = Int32(3)

"GELU, by its tanh approximation."
const BSGEMM_ACTIVATION_GELU_TANH = Int32(4)

"z * sigmoid(z)."
const BSGEMM_ACTIVATION_SILU = Int32(5)

"bsgemm_forward()."
const BSGEMM_PRODUCT_FORWARD = Int32(1)

"bsgemm_backward_input()."
const BSGEMM_PRODUCT_BACKWARD_INPUT = Int32(2)

"bsgemm_backward_weights()."
const BSGEMM_PRODUCT_BACKWARD_WEIGHTS = Int32(3)

"Unset: the option's default applies. A nonzero `value` or `pointer` is invalid."
const BSGEMM_SCALAR_DEFAULT = Int32(0)

"The `value` field."
const BSGEMM_SCALAR_VALUE = Int32(1)

"The `pointer` field."
const BSGEMM_SCALAR_POINTER = Int32(2)

"The largest JSON header of a safetensors file, or index of shards, that is read."
const BSGEMM_MAX_HEADER_BYTES = Int32(16777216)

"The activation of a layer that release 1.0 saved, which did not record it. The products refuse it."
const BSGEMM_UNKNOWN_ACTIVATION = Int32(-1)

"What a call returns. After any status but BSGEMM_OK, bsgemm_last_error() names the cause."
const bsgemm_status = Int32

"An immutable block pattern or dense matrix shape, prepared for one type on one device and for every batch size."
abstract type bsgemm_plan end

"An open checkpoint. It owns everything that a bsgemm_layer points to."
abstract type bsgemm_checkpoint end

"""
A strided view of memory that the caller owns. Its layout never changes.

Any strides work, zero and negative ones too. An output must not share an element with itself or with an input,
except where a function says so. Entries of `shape` and `strides` from `ndim` on are ignored.
"""
Base.@kwdef struct bsgemm_tensor
    "Element (0, ..., 0), aligned to its own size. May be NULL if there is none."
    data::Ptr{Cvoid} = C_NULL
    "An element type, such as BSGEMM_F32."
    dtype::Int32 = 0
    "BSGEMM_CPU, or BSGEMM_CUDA + ordinal."
    device::Int32 = 0
    "0 to BSGEMM_MAX_DIMS."
    ndim::Int32 = 0
    "0."
    reserved::Int32 = 0
    "Extents, each from 0 to 2^31 - 1."
    shape::NTuple{8,Int64} = ntuple(_ -> 0, 8)
    "In elements."
    strides::NTuple{8,Int64} = ntuple(_ -> 0, 8)
end

"An optional number, on the host or the device. Its layout never changes."
Base.@kwdef struct bsgemm_scalar
    "BSGEMM_SCALAR_DEFAULT, BSGEMM_SCALAR_VALUE or BSGEMM_SCALAR_POINTER."
    source::Int32 = 0
    "0."
    reserved::Int32 = 0
    "The number itself."
    value::Cdouble = 0
    "A float (a double in an fp64 call) on the call's device, read when the work runs."
    pointer::Ptr{Cvoid} = C_NULL
end

"What a plan is for."
Base.@kwdef struct bsgemm_plan_desc
    "`sizeof(bsgemm_plan_desc)`."
    size::Csize_t = sizeof(bsgemm_plan_desc)
    "K, in elements. The last block row may be partial."
    rows::Int64 = 0
    "N, in elements. The last block column may be partial."
    cols::Int64 = 0
    "1 to 1024."
    block_rows::Int32 = 0
    "1 to 1024."
    block_cols::Int32 = 0
    "The type of the products' inputs."
    dtype::Int32 = 0
    "BSGEMM_CPU, or BSGEMM_CUDA + ordinal."
    device::Int32 = 0
    "BSGEMM_STORAGE_PACKED by default."
    storage::Int32 = 0
    "BSGEMM_PRECISION_EXACT by default."
    precision::Int32 = 0
    "The M to prepare best for, or 0 if unknown. Every M works."
    batch_hint::Int64 = 0
    """
    Kernels to prefer, as names from bsgemm_call_info separated by commas, or NULL for the environment variable
    BSGEMM_KERNEL. Names are outside the ABI: one that is unknown, or cannot serve a call, is passed over.
    """
    kernel_hint::Ptr{Cchar} = C_NULL
    """
    BSGEMM_TUNING_NONE by default. Measuring needs a `batch_hint`, and waits for the device. The plan's `kernel_hint`
    then reads back as the winners; give that to a later plan, without tuning, to run the same kernels again.
    """
    tuning::Int32 = 0
    "0."
    reserved::Int32 = 0
end

"""
Options of one call; NULL means all defaults. An option that a function does not take must be left unset.

The products end in one epilogue, `out = alpha * activation(product + bias) + beta * addend`, computed in fp32
(fp64 for fp64). The backward products take alpha, beta and the addend only.
"""
Base.@kwdef struct bsgemm_options
    "`sizeof(bsgemm_options)`."
    size::Csize_t = sizeof(bsgemm_options)
    "A `cudaStream_t` of the call's device; NULL is the legacy default stream. The CPU ignores it."
    stream::Ptr{Cvoid} = C_NULL
    """
    Scratch memory on the call's device: 256-byte aligned, with any contents, serving one call at a time, and as
    large as the call's query says. If NULL, the library takes what it needs from a stream-ordered pool.
    """
    workspace::Ptr{Cvoid} = C_NULL
    "The size of `workspace`."
    workspace_bytes::Csize_t = 0
    "The most CPU threads to use. The default and the limit is one for each usable CPU."
    threads::Int32 = 0
    "BSGEMM_ACTIVATION_NONE by default."
    activation::Int32 = 0
    "1 by default."
    alpha::bsgemm_scalar = bsgemm_scalar()
    "1 by default with an addend, else 0. With no addend, the output is the addend. If 0, no addend is read."
    beta::bsgemm_scalar = bsgemm_scalar()
    "Of the leaky ReLU; 0.01 by default."
    slope::bsgemm_scalar = bsgemm_scalar()
    "Broadcasts against the output, and may be the very same view. Any type that the output could have."
    addend::Ptr{bsgemm_tensor} = C_NULL
    "`[N]`, of any type that the output could have."
    bias::Ptr{bsgemm_tensor} = C_NULL
    "Receives `product + bias`. The output's shape, and any type that the output could have."
    preactivation::Ptr{bsgemm_tensor} = C_NULL
    """
    `[blocks]` in fp32 (fp64 for fp64), shared by a batch. The products use `gate * W`, which may be rounded to the
    input type, and a zero gate removes its block whatever it holds. bsgemm_backward_weights() returns `gate * dW`.
    """
    gate::Ptr{bsgemm_tensor} = C_NULL
    "Of a chain's first product; 1 by default."
    scale::bsgemm_scalar = bsgemm_scalar()
    "Of a chain; BSGEMM_ASSOCIATION_LEFT by default."
    association::Int32 = 0
    "As in bsgemm_plan_desc, for the calls that have no plan."
    precision::Int32 = 0
    "As in bsgemm_plan_desc, for the same calls."
    kernel_hint::Ptr{Cchar} = C_NULL
    """
    Integers `[rows]`, for a grouped product: row r of its first operand is then that tensor's row `gather[r]`, or
    zeros if it has no such row.
    """
    gather::Ptr{bsgemm_tensor} = C_NULL
    "Of bsgemm_experts(), if `up` has 8 bits: fp32, one for each of its rows."
    up_scale::Ptr{bsgemm_tensor} = C_NULL
    "Likewise for `down`."
    down_scale::Ptr{bsgemm_tensor} = C_NULL
    """
    If 1, the activation of `z = product + bias` is `activation(z[j]) * z[N / 2 + j]`, so it has half as many columns
    as the pre-activation. For bsgemm_grouped_forward() and the layer of experts.
    """
    gated::Int32 = 0
    "0."
    reserved::Int32 = 0
    """
    The fp32 scales of an 8-bit x, dy or a, which needs them; no other type takes them. They broadcast to that
    operand's shape without its last dimension, or with a 1 there: one for each row, or one for all.
    """
    x_scale::Ptr{bsgemm_tensor} = C_NULL
    "Likewise for an 8-bit W or b. They broadcast to `[..., N]`, where the leading dimensions are the weights'."
    w_scale::Ptr{bsgemm_tensor} = C_NULL
end

"""
Options of attention and its backward pass; NULL means all defaults, which is dense attention.

The pattern is `mask`, or `indices`, or with neither every block. Its B may be 1, its H may be 1, Hkv or Hq, and
leading ones may be left out. It and `lengths` lie on the call's device, are read when the work runs, and may hold
any values. `causal`, the window and `lengths` hide single keys inside the present blocks: query i stands at key
position p = i + length - Lq, as when decoding after a cache.
"""
Base.@kwdef struct bsgemm_attention_options
    "`sizeof(bsgemm_attention_options)`."
    size::Csize_t = sizeof(bsgemm_attention_options)
    "As in bsgemm_options."
    stream::Ptr{Cvoid} = C_NULL
    "As in bsgemm_options."
    workspace::Ptr{Cvoid} = C_NULL
    "The size of `workspace`."
    workspace_bytes::Csize_t = 0
    "As in bsgemm_options."
    threads::Int32 = 0
    "If 1, the backward pass may add to dq in no fixed order, where that is faster."
    atomics::Int32 = 0
    "The queries in a block; 64 by default. The last block may be partial."
    block_queries::Int32 = 0
    "The keys in a block; likewise."
    block_keys::Int32 = 0
    "Booleans `[B, H, query blocks, key blocks]`, true where a block is present."
    mask::Ptr{bsgemm_tensor} = C_NULL
    """
    Integers `[B, H, query blocks, most]`: the key blocks that each query block sees, in any order. A repeated one
    counts once, and one that names no block, such as -1, is skipped.
    """
    indices::Ptr{bsgemm_tensor} = C_NULL
    "Integers `[B, H, query blocks]`: how many of each row of `indices` to read, clamped to [0, most]; all by default."
    counts::Ptr{bsgemm_tensor} = C_NULL
    "Integers `[B]`: how many keys of each batch entry are valid, clamped to [0, Lk]; all by default."
    lengths::Ptr{bsgemm_tensor} = C_NULL
    "Of q k^T; 1 / sqrt(D) by default."
    scale::bsgemm_scalar = bsgemm_scalar()
    "If 1, a query sees no key past p."
    causal::Int32 = 0
    "If 1, a query sees only keys p - window_before to p + window_after."
    windowed::Int32 = 0
    "At least 0, or BSGEMM_UNLIMITED."
    window_before::Int64 = 0
    "Likewise."
    window_after::Int64 = 0
    "As in bsgemm_plan_desc."
    kernel_hint::Ptr{Cchar} = C_NULL
    """
    Integers `[B, n]`, for a paged cache, which has no backward pass. k and v are then `[pages, Hkv, P, ...]`, Lk is
    n * P, and key j of batch entry b is row j % P of page `page_table[b, j / P]`. An entry that names no page hides
    its keys.
    """
    page_table::Ptr{bsgemm_tensor} = C_NULL
end

"How many key blocks bsgemm_select_blocks() keeps. Set `density` or `mass`; with neither, the density is 0.25."
Base.@kwdef struct bsgemm_selection
    "`sizeof(bsgemm_selection)`."
    size::Csize_t = sizeof(bsgemm_selection)
    "Up to 1: this share of the key blocks that a query block may see, rounded up."
    density::Cdouble = 0
    "Up to 1: the fewest that hold this share of its estimated attention."
    mass::Cdouble = 0
    "Blocks within this many keys of its positions are always kept."
    nearby::Int64 = 0
end

"What a call would run. Zero it and set `size`; the library fills in the rest."
Base.@kwdef struct bsgemm_call_info
    "`sizeof(bsgemm_call_info)`."
    size::Csize_t = sizeof(bsgemm_call_info)
    "The least that a caller's own workspace must hold."
    workspace_bytes::Csize_t = 0
    "Of the output tile that one work item computes; 0 where that has no meaning."
    tile_rows::Int32 = 0
    "Likewise."
    tile_cols::Int32 = 0
    "How many steps of loads can be in flight."
    stages::Int32 = 0
    "The most parts that one sum is cut into."
    splits::Int32 = 0
    "1 if the product runs on tensor cores, else 0."
    tensor_cores::Int32 = 0
    "GPU kernel launches, copies of operands included; 0 on the CPU."
    launches::Int32 = 0
    "`family` or `family:variant`, NUL-terminated."
    kernel::NTuple{64,Cchar} = ntuple(_ -> 0, 64)
end

"A device's description. Zero it and set `size`; the library fills in the rest."
Base.@kwdef struct bsgemm_device_info
    "`sizeof(bsgemm_device_info)`."
    size::Csize_t = sizeof(bsgemm_device_info)
    "Usable CPUs, or a GPU's multiprocessors."
    processors::Int32 = 0
    "major * 10 + minor for a GPU; 0 for the CPU."
    compute_capability::Int32 = 0
    "NUL-terminated."
    name::NTuple{256,Cchar} = ntuple(_ -> 0, 256)
end

"A checkpoint's layer, y = activation(x W + bias). Zero it and set `size`; the library fills in the rest."
Base.@kwdef struct bsgemm_layer
    "`sizeof(bsgemm_layer)`."
    size::Csize_t = sizeof(bsgemm_layer)
    "Its name in the model; empty if it was saved on its own."
    name::Ptr{Cchar} = C_NULL
    "K, the in features."
    rows::Int64 = 0
    "N, the out features."
    cols::Int64 = 0
    "As in bsgemm_plan_desc."
    block_rows::Int32 = 0
    "Likewise."
    block_cols::Int32 = 0
    "The plan's type, which is the weight's unless that has 8 bits."
    dtype::Int32 = 0
    "The weight's storage."
    storage::Int32 = 0
    "The version of the checkpoint format."
    format::Int32 = 0
    "For bsgemm_options, or BSGEMM_UNKNOWN_ACTIVATION."
    activation::Int32 = 0
    "For bsgemm_options."
    slope::bsgemm_scalar = bsgemm_scalar()
    "For bsgemm_plan_create()."
    mask::Ptr{UInt8} = C_NULL
    "W in host memory, as the products take it."
    weight::Ptr{bsgemm_tensor} = C_NULL
    "For bsgemm_options, in host memory; NULL if the layer has none."
    bias::Ptr{bsgemm_tensor} = C_NULL
    "Likewise."
    gate::Ptr{bsgemm_tensor} = C_NULL
    "Likewise; a layer has them if its weight has 8 bits."
    w_scale::Ptr{bsgemm_tensor} = C_NULL
    "The weight's type."
    weight_dtype::Int32 = 0
    "`dtype`, or the 8-bit type that the model quantised each row of x to."
    input_dtype::Int32 = 0
end

"The library's version, in the form of BSGEMM_VERSION."
function bsgemm_version()
    @ccall libbsgemm.bsgemm_version(
    )::Int32
end

"Why this thread's latest failed call failed. Never NULL; valid until the thread's next failure."
function bsgemm_last_error()
    @ccall libbsgemm.bsgemm_last_error(
    )::Ptr{Cchar}
end

"A status's name, such as \"invalid\". Never NULL, and valid for good."
function bsgemm_status_name(status)
    @ccall libbsgemm.bsgemm_status_name(
        status::bsgemm_status,
    )::Ptr{Cchar}
end

"How many devices there are, the CPU included; they are numbered from 0. It is 1 with no driver or no CUDA build."
function bsgemm_device_count()
    @ccall libbsgemm.bsgemm_device_count(
    )::Int32
end

"Describes a device."
function bsgemm_query_device(device, info)
    @ccall libbsgemm.bsgemm_query_device(
        device::Int32,
        info::Ptr{bsgemm_device_info},
    )::bsgemm_status
end

"Fills in `tensor` as a contiguous row-major view of `data`, with `ndim` extents from `shape`."
function bsgemm_tensor_init(tensor, data, dtype, device, ndim, shape)
    @ccall libbsgemm.bsgemm_tensor_init(
        tensor::Ptr{bsgemm_tensor},
        data::Ptr{Cvoid},
        dtype::Int32,
        device::Int32,
        ndim::Int32,
        shape::Ptr{Int64},
    )::bsgemm_status
end

"""
Makes a plan from a mask in host memory: row-major, ceil(rows / block_rows) x ceil(cols / block_cols), nonzero where
a block is present. Blocks are numbered row by row. On failure `*plan` is left as it was.
"""
function bsgemm_plan_create(plan, desc, mask)
    @ccall libbsgemm.bsgemm_plan_create(
        plan::Ptr{Ptr{bsgemm_plan}},
        desc::Ptr{bsgemm_plan_desc},
        mask::Ptr{UInt8},
    )::bsgemm_status
end

"Makes a plan from `count` distinct block coordinates in host memory. Blocks are numbered in the caller's order."
function bsgemm_plan_create_from_blocks(plan, desc, count, block_row, block_col)
    @ccall libbsgemm.bsgemm_plan_create_from_blocks(
        plan::Ptr{Ptr{bsgemm_plan}},
        desc::Ptr{bsgemm_plan_desc},
        count::Int64,
        block_row::Ptr{Int32},
        block_col::Ptr{Int32},
    )::bsgemm_status
end

"""
Makes a plan for a dense W. It has dense storage, no blocks and no gate, so the block sides and the storage in `desc`
are ignored, and read back as 0 and BSGEMM_STORAGE_DENSE. It serves the three products and no function of blocks.
"""
function bsgemm_plan_create_dense(plan, desc)
    @ccall libbsgemm.bsgemm_plan_create_dense(
        plan::Ptr{Ptr{bsgemm_plan}},
        desc::Ptr{bsgemm_plan_desc},
    )::bsgemm_status
end

"""
Destroys a plan; NULL is ignored. It is safe with the plan's work still queued and during a stream capture, but not
while another thread is inside a call on the plan. A plan must outlive the CUDA graphs that captured it.
"""
function bsgemm_plan_destroy(plan)
    @ccall libbsgemm.bsgemm_plan_destroy(
        plan::Ptr{bsgemm_plan},
    )::Cvoid
end

"Reads a plan's description into a zeroed `desc` whose `size` is set. The plan owns `kernel_hint`, never NULL."
function bsgemm_plan_get_desc(plan, desc)
    @ccall libbsgemm.bsgemm_plan_get_desc(
        plan::Ptr{bsgemm_plan},
        desc::Ptr{bsgemm_plan_desc},
    )::bsgemm_status
end

"Gives the number of blocks in a plan, which is 0 for a dense one."
function bsgemm_plan_block_count(plan, count)
    @ccall libbsgemm.bsgemm_plan_block_count(
        plan::Ptr{bsgemm_plan},
        count::Ptr{Int64},
    )::bsgemm_status
end

"Writes the blocks' coordinates, in block order, to two host arrays that each have room for `capacity` of them."
function bsgemm_plan_get_blocks(plan, capacity, block_row, block_col)
    @ccall libbsgemm.bsgemm_plan_get_blocks(
        plan::Ptr{bsgemm_plan},
        capacity::Int64,
        block_row::Ptr{Int32},
        block_col::Ptr{Int32},
    )::bsgemm_status
end

"y = x W, with x `[..., M, rows]` and y `[..., M, cols]`."
function bsgemm_forward(plan, x, w, y, options)
    @ccall libbsgemm.bsgemm_forward(
        plan::Ptr{bsgemm_plan},
        x::Ptr{bsgemm_tensor},
        w::Ptr{bsgemm_tensor},
        y::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"dx = dy W^T, with dy `[..., M, cols]` and dx `[..., M, rows]`."
function bsgemm_backward_input(plan, dy, w, dx, options)
    @ccall libbsgemm.bsgemm_backward_input(
        plan::Ptr{bsgemm_plan},
        dy::Ptr{bsgemm_tensor},
        w::Ptr{bsgemm_tensor},
        dx::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"""
dW = x^T dy at the pattern's blocks; the product is exactly zero at absent blocks and past the matrix's edge. It sums
over M, and over the leading dimensions that dw lacks or has as 1.
"""
function bsgemm_backward_weights(plan, x, dy, dw, options)
    @ccall libbsgemm.bsgemm_backward_weights(
        plan::Ptr{bsgemm_plan},
        x::Ptr{bsgemm_tensor},
        dy::Ptr{bsgemm_tensor},
        dw::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"""
Checks a product's arguments, given in that product's order, and describes what it would run, without running it.
`product` is a BSGEMM_PRODUCT_ value. The workspace in `options` is ignored, and no element is read or written.
"""
function bsgemm_query_product(product, plan, a, b, out, options, info)
    @ccall libbsgemm.bsgemm_query_product(
        product::Int32,
        plan::Ptr{bsgemm_plan},
        a::Ptr{bsgemm_tensor},
        b::Ptr{bsgemm_tensor},
        out::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
        info::Ptr{bsgemm_call_info},
    )::bsgemm_status
end

"""
c = a b, with a `[..., M, K]` (or `[K]` for one row), b `[..., K, N]` and c `[..., M, N]`. Takes the whole epilogue
but the gate, and `precision` and `kernel_hint`. a and b may have 8 bits as in bsgemm_forward(); the call's type is
then that of the first of a, b and c that does not.
"""
function bsgemm_gemm(a, b, c, options)
    @ccall libbsgemm.bsgemm_gemm(
        a::Ptr{bsgemm_tensor},
        b::Ptr{bsgemm_tensor},
        c::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"As bsgemm_query_product(), for bsgemm_gemm()."
function bsgemm_query_gemm(a, b, c, options, info)
    @ccall libbsgemm.bsgemm_query_gemm(
        a::Ptr{bsgemm_tensor},
        b::Ptr{bsgemm_tensor},
        c::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
        info::Ptr{bsgemm_call_info},
    )::bsgemm_status
end

"""
e = (activation(scale * a b^T), masked) c.

a is `[..., M, K]`, b `[..., N, K]`, c `[..., N, L]` and e `[..., M, L]`. The M x N middle matrix is rounded to the
input type after the activation, and is never stored whole. `mask` is NULL, or an M x N plan of the operands' type
and device, outside whose blocks the middle matrix is zero. Takes `scale`, `activation`, `slope`, `association`,
`precision` and `kernel_hint`.
"""
function bsgemm_chain(mask, a, b, c, e, options)
    @ccall libbsgemm.bsgemm_chain(
        mask::Ptr{bsgemm_plan},
        a::Ptr{bsgemm_tensor},
        b::Ptr{bsgemm_tensor},
        c::Ptr{bsgemm_tensor},
        e::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"As bsgemm_query_product(), for bsgemm_chain()."
function bsgemm_query_chain(mask, a, b, c, e, options, info)
    @ccall libbsgemm.bsgemm_query_chain(
        mask::Ptr{bsgemm_plan},
        a::Ptr{bsgemm_tensor},
        b::Ptr{bsgemm_tensor},
        c::Ptr{bsgemm_tensor},
        e::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
        info::Ptr{bsgemm_call_info},
    )::bsgemm_status
end

"""
out = softmax(scale * q k^T, over the keys that each query sees) v. Unless it is NULL, lse receives the natural
logarithm of each softmax's denominator.
"""
function bsgemm_attention(q, k, v, out, lse, options)
    @ccall libbsgemm.bsgemm_attention(
        q::Ptr{bsgemm_tensor},
        k::Ptr{bsgemm_tensor},
        v::Ptr{bsgemm_tensor},
        out::Ptr{bsgemm_tensor},
        lse::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_attention_options},
    )::bsgemm_status
end

"As bsgemm_query_product(), for bsgemm_attention()."
function bsgemm_query_attention(q, k, v, out, lse, options, info)
    @ccall libbsgemm.bsgemm_query_attention(
        q::Ptr{bsgemm_tensor},
        k::Ptr{bsgemm_tensor},
        v::Ptr{bsgemm_tensor},
        out::Ptr{bsgemm_tensor},
        lse::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_attention_options},
        info::Ptr{bsgemm_call_info},
    )::bsgemm_status
end

"""
Writes dq, dk and dv, from the gradients of out and, unless dlse is NULL, of lse. q to lse, and the options that
describe the attention, are those of the forward call. It gives the same bits every time, unless `atomics` is set.
"""
function bsgemm_attention_backward(dout, dlse, q, k, v, out, lse, dq, dk, dv, options)
    @ccall libbsgemm.bsgemm_attention_backward(
        dout::Ptr{bsgemm_tensor},
        dlse::Ptr{bsgemm_tensor},
        q::Ptr{bsgemm_tensor},
        k::Ptr{bsgemm_tensor},
        v::Ptr{bsgemm_tensor},
        out::Ptr{bsgemm_tensor},
        lse::Ptr{bsgemm_tensor},
        dq::Ptr{bsgemm_tensor},
        dk::Ptr{bsgemm_tensor},
        dv::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_attention_options},
    )::bsgemm_status
end

"As bsgemm_query_product(), for bsgemm_attention_backward()."
function bsgemm_query_attention_backward(dout, dlse, q, k, v, out, lse, dq, dk, dv, options, info)
    @ccall libbsgemm.bsgemm_query_attention_backward(
        dout::Ptr{bsgemm_tensor},
        dlse::Ptr{bsgemm_tensor},
        q::Ptr{bsgemm_tensor},
        k::Ptr{bsgemm_tensor},
        v::Ptr{bsgemm_tensor},
        out::Ptr{bsgemm_tensor},
        lse::Ptr{bsgemm_tensor},
        dq::Ptr{bsgemm_tensor},
        dk::Ptr{bsgemm_tensor},
        dv::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_attention_options},
        info::Ptr{bsgemm_call_info},
    )::bsgemm_status
end

"""
Chooses each query block's key blocks, for an attention call with the same q, k and options, which hold no pattern.

The attention that a key block gets is estimated as its number of keys times exp(scale * mean query . mean key),
leaving out the keys past the last that the query block sees. The blocks at its own positions are always kept, and
with `causal` the first; the rest go by their estimates, the later of equals first. `selection` may be NULL.

indices receives integers `[B, H, query blocks, most]`: at most `most` blocks in ascending order, then -1. H is Hq,
or Hkv to pool each group's queries into one list. Unless it is NULL, counts receives `[B, H, query blocks]`.
"""
function bsgemm_select_blocks(q, k, indices, counts, selection, options)
    @ccall libbsgemm.bsgemm_select_blocks(
        q::Ptr{bsgemm_tensor},
        k::Ptr{bsgemm_tensor},
        indices::Ptr{bsgemm_tensor},
        counts::Ptr{bsgemm_tensor},
        selection::Ptr{bsgemm_selection},
        options::Ptr{bsgemm_attention_options},
    )::bsgemm_status
end

"As bsgemm_query_product(), for bsgemm_select_blocks()."
function bsgemm_query_select_blocks(q, k, indices, counts, selection, options, info)
    @ccall libbsgemm.bsgemm_query_select_blocks(
        q::Ptr{bsgemm_tensor},
        k::Ptr{bsgemm_tensor},
        indices::Ptr{bsgemm_tensor},
        counts::Ptr{bsgemm_tensor},
        selection::Ptr{bsgemm_selection},
        options::Ptr{bsgemm_attention_options},
        info::Ptr{bsgemm_call_info},
    )::bsgemm_status
end

"""
y = x w[g] in the rows of each group g, with x `[rows, K]` and y `[rows, N]`. It also takes `activation`, `slope`,
`gated`, `preactivation`, and a `bias` and `w_scale` of `[G, N]` or `[N]`. Past the last group, the product and the
bias are zero.
"""
function bsgemm_grouped_forward(x, w, ends, y, options)
    @ccall libbsgemm.bsgemm_grouped_forward(
        x::Ptr{bsgemm_tensor},
        w::Ptr{bsgemm_tensor},
        ends::Ptr{bsgemm_tensor},
        y::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"dx = dy w[g]^T in the rows of each group g, with dy `[rows, N]` and dx `[rows, K]`. Past the last group it is zero."
function bsgemm_grouped_backward_input(dy, w, ends, dx, options)
    @ccall libbsgemm.bsgemm_grouped_backward_input(
        dy::Ptr{bsgemm_tensor},
        w::Ptr{bsgemm_tensor},
        ends::Ptr{bsgemm_tensor},
        dx::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"dw[g] = x^T dy over the rows of each group g, which is zero for an empty one."
function bsgemm_grouped_backward_weights(x, dy, ends, dw, options)
    @ccall libbsgemm.bsgemm_grouped_backward_weights(
        x::Ptr{bsgemm_tensor},
        dy::Ptr{bsgemm_tensor},
        ends::Ptr{bsgemm_tensor},
        dw::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"As bsgemm_query_product(), for the grouped products."
function bsgemm_query_grouped(product, a, b, ends, out, options, info)
    @ccall libbsgemm.bsgemm_query_grouped(
        product::Int32,
        a::Ptr{bsgemm_tensor},
        b::Ptr{bsgemm_tensor},
        ends::Ptr{bsgemm_tensor},
        out::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
        info::Ptr{bsgemm_call_info},
    )::bsgemm_status
end

"""
y[t] = the sum over k, in that order, of weights[t, k] * down[e] activation(up[e] x[t]), where e = choice[t, k].

up and down have x's type, or 8 bits with `up_scale` `[E, f or 2f]` and `down_scale` `[E, d]`. For a backward pass,
give a `preactivation` `[tokens * top, f or 2f]` of x's type. It receives up[e] x[t] for each choice, in the order of
a stable sort by expert, and then zeros for those skipped.
"""
function bsgemm_experts(x, up, down, choice, weights, y, options)
    @ccall libbsgemm.bsgemm_experts(
        x::Ptr{bsgemm_tensor},
        up::Ptr{bsgemm_tensor},
        down::Ptr{bsgemm_tensor},
        choice::Ptr{bsgemm_tensor},
        weights::Ptr{bsgemm_tensor},
        y::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"As bsgemm_query_product(), for bsgemm_experts()."
function bsgemm_query_experts(x, up, down, choice, weights, y, options, info)
    @ccall libbsgemm.bsgemm_query_experts(
        x::Ptr{bsgemm_tensor},
        up::Ptr{bsgemm_tensor},
        down::Ptr{bsgemm_tensor},
        choice::Ptr{bsgemm_tensor},
        weights::Ptr{bsgemm_tensor},
        y::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
        info::Ptr{bsgemm_call_info},
    )::bsgemm_status
end

"""
Writes those of dx, dup, ddown and dweights that are not NULL, from the gradient of y, which has x's type. x to
preactivation, and the options that describe the layer, are those of the forward call. up and down have x's type.
"""
function bsgemm_experts_backward(dy, x, up, down, choice, weights, preactivation, dx, dup, ddown, dweights, options)
    @ccall libbsgemm.bsgemm_experts_backward(
        dy::Ptr{bsgemm_tensor},
        x::Ptr{bsgemm_tensor},
        up::Ptr{bsgemm_tensor},
        down::Ptr{bsgemm_tensor},
        choice::Ptr{bsgemm_tensor},
        weights::Ptr{bsgemm_tensor},
        preactivation::Ptr{bsgemm_tensor},
        dx::Ptr{bsgemm_tensor},
        dup::Ptr{bsgemm_tensor},
        ddown::Ptr{bsgemm_tensor},
        dweights::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"As bsgemm_query_product(), for bsgemm_experts_backward()."
function bsgemm_query_experts_backward(dy, x, up, down, choice, weights, preactivation, dx, dup, ddown, dweights, options, info)
    @ccall libbsgemm.bsgemm_query_experts_backward(
        dy::Ptr{bsgemm_tensor},
        x::Ptr{bsgemm_tensor},
        up::Ptr{bsgemm_tensor},
        down::Ptr{bsgemm_tensor},
        choice::Ptr{bsgemm_tensor},
        weights::Ptr{bsgemm_tensor},
        preactivation::Ptr{bsgemm_tensor},
        dx::Ptr{bsgemm_tensor},
        dup::Ptr{bsgemm_tensor},
        ddown::Ptr{bsgemm_tensor},
        dweights::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
        info::Ptr{bsgemm_call_info},
    )::bsgemm_status
end

"""
Copies the pattern's blocks from `[..., rows, cols]` to `[..., blocks, block_rows, block_cols]`, with zeros past the
matrix's edge. The two may have any types, and the plan any storage.
"""
function bsgemm_pack(plan, dense, packed, options)
    @ccall libbsgemm.bsgemm_pack(
        plan::Ptr{bsgemm_plan},
        dense::Ptr{bsgemm_tensor},
        packed::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"The reverse of bsgemm_pack(), with zeros at absent blocks."
function bsgemm_unpack(plan, packed, dense, options)
    @ccall libbsgemm.bsgemm_unpack(
        plan::Ptr{bsgemm_plan},
        packed::Ptr{bsgemm_tensor},
        dense::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"""
dz = alpha * dy * activation'(preactivation), element by element: the gradient of `product + bias`. Takes
`activation`, `slope` and `alpha`. The three have one shape, and are all fp64 or all of the narrower types. dz may be
the very same view as either input. The derivative of the ReLUs at 0 is the one from the left.
"""
function bsgemm_backward_activation(dy, preactivation, dz, options)
    @ccall libbsgemm.bsgemm_backward_activation(
        dy::Ptr{bsgemm_tensor},
        preactivation::Ptr{bsgemm_tensor},
        dz::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"""
Sums dz `[..., N]` over all but its last dimension into dbias `[N]`, which has dz's type, or fp32 if that has 16
bits. Takes `alpha`, `beta` and `addend`.
"""
function bsgemm_backward_bias(dz, dbias, options)
    @ccall libbsgemm.bsgemm_backward_bias(
        dz::Ptr{bsgemm_tensor},
        dbias::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"""
The gate's gradient: the sum of dW * W over each block and any leading dimensions, from the ungated dW. dw and w have
one shape, in the plan's storage, and any type that a product's output could have. dgate is `[blocks]` in fp32 (fp64
for fp64). Takes `alpha`, `beta` and `addend`.
"""
function bsgemm_backward_gate(plan, dw, w, dgate, options)
    @ccall libbsgemm.bsgemm_backward_gate(
        plan::Ptr{bsgemm_plan},
        dw::Ptr{bsgemm_tensor},
        w::Ptr{bsgemm_tensor},
        dgate::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"""
Each block's Frobenius norm, over any leading dimensions too, for pruning. w and norms are as w and dgate in
bsgemm_backward_gate().
"""
function bsgemm_block_norms(plan, w, norms, options)
    @ccall libbsgemm.bsgemm_block_norms(
        plan::Ptr{bsgemm_plan},
        w::Ptr{bsgemm_tensor},
        norms::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"Quantises x `[..., M, K]` with a scale for each row, `[..., M]`, or with `x_scale`."
function bsgemm_quantize(x, values, scales, options)
    @ccall libbsgemm.bsgemm_quantize(
        x::Ptr{bsgemm_tensor},
        values::Ptr{bsgemm_tensor},
        scales::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"""
Quantises w, in the plan's storage, with a scale for each output feature, `[..., cols]`, or with `w_scale`. `values`
gets zeros at absent blocks and past the matrix's edge. Any strides work in the products, but a GPU is fastest if
each block's columns are contiguous (its last two strides are 1 and block_rows), and the CPU if its rows are.
"""
function bsgemm_quantize_weights(plan, w, values, scales, options)
    @ccall libbsgemm.bsgemm_quantize_weights(
        plan::Ptr{bsgemm_plan},
        w::Ptr{bsgemm_tensor},
        values::Ptr{bsgemm_tensor},
        scales::Ptr{bsgemm_tensor},
        options::Ptr{bsgemm_options},
    )::bsgemm_status
end

"""
Opens a safetensors file, the `.json` index of a sharded one, or a folder that `save_pretrained` wrote, and checks
everything but the weights' values, which stay on the disk. On failure `*checkpoint` is left as it was.
"""
function bsgemm_checkpoint_open(checkpoint, path)
    @ccall libbsgemm.bsgemm_checkpoint_open(
        checkpoint::Ptr{Ptr{bsgemm_checkpoint}},
        path::Ptr{Cchar},
    )::bsgemm_status
end

"Closes a checkpoint, and frees what was read from it; NULL is ignored. Plans for its layers stay valid."
function bsgemm_checkpoint_close(checkpoint)
    @ccall libbsgemm.bsgemm_checkpoint_close(
        checkpoint::Ptr{bsgemm_checkpoint},
    )::Cvoid
end

"Gives the number of sparse layers."
function bsgemm_checkpoint_layer_count(checkpoint, count)
    @ccall libbsgemm.bsgemm_checkpoint_layer_count(
        checkpoint::Ptr{bsgemm_checkpoint},
        count::Ptr{Int64},
    )::bsgemm_status
end

"Describes a layer without reading its values: its tensors are NULL. Layers are sorted by name."
function bsgemm_checkpoint_describe_layer(checkpoint, index, layer)
    @ccall libbsgemm.bsgemm_checkpoint_describe_layer(
        checkpoint::Ptr{bsgemm_checkpoint},
        index::Int64,
        layer::Ptr{bsgemm_layer},
    )::bsgemm_status
end

"Describes the named layer, with its values. They are read at the first call, and kept."
function bsgemm_checkpoint_read_layer(checkpoint, name, layer)
    @ccall libbsgemm.bsgemm_checkpoint_read_layer(
        checkpoint::Ptr{bsgemm_checkpoint},
        name::Ptr{Cchar},
        layer::Ptr{bsgemm_layer},
    )::bsgemm_status
end

"Makes the plan that a layer's weight needs, on a device, with default settings."
function bsgemm_plan_create_for_layer(plan, layer, device)
    @ccall libbsgemm.bsgemm_plan_create_for_layer(
        plan::Ptr{Ptr{bsgemm_plan}},
        layer::Ptr{bsgemm_layer},
        device::Int32,
    )::bsgemm_status
end
