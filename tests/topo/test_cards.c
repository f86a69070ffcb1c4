/* Naming the GPUs' card through the public API. */
#include "../support/check.h"

#include <mgi/topology.h>

#include <stdlib.h>
#include <string.h>

static const char table[] = "GPU0 GPU1\nGPU0 X NV4\nGPU1 NV4 X\n";

static double first_rate(const mgi_topology_options_t *options)
{
    mgi_topology_t *topology = NULL;
    mgi_edge_t edge = MGI_EDGE_INIT;
    assert_ok(mgi_topology_parse(table, strlen(table), options, &topology));
    assert_ok(mgi_topology_edge(topology, 0, &edge));
    mgi_topology_destroy(topology);
    return edge.gb_per_s;
}

TEST(the_option_goes_before_the_setting_and_a_shorter_struct_has_none)
{
    mgi_topology_options_t options = MGI_TOPOLOGY_OPTIONS_INIT;
    options.gpu_model = "RTX A6000";
    setenv("MGI_GPU_MODEL", "P100", 1);
    assert_true(first_rate(&options) == 56.25);
    options.struct_size = offsetof(mgi_topology_options_t, gpu_model);
    assert_true(first_rate(&options) == 80);
    unsetenv("MGI_GPU_MODEL");
    assert_true(first_rate(&options) == 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_option_goes_before_the_setting_and_a_shorter_struct_has_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
