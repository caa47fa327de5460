// The chain, and the query that describes it.
#include "api/arguments.h"
#include "api/call.h"
#include "api/call_info.h"
#include "api/devices.h"
#include "api/guard.h"
#include "api/plan.h"

using namespace bsgemm;
using namespace bsgemm::api;

namespace {

struct Arguments {
  const bsgemm_plan* mask;
  const bsgemm_tensor *a, *b, *c, *e;
  const bsgemm_options* options;
};

/// A chain's arguments, checked and normalised.
class ChainCall {
 public:
  explicit ChainCall(const Arguments& arguments)
      : backend_(backend_of(dereference(arguments.a, "a").device, "a.device")),
        call_(backend_, arguments.a->device, arguments.options,
              {.workspace = true, .activation = true, .scale = true, .preferences = true}) {
    const Operand& a = matrix("a", arguments.a, kFloatTypes);
    const Operand& b = matrix("b", arguments.b, a.dtype);
    const Operand& c = matrix("c", arguments.c, a.dtype);
    const Operand& e = call_.output("e", arguments.e, output_types(a.dtype));
    chain_ = {.rows = a.shape[1], .middle = b.shape[1], .inner = a.shape[0], .width = c.shape[0]};
    const Shape b_batch = check_inner_shape(b, {2, {chain_.inner, chain_.middle}});
    const Shape c_batch = check_inner_shape(c, {2, {chain_.width, chain_.middle}});
    // Pair by pair, so that a message names the two that disagree.
    broadcast(b, b_batch, c, c_batch);
    const Shape a_batch = a.shape.leading(2);
    const Shape batch = broadcast(b, broadcast(a, a_batch, b, b_batch), c, broadcast(a, a_batch, c, c_batch));
    check_shape(e, Shape{2, {chain_.width, chain_.rows}}.with_leading(batch));
    if (arguments.mask != nullptr) read_mask(*arguments.mask, arguments.a->device, a.dtype);
    read_middle_options(compute_type(a.dtype));
    if (!e.empty()) fold(batch, a, b, c, e);
  }

  void run() {
    call_.read_workspace();
    if (call_.ready()) backend_.run(chain_, mask_, preferences_of(call_.options()), call_.execution());
  }

  [[nodiscard]] CallInfo describe() const {
    return call_.ready() ? backend_.describe(chain_, mask_, preferences_of(call_.options())) : kNothingToRun;
  }

 private:
  const Operand& matrix(const char* name, const bsgemm_tensor* tensor, TypeSet types) {
    const Operand& operand = call_.input(name, tensor, types);
    check_range(operand.shape.ndim, 2, kMaxDims, name, ".ndim");
    return operand;
  }

  /// A dense plan masks nothing.
  void read_mask(const bsgemm_plan& mask, int32_t device, DType dtype) {
    const Geometry& geometry = mask.layer.pattern.geometry();
    if (mask.device != device) fail(BSGEMM_INVALID, "mask's device is ", mask.device, "; expected a's, ", device);
    if (mask.layer.dtype != dtype) {
      fail(BSGEMM_INVALID, "mask's dtype is ", static_cast<int>(mask.layer.dtype), "; expected a's, ",
           static_cast<int>(dtype));
    }
    if (geometry.rows != chain_.rows || geometry.cols != chain_.middle) {
      fail(BSGEMM_INVALID, "mask is a plan for ", geometry.rows, " x ", geometry.cols,
           " elements; expected the rows of a by the rows of b, ", chain_.rows, " x ", chain_.middle);
    }
    mask_ = mask.prepared.get();
  }

  void read_middle_options(DType compute) {
    const bsgemm_options& options = call_.options();
    chain_.activation = static_cast<Activation>(options.activation);
    call_.read_scalar(chain_.scale, options.scale, compute, "options.scale.pointer");
    call_.read_scalar(chain_.slope, options.slope, compute, "options.slope.pointer");
    chain_.reassociated = options.association == BSGEMM_ASSOCIATION_RIGHT;
    if (chain_.reassociated && (mask_ != nullptr || chain_.activation != Activation::kNone)) {
      fail(BSGEMM_INVALID, "options.association is BSGEMM_ASSOCIATION_RIGHT; expected BSGEMM_ASSOCIATION_LEFT, as ",
           mask_ != nullptr ? "a mask" : "an activation", " acts on a b^T");
    }
  }

  /// Without a mask, entries that share b and c can join the rows.
  void fold(const Shape& batch, const Operand& a, const Operand& b, const Operand& c, const Operand& e) {
    const bool rows_can_grow = mask_ == nullptr;
    const Inner rows = rows_can_grow ? Inner::kRows : Inner::kMatrix;
    Folder folder(batch, rows_can_grow ? chain_.rows : 1);
    folder.add(chain_.out, e, rows);
    folder.add(chain_.a, a, rows);
    folder.add(chain_.b, b, Inner::kMatrix);
    folder.add(chain_.c, c, Inner::kMatrix);
    if (rows_can_grow) {
      folder.fold(chain_.batch, chain_.rows);
    } else {
      folder.fold(chain_.batch);
    }
  }

  const Backend& backend_;
  Call call_;
  const PreparedLayer* mask_ = nullptr;
  Chain chain_;
};

}  // namespace

bsgemm_status bsgemm_chain(const bsgemm_plan* mask, const bsgemm_tensor* a, const bsgemm_tensor* b,
                           const bsgemm_tensor* c, const bsgemm_tensor* e, const bsgemm_options* options) {
  return guard(__func__, [&] { ChainCall({mask, a, b, c, e, options}).run(); });
}

bsgemm_status bsgemm_query_chain(const bsgemm_plan* mask, const bsgemm_tensor* a, const bsgemm_tensor* b,
                                 const bsgemm_tensor* c, const bsgemm_tensor* e, const bsgemm_options* options,
                                 bsgemm_call_info* info) {
  return guard(__func__, [&] {
    check_size(info, "info");
    write_info(info, ChainCall({mask, a, b, c, e, options}).describe());
  });
}
