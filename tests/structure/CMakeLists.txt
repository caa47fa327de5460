find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  message(STATUS "bsgemm: Python was not found, so the checks of includes and spills are left out")
  return()
endif()

set(here ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME structure.includes COMMAND Python3::Interpreter ${here}/check_includes.py ${PROJECT_SOURCE_DIR}/src)
add_test(NAME structure.checks_can_fail COMMAND Python3::Interpreter -B ${here}/checks_test.py)

if(TARGET bsgemm_sm90)
  # ptxas reports serialised wgmma only as a remark, so its report is kept beside each object, and read by a test.
  set(launcher sh ${here}/keep_report.sh ${CMAKE_CUDA_COMPILER_LAUNCHER})
  set_target_properties(bsgemm_cuda bsgemm_sm90 PROPERTIES CUDA_COMPILER_LAUNCHER "${launcher}")
  file(GLOB_RECURSE tuned ${PROJECT_SOURCE_DIR}/src/cuda/*.cu)
  list(FILTER tuned INCLUDE REGEX /sm80/[^/]+$)
  set_source_files_properties(${tuned} TARGET_DIRECTORY bsgemm_cuda PROPERTIES COMPILE_OPTIONS -Xptxas=-v)
  target_compile_options(bsgemm_sm90 PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=-v>)
  add_test(NAME structure.tuned_kernels COMMAND_EXPAND_LISTS COMMAND Python3::Interpreter ${here}/check_kernels.py
           $<TARGET_OBJECTS:bsgemm_cuda> $<TARGET_OBJECTS:bsgemm_sm90>)
endif()
