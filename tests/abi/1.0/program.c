// A program written for bsgemm 1.0, which uses every function, struct field and constant of that version on the CPU.
// Never edit it or the header beside it: if it stops building or passing, the library has broken its users.
//
// Its numbers make every sum exact, and it relies on no kernel's name, no message's wording and no unassigned value.
#include <bsgemm.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define RUN(call) CHECK((call) == BSGEMM_OK)
#define COUNT(...) ((int32_t)(sizeof((double[]){__VA_ARGS__}) / sizeof(double)))
#define VIEW(data, dtype, ...) view(&(bsgemm_tensor){0}, data, dtype, COUNT(__VA_ARGS__), (int64_t[]){__VA_ARGS__})
#define F32(data, ...) VIEW(data, BSGEMM_F32, __VA_ARGS__)
#define OPTIONS(...) (&(bsgemm_options){.size = sizeof(bsgemm_options), __VA_ARGS__})
#define NUMBER(number) ((bsgemm_scalar){.source = BSGEMM_SCALAR_VALUE, .value = (number)})
#define EXPECT(found, ...) CHECK(holds(found, COUNT(__VA_ARGS__), (double[]){__VA_ARGS__}))

static int failures;

static void check(int passed, const char* text, int line) {
  if (passed) return;
  fprintf(stderr, "line %d: %s failed; the last error is \"%s\"\n", line, text, bsgemm_last_error());
  failures++;
}

static bsgemm_tensor* view(bsgemm_tensor* tensor, void* data, int32_t dtype, int32_t ndim, const int64_t* shape) {
  RUN(bsgemm_tensor_init(tensor, data, dtype, BSGEMM_CPU, ndim, shape));
  return tensor;
}

// Leaves NaN behind, so that no later check passes on this result.
static int holds(float* found, int count, const double* expected) {
  int same = 1;
  for (int i = 0; i < count; i++) {
    const double error = found[i] - expected[i];
    same &= error > -1e-5 && error < 1e-5;
    found[i] = NAN;
  }
  return same;
}

// W is 3 x 4, in blocks of 2 x 2. One block is absent, and the last is partial.
//   1 2 . .
//   3 4 . .
//   5 6 7 8
static const uint8_t mask[4] = {1, 0, 1, 1};
static float dense_w[12] = {1, 2, NAN, NAN, 3, 4, NAN, NAN, 5, 6, 7, 8};
static float packed_w[12] = {1, 2, 3, 4, 5, 6, NAN, NAN, 7, 8, NAN, NAN};
static float x[6] = {1, 2, 3, -1, 0, 1};         // 2 x 3
static float dy[8] = {1, 0, 2, -1, 0, 1, 1, 1};  // 2 x 4
static float out[12];

static bsgemm_plan_desc w_desc(void) {
  const bsgemm_plan_desc desc = {.size = sizeof desc,
                                 .rows = 3,
                                 .cols = 4,
                                 .block_rows = 2,
                                 .block_cols = 2,
                                 .dtype = BSGEMM_F32,
                                 .device = BSGEMM_CPU,
                                 .storage = BSGEMM_STORAGE_PACKED,
                                 .precision = BSGEMM_PRECISION_EXACT,
                                 .tuning = BSGEMM_TUNING_NONE};
  return desc;
}

static bsgemm_status forward(const bsgemm_plan* plan, const bsgemm_options* options) {
  return bsgemm_forward(plan, F32(x, 2, 3), F32(packed_w, 3, 2, 2), F32(out, 2, 4), options);
}

// The guard after each struct that the library fills in shows that it writes no more than `size` bytes.
static const uint64_t guard = 0x5555555555555555;

