# A libcuda.so.1 that runs the operators' kernels on the CPU: see emulator.h. It defines the
# sanitizers' hooks itself, which takes GCC and a build without their runtimes.
if(NOT MGI_HAVE_CUDA OR MGI_SANITIZE OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    return()
endif()

# The kernels come last, so that the linker prefers uninstrumented copies of inline functions.
add_library(emulator SHARED driver.cpp memory.cpp threads.cpp kernels.cpp)
set_target_properties(emulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
                      CXX_STANDARD 17 CXX_EXTENSIONS OFF CXX_VISIBILITY_PRESET hidden)
target_include_directories(emulator PRIVATE ../../include ../../src)
target_include_directories(emulator SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(emulator PRIVATE -Wall -Wextra $<$<BOOL:${MGI_WERROR}>:-Werror>)
target_link_libraries(emulator PRIVATE Threads::Threads)
target_link_options(emulator PRIVATE LINKER:--no-undefined)

# kernel-address calls a hook for each access, and needs no shadow memory.
set_property(SOURCE kernels.cpp PROPERTY COMPILE_OPTIONS
    -O1 -g1 -Wno-unknown-pragmas -fno-exceptions -fno-strict-aliasing
    -fsanitize=kernel-address,alignment,bounds,shift-exponent,integer-divide-by-zero
    --param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0 --param=asan-globals=0)
