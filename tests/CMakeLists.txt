# A test is named FOLDER.NAME, and has its folder as a label. docs/testing.md lists the folders.
find_package(PkgConfig REQUIRED)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
find_package(CUDAToolkit 12.4 QUIET)
if(MGI_TOOLS AND MGI_EXAMPLES)
    set(has_programs ON)
    find_program(MGI_PYTEST pytest HINTS ${PROJECT_SOURCE_DIR}/build/venv/bin REQUIRED)
    find_program(MGI_TEST_PYTHON python3 HINTS ${PROJECT_SOURCE_DIR}/build/venv/bin REQUIRED)
endif()

# These are also labelled `long`, which `./dev test` and `./dev test-sanitized` leave out. Under the
# sanitizers, shorter tests cover the same parts of the library.
set(long "^(compat.old_examples|gpu.machine_code|ops.operators_emulated|project.install|python.ray)$")
if(MGI_SANITIZE)
    string(APPEND long "|^(channel.suite_cpu_ucx|group.(two_)?hosts|halo.halo_jobs|message.messages)$")
    string(APPEND long "|^(network.rails|plan.plan_optimum|command.(selftest|tpch))$")
    string(APPEND long "|^ops.operator_(large_tables|limits|spilling)$")
endif()
if(MGI_SANITIZE STREQUAL "thread")
    string(APPEND long "|^(channel.(suite_cpu_tcp|scenarios)|group.processes)$")
    string(APPEND long "|^command.(commands|output_files|shuffle|tpch_files)$")
    set(long_in_python "^ops.operator_")
endif()

# A sanitizer has nothing to find where none of this build's code runs, nor TSan with one thread.
# Ray and the Python examples start too many interpreters for ASan, and Polars crashes under TSan.
set(left_out "^$")
if(MGI_SANITIZE)
    set(left_out "^(compat.(api|old_examples)|model|project|python.(examples|ray|tpch_example)$)")
endif()
if(MGI_SANITIZE STREQUAL "thread")
    string(APPEND left_out "|^(compat|plan|python|topo|ops.operator_producers)")
endif()

# This machine's Python and compiler cannot use a library that is built for another, and qemu's own
# memory would hide the library's from the soak. Tests of several hosts need root, or the owners of
# sockets, which qemu-user does not report.
set(needs_native_build "^(python|soak.soak|compat.(api|old_examples)|project.install|command.selftest)")
string(APPEND needs_native_build "|^group.(controller|hosts|launchers|roots|two_hosts|users)$")
string(APPEND needs_native_build "|^network.(failover|faults|rails)$")

# The longest tests start first.
set(starts_first "^(python.ray|network.(faults|rails)|message.messages|group.hosts)$")
string(APPEND starts_first "|^(plan.plan_optimum|python.processes_and_signals|soak.no_memory)$")
string(APPEND starts_first "|^(channel.suite_cpu.*|ops.operator_(nested|spilling)|compat.old_examples)$")

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/logs)

# mgi_test(NAME [IS_LONG] [IS_NATIVE] PROGRAM ARGUMENT...)
function(mgi_test short_name)
    cmake_parse_arguments(PARSE_ARGV 1 test "IS_LONG;IS_NATIVE" "" "")
    cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME labels)
    set(name ${labels}.${short_name})
    list(POP_FRONT test_UNPARSED_ARGUMENTS program)
    if(TARGET ${program})
        set(program $<TARGET_FILE:${program}>)
    endif()
    set(command ${CMAKE_CROSSCOMPILING_EMULATOR} ${program} ${test_UNPARSED_ARGUMENTS})
    if(CMAKE_CROSSCOMPILING AND (test_IS_NATIVE OR name MATCHES "${needs_native_build}"))
        set(command sh -c "echo 'skipped: tests that need a build for this machine' && exit 77")
    endif()
    add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/scripts/logged.sh
                                  ${PROJECT_BINARY_DIR}/logs/${name}.log ${command})
    if(test_IS_LONG OR name MATCHES "${long}")
        list(APPEND labels long)
    endif()
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS "${labels}")
    if(has_programs)
        set_property(TEST ${name} PROPERTY ENVIRONMENT BINARY_UNDER_TEST=$<TARGET_FILE:mgi>)
    endif()
    if(name MATCHES "${starts_first}")
        set_tests_properties(${name} PROPERTIES COST 1000)
    endif()
endfunction()

function(mgi_skipped_test name reason)
    mgi_test(${name} sh -c "echo 'skipped: ${reason}' && exit 77")
endfunction()

# Builds test_NAME.c for each name, and runs it with no arguments.
function(mgi_c_tests)
    foreach(name ${ARGN})
        add_executable(test_${name} test_${name}.c)
        target_link_libraries(test_${name} PRIVATE mgi_internal PkgConfig::cmocka m)
        target_compile_definitions(test_${name} PRIVATE TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
        mgi_test(${name} test_${name})
    endforeach()
endfunction()

# Runs each test_*.py of the folder. IMPORTS_MGI is for tests that load the library into Python.
function(mgi_python_tests)
    cmake_parse_arguments(PARSE_ARGV 0 tests IMPORTS_MGI "" "")
    cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
    file(GLOB paths CONFIGURE_DEPENDS test_*.py)
    set(command ${MGI_PYTEST})
    if(tests_IMPORTS_MGI)
        # In a sanitized build, that folder's sitecustomize.py loads the sanitizer's runtime.
        # Capturing only Python's streams lets the sanitizer's report through.
        set(command IS_NATIVE env PYTHONPATH=${PROJECT_BINARY_DIR}/python ${MGI_PYTEST} --capture=sys)
    endif()
    foreach(path ${paths})
        string(REGEX REPLACE ".*/test_(.*)\\.py" "\\1" name ${path})
        if(NOT has_programs OR "${folder}.${name}" MATCHES "${left_out}")
            continue()
        endif()
        if(long_in_python AND "${folder}.${name}" MATCHES "${long_in_python}")
            mgi_test(${name} IS_LONG ${command} ${path})
        else()
            mgi_test(${name} ${command} ${path})
        endif()
        if(MGI_SANITIZE AND NOT folder STREQUAL "python")
            set_property(TEST ${folder}.${name} APPEND PROPERTY ENVIRONMENT SEED_FACTOR=0.4)
        endif()
    endforeach()
endfunction()

foreach(folder stand_ins emulator base channel command compat gpu group halo message model network
               ops plan project python soak topo)
    add_subdirectory(${folder})
endforeach()
