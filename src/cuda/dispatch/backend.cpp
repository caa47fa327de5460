#include "cuda/dispatch/backend.h"

#include <cuda_runtime_api.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "cuda/dispatch/family_table.h"
#include "cuda/dispatch/quantized_call.h"
#include "cuda/dispatch/tuning.h"
#include "cuda/layer/gradients.h"
#include "cuda/layer/quantize.h"
#include "cuda/layer/transfer.h"
#include "cuda/runtime/device.h"
#include "cuda/runtime/table_store.h"
#include "cuda/runtime/workspace.h"

namespace bsgemm::cuda {
namespace {

cudaStream_t stream_of(const Execution& execution) { return static_cast<cudaStream_t>(execution.stream); }

template <typename Problem>
void run_chosen(const typename Families<Problem>::Chosen& chosen, const Problem& problem, const Device& device,
                WorkspacePool& pool, const Execution& execution, const std::byte* tables = nullptr) {
  const DeviceScope scope(device, stream_of(execution));
  const Workspace workspace(pool, execution, chosen.choice.info.workspace_bytes);
  chosen.family->launch(problem, chosen.choice, {stream_of(execution), tables, workspace.data()});
}

template <typename Problem, typename AsProblem>
void run_quantized(const QuantizedCall<Problem, AsProblem>& call, const Device& device, WorkspacePool& pool,
                   const Execution& execution) {
  const DeviceScope scope(device, stream_of(execution));
  const Workspace workspace(pool, execution, call.info().workspace_bytes);
  call.launch(stream_of(execution), workspace.data());
}

/// A layer's families for 8-bit weights. Most plans never need them, so the first call that does prepares them.
class QuantizedKernels {
 public:
  QuantizedKernels(const Layer& layer, const Device& device, TableStore& store)
      : layer_(layer), device_(device), store_(store) {}

  [[nodiscard]] KernelSet<Product> get() const {
    if (!is_prepared_.load()) prepare();
    return {families_, tables_->data()};
  }

 private:
  void prepare() const {
    const std::scoped_lock lock(preparing_);
    if (is_prepared_.load()) return;
    const DeviceScope scope(device_);
    TableBuilder builder;
    families_ = make_quantized_families(layer_, device_.gpu(), builder, PatternTables(layer_.pattern, builder));
    tables_ = std::make_unique<const TableStore::Tables>(store_, builder, /*may_wait=*/false);
    is_prepared_.store(true);
  }

  const Layer& layer_;
  const Device& device_;
  TableStore& store_;
  mutable std::mutex preparing_;
  mutable std::atomic<bool> is_prepared_ = false;
  mutable SparseFamilies families_;
  mutable std::unique_ptr<const TableStore::Tables> tables_;
};

class CudaLayer final : public PreparedLayer {
 public:
  /// The device is in scope, and `builder` is empty.
  CudaLayer(const Layer& layer, const Device& device, WorkspacePool& pool, TableStore& store, TableBuilder& builder)
      : device_(device),
        pool_(pool),
        hint_(layer.kernel_hint),
        pattern_(layer.pattern, builder),
        families_(make_sparse_families(layer, device.gpu(), builder, pattern_)),
        tables_(store, builder),
        quantized_(layer, device, store) {}

  [[nodiscard]] CallInfo describe(const Product& product) const override {
    if (is_quantized(product)) return quantized_call(product).info();
    return families_.choose(product, hint_, product.kind).choice.info;
  }

  void run(const Product& product, const Execution& execution) const override {
    if (is_quantized(product)) {
      run_quantized(quantized_call(product), device_, pool_, execution);
      return;
    }
    run_chosen(families_.choose(product, hint_, product.kind), product, device_, pool_, execution, tables_.data());
  }

  void run(const Repack& repack, const Execution& execution) const override {
    const Storage source = repack.target == Storage::kPacked ? Storage::kDense : Storage::kPacked;
    const DeviceScope scope(device_, stream_of(execution));
    launch_transfer({.batch = repack.batch,
                     .from = {repack.from, source, device_pattern()},
                     .to = {repack.to, repack.target, device_pattern()}},
                    stream_of(execution));
  }

  void run(const BlockSums& sums, const Execution& execution) const override {
    const DeviceScope scope(device_, stream_of(execution));
    launch_block_sums(sums, device_pattern(), stream_of(execution));
  }

  void run(const Quantization& quantization, const Execution& execution) const override {
    const DeviceScope scope(device_, stream_of(execution));
    launch_quantization(quantization, device_pattern(), device_.gpu(), stream_of(execution));
  }

  [[nodiscard]] DevicePattern device_pattern() const { return pattern_.device({.tables = tables_.data()}); }

 private:
  [[nodiscard]] QuantizedCall<Product, std::identity> quantized_call(const Product& product) const {
    const Geometry& geometry = pattern_.host().geometry();
    return {product, {geometry.rows, geometry.cols, &pattern_}, hint_, quantized_.get(), {families_, tables_.data()},
            {}};
  }

