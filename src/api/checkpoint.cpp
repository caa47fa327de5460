#include <algorithm>
#include <cstddef>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "api/arguments.h"
#include "api/guard.h"
#include "cpu/parts/half.h"
#include "io/layers.h"

using namespace bsgemm;
using namespace bsgemm::api;

namespace {

struct alignas(64) CacheLine {
  std::byte bytes[64];
};

/// A contiguous view of host memory of its own.
struct HostTensor {
  std::vector<CacheLine> memory;
  bsgemm_tensor view{};

  HostTensor(DType dtype, const std::vector<uint64_t>& shape) {
    view.dtype = static_cast<int32_t>(dtype);
    view.ndim = static_cast<int32_t>(shape.size());
    int64_t count = 1;
    for (int dim = view.ndim - 1; dim >= 0; dim--) {
      view.shape[dim] = static_cast<int64_t>(shape[dim]);
      view.strides[dim] = count;
      count *= view.shape[dim];
    }
    memory.resize(count * size_of(dtype) / sizeof(CacheLine) + 1);
    view.data = memory.data();
  }
  explicit HostTensor(const io::StoredValues& stored) : HostTensor(stored.type, stored.shape) {
    stored.read(view.data);
  }

  [[nodiscard]] double at(size_t index) const {
    switch (view.dtype) {
      case BSGEMM_F16:
        return static_cast<float>(static_cast<const cpu::Half*>(view.data)[index]);
      case BSGEMM_BF16:
        return static_cast<float>(static_cast<const cpu::BFloat16*>(view.data)[index]);
      case BSGEMM_F32:
        return static_cast<const float*>(view.data)[index];
      default:
        return static_cast<const double*>(view.data)[index];
    }
  }
};

/// The products take a gate for each present block, in the type of their sums.
template <typename Gate>
HostTensor read_gate(const io::StoredLayer& layer, const io::StoredValues& stored) {
  const HostTensor saved(stored);
  HostTensor gate(compute_type(layer.weight.type), {static_cast<uint64_t>(std::ranges::count(layer.mask, 1))});
  size_t block = 0;
  for (size_t cell = 0; cell < layer.mask.size(); cell++) {
    if (layer.mask[cell] == 0) continue;
    const double value = saved.at(layer.storage == Storage::kPacked ? block : cell);
    static_cast<Gate*>(gate.view.data)[block++] = static_cast<Gate>(value);
  }
  return gate;
}

/// 8-bit weights have no fp64 product.
HostTensor read_bias(const io::StoredLayer& layer, const io::StoredValues& stored) {
  HostTensor saved(stored);
  if (stored.type != DType::kF64 || layer.dtype == DType::kF64) return saved;
  HostTensor bias(DType::kF32, stored.shape);
  for (size_t i = 0; i < stored.shape[0]; i++) static_cast<float*>(bias.view.data)[i] = static_cast<float>(saved.at(i));
  return bias;
}

struct LayerValues {
  HostTensor weight;
  std::optional<HostTensor> bias, gate, scale;

  explicit LayerValues(const io::StoredLayer& layer) : weight(layer.weight) {
    if (layer.storage == Storage::kDense) {  // It is stored as [N, K].
      std::swap(weight.view.shape[0], weight.view.shape[1]);
      std::swap(weight.view.strides[0], weight.view.strides[1]);
    }
    if (layer.bias) bias = read_bias(layer, *layer.bias);
    if (layer.scale) scale.emplace(*layer.scale);
    if (layer.gate)
      gate = (layer.weight.type == DType::kF64 ? read_gate<double> : read_gate<float>)(layer, *layer.gate);
  }
};

bsgemm_layer describe(const io::StoredLayer& layer) {
  return {
      .name = layer.name.c_str(),
      .rows = layer.geometry.rows,
      .cols = layer.geometry.cols,
      .block_rows = layer.geometry.block_rows,
      .block_cols = layer.geometry.block_cols,
      .dtype = static_cast<int32_t>(layer.dtype),
      .storage = static_cast<int32_t>(layer.storage),
      .format = layer.format,
      .activation = layer.activation ? static_cast<int32_t>(*layer.activation) : BSGEMM_UNKNOWN_ACTIVATION,
      .slope = {.source = layer.slope ? BSGEMM_SCALAR_VALUE : BSGEMM_SCALAR_DEFAULT, .value = layer.slope.value_or(0)},
      .mask = layer.mask.data(),
      .weight_dtype = static_cast<int32_t>(layer.weight.type),
      .input_dtype = static_cast<int32_t>(layer.input_dtype.value_or(layer.dtype))};
}

}  // namespace

