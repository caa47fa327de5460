// Every GPU kernel family and variant. The tests force each row in turn, so a new kernel needs only a row here.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "harness/product_case.h"

namespace api_test {

inline constexpr int32_t kAnyGpu = 1000;

enum class Inputs : uint8_t { k16Bit, kFp32, kTf32, kAnyType };

struct KernelRow {
  std::string hint;  ///< `family` or `family:variant`.
  std::vector<int32_t> products;
  std::vector<Sides> blocks;
  Inputs inputs = Inputs::k16Bit;
  int32_t oldest_gpu = 90, newest_gpu = 90;  ///< The compute capabilities that it serves.
  bool only_in_place = false;  ///< Whether it is made for a few rows, and passes on what it would have to copy.

  [[nodiscard]] bool serves(int32_t gpu) const { return gpu >= oldest_gpu && gpu <= newest_gpu; }
  [[nodiscard]] int32_t precision() const {
    return inputs == Inputs::kTf32 ? BSGEMM_PRECISION_TF32 : BSGEMM_PRECISION_EXACT;
  }
  /// The `choice`th of the kernel's input types, going round.
  [[nodiscard]] int32_t dtype(size_t choice) const {
    if (inputs == Inputs::kFp32 || inputs == Inputs::kTf32) return BSGEMM_F32;
    return kAllTypes[choice % (inputs == Inputs::k16Bit ? 2 : 4)];
  }
};

inline std::vector<KernelRow> kernel_table() {
  const std::vector<int32_t> all{kForward, kBackwardInput, kBackwardWeights};
  const std::vector<int32_t> activations{kForward, kBackwardInput};
  const std::vector<int32_t> weights{kBackwardWeights};
  const std::vector<Sides> tiled{{16, 16}, {32, 32}, {64, 64}, {128, 128}, {16, 64}, {48, 80}, {256, 32}};
  const std::vector<Sides> of_16{{16, 16}, {16, 64}, {48, 80}};
  const std::vector<Sides> of_32{{32, 32}, {256, 32}, {64, 96}};
  const std::vector<Sides> past_16{{32, 32}, {64, 64}, {128, 128}, {256, 32}, {64, 96}};
  const std::vector<Sides> of_64{{64, 64}, {128, 128}, {192, 64}};
  const std::vector<Sides> of_128{{128, 128}, {128, 256}};
  return {
      {"simt", all, {{1, 1}, {3, 5}, {16, 16}, {100, 36}}, Inputs::kAnyType, 0, kAnyGpu},
      {"simt:32x32", all, {{3, 5}, {100, 36}}, Inputs::kAnyType, 0, kAnyGpu},
      {"simt:128x32", all, {{3, 5}, {100, 36}}, Inputs::kAnyType, 0, kAnyGpu},
      {"tf32", all, {{8, 8}, {16, 16}, {64, 64}, {48, 24}}, Inputs::kTf32, 80, kAnyGpu},
      {"tf32:128x256", activations, tiled, Inputs::kTf32, 80, kAnyGpu},
      {"tf32:256x128-c", activations, of_128, Inputs::kTf32, 80, kAnyGpu},
      {"tf32:128x64-c", activations, of_64, Inputs::kTf32, 80, kAnyGpu},
      {"tf32:16", weights, of_16, Inputs::kTf32, 80, kAnyGpu},
      {"tf32:32", weights, tiled, Inputs::kTf32, 80, kAnyGpu},
      {"mma:128x256", activations, tiled, Inputs::k16Bit, 80, kAnyGpu},
      {"mma:128x128", activations, tiled, Inputs::k16Bit, 80, kAnyGpu},
      {"mma:128x64", activations, tiled, Inputs::k16Bit, 80, kAnyGpu},
      {"mma:256x128-c", activations, of_128, Inputs::k16Bit, 80, kAnyGpu},
      {"mma:128x64-c", activations, of_64, Inputs::k16Bit, 80, kAnyGpu},
      {"mma:16", weights, of_16, Inputs::k16Bit, 80, kAnyGpu},
      {"mma:16-narrow", weights, of_16, Inputs::k16Bit, 80, kAnyGpu},
      {"mma:32", weights, tiled, Inputs::k16Bit, 80, kAnyGpu},
      {"mma:32-narrow", weights, of_32, Inputs::k16Bit, 80, kAnyGpu},
      {"decode", activations, tiled, Inputs::k16Bit, 80, kAnyGpu, true},
      {"spmm:128x256", activations, tiled},
      {"spmm:128x512", activations, tiled},
      {"spmm:256x128", activations, tiled},
      {"spmm:256x256", activations, past_16},
      {"spmm:512x128", activations, past_16},
      {"spmm:256x192", activations, past_16},
      {"spmm:128x192", activations, tiled},
      {"spmm:128x384", activations, tiled},
      {"spmm:128x128", activations, tiled},
      {"spmm:128x64", activations, tiled},
      {"spmm:128x256-x", activations, tiled},
      {"spmm:256x128-w", activations, past_16},
      {"spmm:256x256-x", activations, tiled},
      {"sddmm:16", weights, of_16},
      {"sddmm:16-narrow", weights, of_16},
      {"sddmm:32", weights, of_32},
      {"sddmm:32-narrow", weights, of_32},
      {"sddmm:64", weights, tiled},
      {"sddmm:64-large", weights, tiled},
  };
}

/// Each serves all three products of a dense plan, and bsgemm_gemm().
inline std::vector<KernelRow> dense_kernel_table() {
  return {
      {.hint = "simt", .inputs = Inputs::kAnyType, .oldest_gpu = 0, .newest_gpu = kAnyGpu},
      {.hint = "simt:128x128", .inputs = Inputs::kFp32, .oldest_gpu = 0, .newest_gpu = kAnyGpu},
      {.hint = "tf32:64x64", .inputs = Inputs::kTf32, .oldest_gpu = 80, .newest_gpu = kAnyGpu},
      {.hint = "tf32:128x128", .inputs = Inputs::kTf32, .oldest_gpu = 80, .newest_gpu = kAnyGpu},
      {.hint = "tf32:256x128", .inputs = Inputs::kTf32, .oldest_gpu = 80, .newest_gpu = kAnyGpu},
      {.hint = "mma:64x64", .oldest_gpu = 80, .newest_gpu = kAnyGpu},
      {.hint = "mma:128x128", .oldest_gpu = 80, .newest_gpu = kAnyGpu},
      {.hint = "mma:256x128", .oldest_gpu = 80, .newest_gpu = kAnyGpu},
      {"gemm:64x64"},
      {"gemm:64x128"},
      {"gemm:128x64"},
      {"gemm:128x128"},
      {"gemm:128x256"},
      {"gemm:256x128"},
      {"gemm:256x256"},
  };
}

inline std::vector<KernelRow> chain_kernel_table() {
  return {{.hint = "composed", .inputs = Inputs::kAnyType, .oldest_gpu = 0, .newest_gpu = kAnyGpu},
          {.hint = "mma", .oldest_gpu = 80, .newest_gpu = kAnyGpu},
          {"fused"}};
}

/// Each serves the grouped products and the layer of experts. `decode` needs weights that run along the sum.
inline std::vector<KernelRow> grouped_kernel_table() {
  return {
      {.hint = "simt", .inputs = Inputs::kAnyType, .oldest_gpu = 0, .newest_gpu = kAnyGpu},
      {.hint = "tf32", .inputs = Inputs::kTf32, .oldest_gpu = 80, .newest_gpu = kAnyGpu},
      {.hint = "mma", .oldest_gpu = 80, .newest_gpu = kAnyGpu},
      {.hint = "decode", .oldest_gpu = 80, .newest_gpu = kAnyGpu, .only_in_place = true},
      {"wgmma:128x256"},
      {"wgmma:256x256"},
  };
}

/// A GPU's rows of a table. The CPU has one row, with no hint.
inline std::vector<KernelRow> rows_for(int32_t device, std::vector<KernelRow> table) {
  if (device == BSGEMM_CPU) return {{.inputs = Inputs::kAnyType}};
  const int32_t gpu = compute_capability(device);
  std::erase_if(table, [&](const KernelRow& row) { return !row.serves(gpu); });
  return table;
}

}  // namespace api_test
