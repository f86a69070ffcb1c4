mgi_c_tests(hash options ring schedule)
mgi_python_tests()

add_executable(suite
    harness.c
    main.c
    processes.c
    rank_calls.c
    runner_cpu.c
    test_delivery.c
    test_failure.c
    test_paths.c
    test_reuse.c)
target_link_libraries(suite PRIVATE mgi_internal PkgConfig::cmocka m)
if(MGI_HAVE_CUDA)
    target_sources(suite PRIVATE runner_cuda.cu test_launch.cu)
    mgi_allow_quick_kernels(suite)
endif()
# Under TSan the whole suite would take a tenth of CI's time.
if(MGI_SANITIZE STREQUAL "thread")
    set(lighter --light)
endif()
foreach(device cpu cuda mixed)
    mgi_test(suite_${device} suite ${device} ${lighter})
endforeach()

# Every transport passes the same suite. The sanitizers' builds and qemu run less of it.
if(MGI_SANITIZE OR CMAKE_CROSSCOMPILING)
    set(light --light)
endif()
# qemu-user cannot start threads after a fork.
if(NOT CMAKE_CROSSCOMPILING)
    set(ranks_over_shm --processes)
endif()
foreach(transport shm tcp ucx)
    mgi_test(suite_cpu_${transport} suite cpu --over ${transport} ${light} ${ranks_over_${transport}})
    mgi_test(suite_cuda_${transport} suite cuda --over ${transport})
endforeach()

mgi_test(suite_cuda_copy_engine suite cuda --copy-engine)
mgi_test(suite_mixed_copy_engine suite mixed --copy-engine)
mgi_test(suite_cuda_shm_copy_engine suite cuda --over shm --copy-engine)

if(has_programs)
    mgi_test(example_cpu sum_by_key_cpu)
    if(MGI_HAVE_CUDA)
        mgi_test(example_gpu sum_by_key_gpu)
    endif()
endif()
