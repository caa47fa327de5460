// The rest of a layer: changes of storage, the gradients around the products, and block norms.
#include "api/arguments.h"
#include "api/call.h"
#include "api/devices.h"
#include "api/guard.h"
#include "api/plan.h"

using namespace bsgemm;
using namespace bsgemm::api;

namespace {

constexpr Takes kTakesAccumulation{.alpha = true, .addend = true};

const bsgemm_plan& sparse_plan(const bsgemm_plan* plan) {
  if (dereference(plan, "plan").is_dense()) fail(BSGEMM_INVALID, "plan is dense; expected one that has blocks");
  return *plan;
}

const char* name_of(Storage storage) { return storage == Storage::kPacked ? "packed" : "dense"; }

void repack(const bsgemm_plan& plan, Storage target, const bsgemm_tensor* from_tensor, const bsgemm_tensor* to_tensor,
            const bsgemm_options* options) {
  const Storage source = target == Storage::kPacked ? Storage::kDense : Storage::kPacked;
  Call call(*plan.backend, plan.device, options, {});
  const Operand& from = call.input(name_of(source), from_tensor, kFloatTypes);
  const Operand& to = call.output(name_of(target), to_tensor, kFloatTypes);
  const Shape batch = check_inner_shape(from, plan.weight_shape(source));
  if (check_inner_shape(to, plan.weight_shape(target)) != batch) {
    fail(BSGEMM_INVALID, to.name, ".shape is ", to.shape, "; expected the leading dimensions of ", from.name, ", ",
         batch);
  }
  if (!call.ready()) return;

  Repack problem{.target = target};
  Folder folder(batch);
  folder.add(problem.to, to, inner_of(target));
  folder.add(problem.from, from, inner_of(source));
  folder.fold(problem.batch);
  plan.prepared->run(problem, call.execution());
}

/// Sums a * b over each block into `out`, the call's result.
void sum_blocks(const bsgemm_plan& plan, Call& call, const Operand& a, const Operand& b, const Operand& out,
                bool norms) {
  const Storage storage = plan.layer.storage;
  Folder folder(check_inner_shape(b, plan.weight_shape(storage)));
  check_shape(a, b.shape);
  check_shape(out, plan.per_block_shape());
  BlockSums problem{.storage = storage, .norms = norms};
  call.read_epilogue(problem.epilogue, problem.out, Inner::kRow, out.dtype, folder);
  if (!call.ready()) return;

  folder.add(problem.a, a, inner_of(storage));
  folder.add(problem.b, b, inner_of(storage));
  folder.fold(problem.batch);
  plan.prepared->run(problem, call.execution());
}

}  // namespace

bsgemm_status bsgemm_pack(const bsgemm_plan* plan, const bsgemm_tensor* dense, const bsgemm_tensor* packed,
                          const bsgemm_options* options) {
  return guard(__func__, [&] { repack(sparse_plan(plan), Storage::kPacked, dense, packed, options); });
}

bsgemm_status bsgemm_unpack(const bsgemm_plan* plan, const bsgemm_tensor* packed, const bsgemm_tensor* dense,
                            const bsgemm_options* options) {
  return guard(__func__, [&] { repack(sparse_plan(plan), Storage::kDense, packed, dense, options); });
}

bsgemm_status bsgemm_backward_activation(const bsgemm_tensor* dy, const bsgemm_tensor* preactivation,
                                         const bsgemm_tensor* dz, const bsgemm_options* options) {
  return guard(__func__, [&] {
    const Backend& backend = backend_of(dereference(dy, "dy").device, "dy.device");
    Call call(backend, dy->device, options, {.alpha = true, .activation = true});
    const Operand& upstream = call.replaceable_input("dy", dy, kFloatTypes);
    const TypeSet types = upstream.dtype == DType::kF64 ? DType::kF64 : kNarrowTypes;
    const Operand& z = call.replaceable_input("preactivation", preactivation, types);
    const Operand& out = call.output("dz", dz, types);
    check_shape(z, upstream.shape);
    check_shape(out, upstream.shape);
    ActivationGradient problem;
    call.read_scalars(problem.epilogue, compute_type(upstream.dtype));
    if (!call.ready()) return;

    Folder folder(out.shape);
    folder.add(problem.dz, out, Inner::kElement);
    folder.add(problem.dy, upstream, Inner::kElement);
    folder.add(problem.preactivation, z, Inner::kElement);
    folder.fold_elements(problem.batch, problem.rows, problem.cols);
    backend.run(problem, call.execution());
  });
}

bsgemm_status bsgemm_backward_bias(const bsgemm_tensor* dz, const bsgemm_tensor* dbias, const bsgemm_options* options) {
  return guard(__func__, [&] {
    const Backend& backend = backend_of(dereference(dz, "dz").device, "dz.device");
    Call call(backend, dz->device, options, kTakesAccumulation);
    const Operand& terms = call.input("dz", dz, kFloatTypes);
    check_range(terms.shape.ndim, 1, kMaxDims, "dz.ndim");
    BiasGradient problem{.cols = terms.shape[0]};
    check_shape(call.output("dbias", dbias, output_types(terms.dtype)), {1, {problem.cols}});
    Folder folder(terms.shape.leading(2), terms.shape[1]);
    call.read_epilogue(problem.epilogue, problem.out, Inner::kRow, terms.dtype, folder);
    if (!call.ready()) return;

    folder.add(problem.dz, terms, Inner::kRows);
    folder.fold(problem.batch, problem.rows);
    backend.run(problem, call.execution());
  });
}

bsgemm_status bsgemm_backward_gate(const bsgemm_plan* plan, const bsgemm_tensor* dw, const bsgemm_tensor* w,
                                   const bsgemm_tensor* dgate, const bsgemm_options* options) {
  return guard(__func__, [&] {
    const DType dtype = sparse_plan(plan).layer.dtype;
    Call call(*plan->backend, plan->device, options, kTakesAccumulation);
    const Operand& gradient = call.input("dw", dw, output_types(dtype));
    const Operand& weights = call.input("w", w, output_types(dtype));
    sum_blocks(*plan, call, gradient, weights, call.output("dgate", dgate, compute_type(dtype)), /*norms=*/false);
  });
}

bsgemm_status bsgemm_block_norms(const bsgemm_plan* plan, const bsgemm_tensor* w, const bsgemm_tensor* norms,
                                 const bsgemm_options* options) {
  return guard(__func__, [&] {
    const DType dtype = sparse_plan(plan).layer.dtype;
    Call call(*plan->backend, plan->device, options, {});
    const Operand& weights = call.input("w", w, output_types(dtype));
    sum_blocks(*plan, call, weights, weights, call.output("norms", norms, compute_type(dtype)), /*norms=*/true);
  });
}
