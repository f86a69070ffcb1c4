find_package(PkgConfig REQUIRED)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

function(mgi_test name)
    add_test(NAME ${name} COMMAND ${ARGN})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()

add_executable(suite
    suite/harness.c
    suite/main.c
    suite/runner_cpu.c
    suite/test_delivery.c
    suite/test_failure.c
    suite/test_reuse.c)
target_link_libraries(suite PRIVATE mgi_internal PkgConfig::cmocka)
if(MGI_HAVE_CUDA)
    target_sources(suite PRIVATE suite/runner_cuda.cu suite/test_launch.cu)
endif()
foreach(device cpu cuda mixed)
    mgi_test(suite_${device} suite ${device})
endforeach()