struct bsgemm_checkpoint {
  std::vector<io::StoredLayer> layers;
  mutable std::mutex mutex;
  mutable std::map<const io::StoredLayer*, LayerValues> values;

  [[nodiscard]] const io::StoredLayer& find(const char* name) const {
    const std::string wanted = &dereference(name, "name");
    const auto found = std::ranges::lower_bound(layers, wanted, {}, &io::StoredLayer::name);
    if (found != layers.end() && found->name == wanted) return *found;
    if (layers.empty()) fail(BSGEMM_INVALID, "name is '", wanted, "', but the checkpoint has no sparse layer");
    fail(BSGEMM_INVALID, "name is '", wanted, "'; expected one of the checkpoint's ", layers.size(),
         " sparse layers, such as '", layers.front().name, "'");
  }
};

bsgemm_status bsgemm_checkpoint_open(bsgemm_checkpoint** checkpoint, const char* path) {
  return guard(__func__, [&] {
    dereference(checkpoint, "checkpoint");
    auto layers = io::find_layers(io::open_safetensors(&dereference(path, "path")));
    *checkpoint = new bsgemm_checkpoint{.layers = std::move(layers)};
  });
}

void bsgemm_checkpoint_close(bsgemm_checkpoint* checkpoint) { delete checkpoint; }

bsgemm_status bsgemm_checkpoint_layer_count(const bsgemm_checkpoint* checkpoint, int64_t* count) {
  return guard(__func__,
               [&] { dereference(count, "count") = std::ssize(dereference(checkpoint, "checkpoint").layers); });
}

bsgemm_status bsgemm_checkpoint_describe_layer(const bsgemm_checkpoint* checkpoint, int64_t index,
                                               bsgemm_layer* layer) {
  return guard(__func__, [&] {
    const auto& layers = dereference(checkpoint, "checkpoint").layers;
    check_range(index, 0, std::ssize(layers) - 1, "index");
    check_size(layer, "layer");
    write_sized(layer, describe(layers[index]));
  });
}

bsgemm_status bsgemm_checkpoint_read_layer(const bsgemm_checkpoint* checkpoint, const char* name, bsgemm_layer* layer) {
  return guard(__func__, [&] {
    const io::StoredLayer& stored = dereference(checkpoint, "checkpoint").find(name);
    check_size(layer, "layer");
    const std::scoped_lock lock(checkpoint->mutex);
    const LayerValues& values = checkpoint->values.try_emplace(&stored, stored).first->second;
    bsgemm_layer whole = describe(stored);
    whole.weight = &values.weight.view;
    whole.bias = values.bias ? &values.bias->view : nullptr;
    whole.gate = values.gate ? &values.gate->view : nullptr;
    whole.w_scale = values.scale ? &values.scale->view : nullptr;
    write_sized(layer, whole);
  });
}

bsgemm_status bsgemm_plan_create_for_layer(bsgemm_plan** plan, const bsgemm_layer* layer, int32_t device) {
  bsgemm_layer known{};
  const bsgemm_status status = guard(__func__, [&] { known = read_sized(layer, "layer"); });
  const bsgemm_plan_desc desc{.size = sizeof desc,
                              .rows = known.rows,
                              .cols = known.cols,
                              .block_rows = known.block_rows,
                              .block_cols = known.block_cols,
                              .dtype = known.dtype,
                              .device = device,
                              .storage = known.storage};
  return status == BSGEMM_OK ? bsgemm_plan_create(plan, &desc, known.mask) : status;
}
