// What the entry points need from a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/attention.h"
#include "core/error.h"
#include "core/pattern.h"
#include "core/problem.h"
#include "core/quantization.h"
#include "core/selection.h"

namespace bsgemm {

struct GroupedProduct;
struct Experts;
struct ExpertsBackward;

/// Everything that a plan was made from.
struct Layer {
  Pattern pattern;
  DType dtype = DType::kF32;
  Storage storage = Storage::kPacked;
  bool allow_tf32 = false;
  int64_t batch_hint = 0;
  std::string kernel_hint;  ///< From the description, or else from BSGEMM_KERNEL.
};

/// How to choose the kernels of a call that has no pattern.
struct Preferences {
  bool allow_tf32 = false;
  std::string_view kernel_hint;
};

/// A dense K x N matrix W, for a Product in dense storage that has no gate. Either extent may be 0.
struct DenseLayer {
  int64_t rows = 0, cols = 0;
  Preferences preferences;
};

/// Where and with what a call runs.
struct Execution {
  void* stream = nullptr;
  void* workspace = nullptr;  ///< The caller's own, or null.
  size_t workspace_bytes = 0;
  int32_t threads = 0;  ///< 0 for the default.
};

/// What a product would run. The names are static strings.
struct CallInfo {
  std::string_view family, variant;
  size_t workspace_bytes = 0;
  int32_t tile_rows = 0, tile_cols = 0, stages = 1, splits = 1, launches = 0;
  bool tensor_cores = false;
};

/// A layer prepared for one device. It may refer to its Layer, which outlives it. Failures are thrown as Error.
class PreparedLayer {
 public:
  virtual ~PreparedLayer() = default;
  [[nodiscard]] virtual CallInfo describe(const Product& product) const = 0;
  /// Refuses a caller's workspace that is smaller than describe() says, before it writes anything.
  virtual void run(const Product& product, const Execution& execution) const = 0;
  virtual void run(const Repack& repack, const Execution& execution) const = 0;
  virtual void run(const BlockSums& sums, const Execution& execution) const = 0;
  /// Of W, whose lines are its columns.
  virtual void run(const Quantization& quantization, const Execution& execution) const = 0;
};

struct DeviceDescription {
  std::string name;
  int32_t processors = 0, compute_capability = 0;
};

/// One device. It lives as long as the process.
class Backend {
 public:
  virtual ~Backend() = default;
  [[nodiscard]] virtual DeviceDescription description() const = 0;
  /// Throws if this device is known to be unable to reach `pointer`, which is the argument called `name`.
  virtual void check_reachable(const void* pointer, std::string_view name, void* stream) const = 0;
  [[nodiscard]] virtual std::unique_ptr<PreparedLayer> prepare(const Layer& layer) const = 0;
  /// A hint that names the fastest kernels for `layer.batch_hint` rows, or none if there is nothing to choose. The
  /// layer has weights.
  [[nodiscard]] virtual std::string tune(const Layer& /*layer*/) const { return {}; }
  /// The same for a dense W of the pattern's extents.
  [[nodiscard]] virtual std::string tune_dense(const Layer& /*layer*/) const { return {}; }
  [[nodiscard]] virtual CallInfo describe(const DenseLayer& layer, const Product& product) const = 0;
  /// Refuses a small workspace as PreparedLayer::run() does; so does a chain.
  virtual void run(const DenseLayer& layer, const Product& product, const Execution& execution) const = 0;
  /// `mask` is null, or was prepared by this back end.
  [[nodiscard]] virtual CallInfo describe(const Chain& chain, const PreparedLayer* mask,
                                          const Preferences& preferences) const = 0;
  virtual void run(const Chain& chain, const PreparedLayer* mask, const Preferences& preferences,
                   const Execution& execution) const = 0;
  virtual void run(const ActivationGradient& gradient, const Execution& execution) const = 0;
  virtual void run(const BiasGradient& gradient, const Execution& execution) const = 0;
  /// Of matrices, whose lines are their rows.
  virtual void run(const Quantization& quantization, const Execution& execution) const = 0;

  [[nodiscard]] virtual CallInfo describe(const Attention& attention, const Preferences& preferences) const = 0;
  virtual void run(const Attention& attention, const Preferences& preferences, const Execution& execution) const = 0;
  [[nodiscard]] virtual CallInfo describe(const AttentionBackward& backward, const Preferences& preferences) const = 0;
  virtual void run(const AttentionBackward& backward, const Preferences& preferences,
                   const Execution& execution) const = 0;
  [[nodiscard]] virtual CallInfo describe(const Selection& selection, const Preferences& preferences) const = 0;
  virtual void run(const Selection& selection, const Preferences& preferences, const Execution& execution) const = 0;

  [[nodiscard]] virtual CallInfo describe(const GroupedProduct& grouped, const Preferences& preferences) const = 0;
  virtual void run(const GroupedProduct& grouped, const Preferences& preferences, const Execution& execution) const = 0;
  [[nodiscard]] virtual CallInfo describe(const Experts& layer, const Preferences& preferences) const = 0;
  virtual void run(const Experts& layer, const Preferences& preferences, const Execution& execution) const = 0;
  [[nodiscard]] virtual CallInfo describe(const ExpertsBackward& backward, const Preferences& preferences) const = 0;
  virtual void run(const ExpertsBackward& backward, const Preferences& preferences,
                   const Execution& execution) const = 0;
};

}  // namespace bsgemm
