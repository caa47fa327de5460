// The part of gpu.h that needs the driver's interface.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>
#include <memory>
#include <stdexcept>

#include "harness/gpu.h"
#include "harness/text.h"

namespace api_test::gpu {
namespace {

/// By name, so that the tests start where there is no driver. The signatures are those of CUDA 12.5.
template <typename... Arguments>
void driver(const char* name, Arguments... arguments) {
  void* symbol = nullptr;
  cudaGetDriverEntryPointByVersion(name, &symbol, 12050, cudaEnableDefault, nullptr);
  if (symbol == nullptr) throw std::runtime_error(text("the driver has no ", name));
  const CUresult result = reinterpret_cast<CUresult (*)(Arguments...)>(symbol)(arguments...);
  if (result != CUDA_SUCCESS) throw std::runtime_error(text(name, " gave error ", static_cast<int>(result)));
}

std::string late_copy_ptx(bool lets_next_start) {
  return text(".version 8.0\n.target ", lets_next_start ? "sm_90" : "sm_80", R"(
    .address_size 64
    .entry late_copy(.param .u64 to, .param .u64 from, .param .u64 bytes) {
      .reg .u64 %to, %from, %bytes, %until, %now;
      .reg .u16 %byte;
      .reg .pred %again;
      ld.param.u64 %to, [to];
      ld.param.u64 %from, [from];
      ld.param.u64 %bytes, [bytes];)",
              lets_next_start ? "griddepcontrol.launch_dependents;" : "", R"(
      mov.u64 %until, %clock64;
      add.u64 %until, %until, 100000000;
    spin:
      mov.u64 %now, %clock64;
      setp.lt.u64 %again, %now, %until;
      @%again bra spin;
    copy:
      ld.global.u8 %byte, [%from];
      st.global.u8 [%to], %byte;
      add.u64 %from, %from, 1;
      add.u64 %to, %to, 1;
      sub.u64 %bytes, %bytes, 1;
      setp.ne.u64 %again, %bytes, 0;
      @%again bra copy;
    })");
}

CUcontext create_green_context(CUgreenCtx& green) {
  CUdevResource whole{}, part{};
  unsigned parts = 1;
  CUdevResourceDesc description = nullptr;
  CUcontext context = nullptr;
  driver("cuDeviceGetDevResource", 0, &whole, CU_DEV_RESOURCE_TYPE_SM);
  driver("cuDevSmResourceSplitByCount", &part, &parts, &whole, nullptr, 0U, 16U);
  driver("cuDevResourceGenerateDesc", &description, &part, 1U);
  driver("cuGreenCtxCreate", &green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
  driver("cuCtxFromGreenCtx", &context, green);
  return context;
}

}  // namespace

void queue_late_copy(void* to, const void* from, size_t bytes, void* stream) {
  int major = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
  CUmodule module = nullptr;  // Lasts as long as the context.
  CUfunction kernel = nullptr;
  driver("cuModuleLoadData", &module, late_copy_ptx(major >= 9).c_str());
  driver("cuModuleGetFunction", &kernel, module, "late_copy");
  std::array<void*, 3> arguments{static_cast<void*>(&to), static_cast<void*>(&from), &bytes};
  driver("cuLaunchKernel", kernel, 1U, 1U, 1U, 1U, 1U, 1U, 0U, stream, arguments.data(), nullptr);
}

void in_new_context(bool green, const std::function<void()>& body) {
  CUgreenCtx green_context = nullptr;
  CUcontext context = nullptr;
  if (green) {
    driver("cuCtxPushCurrent", create_green_context(green_context));
  } else {
    driver("cuCtxCreate", &context, nullptr, 0U, 0);
  }
  const std::shared_ptr<void> leave(nullptr, [&](void* /*nothing*/) {
    driver("cuCtxPopCurrent", &context);
    green ? driver("cuGreenCtxDestroy", green_context) : driver("cuCtxDestroy", context);
  });
  body();
}

}  // namespace api_test::gpu
