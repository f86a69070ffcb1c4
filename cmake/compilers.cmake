# Languages, warnings and sanitizers. Sets MGI_HAVE_CUDA.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_options(
    "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wshadow;-Wconversion;-Wmissing-prototypes>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")
add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)
if(MGI_WERROR)
    add_compile_options($<$<COMPILE_LANGUAGE:C>:-Werror>
                        "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Werror;-Werror=all-warnings>")
endif()
if(MGI_SANITIZE)
    add_compile_options(
        "$<$<COMPILE_LANGUAGE:C>:-g1;-fsanitize=${MGI_SANITIZE};-fno-sanitize-recover=all>")
    add_link_options(-fsanitize=${MGI_SANITIZE})
endif()

set(MGI_HAVE_CUDA 0)
if(MGI_CUDA STREQUAL "AUTO")
    include(CheckLanguage)
    check_language(CUDA)
    find_package(CUDAToolkit 12.4 QUIET)
    if(CMAKE_CUDA_COMPILER AND CUDAToolkit_FOUND)
        set(MGI_HAVE_CUDA 1)
    else()
        message(STATUS "Found no CUDA toolkit of version 12.4 or later: CPU endpoints only")
    endif()
elseif(MGI_CUDA)
    set(MGI_HAVE_CUDA 1)
endif()

if(MGI_HAVE_CUDA)
    # Machine code for Hopper; the driver compiles the PTX for any other GPU from Turing on.
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
        set(CMAKE_CUDA_ARCHITECTURES 75-virtual 90-real CACHE STRING "")
    endif()
    enable_language(CXX CUDA)
    find_package(CUDAToolkit 12.4 REQUIRED)
    set(CMAKE_CUDA_STANDARD 17)
    set(CMAKE_CUDA_STANDARD_REQUIRED ON)
endif()

# For programs that only a GPU can run, which a machine with none need not spend time on.
function(mgi_use_suite_architectures)
    if(MGI_SUITE_ARCHITECTURES)
        set_target_properties(${ARGN} PROPERTIES CUDA_ARCHITECTURES "${MGI_SUITE_ARCHITECTURES}")
    endif()
endfunction()

# Compiles a kernel for the build's architectures into a C array, so that the library needs no CUDA
# runtime.
function(mgi_embed_kernel source array output)
    set(targets)
    foreach(architecture ${CMAKE_CUDA_ARCHITECTURES})
        if(NOT architecture MATCHES "^([0-9]+[a-z]?)(-real|-virtual)?$")
            list(APPEND targets -arch=${architecture})
            continue()
        endif()
        if(NOT CMAKE_MATCH_2 STREQUAL "-virtual")
            list(APPEND targets -gencode=arch=compute_${CMAKE_MATCH_1},code=sm_${CMAKE_MATCH_1})
        endif()
        if(NOT CMAKE_MATCH_2 STREQUAL "-real")
            list(APPEND targets -gencode=arch=compute_${CMAKE_MATCH_1},code=compute_${CMAKE_MATCH_1})
        endif()
    endforeach()
    add_custom_command(OUTPUT ${output}
        COMMAND ${CMAKE_CUDA_COMPILER} -std=c++17 -fatbin ${targets} -I${PROJECT_SOURCE_DIR}/include
                -I${PROJECT_SOURCE_DIR}/src -Xfatbin=-compress-all --threads 2
                -MD -MT ${CMAKE_CURRENT_BINARY_DIR}/${output} -MF ${output}.d
                -o ${output}.fatbin ${CMAKE_CURRENT_SOURCE_DIR}/${source}
        COMMAND ${CUDAToolkit_BIN_DIR}/bin2c --const --type longlong --name ${array} ${output}.fatbin
                > ${output}
        DEPENDS ${source}
        DEPFILE ${output}.d)
endfunction()