  const Device& device_;
  WorkspacePool& pool_;
  std::string hint_;
  PatternTables pattern_;
  SparseFamilies families_;
  TableStore::Tables tables_;
  QuantizedKernels quantized_;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int ordinal)
      : device_(ordinal),
        dense_(make_dense_families(device_.gpu())),
        quantized_dense_(make_quantized_dense_families(device_.gpu())),
        chains_(make_chain_families(dense_, device_.gpu())),
        attention_(make_attention_families(device_.gpu())),
        selection_(make_selection_families(device_.gpu())),
        grouped_(make_grouped_families(device_.gpu())),
        pool_(ordinal) {}

  [[nodiscard]] DeviceDescription description() const override { return device_.description(); }

  void check_reachable(const void* pointer, std::string_view name, void* stream) const override {
    require_reachable(device_, pointer, name, static_cast<cudaStream_t>(stream));
  }

  [[nodiscard]] std::unique_ptr<PreparedLayer> prepare(const Layer& layer) const override {
    const DeviceScope scope(device_);
    TableBuilder builder;
    return std::make_unique<CudaLayer>(layer, device_, pool_, store_, builder);
  }

  [[nodiscard]] std::string tune(const Layer& layer) const override {
    const DeviceScope scope(device_);
    Layer hinted = layer;
    return find_fastest(layer, sparse_candidates(device_.gpu()), [&](const std::string& hint) -> Candidate {
      hinted.kernel_hint = hint;
      const std::shared_ptr<const PreparedLayer> prepared = prepare(hinted);
      return {[prepared](const Product& product) { return prepared->describe(product); },
              [prepared](const Product& product, const Execution& execution) { prepared->run(product, execution); }};
    });
  }

  [[nodiscard]] std::string tune_dense(const Layer& layer) const override {
    const DeviceScope scope(device_);
    return find_fastest(layer, dense_candidates(device_.gpu()), [&](const std::string& hint) -> Candidate {
      const DenseLayer dense{layer.pattern.geometry().rows, layer.pattern.geometry().cols, {layer.allow_tf32, hint}};
      return {[this, dense](const Product& product) { return describe(dense, product); },
              [this, dense](const Product& product, const Execution& execution) { run(dense, product, execution); }};
    });
  }

  [[nodiscard]] CallInfo describe(const DenseLayer& layer, const Product& product) const override {
    if (is_quantized(product)) return quantized_call(layer, product).info();
    return dense_.choose(as_dense_product(layer, product), layer.preferences.kernel_hint, product.kind).choice.info;
  }

  void run(const DenseLayer& layer, const Product& product, const Execution& execution) const override {
    if (is_quantized(product)) {
      run_quantized(quantized_call(layer, product), device_, pool_, execution);
      return;
    }
    const DenseProduct dense = as_dense_product(layer, product);
    run_chosen(dense_.choose(dense, layer.preferences.kernel_hint, product.kind), dense, device_, pool_, execution);
  }

  [[nodiscard]] CallInfo describe(const Chain& chain, const PreparedLayer* mask,
                                  const Preferences& preferences) const override {
    return chains_.choose(chain_problem(chain, mask, preferences), preferences.kernel_hint).choice.info;
  }

  void run(const Chain& chain, const PreparedLayer* mask, const Preferences& preferences,
           const Execution& execution) const override {
    const ChainProblem problem = chain_problem(chain, mask, preferences);
    run_chosen(chains_.choose(problem, preferences.kernel_hint), problem, device_, pool_, execution);
  }

  [[nodiscard]] CallInfo describe(const Attention& attention, const Preferences& preferences) const override {
    return attention_.choose({{attention}}, preferences.kernel_hint).choice.info;
  }

  void run(const Attention& attention, const Preferences& preferences, const Execution& execution) const override {
    const AttentionProblem problem{{attention}};
    run_chosen(attention_.choose(problem, preferences.kernel_hint), problem, device_, pool_, execution);
  }

  [[nodiscard]] CallInfo describe(const AttentionBackward& backward, const Preferences& preferences) const override {
    return attention_.choose({backward, true}, preferences.kernel_hint).choice.info;
  }

  void run(const AttentionBackward& backward, const Preferences& preferences,
           const Execution& execution) const override {
    const AttentionProblem problem{backward, true};
    run_chosen(attention_.choose(problem, preferences.kernel_hint), problem, device_, pool_, execution);
  }

  [[nodiscard]] CallInfo describe(const Selection& selection, const Preferences& preferences) const override {
    return selection_.choose(selection, preferences.kernel_hint).choice.info;
  }

  void run(const Selection& selection, const Preferences& preferences, const Execution& execution) const override {
    run_chosen(selection_.choose(selection, preferences.kernel_hint), selection, device_, pool_, execution);
  }

