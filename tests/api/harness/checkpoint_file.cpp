#include "harness/checkpoint_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <memory>
#include <stdexcept>
#include <vector>

#include "bsgemm.h"

namespace api_test {
namespace {

void require(bool holds) {
  if (!holds) throw std::runtime_error(bsgemm_last_error());
}

void run(const bsgemm_layer& layer) {
  constexpr int64_t kMostFeatures = 4096;
  if (layer.rows > kMostFeatures || layer.cols > kMostFeatures) return;
  bsgemm_plan* made = nullptr;
  require(bsgemm_plan_create_for_layer(&made, &layer, BSGEMM_CPU) == BSGEMM_OK);
  const std::unique_ptr<bsgemm_plan, decltype(&bsgemm_plan_destroy)> plan(made, bsgemm_plan_destroy);
  std::vector<double> input(layer.rows);
  std::vector<double> output(layer.cols);
  bsgemm_tensor x;
  bsgemm_tensor y;
  require(bsgemm_tensor_init(&x, input.data(), layer.dtype, BSGEMM_CPU, 1, &layer.rows) == BSGEMM_OK);
  require(bsgemm_tensor_init(&y, output.data(), layer.dtype, BSGEMM_CPU, 1, &layer.cols) == BSGEMM_OK);
  const bsgemm_options options{.size = sizeof options,
                               .threads = 1,
                               .activation = layer.activation == BSGEMM_UNKNOWN_ACTIVATION ? 0 : layer.activation,
                               .slope = layer.slope,
                               .bias = layer.bias,
                               .gate = layer.gate,
                               .w_scale = layer.w_scale};
  require(bsgemm_forward(plan.get(), &x, layer.weight, &y, &options) == BSGEMM_OK);
}

}  // namespace

MemoryFile::MemoryFile(std::string_view bytes) : descriptor_(memfd_create("checkpoint", 0)) {
  if (write(descriptor_, bytes.data(), bytes.size()) != std::ssize(bytes)) throw std::runtime_error("cannot write");
}

MemoryFile::~MemoryFile() { close(descriptor_); }

int32_t exercise_checkpoint(std::string_view bytes) {
  const MemoryFile file(bytes);
  bsgemm_checkpoint* opened = nullptr;
  const bsgemm_status status = bsgemm_checkpoint_open(&opened, file.path().c_str());
  require(status == BSGEMM_OK || (opened == nullptr && (status == BSGEMM_INVALID || status == BSGEMM_UNSUPPORTED)));
  if (status != BSGEMM_OK) return status;
  const std::unique_ptr<bsgemm_checkpoint, decltype(&bsgemm_checkpoint_close)> owner(opened, bsgemm_checkpoint_close);
  int64_t count = 0;
  require(bsgemm_checkpoint_layer_count(opened, &count) == BSGEMM_OK);
  for (int64_t index = 0; index < count; index++) {
    bsgemm_layer layer{.size = sizeof layer};
    require(bsgemm_checkpoint_describe_layer(opened, index, &layer) == BSGEMM_OK);
    require(bsgemm_checkpoint_read_layer(opened, layer.name, &layer) == BSGEMM_OK);
    run(layer);
  }
  return status;
}

}  // namespace api_test
