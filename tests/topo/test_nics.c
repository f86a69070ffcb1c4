/* RDMA ports, from a made-up sysfs below the PCI tree of tests/data/quad.hwloc.xml. */
#include "../support/check.h"

#include "base/atomic_file.h"
#include "base/file.h"
#include "topo/discover.h"
#include "topo/readers.h"

#include <arpa/inet.h>
#include <ftw.h>
#include <limits.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define FIRST_PEER_INFO "devices/pci0000:10/0000:10:00.0/0000:14:00.0"
#define SECOND_PEER_INFO "devices/pci0000:80/0000:80:00.0/0000:84:00.0"

static char top[32], sysfs[64];
static mgi_machine_t machine;

/* Makes the folders above it. */
static const char *path_of(const char *folder, const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s/%s", sysfs, folder, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    return path;
}

static void put(const char *folder, const char *name, const char *text)
{
    assert_ok(mgi_file_write(path_of(folder, name), text));
}

static void link_to(const char *peer_info, const char *folder)
{
    char target[PATH_MAX];
    snprintf(target, sizeof(target), "%s", path_of(peer_info, "."));
    assert_int_equal(symlink(target, path_of(folder, "device")), 0);
}

static void put_port(const char *folder, const char *state, const char *layer, const char *gid)
{
    put(folder, "state", state);
    put(folder, "rate", "200 Gb/sec (4X HDR)\n");
    put(folder, "link_layer", layer);
    put(folder, "gids/0", gid);
}

static void put_device(const char *name, const char *file)
{
    char folder[64];
    snprintf(folder, sizeof(folder), "class/infiniband_verbs/%s", file);
    put(folder, "ibdev", name);
    put("../dev/infiniband", file, "");
}

/* A peer info with two InfiniBand planes and a port that is down, and one with RoCE. */
static int make_sysfs(void **state __attribute__((unused)))
{
    snprintf(top, sizeof(top), "/tmp/mgi-root-XXXXXX");
    assert_non_null(mkdtemp(top));
    snprintf(sysfs, sizeof(sysfs), "%s/sys", top);
    put_device("mlx5_0", "uverbs1");
    put_device("mlx5_1", "uverbs0");
    link_to(FIRST_PEER_INFO, "class/infiniband/mlx5_0");
    put_port("class/infiniband/mlx5_0/ports/1", "4: ACTIVE\n", "InfiniBand\n",
             "fe80:0000:0000:0001:aaaa:bbbb:cccc:0001\n");
    put_port("class/infiniband/mlx5_0/ports/2", "4: ACTIVE\n", "InfiniBand\n",
             "fe80:0000:0000:0002:aaaa:bbbb:cccc:0002\n");
    put_port("class/infiniband/mlx5_0/ports/3", "1: DOWN\n", "InfiniBand\n", "fe80\n");
    link_to(SECOND_PEER_INFO, "class/infiniband/mlx5_1");
    put_port("class/infiniband/mlx5_1/ports/1", "4: ACTIVE\n", "Ethernet\n", "fe80\n");
    put("class/infiniband/mlx5_1/ports/1", "gid_attrs/ndevs/0", "ens1\n");
    return 0;
}

static int remove_entry(const char *path, const struct stat *status __attribute__((unused)),
                        int kind __attribute__((unused)), struct FTW *walk __attribute__((unused)))
{
    return remove(path);
}

static int clean_up(void **state __attribute__((unused)))
{
    mgi_pool_release(&machine.pool);
    mgi_topology_destroy(machine.graph);
    return nftw(top, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void discover(const char *wanted)
{
    static const mgi_settings_t settings = {.values[MGI_SETTING_XPI_GB_PER_S] = 50};
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(0x0a090807)}};
    struct sockaddr_in mask = {AF_INET, .sin_addr = {htonl(0xffffff00)}};
    const struct ifaddrs interface = {.ifa_name = "ens1",
                                      .ifa_flags = IFF_UP | IFF_RUNNING,
                                      .ifa_addr = (struct sockaddr *)&address,
                                      .ifa_netmask = (struct sockaddr *)&mask};
    char *xml;
    size_t bytes, used;
    mgi_element_t *root;
    machine = (mgi_machine_t){.settings = &settings, .host = "h"};
    assert_ok(mgi_graph_create(&machine.graph));
    assert_ok(mgi_file_read(&machine.pool, TEST_DATA "/quad.hwloc.xml", &xml, &bytes));
    assert_ok(mgi_xml_parse(&machine.pool, xml, bytes, 1, &used, &root));
    assert_ok(mgi_read_hwloc(&machine, root, false));
    for (uint32_t i = 0; i < machine.parts.count; i++)
        machine.parts.items[i].gpudirect_works = true; /* As NVML's step would. */
    assert_ok(mgi_discover_nics(&machine, sysfs, &interface, wanted));
    assert_ok(mgi_machine_build(&machine));
}

static uint32_t index_of(const char *id)
{
    size_t index;
    assert_ok(mgi_topology_find(machine.graph, id, &index));
    return (uint32_t)index;
}

static const mgi_vertex_t *vertex_of(const char *id)
{
    return &machine.graph->vertices.items[index_of(id)];
}