static void library_and_devices(void) {
  CHECK(BSGEMM_VERSION / 10000 == 1 && bsgemm_version() / 10000 == 1 && bsgemm_version() >= BSGEMM_VERSION);
  const bsgemm_status statuses[6] = {
      BSGEMM_OK, BSGEMM_INVALID, BSGEMM_UNSUPPORTED, BSGEMM_OUT_OF_MEMORY, BSGEMM_DEVICE_ERROR, BSGEMM_INTERNAL_ERROR};
  const char* names[6] = {"ok", "invalid", "unsupported", "out of memory", "device error", "internal error"};
  for (int i = 0; i < 6; i++) CHECK(strcmp(bsgemm_status_name(statuses[i]), names[i]) == 0);

  struct {
    bsgemm_device_info info;
    uint64_t after;
  } device = {{.size = sizeof device.info}, guard};
  RUN(bsgemm_query_device(BSGEMM_CPU, &device.info));
  CHECK(device.info.processors >= 1 && device.info.compute_capability == 0 && device.info.name[0] != '\0');
  CHECK(device.after == guard && bsgemm_device_count() >= BSGEMM_CUDA);
  CHECK(bsgemm_query_device(bsgemm_device_count(), &device.info) == BSGEMM_INVALID);
}

static void views(const bsgemm_plan* plan) {
  bsgemm_tensor* deep = F32(x, 1, 1, 1, 1, 1, 1, 2, 3);
  CHECK(deep->data == x && deep->dtype == BSGEMM_F32 && deep->device == BSGEMM_CPU && deep->reserved == 0);
  CHECK(deep->ndim == BSGEMM_MAX_DIMS && deep->shape[7] == 3 && deep->strides[6] == 3 && deep->strides[7] == 1);
  RUN(bsgemm_forward(plan, deep, F32(packed_w, 3, 2, 2), F32(out, 1, 1, 1, 1, 1, 1, 2, 4), NULL));
  EXPECT(out, 22, 28, 21, 24, 4, 4, 7, 8);

  const bsgemm_tensor column_major = {out, BSGEMM_F32, BSGEMM_CPU, 2, 0, {2, 4, -1}, {1, 2, -1}};
  RUN(bsgemm_forward(plan, F32(x, 2, 3), F32(packed_w, 3, 2, 2), &column_major, NULL));
  EXPECT(out, 22, 4, 28, 4, 21, 7, 24, 8);
}

static void plan_from_blocks(void) {
  bsgemm_plan_desc desc = w_desc();
  desc.storage = BSGEMM_STORAGE_DENSE;
  desc.precision = BSGEMM_PRECISION_TF32;
  desc.batch_hint = 2;
  desc.kernel_hint = "no such kernel";
  desc.tuning = BSGEMM_TUNING_MEASURE;
  const int32_t rows[3] = {1, 0, 1}, cols[3] = {1, 0, 0};
  bsgemm_plan* plan = NULL;
  RUN(bsgemm_plan_create_from_blocks(&plan, &desc, 3, rows, cols));

  struct {
    bsgemm_plan_desc desc;
    uint64_t after;
  } read = {{.size = sizeof read.desc}, guard};
  RUN(bsgemm_plan_get_desc(plan, &read.desc));
  CHECK(read.desc.rows == 3 && read.desc.cols == 4 && read.desc.block_rows == 2 && read.desc.block_cols == 2);
  CHECK(read.desc.dtype == BSGEMM_F32 && read.desc.device == BSGEMM_CPU && read.desc.storage == BSGEMM_STORAGE_DENSE);
  CHECK(read.desc.precision == BSGEMM_PRECISION_TF32 && read.desc.batch_hint == 2 && read.desc.kernel_hint != NULL);
  CHECK(read.desc.tuning == BSGEMM_TUNING_MEASURE && read.desc.reserved == 0 && read.after == guard);

  int64_t count = 0;
  int32_t read_rows[3] = {0}, read_cols[3] = {0};
  RUN(bsgemm_plan_block_count(plan, &count));
  RUN(bsgemm_plan_get_blocks(plan, 3, read_rows, read_cols));
  CHECK(count == 3 && memcmp(read_rows, rows, sizeof rows) == 0 && memcmp(read_cols, cols, sizeof cols) == 0);
  RUN(bsgemm_forward(plan, F32(x, 2, 3), F32(dense_w, 3, 4), F32(out, 2, 4), NULL));
  EXPECT(out, 22, 28, 21, 24, 4, 4, 7, 8);
  bsgemm_plan_destroy(plan);
}

