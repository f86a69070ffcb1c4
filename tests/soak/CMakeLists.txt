if(NOT MGI_SANITIZE STREQUAL "thread")
    mgi_c_tests(no_memory)
    foreach(name aligned_alloc calloc eventfd malloc memfd_create mmap munmap posix_memalign
                 pthread_create realloc strdup)
        target_link_options(test_no_memory PRIVATE LINKER:--wrap=${name})
    endforeach()
endif()

# A sanitizer's own memory and threads would hide the library's.
if(has_programs AND NOT MGI_SANITIZE)
    add_executable(soak rounds.c soak.c)
    target_link_libraries(soak PRIVATE mgi_work)
    mgi_test(soak_cpu soak 4 cpu)
    mgi_test(soak_cuda soak 30 cuda)
endif()