static void assert_on_network(const char *nic, const char *network)
{
    const uint32_t edge =
        mgi_graph_find_edge(machine.graph, index_of(nic), index_of(network), MGI_EDGE_NETWORK);
    assert_int_not_equal(edge, MGI_NONE);
    assert_true(machine.graph->edges.items[edge].gb_per_s == 25);
    assert_true(vertex_of(nic)->rdma);
}

TEST(each_port_is_one_nic_on_its_own_plane_or_subnet)
{
    discover(NULL);
    assert_int_equal(machine.kind_counts[MGI_VERTEX_NIC], 3);
    assert_on_network("h/mlx5_0", "ib-fe80:0000:0000:0001");
    assert_on_network("h/mlx5_0:2", "ib-fe80:0000:0000:0002");
    assert_on_network("h/mlx5_1", "10.9.8.0/24");
    assert_string_equal(vertex_of("h/mlx5_1")->netdev, "ens1");
    assert_string_equal(mgi_topology_note(machine.graph, 0), "mlx5_0:3 is down");
}

TEST(a_port_can_be_chosen_by_its_interface)
{
    discover("ens*");
    assert_int_equal(machine.kind_counts[MGI_VERTEX_NIC], 1);
    assert_on_network("h/mlx5_1", "10.9.8.0/24");
}

TEST(roce_on_a_vlan_is_on_the_vlans_subnet)
{
    put("class/infiniband/mlx5_1/ports/1", "gid_attrs/ndevs/0", "bare\n");
    put("class/infiniband/mlx5_1/ports/1", "gid_attrs/ndevs/3", "ens1\n");
    discover(NULL);
    assert_on_network("h/mlx5_1", "10.9.8.0/24");
}

TEST(ports_that_only_manage_switches_are_left_out)
{
    put(FIRST_PEER_INFO, "vpd", "PN 692, SMDL=SW_MNG");
    put_device("smi0", "uverbs2");
    put_port("class/infiniband/smi0/ports/1", "4: ACTIVE\n", "InfiniBand\n", "fe80\n");
    discover(NULL);
    assert_int_equal(machine.kind_counts[MGI_VERTEX_NIC], 1);
    assert_on_network("h/mlx5_1", "10.9.8.0/24");
}

TEST(a_device_that_cannot_be_opened_leaves_only_its_interface)
{
    assert_int_equal(unlink(path_of("../dev/infiniband", "uverbs0")), 0);
    discover(NULL);
    assert_int_equal(machine.kind_counts[MGI_VERTEX_NIC], 3);
    assert_false(vertex_of("h/ens1")->rdma);
    assert_non_null(strstr(mgi_topology_note(machine.graph, 1), "mlx5_1 is left out"));
}

TEST(a_port_with_an_address_and_no_link_is_late)
{
    put("class/infiniband/mlx5_1/ports/1", "state", "1: DOWN\n");
    discover(NULL);
    assert_int_equal(machine.kind_counts[MGI_VERTEX_NIC], 2);
    assert_int_equal(machine.graph->late_nics.count, 1);
    assert_string_equal(machine.graph->late_nics.items->name, "mlx5_1");
    assert_string_equal(machine.graph->late_nics.items->network, "10.9.8.0/24");
}

TEST(gpudirect_needs_the_peer_memory_module)
{
    discover(NULL);
    assert_int_equal(vertex_of("h/mlx5_1")->gpudirect_count, 0);
    assert_non_null(strstr(vertex_of("h/mlx5_1")->why_not_gpudirect, "nvidia_peermem"));
}

TEST(with_the_module_a_nic_reaches_the_gpus_under_its_switch)
{
    put("module/nvidia_peermem", "refcnt", "0\n");
    discover(NULL);
    const size_t first[] = {index_of("h/gpu0"), index_of("h/gpu1")};
    const size_t second[] = {index_of("h/gpu2"), index_of("h/gpu3")};
    assert_int_equal(vertex_of("h/mlx5_0:2")->gpudirect_count, 2);
    assert_memory_equal(vertex_of("h/mlx5_0:2")->gpudirect, first, sizeof(first));
    assert_int_equal(vertex_of("h/mlx5_1")->gpudirect_count, 2);
    assert_memory_equal(vertex_of("h/mlx5_1")->gpudirect, second, sizeof(second));
}

#define WITH_SYSFS(test) cmocka_unit_test_setup_teardown(test, make_sysfs, clean_up)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_SYSFS(each_port_is_one_nic_on_its_own_plane_or_subnet),
        WITH_SYSFS(a_port_can_be_chosen_by_its_interface),
        WITH_SYSFS(roce_on_a_vlan_is_on_the_vlans_subnet),
        WITH_SYSFS(ports_that_only_manage_switches_are_left_out),
        WITH_SYSFS(a_device_that_cannot_be_opened_leaves_only_its_interface),
        WITH_SYSFS(a_port_with_an_address_and_no_link_is_late),
        WITH_SYSFS(gpudirect_needs_the_peer_memory_module),
        WITH_SYSFS(with_the_module_a_nic_reaches_the_gpus_under_its_switch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
