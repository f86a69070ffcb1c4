add_library(mgi_objects OBJECT
    base/cancel.c
    base/cgroup.c
    base/cores.c
    base/descriptor.c
    base/draft.c
    base/file.c
    base/fork.c
    base/host_pool.c
    base/index.c
    base/json.c
    base/spinlock.c
    base/log.c
    base/pool.c
    base/process.c
    base/block_cache.c
    base/settings.c
    base/sized.c
    base/status.c
    base/thread.c
    base/timeline.c
    plan/balance.c
    plan/by_hosts.c
    plan/exact.c
    plan/fabric.c
    plan/file.c
    plan/hosts.c
    plan/join.c
    plan/layout.c
    plan/maxflow.c
    plan/subproblems.c
    plan/plan.c
    plan/planes.c
    plan/query.c
    plan/router.c
    plan/simplex.c
    plan/solve.c
    plan/solver.c
    plan/tables.c
    plan/traffic.c
    plan/cycles.c
    plan/paths.c)
add_subdirectory(topo)

if(MGI_DATA_PLANE OR MGI_SERVICES)
    target_sources(mgi_objects PRIVATE
        net/address.c
        net/checksum.c
        net/connection.c
        net/frame.c
        net/acceptor.c
        net/handshake.c
        net/interfaces.c
        net/loop.c
        net/owner.c
        net/session.c
        net/socket.c
        net/tls.c
        control/agent.c
        control/channels.c
        control/controller.c
        control/hydra.c
        control/jobs.c
        control/launcher.c
        control/planner.c
        control/registry.c
        control/location.c
        control/status.c
        control/tables.c
        control/token.c)
endif()

if(MGI_DATA_PLANE)
    target_sources(mgi_objects PRIVATE
        device/copier.c
        device/admission.c
        device/memory.c
        device/pinned_pool.c
        device/nvtx.c
        device/probe.c
        device/shared.c
        transport/poller.c
        transport/tcp.c
        transport/transport.c
        rail/dial.c
        rail/peer_table.c
        rail/engine.c
        rail/flow.c
        rail/pairing.c
        rail/path.c
        rail/proxy.c
        rail/rail.c
        rail/receive.c
        rail/relay.c
        rail/schedule.c
        rail/send.c
        rail/thread.c
        rail/watch.c
        bootstrap/control.c
        bootstrap/gather.c
        bootstrap/local.c
        bootstrap/peers.c
        channel/arena.c
        channel/agreement.c
        channel/config.c
        channel/budget.c
        channel/channel.c
        channel/copy_link.c
        channel/copy_thread.c
        channel/indirect_paths.c
        channel/emulation.c
        channel/fabric_exchange.c
        channel/failure.c
        channel/fallback.c
        channel/grid_size.c
        channel/handles.c
        channel/workspaces.c
        channel/host_relay.c
        channel/ipc_probe.c
        channel/launch_cpu.c
        channel/launch_gpu.c
        channel/launch_watch.c
        channel/setup.c
        channel/net/receive_ring.c
        channel/net/net.c
        channel/net/receiver.c
        channel/net/sender.c
        channel/net/stream.c
        channel/network.c
        channel/nic_direct.c
        channel/paths.c
        channel/port.c
        channel/port_exchange.c
        channel/port_receive.c
        channel/port_send.c
        channel/path_requests.c
        channel/rails.c
        channel/relays.c
        channel/remotes.c
        channel/comm.c
        channel/routes.c
        channel/schedule.c
        channel/simd.c
        channel/stats.c
        channel/balancing.c
        channel/path_thread.c
        channel/handle_exchange.c
        channel/transfer.c
        channel/watchdog.c
        message/active/admission.c
        message/active/send.c
        message/active/frames.c
        message/active/ports.c
        message/active/serve.c
        message/link.c
        message/mailbox.c
        message/setup.c
        message/messenger.c
        message/move.c
        message/neighbour.c
        message/net/net.c
        message/net/rendezvous.c
        message/net/spans.c
        message/progress.c
        message/rails.c
        message/receive.c
        message/request.c
        message/send.c
        message/tagged.c
        group/local_group.c
        group/devices.c
        group/addresses.c
        group/domain.c
        group/group.c
        group/membership.c
        group/survivors.c
        group/timeouts.c
        group/root.c
        ops/block.c
        ops/collectives.c
        ops/compute/aggregate.c
        ops/compute/cast.c
        ops/compute/chunks.c
        ops/compute/dictionary.c
        ops/compute/keys.c
        ops/compute/lookup.c
        ops/compute/partition.c
        ops/compute/key_stats.c
        ops/compute/take.c
        ops/context.c
        ops/direct_copies.c
        ops/driver/calls.c
        ops/driver/delivery.c
        ops/driver/driver.c
        ops/exchange/exchange.c
        ops/exchange/layout.c
        ops/exchange/move.c
        ops/exchange/move_cpu.c
        ops/exchange/paths.c
        ops/exchange/send.c
        ops/fields.c
        ops/group_by/aggregation.c
        ops/group_by/functions.c
        ops/group_by/group_by.c
        ops/group_by/merging.c
        ops/input/import.c
        ops/input/queue.c
        ops/input/reader.c
        ops/input/streams.c
        ops/input/upload.c
        ops/input/window.c
        ops/join/bloom.c
        ops/join/build.c
        ops/join/join.c
        ops/join/outputs.c
        ops/join/parts.c
        ops/join/plan.c
        ops/join/probe.c
        ops/kernels/partition_cpu.c
        ops/launch.c
        ops/loans.c
        ops/memory/budget.c
        ops/memory/spill_parts.c
        ops/memory/spill_space.c
        ops/memory/spillable.c
        ops/output.c
        ops/range_bounds.c
        ops/range_sample.c
        ops/result.c
        ops/shuffle.c
        ops/steps.c
        ops/table/arrow.c
        ops/table/column.c
        ops/table/concat.c
        ops/table/copy.c
        ops/table/export.c
        ops/table/import.c
        ops/table/metadata.c
        ops/table/retire.c
        ops/table/schemas.c
        ops/table/type.c
        ops/threads.c
        ops/worker.c
        halo/copy_cpu.c
        halo/copy_gpu.c
        halo/distances.c
        halo/fields.c
        halo/geometry.c
        halo/grid.c
        halo/halo.c
        halo/lattice.c
        halo/placement.c
        halo/strided_copies.c
        halo/update.c
        halo/ways.c)
