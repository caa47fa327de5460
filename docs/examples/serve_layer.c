// Serves an fp32 layer of a checkpoint. It reads rows from standard input, and writes the results:
//   serve_layer CHECKPOINT [LAYER] <x.f32 >y.f32
#include "common.h"

enum { kBatch = 256 };

static bsgemm_tensor make_batch(int64_t features) {
  bsgemm_tensor tensor;
  void* data = allocate_zeros((size_t)features, kBatch * sizeof(float));
  check(bsgemm_tensor_init(&tensor, data, BSGEMM_F32, BSGEMM_CPU, 2, (int64_t[]){kBatch, features}));
  return tensor;
}

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) die("usage: serve_layer CHECKPOINT [LAYER] <INPUTS >OUTPUTS");
  bsgemm_checkpoint* checkpoint = NULL;
  bsgemm_layer layer = {.size = sizeof layer};
  bsgemm_plan* plan = NULL;
  check(bsgemm_checkpoint_open(&checkpoint, argv[1]));
  if (argc == 2) check(bsgemm_checkpoint_describe_layer(checkpoint, 0, &layer));
  check(bsgemm_checkpoint_read_layer(checkpoint, argc == 2 ? layer.name : argv[2], &layer));
  check(bsgemm_plan_create_for_layer(&plan, &layer, BSGEMM_CPU));
  const bsgemm_options options = {.size = sizeof options,
                                  .activation = layer.activation,
                                  .slope = layer.slope,
                                  .bias = layer.bias,
                                  .gate = layer.gate};
  if (layer.dtype != BSGEMM_F32 || layer.rows == 0) die("expected an fp32 layer that has inputs");

  bsgemm_tensor x = make_batch(layer.rows);
  bsgemm_tensor y = make_batch(layer.cols);
  const size_t row_bytes = (size_t)layer.rows * sizeof(float);
  while (!feof(stdin)) {
    const size_t bytes = fread(x.data, 1, kBatch * row_bytes, stdin);
    if (ferror(stdin) || bytes % row_bytes != 0) die("the input ends in the middle of a row");
    x.shape[0] = y.shape[0] = (int64_t)(bytes / row_bytes);
    check(bsgemm_forward(plan, &x, layer.weight, &y, &options));
    if (fwrite(y.data, sizeof(float), element_count(&y), stdout) != element_count(&y)) die("could not write");
  }

  bsgemm_plan_destroy(plan);
  bsgemm_checkpoint_close(checkpoint);
  free(x.data);
  free(y.data);
  return fflush(stdout) != 0;
}
