# Builds the extension into torch_indexops/, for the PyTorch of the active Python:
#   cmake -S . -B build -G Ninja && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(torch_indexops LANGUAGES CXX)

set(Python_FIND_STRATEGY LOCATION)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

execute_process(
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/torch_indexops/_build/standalone.py cmake ${PROJECT_BINARY_DIR}
  OUTPUT_FILE ${PROJECT_BINARY_DIR}/settings.cmake COMMAND_ERROR_IS_FATAL ANY)
include(${PROJECT_BINARY_DIR}/settings.cmake)
# The binary's name is a hash of the sources and of PyTorch's version, so a change to either has to configure again.
file(GLOB_RECURSE inputs CONFIGURE_DEPENDS csrc/* torch_indexops/_build/*.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${inputs} ${INDEXOPS_TORCH_VERSION_FILE})

set(CMAKE_CXX_STANDARD 20)
set(libraries c10 torch torch_cpu torch_python)
if(INDEXOPS_ARCHITECTURES)
  set(CMAKE_CUDA_COMPILER ${INDEXOPS_TOOLKIT}/bin/nvcc)
  set(CMAKE_CUDA_ARCHITECTURES ${INDEXOPS_ARCHITECTURES})
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  set(CMAKE_CUDA_STANDARD 17)
  # CMake's compiler checks link a program, and the nvcc from PyPI does not know where its own libraries are.
  string(APPEND CMAKE_CUDA_FLAGS " -L${INDEXOPS_TOOLKIT}/lib -L${PROJECT_BINARY_DIR}")
  enable_language(CUDA)
  list(APPEND libraries c10_cuda torch_cuda)
endif()

Python_add_library(extension MODULE ${INDEXOPS_SOURCES})
target_include_directories(extension PRIVATE csrc)
target_include_directories(extension SYSTEM PRIVATE ${INDEXOPS_INCLUDES})
target_compile_options(extension PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${INDEXOPS_CXX_FLAGS}>"
                                         "$<$<COMPILE_LANGUAGE:CUDA>:${INDEXOPS_NVCC_FLAGS}>")
target_link_directories(extension PRIVATE ${INDEXOPS_LIBRARY_PATHS})
target_link_options(extension PRIVATE ${INDEXOPS_LINK_FLAGS})
target_link_libraries(extension PRIVATE ${libraries})
set_target_properties(extension PROPERTIES OUTPUT_NAME ${INDEXOPS_BINARY_STEM}
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/torch_indexops)