static void products(const bsgemm_plan* plan) {
  RUN(forward(plan, NULL));
  EXPECT(out, 22, 28, 21, 24, 4, 4, 7, 8);
  RUN(bsgemm_backward_input(plan, F32(dy, 2, 4), F32(packed_w, 3, 2, 2), F32(out, 2, 3), NULL));
  EXPECT(out, 1, 3, 11, 2, 4, 21);
  RUN(bsgemm_backward_weights(plan, F32(x, 2, 3), F32(dy, 2, 4), F32(out, 3, 2, 2), NULL));
  EXPECT(out, 1, -1, 2, 0, 3, 1, 0, 0, 7, -2, 0, 0);
}

static void epilogue(const bsgemm_plan* plan) {
  float gate[3] = {2, 1, 0}, bias[4] = {-30, 0, 1, -2}, z[8] = {0};
  const float beta = 3;
  RUN(forward(
      plan,
      OPTIONS(.stream = NULL, .threads = 1, .activation = BSGEMM_ACTIVATION_LEAKY_RELU, .alpha = NUMBER(2),
              .beta = {.source = BSGEMM_SCALAR_POINTER, .reserved = 0, .pointer = &beta}, .slope = NUMBER(0.5),
              .addend = F32(dy, 2, 4), .bias = F32(bias, 4), .preactivation = F32(z, 2, 4), .gate = F32(gate, 3))));
  EXPECT(z, -1, 38, 1, -2, -27, 2, 1, -2);
  EXPECT(out, 2, 76, 8, -5, -27, 7, 5, 1);

  // beta is 1 by default with an addend. Without one it scales the output, and a zero differs from unset.
  RUN(forward(plan, OPTIONS(.addend = F32(dy, 2, 4), .alpha = {.source = BSGEMM_SCALAR_DEFAULT})));
  RUN(forward(plan, OPTIONS(.alpha = NUMBER(0), .beta = NUMBER(2))));
  EXPECT(out, 46, 56, 46, 46, 8, 10, 16, 18);
}

static void activations(void) {
  const struct {
    int32_t activation;
    double at_minus_one, at_two;
  } cases[6] = {{BSGEMM_ACTIVATION_NONE, -1, 2},
                {BSGEMM_ACTIVATION_RELU, 0, 2},
                {BSGEMM_ACTIVATION_LEAKY_RELU, -0.01, 2},
                {BSGEMM_ACTIVATION_GELU, -0.1586553, 1.9544997},
                {BSGEMM_ACTIVATION_GELU_TANH, -0.1588080, 1.9545977},
                {BSGEMM_ACTIVATION_SILU, -0.2689414, 1.7615942}};
  float one = 1, z[2] = {-1, 2};
  for (int i = 0; i < 6; i++) {
    RUN(bsgemm_gemm(F32(&one, 1), F32(z, 1, 2), F32(out, 2), OPTIONS(.activation = cases[i].activation)));
    EXPECT(out, cases[i].at_minus_one, cases[i].at_two);
  }
}

static void types(void) {
  uint16_t f16[2] = {0x4000, 0x4200}, bf16[2] = {0x4000, 0x4040}, bits = 0;  // 2 and 3
  double f64[2] = {1, 0x1p-20}, sum = 0;
  RUN(bsgemm_gemm(VIEW(f16, BSGEMM_F16, 2), VIEW(f16, BSGEMM_F16, 2, 1), VIEW(&bits, BSGEMM_F16, 1), NULL));
  CHECK(bits == 0x4A80);  // 13
  RUN(bsgemm_gemm(VIEW(bf16, BSGEMM_BF16, 2), VIEW(bf16, BSGEMM_BF16, 2, 1), F32(out, 1), NULL));
  EXPECT(out, 13);
  RUN(bsgemm_gemm(VIEW(f64, BSGEMM_F64, 2), VIEW(f64, BSGEMM_F64, 2, 1), VIEW(&sum, BSGEMM_F64, 1), NULL));
  CHECK(sum == 1 + 0x1p-40);
}

