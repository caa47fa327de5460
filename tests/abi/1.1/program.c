// A program written for bsgemm 1.1, which uses on the CPU every function, struct field and constant that 1.0 lacked.
// Never edit it or the header beside it: if it stops building or passing, the library has broken its users.
//
// Its results are worked out by hand, and it relies on no kernel's name, no message's wording and no unassigned value.
#include <bsgemm.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define RUN(call) CHECK((call) == BSGEMM_OK)
#define COUNT(...) ((int32_t)(sizeof((double[]){__VA_ARGS__}) / sizeof(double)))
#define VIEW(data, dtype, ...) view(&(bsgemm_tensor){0}, data, dtype, COUNT(__VA_ARGS__), (int64_t[]){__VA_ARGS__})
#define F32(data, ...) VIEW(data, BSGEMM_F32, __VA_ARGS__)
#define I32(data, ...) VIEW(data, BSGEMM_I32, __VA_ARGS__)
#define I8(data, ...) VIEW(data, BSGEMM_I8, __VA_ARGS__)
#define NUMBER(number) ((bsgemm_scalar){.source = BSGEMM_SCALAR_VALUE, .value = (number)})
#define OPTIONS(...) (&(bsgemm_options){.size = sizeof(bsgemm_options), __VA_ARGS__})
#define ATTENTION(...) \
  (&(bsgemm_attention_options){.size = sizeof(bsgemm_attention_options), .scale = NUMBER(LOG_3), __VA_ARGS__})
#define SELECTION(...) (&(bsgemm_selection){.size = sizeof(bsgemm_selection), __VA_ARGS__})
#define EXPECT(found, ...) CHECK(holds(found, COUNT(__VA_ARGS__), (double[]){__VA_ARGS__}))
#define EXPECT_BYTES(found, type, ...) CHECK(memcmp(found, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})) == 0)
#define QUERY(function, ...) (RUN(function(__VA_ARGS__, reset_query())), CHECK(describes_a_cpu_call()))

#define LOG_3 1.0986122887
#define LOG_8 2.0794415417

static int failures;
static float out[8];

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

// The guard after each struct that the library fills in shows that it writes no more than `size` bytes.
static const uint64_t guard = 0x5555555555555555;

static struct {
  bsgemm_call_info info;
  uint64_t after;
} query;

static bsgemm_call_info* reset_query(void) {
  query.info = (bsgemm_call_info){.size = sizeof query.info};
  query.after = guard;
  return &query.info;
}

static int describes_a_cpu_call(void) {
  return query.info.launches == 0 && query.info.kernel[0] != '\0' && query.after == guard;
}

// Two queries and four keys, of one feature. At a scale of log 3, the keys weigh 1, 1, 3 and 3.
static float queries[2] = {1, 1}, keys[4] = {0, 0, 1, 1}, values[4] = {1, 2, 3, 4};

static bsgemm_status attend(const bsgemm_attention_options* options) {
  return bsgemm_attention(F32(queries, 1, 1, 2, 1), F32(keys, 1, 1, 4, 1), F32(values, 1, 1, 4, 1),
                          F32(out, 1, 1, 2, 1), NULL, options);
}

static void attention_patterns(void) {
  RUN(attend(NULL));
  EXPECT(out, 2.9621172, 2.9621172);  // (3 + 7e) / (2 + 2e)

  uint8_t mask[4] = {1, 0, 0, 1};
  RUN(attend(ATTENTION(.block_queries = 1, .block_keys = 2, .mask = VIEW(mask, BSGEMM_BOOL, 2, 2))));
  EXPECT(out, 1.5, 3.5);
  int32_t indices[4] = {1, 0, -1, 0}, counts[2] = {1, 2};
  RUN(attend(ATTENTION(.block_queries = 1, .block_keys = 2, .indices = I32(indices, 2, 2), .counts = I32(counts, 2))));
  EXPECT(out, 3.5, 1.5);

  RUN(attend(ATTENTION(.causal = 1, .stream = NULL, .threads = 1, .kernel_hint = "no such kernel")));
  EXPECT(out, 2.4, 3);
  RUN(attend(ATTENTION(.windowed = 1, .window_before = 1, .window_after = BSGEMM_UNLIMITED)));
  EXPECT(out, 23.0 / 7, 3.5);
  int64_t length = 3;
  RUN(attend(ATTENTION(.lengths = VIEW(&length, BSGEMM_I64, 1))));
  EXPECT(out, 2.4, 2.4);

  int32_t pages[2] = {1, 7};
  RUN(bsgemm_attention(F32(queries, 1, 1, 2, 1), F32(keys, 2, 1, 2, 1), F32(values, 2, 1, 2, 1), F32(out, 1, 1, 2, 1),
                       NULL, ATTENTION(.page_table = I32(pages, 1, 2))));
  EXPECT(out, 3.5, 3.5);
}

