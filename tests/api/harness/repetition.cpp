#include "harness/repetition.h"

#include "harness/text.h"

namespace api_test {

Bytes unguarded_bytes(const Tensor& tensor) {
  return {tensor.bytes().begin() + kGuardBytes, tensor.bytes().end() - kGuardBytes};
}

int64_t count_deviations(Trial& trial, const Bytes& expected, int64_t runs) {
  constexpr size_t kRunsPerWait = 20;
  const size_t size = expected.size();
  const Stream stream(trial.device());
  const Memory poison(trial.device(), size);
  const Memory history(trial.device(), size * kRunsPerWait);
  poison.fill(0, size, kPoison);
  void* out = trial.call().out->data;
  int64_t deviations = 0;
  for (int64_t done = 0; done < runs; done += kRunsPerWait) {
    for (size_t run = 0; run < kRunsPerWait; run++) {
      stream.queue_copy(out, poison.data(), size);
      require_ok(trial.launch(stream.get()));
      stream.queue_copy(history.data() + (run * size), out, size);
    }
    stream.wait();
    for (size_t run = 0; run < kRunsPerWait; run++) deviations += history.read(run * size, size) == expected ? 0 : 1;
  }
  return deviations;
}

std::string deviation_fault(int64_t deviations) {
  return deviations == 0 ? "" : text(" | ", deviations, " runs gave other bits");
}

}  // namespace api_test
