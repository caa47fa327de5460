// One checked call of the library, in steps, so that many can prepare and check at once and take turns on a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "harness/call.h"
#include "harness/operands.h"
#include "harness/pattern.h"

namespace api_test {

/// Constructors use the host alone.
class Trial {
 public:
  Trial(int32_t device, Data data, uint64_t seed) : seed_(seed), operands_(device, data, seed) {}
  Trial(const Trial&) = delete;
  Trial(Trial&&) = delete;
  Trial& operator=(const Trial&) = delete;
  Trial& operator=(Trial&&) = delete;
  virtual ~Trial() = default;

  /// Makes the plan and puts the operands on the device.
  virtual void prepare() = 0;
  /// Does nothing but call the library.
  [[nodiscard]] virtual bsgemm_status launch(void* stream) const { return call_.run(stream); }
  /// Once the stream is done.
  virtual void fetch() { operands_.fetch(); }
  /// Gives back everything on the device.
  virtual void release();

  /// Launches on a stream of its own, waits and fetches.
  void run();
  /// What is wrong with the fetched results; empty if nothing is.
  [[nodiscard]] std::string faults() const { return result_faults() + operands_.changed_inputs(); }
  /// The whole case, on one line.
  [[nodiscard]] std::string describe() const;
  /// A test may change it between prepare() and launch().
  Call& call() { return call_; }
  void destroy_plan() { plan_.reset(); }
  [[nodiscard]] int32_t device() const { return operands_.device(); }
  Operands& operands() { return operands_; }

 protected:
  const bsgemm_plan* make_plan(const Pattern& pattern, const bsgemm_plan_desc& desc);
  /// Whether sums of the data are the same in any order.
  [[nodiscard]] bool is_exact() const { return operands_.data() != Data::kReals; }
  [[nodiscard]] virtual std::string summary() const = 0;
  [[nodiscard]] virtual std::string result_faults() const = 0;

 private:
  uint64_t seed_;
  Operands operands_;
  Plan plan_{nullptr, bsgemm_plan_destroy};
  Call call_;
};

using TrialMaker = std::function<std::unique_ptr<Trial>(size_t index)>;

/// Runs `count` trials on all cores and returns for each its description and faults, or nothing if it has none.
/// It leaves out those after the GPU is lost, and those whose descriptions lack the text in the environment variable
/// BSGEMM_TEST_ONLY, if that is set.
std::vector<std::string> run_trials(int32_t device, size_t count, const TrialMaker& make);

}  // namespace api_test