static void attention_gradients(void) {
  float result[2] = {0}, logs[2] = {0}, dresult[2] = {1, 0}, dlogs[2] = {0, 1}, dkeys[4] = {0}, dvalues[4] = {0};
  const bsgemm_tensor *q = F32(queries, 1, 1, 2, 1), *k = F32(keys, 1, 1, 4, 1), *v = F32(values, 1, 1, 4, 1),
                      *o = F32(result, 1, 1, 2, 1), *lse = F32(logs, 1, 1, 2), *dout = F32(dresult, 1, 1, 2, 1),
                      *dlse = F32(dlogs, 1, 1, 2), *dq = F32(out, 1, 1, 2, 1), *dk = F32(dkeys, 1, 1, 4, 1),
                      *dv = F32(dvalues, 1, 1, 4, 1);
  static char memory[1 << 24];
  const size_t skipped = 256 - (uintptr_t)memory % 256;
  const bsgemm_attention_options* options =
      ATTENTION(.atomics = 1, .workspace = memory + skipped, .workspace_bytes = sizeof memory - skipped);
  QUERY(bsgemm_query_attention, q, k, v, o, lse, options);
  RUN(bsgemm_attention(q, k, v, o, lse, options));
  QUERY(bsgemm_query_attention_backward, dout, dlse, q, k, v, o, lse, dq, dk, dv, options);
  RUN(bsgemm_attention_backward(dout, dlse, q, k, v, o, lse, dq, dk, dv, options));
  EXPECT(result, 3, 3);
  EXPECT(logs, LOG_8, LOG_8);
  EXPECT(out, LOG_3 * 3 / 8, LOG_3 * 6 / 8);
  EXPECT(dkeys, -LOG_3 / 8, 0, LOG_3 * 3 / 8, LOG_3 * 6 / 8);
  EXPECT(dvalues, 0.125, 0.125, 0.375, 0.375);
}

// The queries' own keys, the last two, are always kept.
static void selection(void) {
  float scored[4] = {0, 5, 1, 1};
  int32_t list[4] = {0}, count = 0;
  const bsgemm_tensor *q = F32(queries, 1, 1, 2, 1), *k = F32(scored, 1, 1, 4, 1), *indices = I32(list, 1, 1, 1, 4),
                      *counts = I32(&count, 1, 1, 1);
  const bsgemm_attention_options* options = ATTENTION(.block_queries = 2, .block_keys = 1);
  QUERY(bsgemm_query_select_blocks, q, k, indices, counts, NULL, options);
  RUN(bsgemm_select_blocks(q, k, indices, counts, SELECTION(.density = 0.75), options));
  EXPECT_BYTES(list, int32_t, 1, 2, 3, -1);
  CHECK(count == 3);
  RUN(bsgemm_select_blocks(q, k, indices, NULL, SELECTION(.mass = 0.001), options));
  EXPECT_BYTES(list, int32_t, 2, 3, -1, -1);
  RUN(bsgemm_select_blocks(q, k, indices, NULL, SELECTION(.mass = 0.001, .nearby = 2), options));
  EXPECT_BYTES(list, int32_t, 0, 1, 2, 3);
}

// Two groups of one row each, and a row past them.
static void grouped_products(void) {
  float rows[3] = {1, 2, NAN}, matrices[4] = {1, 2, 3, -4}, gradients[6] = {1, 1, 1, 2, NAN, NAN};
  int32_t group_ends[2] = {1, 2}, gather[3] = {1, 0, 2};
  const bsgemm_tensor *x = F32(rows, 3, 1), *w = F32(matrices, 2, 1, 2), *dy = F32(gradients, 3, 2),
                      *ends = I32(group_ends, 2);
  QUERY(bsgemm_query_grouped, BSGEMM_PRODUCT_FORWARD, x, w, ends, F32(out, 3, 2), NULL);
  RUN(bsgemm_grouped_forward(x, w, ends, F32(out, 3, 2), NULL));
  EXPECT(out, 1, 2, 6, -8, 0, 0);
  RUN(bsgemm_grouped_forward(
      x, w, ends, F32(out, 3, 1),
      OPTIONS(.gather = I32(gather, 3), .activation = BSGEMM_ACTIVATION_RELU, .gated = 1, .reserved = 0)));
  EXPECT(out, 8, -12, 0);
  RUN(bsgemm_grouped_backward_input(dy, w, ends, F32(out, 3, 1), NULL));
  EXPECT(out, 3, -5, 0);
  RUN(bsgemm_grouped_backward_weights(x, dy, ends, F32(out, 2, 1, 2), NULL));
  EXPECT(out, 1, 1, 2, 4);
}

