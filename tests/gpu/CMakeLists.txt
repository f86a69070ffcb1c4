mgi_c_tests(gpu_shares)
mgi_python_tests()

if(MGI_HAVE_CUDA)
    foreach(name free_beside staged_rows)
        add_executable(test_${name} test_${name}.cu)
        target_link_libraries(test_${name} PRIVATE mgi_internal PkgConfig::cmocka)
        mgi_allow_quick_kernels(test_${name})
        mgi_test(${name} test_${name})
    endforeach()
endif()
if(MGI_HAVE_CUDA AND has_programs)
    mgi_test(machine_code ${MGI_TEST_PYTHON} ${PROJECT_SOURCE_DIR}/scripts/check_sass.py
             $<TARGET_FILE:mgi> $<TARGET_FILE:suite> $<TARGET_FILE:test_staged_rows>
             ${PROJECT_BINARY_DIR}/src/ops_image.c.fatbin
             ${PROJECT_BINARY_DIR}/src/move_image.c.fatbin
             ${PROJECT_BINARY_DIR}/src/halo_image.c.fatbin)
endif()

# These run on the stand-in driver. A build without CUDA lacks the library's files that call it.
set(cuda_sources cuda_driver.c cuda_memory.c cuda_pool.c cuda_shareable.c gpu_cuda.c)
list(TRANSFORM cuda_sources PREPEND ${PROJECT_SOURCE_DIR}/src/device/)
foreach(name blocked_driver copy_collectives copy_engine dropped_writes handles nic_direct
             several_gpus)
    if(name STREQUAL "nic_direct" AND NOT MGI_HAVE_UCX)
        mgi_skipped_test(${name} "the stand-in for UCX needs its headers")
    elseif(NOT CUDAToolkit_FOUND)
        mgi_skipped_test(${name} "the stand-in driver needs cuda.h")
    else()
        mgi_c_tests(${name})
        target_link_libraries(test_${name} PRIVATE stand_in_cuda)
        target_sources(test_${name} PRIVATE "$<$<NOT:${MGI_HAVE_CUDA}>:${cuda_sources}>")
    endif()
endforeach()
if(TARGET test_nic_direct)
    target_include_directories(test_nic_direct SYSTEM PRIVATE ${mgi_ucx_INCLUDE_DIRS})
endif()
