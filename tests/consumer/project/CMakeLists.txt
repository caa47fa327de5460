cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C)

find_package(bsgemm 1.0 REQUIRED)
set(CMAKE_C_STANDARD 99)

add_executable(shared ${PROGRAM})
target_link_libraries(shared PRIVATE bsgemm::bsgemm)
add_executable(static ${PROGRAM})
target_link_libraries(static PRIVATE bsgemm::bsgemm_static)