// For a positive x, the first expert gives 4 x^2, and the second -3 x^2.
static void experts(void) {
  float tokens[2] = {1, 2}, ups[4] = {1, 2, 3, -1}, downs[2] = {2, 1}, shares[4] = {1, 0.5F, 2, NAN}, saved[8] = {0};
  int32_t chosen[4] = {1, 0, 0, -1};
  const bsgemm_tensor *x = F32(tokens, 2, 1), *up = F32(ups, 2, 2, 1), *down = F32(downs, 2, 1, 1),
                      *choice = I32(chosen, 2, 2), *weights = F32(shares, 2, 2), *z = F32(saved, 4, 2),
                      *y = F32(out, 2, 1);
  const bsgemm_options* layer = OPTIONS(.activation = BSGEMM_ACTIVATION_RELU, .gated = 1);
  bsgemm_options options = *layer;
  options.preactivation = z;
  QUERY(bsgemm_query_experts, x, up, down, choice, weights, y, &options);
  RUN(bsgemm_experts(x, up, down, choice, weights, y, &options));
  EXPECT(out, -1, 32);

  float ones[2] = {1, 1}, dups[4] = {0}, ddowns[2] = {0}, dshares[4] = {0};
  const bsgemm_tensor *dy = F32(ones, 2, 1), *dx = y, *dup = F32(dups, 2, 2, 1), *ddown = F32(ddowns, 2, 1, 1),
                      *dweights = F32(dshares, 2, 2);
  QUERY(bsgemm_query_experts_backward, dy, x, up, down, choice, weights, z, dx, dup, ddown, dweights, layer);
  RUN(bsgemm_experts_backward(dy, x, up, down, choice, weights, z, dx, dup, ddown, dweights, layer));
  EXPECT(saved, 1, 2, 2, 4, 3, -1, 0, 0);
  EXPECT(out, -2, 32);
  EXPECT(dups, 34, 17, -1, 3);
  EXPECT(ddowns, 17, -3);
  EXPECT(dshares, -3, 4, 16, 0);

  int8_t up_values[4] = {1, 1, 1, -1};
  uint8_t down_values[2] = {0x38, 0x38};  // 1
  float up_scales[4] = {1, 2, 3, 1};
  options = *layer;
  options.up_scale = F32(up_scales, 2, 2);
  options.down_scale = F32(downs, 2, 1);
  RUN(bsgemm_experts(x, I8(up_values, 2, 2, 1), VIEW(down_values, BSGEMM_F8_E4M3, 2, 1, 1), choice, weights, y,
                     &options));
  EXPECT(out, -1, 32);
}

static void eight_bits(void) {
  const bsgemm_plan_desc desc = {
      .size = sizeof desc, .rows = 2, .cols = 2, .block_rows = 2, .block_cols = 2, .dtype = BSGEMM_F32};
  const uint8_t mask = 1;
  bsgemm_plan* plan = NULL;
  RUN(bsgemm_plan_create(&plan, &desc, &mask));
  float x[4] = {127, -64, 254, 2}, w[4] = {127, 0, 1, 381}, x_scales[2] = {0}, w_scales[2] = {0};
  int8_t x8[4] = {0}, w8[4] = {0};
  RUN(bsgemm_quantize(F32(x, 2, 2), I8(x8, 2, 2), F32(x_scales, 2), NULL));
  RUN(bsgemm_quantize_weights(plan, F32(w, 1, 2, 2), I8(w8, 1, 2, 2), F32(w_scales, 2), NULL));
  EXPECT_BYTES(x8, int8_t, 127, -64, 127, 1);
  EXPECT_BYTES(w8, int8_t, 127, 0, 1, 127);
  RUN(bsgemm_forward(plan, I8(x8, 2, 2), I8(w8, 1, 2, 2), F32(out, 2, 2),
                     OPTIONS(.x_scale = F32(x_scales, 2), .w_scale = F32(w_scales, 2))));
  EXPECT(out, 16065, -24384, 32260, 762);
  EXPECT(x_scales, 1, 2);
  EXPECT(w_scales, 1, 3);
  bsgemm_plan_destroy(plan);

  float wide[2] = {2, INFINITY}, scale = 2;
  uint8_t codes[2] = {0};
  RUN(bsgemm_quantize(F32(wide, 1, 2), VIEW(codes, BSGEMM_F8_E5M2, 1, 2), NULL, OPTIONS(.x_scale = F32(&scale, 1))));
  EXPECT_BYTES(codes, uint8_t, 0x3C, 0x7B);  // 1 and 57,344
}

