# The GPU's cost models, for fit.py. They need no GPU.
add_library(bsgemm_cost_model MODULE cost_model.cpp)
target_include_directories(bsgemm_cost_model PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(bsgemm_cost_model PRIVATE bsgemm_static)
set_target_properties(bsgemm_cost_model PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} EXCLUDE_FROM_ALL ON)