static void dense_and_chain(const bsgemm_plan* plan) {
  float a[3] = {1, -2, 3}, b[4] = {1, 2, 3, 4}, c[4] = {1, 1, 2, -1};
  const bsgemm_tensor *a_view = F32(a, 3, 1), *b_view = F32(b, 4, 1), *c_view = F32(c, 4, 1), *e = F32(out, 3, 1);
  RUN(bsgemm_chain(NULL, a_view, b_view, c_view, e,
                   OPTIONS(.activation = BSGEMM_ACTIVATION_RELU, .association = BSGEMM_ASSOCIATION_LEFT)));
  EXPECT(out, 5, 0, 15);
  RUN(bsgemm_chain(NULL, a_view, b_view, c_view, e,
                   OPTIONS(.scale = NUMBER(2), .association = BSGEMM_ASSOCIATION_RIGHT,
                           .precision = BSGEMM_PRECISION_TF32, .kernel_hint = "no such kernel")));
  EXPECT(out, 10, -20, 30);
  RUN(bsgemm_chain(plan, a_view, b_view, c_view, e, NULL));
  EXPECT(out, 3, -6, 15);

  const bsgemm_plan_desc desc = {.size = sizeof desc, .rows = 2, .cols = 3, .dtype = BSGEMM_F32};
  bsgemm_plan* dense = NULL;
  RUN(bsgemm_plan_create_dense(&dense, &desc));
  RUN(bsgemm_forward(dense, F32(b, 2, 2), F32(x, 2, 3), F32(out, 2, 3), NULL));
  EXPECT(out, -1, 2, 5, -1, 6, 13);
  bsgemm_plan_destroy(dense);
}

static void rest_of_a_layer(const bsgemm_plan* plan) {
  RUN(bsgemm_pack(plan, F32(dense_w, 3, 4), F32(out, 3, 2, 2), NULL));
  EXPECT(out, 1, 2, 3, 4, 5, 6, 0, 0, 7, 8, 0, 0);
  RUN(bsgemm_unpack(plan, F32(packed_w, 3, 2, 2), F32(out, 3, 4), NULL));
  EXPECT(out, 1, 2, 0, 0, 3, 4, 0, 0, 5, 6, 7, 8);
  RUN(bsgemm_backward_activation(F32(dy, 6), F32(x, 6), F32(out, 6), OPTIONS(.activation = BSGEMM_ACTIVATION_RELU)));
  EXPECT(out, 1, 0, 2, 0, 0, 1);
  RUN(bsgemm_backward_bias(F32(dy, 2, 4), F32(out, 4), NULL));
  EXPECT(out, 1, 1, 3, 0);
  float dw[12] = {1, 1, 1, -1, 3, 4, 9, 9, 0, -2, 9, 9};
  RUN(bsgemm_backward_gate(plan, F32(dw, 3, 2, 2), F32(packed_w, 3, 2, 2), F32(out, 3), NULL));
  EXPECT(out, 2, 39, -16);
  RUN(bsgemm_block_norms(plan, F32(dw, 3, 2, 2), F32(out, 3), NULL));
  EXPECT(out, 2, 5, 2);
}

typedef struct {
  bsgemm_call_info info;
  uint64_t after;
} Query;

static bsgemm_call_info* reset(Query* query) {
  *query = (Query){{.size = sizeof query->info}, guard};
  return &query->info;
}

