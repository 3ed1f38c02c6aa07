# The ahead-of-time kernel build. It needs no GPU and no CUDA toolkit, and `pip install` does not use it.
cmake_minimum_required(VERSION 3.20)
project(assay LANGUAGES NONE)

set(CMAKE_CUDA_ARCHITECTURES "80;90" CACHE STRING "GPU architectures to compile the Triton kernels for")

# Use the active environment; failing that, the one that `make` set up.
if(NOT Python3_EXECUTABLE AND NOT DEFINED ENV{VIRTUAL_ENV} AND NOT DEFINED ENV{CONDA_PREFIX}
   AND EXISTS "${PROJECT_SOURCE_DIR}/.venv/bin/python")
  set(Python3_EXECUTABLE "${PROJECT_SOURCE_DIR}/.venv/bin/python")
endif()
set(Python3_FIND_STRATEGY LOCATION)
set(Python3_FIND_UNVERSIONED_NAMES FIRST)
find_package(Python3 3.14 REQUIRED COMPONENTS Interpreter)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/kernels/*.py")
set(build_kernels "${CMAKE_COMMAND}" -E env --unset=TRITON_INTERPRET "PYTHONPATH=${PROJECT_SOURCE_DIR}/kernels"
    "${Python3_EXECUTABLE}" -m assay_kernels.build)

foreach(architecture IN LISTS CMAKE_CUDA_ARCHITECTURES)
  add_custom_command(
    OUTPUT "sm_${architecture}.stamp"
    COMMAND ${build_kernels} cubins "${PROJECT_BINARY_DIR}/cubins" "${architecture}"
    COMMAND "${CMAKE_COMMAND}" -E touch "sm_${architecture}.stamp"
    DEPENDS ${sources}
    COMMENT "Compiling the Triton kernels for sm_${architecture}"
    VERBATIM)
  list(APPEND stamps "sm_${architecture}.stamp")
endforeach()

add_custom_target(cubins ALL DEPENDS ${stamps})
add_custom_target(numba_cache ALL COMMAND ${build_kernels} numba COMMENT "Filling Numba's cache" VERBATIM)
