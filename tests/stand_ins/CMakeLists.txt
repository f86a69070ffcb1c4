# Libraries that tests load in place of NVIDIA's, or preload.
set(output ${PROJECT_BINARY_DIR}/tests)

add_library(stand_in_affinity MODULE stand_in_affinity.c)

# The driver's stand-in needs cuda.h and no kernels, so it also runs in the sanitizers' builds.
if(CUDAToolkit_FOUND)
    add_library(stand_in_cuda SHARED stand_in_cuda.c)
    set_target_properties(stand_in_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                          LIBRARY_OUTPUT_DIRECTORY ${output}/stand_in_cuda)
    target_include_directories(stand_in_cuda PRIVATE ${PROJECT_SOURCE_DIR}/include)
    target_include_directories(stand_in_cuda SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
    target_link_libraries(stand_in_cuda PRIVATE Threads::Threads)
endif()

if(MGI_HAVE_CUDA)
    foreach(name stand_in_imex stand_in_nvtx)
        add_library(${name} MODULE ${name}.c)
        set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${output})
        target_include_directories(${name} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
    endforeach()
    target_link_libraries(stand_in_imex PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endif()

file(GLOB nvml_wheel ${PROJECT_SOURCE_DIR}/build/venv/lib/python3*/site-packages/nvidia/*/include)
find_path(MGI_NVML_INCLUDE nvml.h HINTS ${nvml_wheel} ${CUDAToolkit_INCLUDE_DIRS})
if(MGI_NVML_INCLUDE)
    add_library(stand_in_nvml SHARED stand_in_nvml.c)
    set_target_properties(stand_in_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                          LIBRARY_OUTPUT_DIRECTORY ${output}/stand_in_nvml)
    target_include_directories(stand_in_nvml SYSTEM PRIVATE ${MGI_NVML_INCLUDE})
endif()