  [[nodiscard]] CallInfo describe(const GroupedProduct& product, const Preferences& preferences) const override {
    return experts::run(product, {grouped_, device_.gpu(), preferences}, nullptr);
  }

  void run(const GroupedProduct& product, const Preferences& preferences, const Execution& execution) const override {
    run_experts(product, preferences, execution);
  }

  [[nodiscard]] CallInfo describe(const Experts& layer, const Preferences& preferences) const override {
    return experts::run(layer, {grouped_, device_.gpu(), preferences}, nullptr);
  }

  void run(const Experts& layer, const Preferences& preferences, const Execution& execution) const override {
    run_experts(layer, preferences, execution);
  }

  [[nodiscard]] CallInfo describe(const ExpertsBackward& backward, const Preferences& preferences) const override {
    return experts::run(backward, {grouped_, device_.gpu(), preferences}, nullptr);
  }

  void run(const ExpertsBackward& backward, const Preferences& preferences, const Execution& execution) const override {
    run_experts(backward, preferences, execution);
  }

  void run(const ActivationGradient& gradient, const Execution& execution) const override {
    const DeviceScope scope(device_, stream_of(execution));
    launch_activation_gradient(gradient, stream_of(execution));
  }

  void run(const Quantization& quantization, const Execution& execution) const override {
    const DeviceScope scope(device_, stream_of(execution));
    launch_quantization(quantization, device_.gpu(), stream_of(execution));
  }

  void run(const BiasGradient& gradient, const Execution& execution) const override {
    const DeviceScope scope(device_, stream_of(execution));
    launch_bias_gradient(gradient, device_.gpu(), pool_, stream_of(execution));
  }

 private:
  struct AsDenseProduct {
    const DenseLayer& layer;
    DenseProduct operator()(const Product& product) const { return as_dense_product(layer, product); }
  };

  [[nodiscard]] QuantizedCall<DenseProduct, AsDenseProduct> quantized_call(const DenseLayer& layer,
                                                                           const Product& product) const {
    return {product, {layer.rows, layer.cols, nullptr}, layer.preferences.kernel_hint, {quantized_dense_}, {dense_},
            {layer}};
  }

  static ChainProblem chain_problem(const Chain& chain, const PreparedLayer* mask, const Preferences& preferences) {
    if (mask == nullptr) return {chain, std::nullopt, preferences};
    return {chain, static_cast<const CudaLayer*>(mask)->device_pattern(), preferences};
  }

  template <typename Problem>
  void run_experts(const Problem& problem, const Preferences& preferences, const Execution& execution) const {
    const size_t workspace_bytes = describe(problem, preferences).workspace_bytes;
    const DeviceScope scope(device_, stream_of(execution));
    const Workspace workspace(pool_, execution, workspace_bytes);
    const Launch launch{stream_of(execution), nullptr, workspace.data()};
    experts::run(problem, {grouped_, device_.gpu(), preferences}, &launch);
  }

  Device device_;
  DenseFamilies dense_, quantized_dense_;
  ChainFamilies chains_;
  AttentionFamilies attention_;
  Families<Selection> selection_;
  GroupedFamilies grouped_;
  mutable WorkspacePool pool_;
  mutable TableStore store_;
};

struct BackendSlot {
  std::mutex making;
  std::atomic<const CudaBackend*> backend = nullptr;
};

}  // namespace

int device_count() noexcept {
  static const int count = [] {
    int found = 0;
    if (cudaGetDeviceCount(&found) == cudaSuccess) return found;
    cudaGetLastError();
    return 0;
  }();
  return count;
}

std::string why_no_device() {
  const auto version = [](int code) { return std::to_string(code / 1000) + "." + std::to_string(code % 1000 / 10); };
  int driver = 0, found = 0;
  const cudaError_t result = cudaGetDeviceCount(&found);
  cudaDriverGetVersion(&driver);
  cudaGetLastError();
  if (driver == 0) return "this machine has no NVIDIA driver";
  if (result == cudaErrorInsufficientDriver) {
    return "the NVIDIA driver is too old: it supports CUDA " + version(driver) +
           ", and this build needs one for CUDA " + version(CUDART_VERSION / 1000 * 1000) + " or later";
  }
  return std::string("CUDA offers no device: ") + cudaGetErrorString(result);
}

const Backend& backend(int ordinal) {
  // Never destroyed: a finalizer may destroy a plan after the static destructors have run.
  static auto& slots = *new std::vector<BackendSlot>(static_cast<size_t>(device_count()));
  BackendSlot& slot = slots.at(static_cast<size_t>(ordinal));
  if (slot.backend.load() == nullptr) {
    const std::scoped_lock lock(slot.making);
    if (slot.backend.load() == nullptr) slot.backend.store(new CudaBackend(ordinal));
  }
  return *slot.backend.load();
}

}  // namespace bsgemm::cuda
