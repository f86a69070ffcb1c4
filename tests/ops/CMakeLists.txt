mgi_c_tests(buffer_collectives move operator_calls operator_memory operator_push operator_retire)
mgi_python_tests(IMPORTS_MGI)

foreach(device cuda mixed)
    mgi_test(move_${device} test_move ${device})
endforeach()
if(MGI_HAVE_CUDA)
    mgi_c_tests(operator_events)
    target_link_libraries(test_operator_events PRIVATE CUDA::cudart_static)
endif()

function(mgi_emulated_test name)
    if(TARGET emulator AND has_programs)
        cmake_parse_arguments(PARSE_ARGV 1 test "" "" "COMMAND;ENVIRONMENT")
        mgi_test(${name}_emulated ${test_COMMAND})
        set_property(TEST ops.${name}_emulated APPEND PROPERTY ENVIRONMENT ${test_ENVIRONMENT})
        set_property(TEST ops.${name}_emulated PROPERTY ENVIRONMENT_MODIFICATION
                     LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:emulator>)
    endif()
endfunction()

foreach(name buffer_collectives operator_calls operator_retire)
    mgi_test(${name}_cuda test_${name} cuda)
    mgi_emulated_test(${name} COMMAND test_${name} cuda-4)
endforeach()

# Samples, since kernels are slow on the emulator. A fault fails every later call, so each run ends
# at its first failure. The small cache makes small tables take the partitioned paths.
set(sample operators operator_aggregates operator_encodings operator_joins operator_malformed)
list(TRANSFORM sample REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/test_\\0.py")
mgi_emulated_test(operators COMMAND ${MGI_PYTEST} -x -k cuda-4 ${sample}
                  ENVIRONMENT SEED_FACTOR=0.1 EMULATOR_L2_BYTES=65536)

set(sample concat inputs merged_keys small_tables)
list(TRANSFORM sample REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/test_operator_\\0.py")
mgi_emulated_test(operator_tables COMMAND ${MGI_PYTEST} -x -k "cuda-1 or small_tables" ${sample}
                  ENVIRONMENT SEED_FACTOR=0.25)