endif()

if(MGI_HAVE_UCX)
    target_sources(mgi_objects PRIVATE transport/ucx.c transport/ucx_context.c
                   transport/ucx_library.c transport/ucx_probe.c transport/ucx_rma.c
                   transport/ucx_worker.c)
    target_include_directories(mgi_objects SYSTEM PRIVATE ${mgi_ucx_INCLUDE_DIRS})
elseif(MGI_DATA_PLANE)
    target_sources(mgi_objects PRIVATE transport/ucx_absent.c)
endif()

target_link_libraries(mgi_objects PRIVATE PkgConfig::mgi_needs)
target_include_directories(mgi_objects PRIVATE . ../include)
target_include_directories(mgi_objects SYSTEM PRIVATE ${mgi_libxxhash__0_8_INCLUDE_DIRS})
set_target_properties(mgi_objects PROPERTIES C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
set(kernels)
if(MGI_HAVE_CUDA)
    target_sources(mgi_objects PRIVATE device/cuda_driver.c device/cuda_memory.c device/cuda_pool.c
                                       device/cuda_shareable.c device/gpu_cuda.c)
    # In the Python package, the library and the command share one copy of the kernels.
    if(mgi_for_pip)
        set(kernels mgi_kernels)
        add_library(mgi_kernels SHARED)
    endif()
    target_compile_definitions(mgi_objects PRIVATE MGI_HAVE_NVTX MGI_HAVE_KERNELS)
    mgi_embed_kernel(ops/gpu/kernels.cu mgi_ops_image ops_image.c)
    mgi_embed_kernel(ops/exchange/move_kernel.cu mgi_move_image move_image.c)
    mgi_embed_kernel(halo/kernel.cu mgi_halo_image halo_image.c)
    mgi_embed_kernel(device/probe_kernel.cu mgi_probe_image probe_image.c)
    mgi_embed_kernel(device/relay_kernel.cu mgi_relay_image relay_image.c)
    target_include_directories(mgi_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
elseif(MGI_DATA_PLANE)
    target_sources(mgi_objects PRIVATE device/gpu_absent.c)
endif()

add_library(mgi_shared SHARED $<TARGET_OBJECTS:mgi_objects>)
add_library(mgi_static STATIC $<TARGET_OBJECTS:mgi_objects>)
foreach(library mgi_shared mgi_static)
    set_target_properties(${library} PROPERTIES OUTPUT_NAME mgi)
    target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${library} PRIVATE PkgConfig::mgi_needs Threads::Threads m rt
                          ${CMAKE_DL_LIBS} ${kernels})
endforeach()
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(mgi_shared PROPERTIES EXPORT_NAME mgi VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})
set_target_properties(mgi_static PROPERTIES EXPORT_NAME static)
target_link_options(mgi_shared PRIVATE LINKER:--version-script=${exports})
if(NOT MGI_SANITIZE)
    target_link_options(mgi_shared PRIVATE LINKER:--no-undefined)
endif()
add_library(mgi::mgi ALIAS mgi_shared)
add_library(mgi::static ALIAS mgi_static)

# For the command and the tests, which may also include the library's private headers.
add_library(mgi_internal INTERFACE)
target_include_directories(mgi_internal INTERFACE .)
target_compile_definitions(mgi_internal INTERFACE MGI_HAVE_CUDA=${MGI_HAVE_CUDA})
target_link_libraries(mgi_internal INTERFACE mgi_static PkgConfig::mgi_needs Threads::Threads m)
if(MGI_SANITIZE)
    target_sources(mgi_internal INTERFACE ${PROJECT_SOURCE_DIR}/tests/sanitizer_options.c)
endif()
