mgi_c_tests(conns pairing sessions shared_rails)
mgi_python_tests()

if(NOT has_programs)
    return()
endif()
add_executable(in_order in_order.c)
target_link_libraries(in_order PRIVATE mgi_internal)
add_executable(mixed_work mixed_work.c)
target_link_libraries(mixed_work PRIVATE mgi_work PkgConfig::cmocka)

# The part of network.rails in which threads hand work to each other.
if(MGI_SANITIZE)
    mgi_test(failover ${MGI_PYTEST} ${CMAKE_CURRENT_SOURCE_DIR}/test_rails.py
             -k "healed_rail or ordered_lanes or loss_of_every_rail or relay_stands_in")
endif()

# For `./dev test-rdma`.
find_path(MGI_VERBS_INCLUDE infiniband/verbs.h)
if(MGI_VERBS_INCLUDE AND NOT CMAKE_CROSSCOMPILING)
    add_library(last_event_once MODULE ../rdma/last_event_once.c)
    target_link_libraries(last_event_once PRIVATE ${CMAKE_DL_LIBS})
endif()
