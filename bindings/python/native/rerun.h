// Runs a product whose views and options were filled in once, on other memory of the same layout.
#pragma once

#include "bsgemm.h"

// Makes `copy` a view like `model` of other memory, unless there is no model.
static const bsgemm_tensor* view_at(bsgemm_tensor* copy, const bsgemm_tensor* model, void* data) {
  if (model == NULL) return NULL;
  *copy = *model;
  copy->data = data;
  return copy;
}

// The structs are only read, so threads may share them.
static int32_t rerun_product(int32_t product, const bsgemm_plan* plan, const bsgemm_tensor* a, const bsgemm_tensor* b,
                             const bsgemm_tensor* out, const bsgemm_options* options, void* a_data, void* b_data,
                             void* out_data, void* bias, void* preactivation, void* gate, void* x_scale, void* w_scale,
                             void* workspace, void* stream, int32_t threads) {
  bsgemm_tensor copies[8];
  bsgemm_options moved = *options;
  a = view_at(&copies[0], a, a_data);
  b = view_at(&copies[1], b, b_data);
  out = view_at(&copies[2], out, out_data);
  moved.bias = view_at(&copies[3], options->bias, bias);
  moved.preactivation = view_at(&copies[4], options->preactivation, preactivation);
  moved.gate = view_at(&copies[5], options->gate, gate);
  moved.x_scale = view_at(&copies[6], options->x_scale, x_scale);
  moved.w_scale = view_at(&copies[7], options->w_scale, w_scale);
  moved.workspace = workspace;
  moved.stream = stream;
  moved.threads = threads;
  if (product == BSGEMM_PRODUCT_FORWARD) return bsgemm_forward(plan, a, b, out, &moved);
  if (product == BSGEMM_PRODUCT_BACKWARD_INPUT) return bsgemm_backward_input(plan, a, b, out, &moved);
  return bsgemm_backward_weights(plan, a, b, out, &moved);
}
