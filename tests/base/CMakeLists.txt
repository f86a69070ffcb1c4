mgi_c_tests(host_pool)
mgi_python_tests()

if(MGI_SANITIZE STREQUAL "thread")
    add_library(thread_locals MODULE thread_locals.c)
    mgi_c_tests(thread_locals)
    add_dependencies(test_thread_locals thread_locals)
    set_property(TEST base.thread_locals APPEND PROPERTY
                 ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:thread_locals>)
endif()
