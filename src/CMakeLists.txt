find_package(PkgConfig REQUIRED)
pkg_check_modules(mgi_needs REQUIRED IMPORTED_TARGET GLOBAL expat hwloc>=2.5 jansson>=2.11)

add_library(mgi_objects OBJECT
    base/file.c
    base/index.c
    base/json.c
    base/pool.c
    base/settings.c
    base/sized.c
    base/status.c
    base/thread.c
    channel/arena.c
    channel/blueprint.c
    channel/channel.c
    channel/failure.c
    channel/grid_size.c
    channel/launch_cpu.c
    channel/launch_gpu.c
    channel/port.c
    channel/port_exchange.c
    channel/port_receive.c
    channel/port_send.c
    channel/simd.c
    channel/transfer.c
    channel/watchdog.c
    device/ledger.c
    device/memory.c
    group/group.c
    plan/balance.c
    plan/by_hosts.c
    plan/exact.c
    plan/fabric.c
    plan/file.c
    plan/hosts.c
    plan/join.c
    plan/layout.c
    plan/maxflow.c
    plan/pieces.c
    plan/plan.c
    plan/planes.c
    plan/query.c
    plan/router.c
    plan/simplex.c
    plan/solve.c
    plan/solver.c
    plan/tables.c
    plan/traffic.c
    plan/untangle.c
    topo/cluster.c
    topo/discover.c
    topo/discover_gpus.c
    topo/discover_nics.c
    topo/dot.c
    topo/gpudirect.c
    topo/graph.c
    topo/graph_json.c
    topo/hardware.c
    topo/machine.c
    topo/machine_build.c
    topo/nvml.c
    topo/read_any.c
    topo/read_hwloc.c
    topo/read_nccl.c
    topo/read_smi.c
    topo/select.c
    topo/smi_table.c
    topo/sysfs.c
    topo/topology.c
    topo/xml.c
    transport/mapped.c)
target_link_libraries(mgi_objects PRIVATE PkgConfig::mgi_needs)
target_include_directories(mgi_objects PRIVATE . ../include)
set_target_properties(mgi_objects PROPERTIES C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
if(MGI_HAVE_CUDA)
    target_sources(mgi_objects PRIVATE device/cuda_driver.c device/gpu_cuda.c)
    target_include_directories(mgi_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
else()
    target_sources(mgi_objects PRIVATE device/gpu_absent.c)
endif()

add_library(mgi_shared SHARED $<TARGET_OBJECTS:mgi_objects>)
add_library(mgi_static STATIC $<TARGET_OBJECTS:mgi_objects>)
foreach(library mgi_shared mgi_static)
    set_target_properties(${library} PROPERTIES OUTPUT_NAME mgi)
    target_include_directories(${library} PUBLIC ../include)
    target_link_libraries(${library} PRIVATE PkgConfig::mgi_needs Threads::Threads m ${CMAKE_DL_LIBS})
endforeach()
add_library(mgi::mgi ALIAS mgi_shared)
add_library(mgi::static ALIAS mgi_static)

# For the command and the tests, which may also include the library's private headers.
add_library(mgi_internal INTERFACE)
target_include_directories(mgi_internal INTERFACE .)
target_compile_definitions(mgi_internal INTERFACE MGI_HAVE_CUDA=${MGI_HAVE_CUDA})
target_link_libraries(mgi_internal INTERFACE mgi_static PkgConfig::mgi_needs Threads::Threads m)
