// Runs the C guide's code on operands of ones, and checks what its comments say.
#include <bsgemm.h>
#include <stdio.h>
#include <string.h>

enum { M = 4, K = 64, N = 32 };

static float ones[K * N];

static bsgemm_tensor view(float* data, int32_t ndim, const int64_t* shape) {
  bsgemm_tensor tensor = {0};
  bsgemm_tensor_init(&tensor, data, BSGEMM_F32, BSGEMM_CPU, ndim, shape);
  return tensor;
}

static bsgemm_tensor matrix(float* data, int64_t rows, int64_t cols) { return view(data, 2, (int64_t[]){rows, cols}); }

int main(void) {
  for (int i = 0; i < K * N; i++) ones[i] = 1;
  const uint8_t mask[2] = {0, 1};
  float y_data[M * N] = {0}, c_data[M * N] = {0}, e_data[M * N] = {0};
  void *data = ones, *stream = NULL;
  const bsgemm_tensor w = view(ones, 3, (int64_t[]){1, 32, 32}), bias = view(ones, 1, (int64_t[]){N});
  const bsgemm_tensor residual = matrix(ones, M, N), y = matrix(y_data, M, N);
  const bsgemm_tensor a = matrix(ones, M, K), b = matrix(ones, K, N), c = matrix(c_data, M, N);
  const bsgemm_tensor q = a, k = a, v = residual, e = matrix(e_data, M, N);
  float out_data[M * N] = {0};
  int32_t lists[4] = {0};
  const int64_t heads[] = {1, 1, M, N};
  const bsgemm_tensor queries = view(ones, 4, heads), keys = queries, values = queries, out = view(out_data, 4, heads);
  bsgemm_tensor indices = {0};
  bsgemm_tensor_init(&indices, lists, BSGEMM_I32, BSGEMM_CPU, 4, (int64_t[]){1, 1, 2, 2});
  float mixed_data[M * N] = {0};
  int32_t choices[M] = {0, 1, 1, 0};
  const bsgemm_tensor tokens = residual, weights = matrix(ones, M, 1), mixed = matrix(mixed_data, M, N);
  const bsgemm_tensor up = view(ones, 3, (int64_t[]){2, 2, N}), down = view(ones, 3, (int64_t[]){2, N, 1});
  bsgemm_tensor choice = {0};
  bsgemm_tensor_init(&choice, choices, BSGEMM_I32, BSGEMM_CPU, 2, (int64_t[]){M, 1});

#include "c_guide.inc"

  // The guide ignores statuses, but any failure leaves a message.
  const int is_right = y_data[0] == 17.5F && c_data[0] == 192 && e_data[0] == 32 && out_data[0] == 1;
  if (is_right && mixed_data[0] == N * N && strlen(bsgemm_last_error()) == 0) return 0;
  printf("y is %g, c %g, e %g, out %g and mixed %g; the last error is \"%s\"\n", y_data[0], c_data[0], e_data[0],
         out_data[0], mixed_data[0], bsgemm_last_error());
  return 1;
}
