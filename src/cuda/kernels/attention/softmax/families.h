// The kernel families of softmax attention.
#pragma once

#include <memory>

#include "cuda/runtime/family.h"

namespace bsgemm::cuda {

/// Going forward, only `forward` is set.
struct AttentionProblem : AttentionBackward {
  bool is_backward = false;
};

using AttentionFamily = Family<AttentionProblem>;
using AttentionFamilies = Families<AttentionProblem>;

/// Family "simt": any call, without tensor cores.
std::unique_ptr<AttentionFamily> make_simt_attention();

/// Family "decode": the forward pass of a few queries, with the types and sizes below and tileable inputs.
std::unique_ptr<AttentionFamily> make_decoding_attention(const Gpu& gpu);

/// Families "wgmma" and "mma": fp16 and bf16, with head sizes up to 128 and block sides that are multiples of 16. Going
/// forward, a block may have any number of queries. They copy the inputs whose rows are not tileable.
namespace sm90 {
std::unique_ptr<AttentionFamily> make_wgmma_attention(const Gpu& gpu);
}
namespace sm80 {
std::unique_ptr<AttentionFamily> make_mma_attention(const Gpu& gpu);
}

}  // namespace bsgemm::cuda
