mgi_c_tests(halo)
target_link_options(test_halo PRIVATE LINKER:--wrap=malloc,--wrap=calloc)
mgi_python_tests()

if(has_programs)
    add_executable(halo_model model.c)
    target_link_libraries(halo_model PRIVATE mgi_internal)
endif()
