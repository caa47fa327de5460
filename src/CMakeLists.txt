# Every source is compiled once, into objects that both libraries take.

function(bsgemm_add_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON
                                           CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
  set(objects ${objects} $<TARGET_OBJECTS:${name}> PARENT_SCOPE)
endfunction()

set(objects)
set(runtimes Threads::Threads)

file(GLOB host_sources CONFIGURE_DEPENDS api/*.cpp core/*.cpp cpu/*.cpp)
# The GPU's schedules are plain C++, so they are built and tested without CUDA too.
file(GLOB schedule_sources CONFIGURE_DEPENDS cuda/schedule/*.cpp cuda/kernels/*/schedule/*.cpp)
file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*/*.cpp)
list(FILTER cpu_sources EXCLUDE REGEX /cpu/simd/)
if(BSGEMM_WITH_CUDA)
  list(REMOVE_ITEM host_sources ${CMAKE_CURRENT_SOURCE_DIR}/api/without_cuda.cpp)
endif()
bsgemm_add_objects(bsgemm_host ${host_sources} ${cpu_sources} ${schedule_sources})

# The checkpoint reader. The suffix is where the headers lie in the package that pip installs for a build.
find_path(BSGEMM_JSON_INCLUDE_DIR nlohmann/json.hpp PATH_SUFFIXES nlohmann_json/include)
bsgemm_add_objects(bsgemm_io io/file.cpp io/layers.cpp io/safetensors.cpp)
if(BSGEMM_JSON_INCLUDE_DIR)
  target_sources(bsgemm_io PRIVATE io/json.cpp)
  target_include_directories(bsgemm_io SYSTEM PRIVATE ${BSGEMM_JSON_INCLUDE_DIR})
else()
  target_sources(bsgemm_io PRIVATE io/without_json.cpp)
  message(WARNING "bsgemm: nlohmann/json was not found, so this build will refuse to open checkpoints")
endif()

# The CPU's kernels, once per instruction set. Only these files may have such flags: see cpu/simd/vector.h.
set(simd_sources cpu/simd/baseline.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(BSGEMM_X86 ON PARENT_SCOPE)
  list(APPEND simd_sources cpu/simd/avx2.cpp cpu/simd/avx512.cpp cpu/simd/avx512_bf16.cpp)
  set_source_files_properties(cpu/simd/avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  set_source_files_properties(cpu/simd/avx512.cpp PROPERTIES COMPILE_OPTIONS "-mavx512f;-mfma;-mf16c")
  set_source_files_properties(cpu/simd/avx512_bf16.cpp PROPERTIES COMPILE_OPTIONS "-mavx512bw;-mavx512bf16;-mfma")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  list(APPEND simd_sources cpu/simd/neon.cpp)
endif()
bsgemm_add_objects(bsgemm_simd ${simd_sources})
target_compile_options(bsgemm_simd PRIVATE -ffp-contract=fast -falign-loops=32)

if(BSGEMM_WITH_CUDA)
  file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS cuda/*.cpp cuda/*.cu)
  set(sm90_sources ${cuda_sources})
  list(FILTER sm90_sources INCLUDE REGEX /sm90/[^/]+$)
  list(REMOVE_ITEM cuda_sources ${sm90_sources} ${schedule_sources})
  foreach(part cuda sm90)
    bsgemm_add_objects(bsgemm_${part} ${${part}_sources})
    target_link_libraries(bsgemm_${part} PRIVATE CUDA::toolkit)
    target_compile_options(bsgemm_${part} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
  endforeach()
  set_target_properties(bsgemm_sm90 PROPERTIES CUDA_ARCHITECTURES 90a-real)
  list(APPEND runtimes CUDA::cudart_static)
endif()

add_library(bsgemm SHARED ${objects})
add_library(bsgemm_static STATIC ${objects})
foreach(library bsgemm bsgemm_static)
  add_library(bsgemm::${library} ALIAS ${library})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE "$<BUILD_INTERFACE:${runtimes}>")
  set_target_properties(${library} PROPERTIES OUTPUT_NAME bsgemm LINKER_LANGUAGE CXX
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()

set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(bsgemm PROPERTIES SOVERSION 1 LINK_DEPENDS ${version_script})
# nodelete: the thread pool's workers outlive a dlclose.
target_link_options(bsgemm PRIVATE LINKER:--version-script=${version_script} LINKER:-z,nodelete LINKER:--as-needed)
if(NOT BSGEMM_SANITIZE) # Clang leaves a sanitizer's runtime to the program.
  target_link_options(bsgemm PRIVATE LINKER:--no-undefined)
endif()

include(cmake/install.cmake)