static int describes_a_cpu_call(const Query* query) {
  const bsgemm_call_info* info = &query->info;
  return info->size == sizeof *info && info->tile_rows >= 0 && info->tile_cols >= 0 && info->stages >= 0 &&
         info->splits >= 0 && info->tensor_cores == 0 && info->launches == 0 && info->kernel[0] != '\0' &&
         memchr(info->kernel, 0, sizeof info->kernel) != NULL && query->after == guard;
}

static void queries_and_workspace(const bsgemm_plan* plan) {
  const bsgemm_tensor *in = F32(x, 2, 3), *w = F32(packed_w, 3, 2, 2), *gradient = F32(dy, 2, 4);
  Query query;
  RUN(bsgemm_query_product(BSGEMM_PRODUCT_BACKWARD_INPUT, plan, gradient, w, in, NULL, reset(&query)));
  CHECK(describes_a_cpu_call(&query));
  RUN(bsgemm_query_product(BSGEMM_PRODUCT_BACKWARD_WEIGHTS, plan, in, gradient, w, NULL, reset(&query)));
  CHECK(describes_a_cpu_call(&query));
  RUN(bsgemm_query_gemm(in, F32(dense_w, 3, 4), gradient, NULL, reset(&query)));
  CHECK(describes_a_cpu_call(&query));
  RUN(bsgemm_query_chain(NULL, in, in, gradient, F32(out, 2, 4), NULL, reset(&query)));
  CHECK(describes_a_cpu_call(&query));
  RUN(bsgemm_query_product(BSGEMM_PRODUCT_FORWARD, plan, in, w, gradient, NULL, reset(&query)));
  CHECK(describes_a_cpu_call(&query));

  static char memory[1 << 24];
  const size_t skipped = 256 - (uintptr_t)memory % 256;
  CHECK(query.info.workspace_bytes <= sizeof memory - skipped);
  RUN(forward(plan, OPTIONS(.workspace = memory + skipped, .workspace_bytes = sizeof memory - skipped)));
  EXPECT(out, 22, 28, 21, 24, 4, 4, 7, 8);
}

static void refusals_and_growth(const bsgemm_plan* plan) {
  out[0] = 42;
  CHECK(bsgemm_forward(plan, F32(x, 3, 2), F32(packed_w, 3, 2, 2), F32(out, 3, 4), NULL) == BSGEMM_INVALID);
  CHECK(bsgemm_last_error()[0] != '\0');
  CHECK(forward(plan, &(bsgemm_options){.size = 0}) == BSGEMM_INVALID);

  // The options of a version far in the future, first with one of its own set.
  struct {
    bsgemm_options options;
    char unknown[8192];
  } later = {{.size = sizeof later, .alpha = NUMBER(-1)}, {0}};
  later.unknown[8191] = 1;
  CHECK(forward(plan, &later.options) == BSGEMM_UNSUPPORTED);
  CHECK(out[0] == 42);
  later.unknown[8191] = 0;
  RUN(forward(plan, &later.options));
  EXPECT(out, -22, -28, -21, -24, -4, -4, -7, -8);

  // What lies past `size` is not read as fields that were added since.
  memset(later.unknown, 0xFF, sizeof later.unknown);
  later.options.size = sizeof later.options;
  RUN(forward(plan, &later.options));
  EXPECT(out, -22, -28, -21, -24, -4, -4, -7, -8);
}

int main(void) {
  const bsgemm_plan_desc desc = w_desc();
  bsgemm_plan* plan = NULL;
  RUN(bsgemm_plan_create(&plan, &desc, mask));
  library_and_devices();
  views(plan);
  plan_from_blocks();
  products(plan);
  epilogue(plan);
  activations();
  types();
  dense_and_chain(plan);
  rest_of_a_layer(plan);
  queries_and_workspace(plan);
  refusals_and_growth(plan);
  bsgemm_plan_destroy(plan);
  bsgemm_plan_destroy(NULL);
  return failures != 0;
}
