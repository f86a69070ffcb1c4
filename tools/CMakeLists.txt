add_library(mgi_print STATIC work/print.c)
target_include_directories(mgi_print PUBLIC .)
target_link_libraries(mgi_print PUBLIC mgi_internal)

add_executable(mgi
    mgi/arguments.c
    mgi/child.c
    mgi/config.c
    mgi/help.c
    mgi/json.c
    mgi/main.c
    mgi/picture.c
    mgi/plan.c
    mgi/plan_report.c
    mgi/topo.c)
target_link_libraries(mgi PRIVATE mgi_print)
target_compile_definitions(mgi PRIVATE MGI_HAVE_DATA_PLANE=$<BOOL:${MGI_DATA_PLANE}>
                           MGI_HAVE_SERVICES=$<BOOL:${MGI_SERVICES}>)
if(MGI_SERVICES)
    target_sources(mgi PRIVATE mgi/services.c mgi/status.c)
endif()
if(NOT MGI_DATA_PLANE)
    return()
endif()

# The workloads, shared by the command and the benchmarks.
add_library(mgi_work STATIC
    work/backend_cpu.c
    work/field.c
    work/paths.c
    work/msg_timing.c
    work/msg_mailbox.c
    work/world.c
    work/workload.c)
target_link_libraries(mgi_work PUBLIC mgi_print m)

# `mgi tpch` runs these. They see only the public headers.
set(queries ${PROJECT_SOURCE_DIR}/examples/tpch)
add_library(tpch_queries OBJECT ${queries}/compute_cpu.c ${queries}/frame.c ${queries}/queries.c)
target_include_directories(tpch_queries PRIVATE ../include INTERFACE ../examples)

if(MGI_HAVE_CUDA)
    target_sources(mgi_work PRIVATE work/backend_cuda.cu)
    target_sources(tpch_queries PRIVATE ${queries}/compute_cuda.cu)
endif()

target_sources(mgi PRIVATE
    mgi/agree.c
    mgi/bench.c
    mgi/bench_active.c
    mgi/bench_halo.c
    mgi/bench_messages.c
    mgi/bench_operators.c
    mgi/bench_pairs.c
    mgi/bench_report.c
    mgi/bench_tables.c
    mgi/cells.c
    mgi/descendants.c
    mgi/dialect.c
    mgi/info.c
    mgi/outputs.c
    mgi/parts.c
    mgi/run.c
    mgi/selftest.c
    mgi/selftest_report.c
    mgi/shuffle.c
    mgi/tbl.c
    mgi/tpch.c
    tpch/answer.c
    tpch/generate.c
    tpch/load.c
    tpch/row.c
    tpch/shards.c
    tpch/tables.c)
target_link_libraries(mgi PRIVATE tpch_queries mgi_work)
