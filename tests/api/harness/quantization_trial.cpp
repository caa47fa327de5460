#include "harness/quantization_trial.h"

#include <algorithm>
#include <cmath>

#include "harness/expected.h"
#include "harness/product_case.h"
#include "harness/scales.h"
#include "harness/text.h"

namespace api_test {
namespace {

class QuantizationTrial : public Trial {
 public:
  QuantizationTrial(int32_t device, const QuantizationCase& test)
      : Trial(device, Data::kReals, test.seed),
        test_(test),
        pattern_(test.pattern, ~test.seed),
        shape_(joined(test.batch, pattern_.weight_shape(test.of_weights ? test.storage : BSGEMM_STORAGE_DENSE))),
        lines_(test.of_weights ? Lines::of_weights(pattern_, test.storage, test.batch) : Lines::of_rows(shape_)),
        from_(&operands().input("from", test.from_type, shape_, test.from)),
        values_(&operands().output("values", test.to_type, shape_, test.values)),
        scales_(add_scales()) {
    from_->assign(varied(from_->assigned()));
  }

  void prepare() override {
    operands().reset();
    if (test_.of_weights) plan_ = make_plan(pattern_, pattern_.desc(device(), BSGEMM_BF16, test_.storage));
  }

  [[nodiscard]] bsgemm_status launch(void* stream) const override {
    bsgemm_options options = default_options();
    options.stream = stream;
    options.threads = static_cast<int32_t>(test_.seed % 3);
    const bool is_given = test_.scaling == Scaling::kGiven;
    if (is_given) (test_.of_weights ? options.w_scale : options.x_scale) = scales_->view();
    const bsgemm_tensor* written = is_given ? nullptr : scales_->view();
    return test_.of_weights ? bsgemm_quantize_weights(plan_, from_->view(), values_->view(), written, &options)
                            : bsgemm_quantize(from_->view(), values_->view(), written, &options);
  }

 protected:
  [[nodiscard]] std::string summary() const override {
    return text(test_.of_weights ? "quantize_weights " + pattern_.describe() : "quantize",
                test_.scaling == Scaling::kGiven ? " given" : "", test_.has_specials ? " specials" : "");
  }

  [[nodiscard]] std::string result_faults() const override {
    const bool is_given = test_.scaling == Scaling::kGiven;
    const Values from = from_->assigned();
    const Values scales = is_given ? scales_->assigned() : expected_scales(from);
    const Values divisors = broadcast(scales, scales_->shape(), lines_.shape);
    const double largest = largest_value(test_.to_type);
    Values values(from.size());
    for (size_t i = 0; i < from.size(); i++) {
      if (lines_.owners[i] < 0) continue;
      const double quotient =
          static_cast<float>(from[i]) / static_cast<float>(divisors[static_cast<size_t>(lines_.owners[i])]);
      values[i] = std::isnan(quotient) && !is_fp8(test_.to_type) ? 0 : std::clamp(quotient, -largest, largest);
    }
    return output_faults("values", *values_, {.values = values}) +
           (is_given ? "" : output_faults("scales", *scales_, {.values = scales}));
  }

 private:
  Tensor* add_scales() {
    if (test_.scaling != Scaling::kGiven) {
      const Shape shape = test_.scaling == Scaling::kPerLine ? lines_.shape : Shape{};
      return &operands().output("scales", BSGEMM_F32, shape, test_.scales);
    }
    Tensor& given =
        operands().input("scales", BSGEMM_F32, any_scales_shape(lines_.shape, operands().random()), test_.scales);
    Values scales = given.assigned();
    for (double& scale : scales) scale /= largest_value(test_.to_type);
    return &given.assign(scales);
  }

  /// Lines of many sizes, elements that become subnormal, and NaN wherever nothing may be read.
  Values varied(Values values) {
    Random& random = operands().random();
    Values sizes(static_cast<size_t>(element_count(lines_.shape)));
    for (double& size : sizes) size = random.pick({0.0, 0.01, 1.0, 1.0, 3.0, 500.0});
    for (size_t i = 0; i < values.size(); i++) {
      const int64_t line = lines_.owners[i];
      values[i] *= line < 0 ? kNan : sizes[static_cast<size_t>(line)] * random.pick({1.0, 1.0, 0x1p-7, 0x1p-14});
    }
    for (int count = 0; test_.has_specials && !values.empty() && count < 3; count++) {
      values[random.index(values.size())] = random.pick({kNan, kInfinity, -kInfinity});
    }
    return values;
  }

  [[nodiscard]] Values expected_scales(const Values& from) const {
    Values scales(static_cast<size_t>(scales_->count()));
    for (size_t i = 0; i < from.size(); i++) {
      if (lines_.owners[i] < 0) continue;
      double& largest = scales[test_.scaling == Scaling::kPerLine ? static_cast<size_t>(lines_.owners[i]) : 0];
      if (std::isfinite(from[i])) largest = std::max(largest, std::abs(from[i]));
      if (std::isnan(from[i]) && !is_fp8(test_.to_type)) largest = kNan;
    }
    for (double& scale : scales) {
      scale = scale == 0 ? 1 : static_cast<float>(scale) / static_cast<float>(largest_value(test_.to_type));
    }
    return scales;
  }

  QuantizationCase test_;
  Pattern pattern_;
  Shape shape_;
  Lines lines_;
  Tensor* from_;
  Tensor* values_;
  Tensor* scales_;
  const bsgemm_plan* plan_ = nullptr;
};

}  // namespace

QuantizationCase random_quantization_case(bool of_weights, uint64_t seed) {
  const ProductCase product = seed % 4 == 0 || !of_weights ? random_dense_case(seed) : random_case(seed);
  Random random(~seed);
  const auto layout = [&] { return random.chance(0.3) ? Layout::kContiguous : any_output_layout(random); };
  return {.of_weights = of_weights,
          .pattern = product.pattern,
          .batch = product.weight_batch,
          .storage = product.storage,
          .from_type = product.dtype,
          .to_type = k8BitTypes[random.index(3)],
          .from = layout(),
          .values = layout(),
          .scales = layout(),
          .scaling = random.pick({Scaling::kPerLine, Scaling::kPerLine, Scaling::kPerTensor, Scaling::kGiven}),
          .has_specials = random.chance(0.3),
          .seed = seed};
}

std::unique_ptr<Trial> make_quantization_trial(int32_t device, const QuantizationCase& test) {
  return std::make_unique<QuantizationTrial>(device, test);
}

}  // namespace api_test
