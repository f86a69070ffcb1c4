find_package(PkgConfig REQUIRED)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# The first pattern that matches a test's name gives its label.
set(labels
    "tpch" tpch
    "^cli_(hosts|rails|failover|faults|controller|selftest|two_hosts|launchers|roots|users)$" cluster
    "^(cli_(shuffle|drafts|operator|collectives)|operator)" data
    "^(cli_(project|install|commands)|example_|soak_|no_memory|machine_code)" integration
    "^(suite_|messages_|halo|move|ranks|late_ranks|concurrent_calls|shared_rails|cli_(halo|messages|mps|processes|scenarios|discovery|fork|log|resources|timeline|run|unequal))" node
    "." unit)

# These are also labelled `long`, and left to `./dev test-long`. The optimised build always runs them,
# and shorter tests take the sanitizer through the same parts of the library.
set(long "^$")
if(MGI_SANITIZE)
    set(long "^(suite_cpu_ucx|cli_(halo|hosts|messages|plan_optimum|rails|selftest|tpch|two_hosts))$")
    string(APPEND long "|^cli_operator_(large_tables|limits|spilling)$")
endif()
if(MGI_SANITIZE STREQUAL "thread")
    string(APPEND long "|^(suite_cpu_tcp|cli_(commands|processes|scenarios|shuffle))$")
    string(APPEND long "|^cli_(drafts|tpch_files)$")
    string(APPEND long "|^cli_operator_")
endif()

# This machine's Python and compiler cannot use a library that is built for another, and an
# emulator's own memory would hide the library's from the soak. The cluster's tests need root, or
# the owners of sockets, which qemu-user does not tell.
set(needs_native_build "^(python_|soak_|cli_(operator|collectives|install$))")
list(GET labels 2 cluster_tests)
string(APPEND needs_native_build "|${cluster_tests}")

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/logs)
function(mgi_test name program)
    if(TARGET ${program})
        set(program $<TARGET_FILE:${program}>)
    endif()
    set(command ${CMAKE_CROSSCOMPILING_EMULATOR} ${program} ${ARGN})
    if(CMAKE_CROSSCOMPILING AND name MATCHES "${needs_native_build}")
        set(command sh -c "echo 'skipped: tests that need a build for this machine' && exit 77")
    endif()
    add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/scripts/logged.sh
                                  ${PROJECT_BINARY_DIR}/logs/${name}.log ${command})
    set(pattern "^$")
    while(NOT name MATCHES "${pattern}")
        list(POP_FRONT labels pattern label)
    endwhile()
    if(name MATCHES "${long}")
        list(APPEND label long)
    endif()
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS "${label}")
endfunction()

add_executable(suite
    suite/harness.c
    suite/main.c
    suite/processes.c
    suite/rank_calls.c
    suite/runner_cpu.c
    suite/test_delivery.c
    suite/test_failure.c
    suite/test_paths.c
    suite/test_reuse.c)
target_link_libraries(suite PRIVATE mgi_internal PkgConfig::cmocka m)
if(MGI_HAVE_CUDA)
    target_sources(suite PRIVATE suite/runner_cuda.cu suite/test_launch.cu)
    mgi_allow_quick_kernels(suite)
endif()
# Under TSan the whole suite would take a tenth of CI's time.
if(MGI_SANITIZE STREQUAL "thread")
    set(lighter --light)
endif()
foreach(device cpu cuda mixed)
    mgi_test(suite_${device} suite ${device} ${lighter})
endforeach()

# Every transport passes the same suite. The sanitizers' builds and emulators run less of it.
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

