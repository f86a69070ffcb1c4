mgi_c_tests(concurrent_calls environment late_ranks ranks)
mgi_python_tests()

if(has_programs)
    add_executable(forks forks.c)
    target_link_libraries(forks PRIVATE mgi_internal)
    add_executable(many_objects many_objects.c)
    target_link_libraries(many_objects PRIVATE mgi_work PkgConfig::cmocka)
endif()
