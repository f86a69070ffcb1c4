add_executable(sum_by_key_cpu sum_by_key.c)
target_link_libraries(sum_by_key_cpu PRIVATE mgi::mgi)
if(MGI_HAVE_CUDA)
    add_executable(sum_by_key_gpu sum_by_key.cu)
    target_link_libraries(sum_by_key_gpu PRIVATE mgi::mgi)
endif()

# `mgi tpch` runs these. They see only the public headers.
add_library(tpch_queries OBJECT tpch/compute_cpu.c tpch/frame.c tpch/queries.c)
target_include_directories(tpch_queries PRIVATE ../include INTERFACE .)
if(MGI_HAVE_CUDA)
    target_sources(tpch_queries PRIVATE tpch/compute_cuda.cu)
endif()