function(mgi_unit_test name)
    add_executable(test_${name} unit/test_${name}.c)
    target_link_libraries(test_${name} PRIVATE mgi_internal PkgConfig::cmocka m)
    target_compile_definitions(test_${name} PRIVATE TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
    mgi_test(${name} test_${name})
endfunction()

foreach(name concurrent_calls conns gpu_shares hash late_ranks launcher move nics operators options plan
             rails ranks ring schedule sessions shared_rails)
    mgi_unit_test(${name})
endforeach()
mgi_unit_test(host_pool)
mgi_unit_test(operator_push)
foreach(device cuda mixed)
    mgi_test(move_${device} test_move ${device})
endforeach()

add_executable(message_tests message/rig.c message/test_active.c message/test_tagged.c)
target_link_libraries(message_tests PRIVATE mgi_internal PkgConfig::cmocka)
set(message_transports host shm tcp put)
if(NOT MGI_SANITIZE)
    list(APPEND message_transports copy ucx)
endif()
foreach(transport ${message_transports})
    mgi_test(messages_${transport} message_tests ${transport})
endforeach()

add_executable(test_halo halo/test_halo.c)
target_link_libraries(test_halo PRIVATE mgi_internal PkgConfig::cmocka)
target_link_options(test_halo PRIVATE LINKER:--wrap=malloc,--wrap=calloc)
mgi_test(halo test_halo)

add_executable(test_no_memory soak/test_no_memory.c)
target_link_libraries(test_no_memory PRIVATE mgi_internal PkgConfig::cmocka)
target_compile_definitions(test_no_memory PRIVATE TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
foreach(name aligned_alloc calloc eventfd malloc memfd_create mmap munmap posix_memalign
             pthread_create realloc strdup)
    target_link_options(test_no_memory PRIVATE LINKER:--wrap=${name})
endforeach()
if(NOT MGI_SANITIZE STREQUAL "thread")
    mgi_test(no_memory test_no_memory)
endif()

if(MGI_HAVE_CUDA)
    mgi_unit_test(operator_streams)
    target_link_libraries(test_operator_streams PRIVATE CUDA::cudart_static)

    foreach(name free_beside staged_rows)
        add_executable(test_${name} unit/test_${name}.cu)
        target_link_libraries(test_${name} PRIVATE mgi_internal PkgConfig::cmocka)
        mgi_allow_quick_kernels(test_${name})
        mgi_test(${name}_cuda test_${name})
    endforeach()
endif()

if(MGI_SANITIZE STREQUAL "thread")
    add_library(thread_locals MODULE unit/thread_locals.c)
    mgi_unit_test(thread_locals)
    add_dependencies(test_thread_locals thread_locals)
    set_tests_properties(thread_locals PROPERTIES
                         ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:thread_locals>)
endif()

# The stand-in needs cuda.h and no kernels, so it also runs in the sanitizers' builds.
find_package(CUDAToolkit 12.4 QUIET)
if(CUDAToolkit_FOUND)
    add_library(stand_in_cuda SHARED unit/stand_in_cuda.c)
    set_target_properties(stand_in_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                          LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stand_in_cuda)
    target_include_directories(stand_in_cuda PRIVATE ../include)
    target_include_directories(stand_in_cuda SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
    target_link_libraries(stand_in_cuda PRIVATE Threads::Threads)
endif()
foreach(name blocked_driver copy_engine dropped_writes handles nic_direct several_gpus)
    if(name STREQUAL "nic_direct" AND NOT MGI_HAVE_UCX)
        mgi_test(${name} sh -c "echo 'skipped: the stand-in for UCX needs its headers' && exit 77")
        continue()
    endif()
    if(NOT CUDAToolkit_FOUND)
        mgi_test(${name} sh -c "echo 'skipped: the stand-in driver needs cuda.h' && exit 77")
        continue()
    endif()
    mgi_unit_test(${name})
    target_link_libraries(test_${name} PRIVATE stand_in_cuda)
    if(NOT MGI_HAVE_CUDA)
        target_sources(test_${name} PRIVATE ../src/device/cuda_driver.c ../src/device/cuda_memory.c
                       ../src/device/cuda_pool.c ../src/device/cuda_shareable.c
                       ../src/device/gpu_cuda.c)
    endif()
endforeach()
if(TARGET test_nic_direct)
    target_include_directories(test_nic_direct SYSTEM PRIVATE ${mgi_ucx_INCLUDE_DIRS})
endif()

if(MGI_HAVE_CUDA)
    add_library(stand_in_nvtx MODULE unit/stand_in_nvtx.c)
    set_target_properties(stand_in_nvtx PROPERTIES
                          LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    target_include_directories(stand_in_nvtx SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})

    add_library(stand_in_imex MODULE unit/stand_in_imex.c)
    set_target_properties(stand_in_imex PROPERTIES
                          LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    target_include_directories(stand_in_imex SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
    target_link_libraries(stand_in_imex PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endif()

file(GLOB nvml_wheel ${PROJECT_SOURCE_DIR}/build/venv/lib/python3*/site-packages/nvidia/*/include)
find_path(MGI_NVML_INCLUDE nvml.h HINTS ${nvml_wheel} ${CUDAToolkit_INCLUDE_DIRS})
if(MGI_NVML_INCLUDE)
    add_library(stand_in_nvml SHARED unit/stand_in_nvml.c)
    set_target_properties(stand_in_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                          LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/stand_in_nvml)
    target_include_directories(stand_in_nvml SYSTEM PRIVATE ${MGI_NVML_INCLUDE})
endif()

if(MGI_TOOLS AND MGI_EXAMPLES)
    mgi_test(example_cpu sum_by_key_cpu)
    if(MGI_HAVE_CUDA)
        mgi_test(example_gpu sum_by_key_gpu)
    endif()

    # A sanitizer's own memory and threads would hide the library's.
    if(NOT MGI_SANITIZE)
        add_executable(soak soak/rounds.c soak/soak.c)
        target_link_libraries(soak PRIVATE mgi_work)
        mgi_test(soak_cpu soak 4 cpu)
        mgi_test(soak_cuda soak 30 cuda)
    endif()

    add_executable(message_model message/model.c)
    target_link_libraries(message_model PRIVATE mgi_work)
    add_executable(halo_model halo/model.c)
    target_link_libraries(halo_model PRIVATE mgi_internal)
    foreach(name many_objects mixed_work)
        add_executable(${name} network/${name}.c)
        target_link_libraries(${name} PRIVATE mgi_work PkgConfig::cmocka)
    endforeach()
    # For `./dev test-rdma`.
    find_path(MGI_VERBS_INCLUDE infiniband/verbs.h)
    if(MGI_VERBS_INCLUDE AND NOT CMAKE_CROSSCOMPILING)
        add_library(last_event_once MODULE rdma/last_event_once.c)
        target_link_libraries(last_event_once PRIVATE ${CMAKE_DL_LIBS})
    endif()
    add_executable(in_order cli/in_order.c)
    target_link_libraries(in_order PRIVATE mgi_internal)
    add_executable(forks cli/forks.c)
    target_link_libraries(forks PRIVATE mgi_internal)
    add_library(stand_in_affinity MODULE unit/stand_in_affinity.c)

    find_program(MGI_PYTEST pytest HINTS ${PROJECT_SOURCE_DIR}/build/venv/bin REQUIRED)
    find_program(MGI_TEST_PYTHON python3 HINTS ${PROJECT_SOURCE_DIR}/build/venv/bin REQUIRED)
    # In a sanitized build that folder's sitecustomize.py loads the sanitizer's runtime. Capturing
    # Python's streams alone lets its last words through.
    set(with_package env PYTHONPATH=${PROJECT_BINARY_DIR}/python ${MGI_PYTEST} --capture=sys)
    file(GLOB command_tests CONFIGURE_DEPENDS cli/test_*.py)
    # A sanitizer has nothing to find where no code of MGI's runs, nor TSan with one thread.
    if(MGI_SANITIZE)
        list(FILTER command_tests EXCLUDE REGEX "test_(model|project|install)")
    endif()
    # Polars crashes under TSan.
    if(MGI_SANITIZE STREQUAL "thread")
        list(FILTER command_tests EXCLUDE REGEX
             "test_(discovery|file_limits|pictures|plan_|topo_|operator_producers)")
    endif()
    foreach(path ${command_tests})
        string(REGEX REPLACE ".*/test_(.*)\\.py" "cli_\\1" name ${path})
        if(name MATCHES "^cli_(operator|collectives)")
            mgi_test(${name} ${with_package} ${path})
        else()
            mgi_test(${name} ${MGI_PYTEST} ${path})
        endif()
        set_tests_properties(${name} PROPERTIES ENVIRONMENT BINARY_UNDER_TEST=$<TARGET_FILE:mgi>)
        if(MGI_SANITIZE)
            set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT SEED_FACTOR=0.4)
        endif()
    endforeach()
    if(MGI_HAVE_CUDA)
        mgi_test(machine_code ${MGI_TEST_PYTHON} ${PROJECT_SOURCE_DIR}/scripts/check_sass.py
                 $<TARGET_FILE:mgi> $<TARGET_FILE:suite> $<TARGET_FILE:test_staged_rows>
                 ${PROJECT_BINARY_DIR}/src/ops_image.c.fatbin
                 ${PROJECT_BINARY_DIR}/src/move_image.c.fatbin
                 ${PROJECT_BINARY_DIR}/src/halo_image.c.fatbin)
    endif()
    # The part of cli_rails in which threads hand work to each other.
    if(MGI_SANITIZE)
        mgi_test(cli_failover ${MGI_PYTEST} ${CMAKE_CURRENT_SOURCE_DIR}/cli/test_rails.py
                 -k "healed_rail or ordered_lanes or loss_of_every_rail or relay_stands_in")
        set_tests_properties(cli_failover PROPERTIES ENVIRONMENT BINARY_UNDER_TEST=$<TARGET_FILE:mgi>)
    endif()
    # Polars crashes under TSan. Ray and the examples start too many interpreters for ASan.
    file(GLOB package_tests CONFIGURE_DEPENDS python/test_*.py)
    if(MGI_SANITIZE STREQUAL "thread")
        set(package_tests)
    elseif(MGI_SANITIZE)
        list(FILTER package_tests EXCLUDE REGEX "test_(examples|ray|tpch_example)")
    endif()
    foreach(path ${package_tests})
        string(REGEX REPLACE ".*/test_(.*)\\.py" "python_\\1" name ${path})
        mgi_test(${name} env BINARY_UNDER_TEST=$<TARGET_FILE:mgi> ${with_package} ${path})
    endforeach()
    # The longest start first.
    set_tests_properties(cli_rails cli_messages cli_faults suite_cpu PROPERTIES COST 1000)
    if(NOT MGI_SANITIZE)
        set_tests_properties(python_ray PROPERTIES COST 2000)
    endif()
endif()

add_subdirectory(emulator)

foreach(name operator_calls operator_collectives operator_retire)
    mgi_unit_test(${name})
    mgi_test(${name}_cuda test_${name} cuda)
    if(TARGET emulator)
        mgi_test(${name}_emulated test_${name} cuda-4)
        set_property(TEST ${name}_emulated PROPERTY ENVIRONMENT_MODIFICATION
            LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:emulator>)
    endif()
endforeach()
if(TARGET emulator AND TARGET mgi AND MGI_PYTEST)
    set(sample concat inputs merged_keys small_tables)
    list(TRANSFORM sample REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/cli/test_operator_\\0.py")
    mgi_test(operator_tables_emulated ${MGI_PYTEST} -x -k "cuda-1 or small_tables" ${sample})
    set_tests_properties(operator_tables_emulated PROPERTIES
        ENVIRONMENT "BINARY_UNDER_TEST=$<TARGET_FILE:mgi>;SEED_FACTOR=0.25"
        ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:emulator>)
endif()