// Two layers of 1 x 2: "new" in format 2, with a leaky ReLU of slope 1/4, and "old" as release 1.0 saved it.
static int write_checkpoint(const char* path) {
#define ENTRY(name, type, shape, offsets) \
  "\"" name "\":{\"dtype\":\"" type "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"
  const char* json = "{" ENTRY("new.bsgemm_header", "I64", "9", "0,72")
                     "," ENTRY("new.bsgemm_activation", "I64", "2", "72,88")
                     "," ENTRY("old.bsgemm_header", "I64", "7", "88,144")
                     "," ENTRY("new.weight_scale", "F32", "2", "144,152")
                     "," ENTRY("new.bias", "F32", "2", "152,160")
                     "," ENTRY("old.weight", "F32", "1,1,2", "160,168")
                     "," ENTRY("old.gate", "F32", "1", "168,172")
                     "," ENTRY("new.weight", "I8", "1,1,2", "172,174")
                     "," ENTRY("new.mask", "BOOL", "1,1", "174,175")
                     "," ENTRY("old.mask", "BOOL", "1,1", "175,176") "}";
  const uint64_t length = strlen(json);
  const int64_t checksum = 0xA505DF1B, quarter = 0x3FD0000000000000;
  const int64_t fields[18] = {2, 1, 2, 1, 2, 0, checksum, BSGEMM_F32, BSGEMM_I8,  //
                              BSGEMM_ACTIVATION_LEAKY_RELU, quarter,              //
                              1, 1, 2, 1, 2, 0, checksum};
  const float numbers[7] = {2, 4, 1, 0, 5, 6, 3};
  const int8_t bytes[4] = {3, -2, 1, 1};
  FILE* file = fopen(path, "wb");
  if (file == NULL) return 0;
  const size_t parts = fwrite(&length, sizeof length, 1, file) + fwrite(json, length, 1, file) +
                       fwrite(fields, sizeof fields, 1, file) + fwrite(numbers, sizeof numbers, 1, file) +
                       fwrite(bytes, sizeof bytes, 1, file);
  return fclose(file) == 0 && parts == 5 && length <= BSGEMM_MAX_HEADER_BYTES;
}

static bsgemm_status run_layer(const bsgemm_layer* layer, int32_t activation) {
  float x = 1;
  bsgemm_plan* plan = NULL;
  RUN(bsgemm_plan_create_for_layer(&plan, layer, BSGEMM_CPU));
  const bsgemm_status status = bsgemm_forward(plan, F32(&x, 1), layer->weight, F32(out, 2),
                                              OPTIONS(.bias = layer->bias, .gate = layer->gate, .slope = layer->slope,
                                                      .w_scale = layer->w_scale, .activation = activation));
  bsgemm_plan_destroy(plan);
  return status;
}

static void checkpoints(const char* path) {
  CHECK(write_checkpoint(path));
  bsgemm_checkpoint* checkpoint = NULL;
  RUN(bsgemm_checkpoint_open(&checkpoint, path));
  int64_t count = 0;
  RUN(bsgemm_checkpoint_layer_count(checkpoint, &count));
  CHECK(count == 2);

  struct {
    bsgemm_layer layer;
    uint64_t after;
  } read = {{.size = sizeof read.layer}, guard};
  bsgemm_layer* layer = &read.layer;
  RUN(bsgemm_checkpoint_describe_layer(checkpoint, 0, layer));
  CHECK(layer->name != NULL && strcmp(layer->name, "new") == 0 && layer->format == 2 && layer->weight == NULL);
  CHECK(layer->rows == 1 && layer->cols == 2 && layer->block_rows == 1 && layer->block_cols == 2);
  CHECK(layer->mask != NULL && layer->mask[0] != 0 && layer->storage == BSGEMM_STORAGE_PACKED);
  CHECK(layer->dtype == BSGEMM_F32 && layer->weight_dtype == BSGEMM_I8 && layer->input_dtype == BSGEMM_I8);
  RUN(bsgemm_checkpoint_read_layer(checkpoint, "new", layer));
  RUN(run_layer(layer, layer->activation));
  EXPECT(out, 7, -2);

  RUN(bsgemm_checkpoint_read_layer(checkpoint, "old", layer));
  CHECK(layer->format == 1 && layer->activation == BSGEMM_UNKNOWN_ACTIVATION && read.after == guard);
  CHECK(run_layer(layer, layer->activation) == BSGEMM_INVALID);
  RUN(run_layer(layer, BSGEMM_ACTIVATION_NONE));
  EXPECT(out, 15, 18);

  bsgemm_checkpoint_close(checkpoint);
  bsgemm_checkpoint_close(NULL);
  CHECK(remove(path) == 0);
}

int main(int argc, char** argv) {
  char path[4096];  // Beside the program, since its two builds may run at once.
  snprintf(path, sizeof path, "%s.safetensors", argc > 0 ? argv[0] : "program");
  CHECK(BSGEMM_VERSION >= 10100 && bsgemm_version() >= BSGEMM_VERSION);
  attention_patterns();
  attention_gradients();
  selection();
  grouped_products();
  experts();
  eight_bits();
  checkpoints(path);
  return failures != 0;
}
