# The workloads, shared by the command and the benchmarks.
add_library(mgi_work STATIC work/backend_cpu.c work/field.c work/paths.c work/say.c work/talk.c work/talk_mgi.c
            work/team.c
            work/workload.c)
target_include_directories(mgi_work PUBLIC .)
target_link_libraries(mgi_work PUBLIC mgi_internal m)
if(MGI_HAVE_CUDA)
    target_sources(mgi_work PRIVATE work/backend_cuda.cu)
endif()

add_executable(mgi
    mgi/arguments.c
    mgi/bench.c
    mgi/bench_active.c
    mgi/bench_halo.c
    mgi/bench_messages.c
    mgi/bench_operators.c
    mgi/config.c
    mgi/info.c
    mgi/json.c
    mgi/main.c
    mgi/parts.c
    mgi/picture.c
    mgi/plan.c
    mgi/plan_report.c
    mgi/run.c
    mgi/services.c
    mgi/shuffle.c
    mgi/status.c
    mgi/tbl.c
    mgi/topo.c
    mgi/tpch.c
    tpch/answer.c
    tpch/generate.c
    tpch/load.c
    tpch/tables.c)
target_link_libraries(mgi PRIVATE tpch_queries mgi_work)
