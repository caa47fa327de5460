# Tests through the C header alone. Copied beside libbsgemm.so.1, bsgemm_api_tests runs on any machine.

file(GLOB harness_sources CONFIGURE_DEPENDS harness/*.cpp)
if(BSGEMM_WITH_CUDA)
  list(FILTER harness_sources EXCLUDE REGEX "gpu_absent")
else()
  list(FILTER harness_sources EXCLUDE REGEX "gpu_cuda")
endif()
add_library(bsgemm_api_harness STATIC ${harness_sources})
target_include_directories(bsgemm_api_harness PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(bsgemm_api_harness PUBLIC bsgemm Threads::Threads)
if(BSGEMM_WITH_CUDA)
  target_link_libraries(bsgemm_api_harness PRIVATE CUDA::cudart_static)
endif()

# Whatever the build type: the harness takes most of the time to run, and the tests most of the time to compile.
target_compile_options(bsgemm_api_harness PRIVATE -O2)
# The references share nothing between threads, and under ThreadSanitizer would take minutes at a GPU's sizes.
set_source_files_properties(harness/reference.cpp harness/chain_reference.cpp harness/attention_reference.cpp
                            harness/bounded.cpp
                            PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=thread")

add_library(bsgemm_api_testing STATIC testing.cpp)
target_compile_options(bsgemm_api_testing PUBLIC -O0)
target_link_libraries(bsgemm_api_testing PUBLIC bsgemm_api_harness bsgemm_catch)

function(bsgemm_add_api_program name pattern library)
  file(GLOB sources CONFIGURE_DEPENDS ${pattern})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${library})
  set_target_properties(${name} PROPERTIES BUILD_RPATH "$ORIGIN" RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

bsgemm_add_api_program(bsgemm_api_tests *_test.cpp bsgemm_api_testing)
# The stored checkpoints, as lists of bytes to include.
file(GLOB checkpoints CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/bindings/python/tests/pytorch/version_*.safetensors)
foreach(checkpoint ${checkpoints})
  cmake_path(GET checkpoint STEM stem)
  file(READ ${checkpoint} digits HEX)
  string(REGEX REPLACE ".." "0x\\0," bytes ${digits})
  file(CONFIGURE OUTPUT ${stem}.inc CONTENT ${bytes})
endforeach()
target_include_directories(bsgemm_api_tests PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# A program of its own, since it replaces operator new.
bsgemm_add_api_program(bsgemm_allocation_tests allocation/*.cpp bsgemm_api_testing)
if(BSGEMM_SANITIZE STREQUAL "fuzzer")
  bsgemm_add_api_program(bsgemm_fuzz fuzz/*.cpp bsgemm_api_harness)
  bsgemm_add_api_program(bsgemm_fuzz_checkpoints fuzz_checkpoints/*.cpp bsgemm_api_harness)
  target_link_options(bsgemm_fuzz PRIVATE -fsanitize=fuzzer)
  target_link_options(bsgemm_fuzz_checkpoints PRIVATE -fsanitize=fuzzer)
endif()

function(bsgemm_add_api_test name program tags)
  add_test(NAME ${name} COMMAND ${program} ${tags})
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: there is no GPU")
endfunction()

# api_cpu takes the best instruction set. The lesser ones rerun the tests that depend on it most.
set(lesser_sets baseline)
if(BSGEMM_X86)
  list(APPEND lesser_sets avx2)
endif()
set(cpu_tags [cpu])
set(cuda_tags [cuda])
# ThreadSanitizer checks every load of the kernels, which makes the tests 30 times as slow. So it gets those that vary the
# threads or share a plan, and the smaller operations'. The instruction sets all divide their work by the same code.
if(BSGEMM_SANITIZE STREQUAL "thread")
  set(cpu_tags determinism load streams sample plans checkpoints layer quantization quantized selection)
  list(TRANSFORM cpu_tags REPLACE ".+" "[cpu][\\0]")
  list(JOIN cpu_tags , cpu_tags)
  set(lesser_sets)
endif()
foreach(backend cpu cuda)
  bsgemm_add_api_test(api_${backend} bsgemm_api_tests ${${backend}_tags})
  bsgemm_add_api_test(api_${backend}_allocation bsgemm_allocation_tests "[${backend}]")
endforeach()
foreach(set ${lesser_sets})
  bsgemm_add_api_test(api_cpu_${set} bsgemm_api_tests "[cpu][shapes],[cpu][epilogue],[cpu][precision],[cpu][quantized]")
  set_tests_properties(api_cpu_${set} PROPERTIES ENVIRONMENT BSGEMM_KERNEL=cpu:${set})
endforeach()
# Each needs a fresh process: for the capture to be the library's first call, and for its pool to be empty.
bsgemm_add_api_test(api_cuda_capture bsgemm_api_tests "[capture]")
bsgemm_add_api_test(api_cuda_exhaustion bsgemm_api_tests "[exhaustion]")
bsgemm_add_api_test(api_cuda_load bsgemm_api_tests "[cuda_load]")
set_tests_properties(api_cuda_exhaustion api_cuda_load PROPERTIES RUN_SERIAL ON) # They watch the GPU's free memory.
bsgemm_add_api_test(api_cuda_as_sm80 bsgemm_api_tests "[cuda]")
set_tests_properties(api_cuda_as_sm80 PROPERTIES ENVIRONMENT BSGEMM_ARCH=80)
bsgemm_add_api_test(api_cuda_second_gpu bsgemm_api_tests "[second_gpu]")
bsgemm_add_api_test(api_cuda_from_ptx bsgemm_api_tests "[from_ptx]")
set_tests_properties(api_cuda_from_ptx PROPERTIES ENVIRONMENT CUDA_FORCE_PTX_JIT=1)
if(BSGEMM_WITH_CUDA)
  add_library(bsgemm_old_driver MODULE old_driver.c)
  set_target_properties(bsgemm_old_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY old_driver)
  bsgemm_add_api_test(api_old_driver bsgemm_api_tests "[old_driver]")
  set_tests_properties(api_old_driver PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:bsgemm_old_driver>)
endif()

# The allocation tests again, with the library linked to a stand-in for CUDA, so that they need no GPU.
if(BSGEMM_WITH_CUDA)
  bsgemm_add_api_program(bsgemm_simulated_gpu_tests simulated_gpu/*.cpp bsgemm_api_testing)
  target_sources(bsgemm_simulated_gpu_tests PRIVATE allocation/allocation_test.cpp allocation/failing_new.cpp)
  target_link_libraries(bsgemm_simulated_gpu_tests PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,bsgemm_static>" CUDA::toolkit)
  # The stand-in's definitions come first. The real runtime is still needed, to register the kernels.
  target_link_options(bsgemm_simulated_gpu_tests PRIVATE LINKER:--allow-multiple-definition)
  # Even with nothing instrumented, ASan's allocator finds double frees and leaks.
  include(CheckLinkerFlag)
  check_linker_flag(CXX -fsanitize=address BSGEMM_CAN_LINK_ASAN)
  if(BSGEMM_CAN_LINK_ASAN AND NOT BSGEMM_SANITIZE)
    target_link_options(bsgemm_simulated_gpu_tests PRIVATE -fsanitize=address)
  endif()
  target_include_directories(bsgemm_simulated_gpu_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
  foreach(gpu H100 A100 L4 RTX5090)
    add_test(NAME api_simulated_${gpu}_allocation COMMAND bsgemm_simulated_gpu_tests "[cuda]")
    set_tests_properties(api_simulated_${gpu}_allocation PROPERTIES ENVIRONMENT BSGEMM_SIMULATED_GPU=${gpu})
  endforeach()
endif()
