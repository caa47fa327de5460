add_subdirectory(abi)
add_subdirectory(bench)
add_subdirectory(consumer)
add_subdirectory(manual)
add_subdirectory(structure)

find_package(Catch2 QUIET)
if(NOT Catch2_FOUND OR Catch2_VERSION VERSION_LESS 2.13)
  message(STATUS "bsgemm: Catch2 2.13 or 3 was not found, so the unit and API tests are left out")
  return()
endif()

# Gives a test program its main() and "catch.h", whichever major version is installed.
add_library(bsgemm_catch INTERFACE)
target_include_directories(bsgemm_catch INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(bsgemm_catch INTERFACE BSGEMM_CATCH_MAJOR=${Catch2_VERSION_MAJOR})
# A distribution's library is for the build machine, and version 2 can do without it.
if(TARGET Catch2::Catch2WithMain AND NOT (CMAKE_CROSSCOMPILING AND Catch2_VERSION_MAJOR EQUAL 2))
  target_link_libraries(bsgemm_catch INTERFACE Catch2::Catch2WithMain)
else()
  file(CONFIGURE OUTPUT catch_main.cpp CONTENT "#define CATCH_CONFIG_MAIN\n#include <catch2/catch.hpp>\n")
  add_library(bsgemm_catch_main STATIC ${CMAKE_CURRENT_BINARY_DIR}/catch_main.cpp)
  target_compile_options(bsgemm_catch_main PRIVATE -O0)
  target_link_libraries(bsgemm_catch_main PUBLIC Catch2::Catch2)
  target_link_libraries(bsgemm_catch INTERFACE bsgemm_catch_main)
endif()

add_subdirectory(unit)
add_subdirectory(api)
