/*
 * Descriptor handles within a host, and fabric handles between hosts. In tests/data/domains.json
 * hosts a and b share an NVLink domain, and c is in another.
 */
#include "../stand_ins/stand_in_ranks.h"

#include "base/thread.h"
#include "group/group.h"

#include <mgi/detail/signal.h>
#include <mgi/message.h>
#include <mgi/plan.h>

#include <dirent.h>

enum { MAX_RANKS = STAND_IN_GPUS };

typedef struct job {
    const char *hosts;     /* Of each rank, a letter each. */
    int first_count;       /* Rank 0's endpoints, if over 1. */
    void (*fault)(void);   /* It strikes rank 1, before the group is made. */
    const char *transport; /* Between the first endpoints of ranks 0 and 1. */
    const char *words[2];  /* Of a warning of some rank. With none, no rank may warn. */
} job_t;

static job_t job;
static int rank, size, devices[STAND_IN_GPUS] = {0, 1, 2};
static _Atomic int warnings, matches;

static void note_warning(void *context __attribute__((unused)), mgi_log_level_t level,
                         const char *message)
{
    warnings += level == MGI_LOG_WARN;
    matches += job.words[0] && strstr(message, job.words[0]) && strstr(message, job.words[1]);
}

static int sum_over_ranks(int own)
{
    int all[MAX_RANKS] = {0};
    assert_ok(mgi_group_all_gather(group, &own, sizeof(own), all, 0));
    return all[0] + all[1] + all[2];
}

static int count_gpu_descriptors(void)
{
    int found = 0;
    DIR *folder = opendir("/proc/self/fd");
    assert_non_null(folder);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        char target[64] = "";
        found += readlinkat(dirfd(folder), entry->d_name, target, sizeof(target) - 1) > 0 &&
                 strstr(target, "memfd:stand-in");
    }
    return folder && closedir(folder) == 0 ? found : -1;
}

static void join(int number)
{
    const int extra = job.first_count ? job.first_count - 1 : 0;
    rank = number;
    size = (int)strlen(job.hosts) + extra;
    first = rank ? rank + extra : 0;
    count = rank ? 1 : 1 + extra;
    setenv("MGI_HOST", (char[]){job.hosts[rank], 0}, 1);
    stand_in.handles = STAND_IN_DESCRIPTORS | STAND_IN_FABRIC;
    if (job.fault && rank == 1)
        job.fault();
    const mgi_group_options_t options = {sizeof(options), (size_t)count, .devices = devices + first,
                                         (uint64_t)rank, strlen(job.hosts)};
    assert_ok(mgi_log_set(MGI_LOG_WARN, note_warning, NULL));
    assert_ok(mgi_group_create(&options, &group));
    assert_ok(mgi_gpu_open(&driver));
}

static void leave(void)
{
    assert_ok(mgi_group_destroy(group));
    assert_int_equal(stand_in.mappings, 0);
    assert_int_equal(stand_in.shareable_handles, 0);
    assert_int_equal(stand_in.reservations, 0);
    assert_int_equal(stand_in.contexts_entered, 0);
    assert_int_equal(count_gpu_descriptors(), 0);
}

static void run_rank(int number, void (*body)(void))
{
    join(number);
    body();
    const int found = sum_over_ranks(job.words[0] ? matches : warnings);
    assert_int_equal(found > 0, job.words[0] != NULL);
    leave();
}

static void run(job_t wanted, void (*body)(void))
{
    job = wanted;
    if (!run_ranks((int)strlen(job.hosts), run_rank, body))
        fail_msg("on hosts %s, for %s; %s", job.hosts, job.transport,
                 job.words[0] ? job.words[1] : "with no warning");
}

/* ---- Channels ------------------------------------------------------------------------------ */

static const char *transport_of(const mgi_channel_t *channel, int source, int destination)
{
    const char *name = NULL;
    return mgi_channel_transport(channel, source, destination, &name) == MGI_OK ? name : "";
}

static bool is_mapped(const mgi_channel_t *channel, int source, int destination)
{
    const char *name = transport_of(channel, source, destination);
    return *name && strcmp(name, "tcp") != 0;
}

static const mgi_grid_t *grid_of(int endpoint)
{
    int launch = stand_in.launch_count - 1;
    while (stand_in.launches[launch].gpu != endpoint)
        launch--;
    return &stand_in.launches[launch].grid;
}

static const mgi_link_t *link_out(int own, int peer)
{
    return (const mgi_link_t *)(grid_of(own)->views[0] + 1) + peer;
}

static const mgi_link_t *link_in(int own, int peer)
{
    const mgi_link_t *link = link_out(own, 0) + grid_of(own)->shape.outbound_count;
    while (link->peer != peer)
        link++;
    return link;
}

/* The last byte of each part. Sources share the large slots, so each has a byte of its own there.
 */
static void find_parts(const mgi_link_t *link, const mgi_shape_t *shape, int source, char **parts)
{
    parts[0] = link->heads + (size_t)shape->lanes * shape->head_bytes - 1;
    parts[1] = link->slots + (size_t)shape->lanes * shape->slot_count * shape->slot_bytes - 1;
    parts[2] = link->pool + (size_t)shape->large_slot_count * MGI_LARGE_SLOT_BYTES - 1 - source;
    parts[3] = (char *)(link->credits + shape->lanes) - 1;
}

/*
 * As kernels would, the source writes three parts and the destination the credits. The scheduler
 * copies those at any time.
 */
__attribute__((no_sanitize("thread"))) static void visit_link(int own, int source, int destination,
                                                              bool writes)
{
    char *parts[4];
    const bool is_source = own == source;
    find_parts(is_source ? link_out(own, destination) : link_in(own, source), &grid_of(own)->shape,
               source, parts);
    for (int part = 0; part < 4; part++) {
        const char mark = (char)(1 + 16 * part + 4 * source + destination);
        assert_true(stand_in_delivers(own, parts[part]));
        if (writes && is_source == (part < 3))
            *parts[part] = mark;
        if (!writes)
            assert_int_equal(*parts[part], mark);
    }
}

static void check_links(mgi_channel_t *channel)
{
    mgi_transfer_t *transfer = launch_on(channel);
    assert_string_equal(transport_of(channel, 0, job.first_count ? job.first_count : 1),
                        job.transport);
    for (int writes = 1; writes >= 0; writes--) {
        EACH (own) {
            for (int peer = 0; peer < size; peer++) {
                if (strcmp(transport_of(channel, own, peer), "fabric") == 0)
                    assert_int_equal(link_out(own, peer)->indirect_path_count, 0);
                if (peer != own && is_mapped(channel, own, peer))
                    visit_link(own, own, peer, writes);
                if (peer != own && is_mapped(channel, peer, own))
                    visit_link(own, peer, own, writes);
            }
        }
        meet();
    }
    assert_ok(mgi_transfer_destroy(transfer));
    assert_ok(mgi_channel_destroy(channel));
}

static void check_channel(void)
{
    check_links(open_channel());
}

static void check_halos(void)
{
    check_halo(strcmp(job.transport, "tcp") ? "stores" : "staged", job.transport);
}

static void use_descriptors(void)
{
    mgi_channel_t *channel = open_channel();
    const int imports = stand_in.imports[STAND_IN_DESCRIPTORS];
    assert_int_equal(imports, 2); /* The probe, and the rings. */
    assert_int_equal(stand_in.mappings, 0);
    check_links(channel);
    check_halos();
    assert_int_equal(stand_in.imports[STAND_IN_DESCRIPTORS], imports + 1);
}

TEST(rings_and_halos_of_one_host_are_shared_by_descriptors)
{
    run((job_t){"aa", .transport = "ipc"}, use_descriptors);
}

static void lack_handles(void)
{
    stand_in.handles = 0;
    setenv("MGI_TRANSPORTS", "ipc,shm", 1);
}

static void choose_legacy_ipc(void)
{
    setenv("MGI_LEGACY_IPC", "on", 1);
}

static void fail_descriptor_exports(void)
{
    stand_in.failing_exports = STAND_IN_DESCRIPTORS;
}

static void fail_descriptor_imports(void)
{
    stand_in.failing_imports = STAND_IN_DESCRIPTORS;
}

static void use_legacy_ipc(void)
{
    mgi_channel_t *channel = open_channel();
    assert_int_equal(stand_in.mappings, rank == 0 || job.fault != choose_legacy_ipc);
    check_links(channel);
    check_halos();
}

TEST(legacy_ipc_stands_in_where_one_rank_has_no_descriptors)
{
    void (*const faults[])(void) = {lack_handles, choose_legacy_ipc, fail_descriptor_exports,
                                    fail_descriptor_imports};
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        run((job_t){"aa", 0, faults[i], .transport = "ipc"}, use_legacy_ipc);
}

static void *lend(void *gpu_blocks, mgi_memory_kind_t kind, int device __attribute__((unused)),
                  size_t bytes)
{
    void *memory = NULL;
    *(int *)gpu_blocks += kind == MGI_MEMORY_GPU;
    assert_ok(driver->allocate(kind, bytes, &memory));
    return memory;
}

static void take_back(void *context __attribute__((unused)), mgi_memory_kind_t kind,
                      int device __attribute__((unused)), void *memory,
                      size_t bytes __attribute__((unused)))
{
    driver->release(kind, memory);
}

static void use_an_allocator(void)
{
    int gpu_blocks = 0;
    const mgi_channel_options_t options = {sizeof(options), .budget_bytes = 32 << 20,
                                           .allocate = lend, take_back, &gpu_blocks};
    mgi_channel_t *channel;
    assert_ok(mgi_channel_create(group, &options, &channel));
    assert_int_equal(gpu_blocks, strcmp(job.transport, "ipc") == 0);
    assert_int_equal(stand_in.mappings, gpu_blocks);
    check_links(channel);
}

TEST(the_callers_memory_takes_legacy_ipc_and_is_not_asked_for_the_fabric)
{
    run((job_t){"aa", .transport = "ipc"}, use_an_allocator);
    run((job_t){"ab", .transport = "fabric"}, use_an_allocator);
}

/* ---- Between hosts ------------------------------------------------------------------------- */

static void check_one_way(void)
{
    const mgi_channel_options_t options = {sizeof(options), devices, 1,
                                           devices + 1,     1,       .budget_bytes = 32 << 20};
    mgi_channel_t *channel;
    assert_ok(mgi_channel_create(group, &options, &channel));
    check_links(channel);
}

static void check_message(void)
{
    enum { WORDS = 100000 };
    mgi_messenger_t *messenger;
    mgi_mailbox_t *box;
    uint64_t *words = allocate_on(rank, WORDS);
    for (uint64_t i = 0; rank == 0 && i < WORDS; i++)
        words[i] = mgi_hash(i);
    assert_ok(mgi_messenger_create(group, NULL, &messenger));
    assert_ok(mgi_messenger_mailbox(messenger, rank, &box));
    assert_ok(rank ? mgi_message_receive(box, 0, 1, words, WORDS * sizeof(*words), NULL)
                   : mgi_message_send(box, 1, 1, words, WORDS * sizeof(*words)));
    for (uint64_t i = 0; i < WORDS; i++)
        assert_int_equal(words[i], mgi_hash(i));
    assert_ok(mgi_messenger_destroy(messenger));
}

static void use_everything(void)
{
    check_channel();
    check_one_way();
    check_halos();
    check_message();
}

TEST(hosts_of_one_domain_store_into_each_others_rings_and_halos)
{
    run((job_t){"ab", .transport = "fabric"}, use_everything);
}

static void check_third_rank(void)
{
    const char *wanted = job.hosts[2] == 'c' ? "tcp" : "fabric";
    mgi_channel_t *channel = open_channel();
    assert_string_equal(transport_of(channel, 1, 2), wanted);
    assert_string_equal(transport_of(channel, 2, 0), wanted);
    check_links(channel);
}

TEST(the_fabric_mixes_with_ipc_and_with_the_network_to_another_domain)
{
    run((job_t){"aab", .transport = "ipc"}, check_third_rank);
    run((job_t){"aab", 0, choose_legacy_ipc, .transport = "ipc"}, check_third_rank);
    run((job_t){"abc", .transport = "fabric"}, check_third_rank);
}

static void drop_stores_to_second_gpu(void)
{
    stand_in.drops[2][1] = STAND_IN_STORES;
}

TEST(each_gpu_of_a_rank_is_probed_and_reaches_all_rings)
{
    run((job_t){"ab", 2, .transport = "fabric"}, check_channel);
    run((job_t){"ab", 2, drop_stores_to_second_gpu, "tcp", {"not NVLink", "to GPU 1 of rank 0"}},
        check_channel);
}

static void lack_imex(void)
{
    stand_in.failing_creations = STAND_IN_FABRIC;
}

static void lack_fabric(void)
{
    stand_in.handles = STAND_IN_DESCRIPTORS;
}

static void fail_fabric_exports(void)
{
    stand_in.failing_exports = STAND_IN_FABRIC;
}

static void fail_fabric_imports(void)
{
    stand_in.failing_imports = STAND_IN_FABRIC;
}

static void drop_stores(void)
{
    stand_in.drops[1][0] = STAND_IN_STORES;
}

static void leave_fabric_out(void)
{
    setenv("MGI_TRANSPORTS", "ipc,shm,tcp", 1);
}

static void check_channel_and_halos(void)
{
    check_channel();
    check_halos();
}

TEST(a_pair_falls_back_to_the_network_and_says_why)
{
    static const job_t jobs[] = {
        {"ab", 0, lack_imex, "tcp", {"not NVLink, since rank 1", "nvidia-caps-imex-channels"}},
        {"ab", 0, lack_fabric, "tcp", {"not NVLink, since rank 1", "no fabric handles"}},
        {"ab", 0, fail_fabric_exports, "tcp", {"not NVLink", "could not export"}},
        {"ab", 0, fail_fabric_imports, "tcp", {"not NVLink", "could not import"}},
        {"ab", 0, drop_stores, "tcp", {"not NVLink", "from GPU 1 of rank 1 to GPU 0"}},
        {"ab", 0, leave_fabric_out, "tcp", {NULL}}};
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        run(jobs[i], check_channel_and_halos);
}

static void (*late_fault)(void);

static void fail_after_the_probe(void)
{
    mgi_channel_t *channel = open_channel();
    assert_string_equal(transport_of(channel, 0, 1), "fabric");
    assert_ok(mgi_channel_destroy(channel));
    if (rank == 1)
        late_fault();
    /* An inbox that cannot be mapped leaves the other direction as it was. */
    const bool is_staged =
        late_fault == lack_imex ? rank == 0 : rank == (late_fault == fail_fabric_imports);
    check_halo(is_staged ? "staged" : "stores", is_staged ? "tcp" : "fabric");
    check_channel();
}

TEST(a_handle_that_fails_after_the_probe_falls_back_too)
{
    void (*const faults[])(void) = {lack_imex, fail_fabric_exports, fail_fabric_imports};
    static const char *const causes[] = {"no fabric handle", "not export", "not import"};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        late_fault = faults[i];
        run((job_t){"ab", .transport = "tcp", {"a channel falls back", causes[i]}},
            fail_after_the_probe);
    }
}

static void check_network_is_chosen(void)
{
    mgi_channel_t *channel = open_channel();
    assert_string_equal(transport_of(channel, 0, 2), "tcp");
    assert_ok(mgi_channel_destroy(channel));
}

TEST(a_rank_with_a_cpu_endpoint_takes_the_network)
{
    devices[1] = MGI_CPU;
    run((job_t){"ab", 2, NULL, "tcp", {"not NVLink, since rank 0", "a CPU endpoint"}},
        check_network_is_chosen);
    devices[1] = 1;
}

/* ---- Plans --------------------------------------------------------------------------------- */

static void check_planned_hops(void)
{
    const mgi_role_t roles[] = {{true, true, false}, {true, true, false}};
    mgi_routes_t routes = {0};
    mgi_planned_paths_t ways;
    const mgi_comm_t *comm = mgi_group_begin_collective(group, __func__);
    assert_ok(comm->control_ops.add_channel(comm->control_ops.context, 1, roles, &routes));
    mgi_group_end_collective(group);
    mgi_routes_find(&routes, rank, !rank, &ways);
    assert_int_equal(ways.count, 1);
    assert_int_equal(ways.items[0].hops[0].own_nic != NULL, strcmp(job.transport, "tcp") == 0);
    mgi_routes_release(&routes);
}

TEST(the_controller_joins_the_nvswitches_of_hosts_that_can_use_their_domain)
{
    run((job_t){"ab", .transport = "fabric"}, check_planned_hops);
    run((job_t){"ac", .transport = "tcp"}, check_planned_hops);
    run((job_t){"ab", 0, leave_fabric_out, .transport = "tcp"}, check_planned_hops);
}

static void run_given_plans(void)
{
    static const char *const ids[] = {"a/gpu0", "b/gpu0"};
    mgi_topology_t *topology;
    size_t vertices[2];
    assert_ok(mgi_topology_discover(NULL, &topology));
    for (int i = 0; i < 2; i++)
        assert_ok(mgi_topology_find(topology, ids[i], &vertices[i]));

    /* Without its first edge, an NVLink, the plan stages for the network. That is no bounce. */
    for (size_t failed = 0; failed < 2; failed++) {
        const mgi_plan_options_t wanted = {sizeof(wanted), .endpoints = vertices,
                                           .endpoint_count = 2, .failed_edges = &(size_t){0},
                                           .failed_edge_count = failed};
        mgi_plan_t *plan;
        mgi_channel_t *channel;
        assert_ok(mgi_plan_create(topology, &wanted, &plan));
        const mgi_channel_options_t options = {sizeof(options), .budget_bytes = 32 << 20,
                                               .plan = plan, .paths = failed ? MGI_PATH_BOUNCE : 0};
        assert_ok(mgi_channel_create(group, &options, &channel));
        check_links(channel);
        mgi_plan_destroy(plan);
    }
    mgi_topology_destroy(topology);
}

TEST(a_given_plan_runs_over_the_fabric_whether_or_not_it_knows_of_it)
{
    /* Ranks list their NICs only with a token. */
    setenv("MGI_TOKEN", "a-token-for-this-test-on-loopback", 1);
    run((job_t){"ab", .transport = "fabric"}, run_given_plans);
    unsetenv("MGI_TOKEN");
}

/* ---- Loss ---------------------------------------------------------------------------------- */

static void outlive_rank_1(int number, void (*body)(void) __attribute__((unused)))
{
    join(number);
    mgi_channel_t *channel = open_channel();
    stand_in.kernels_run = true;
    mgi_transfer_t *transfer = launch_on(channel);
    meet();
    if (rank == 1)
        return;
    while (!mgi_signal_acquire(grid_of(0)->shape.abort))
        mgi_sleep(MGI_NS_PER_MS);
    visit_link(0, 0, 1, true); /* The kernel may still store. */
    stand_in.kernels_run = false;
    assert_error(mgi_transfer_wait(transfer, WAIT_MS), MGI_ERR_PEER, "rank 1 (host b)");
    assert_ok(mgi_transfer_destroy(transfer));
    assert_ok(mgi_channel_destroy(channel));
    leave();
}

TEST(the_loss_of_a_rank_on_another_host_stops_the_kernel_and_frees_its_mappings)
{
    job = (job_t){"ab", .transport = "fabric"};
    assert_true(run_ranks(2, outlive_rank_1, NULL));
}

int main(void)
{
    const struct CMUnitTest handles[] = {
        cmocka_unit_test(rings_and_halos_of_one_host_are_shared_by_descriptors),
        cmocka_unit_test(legacy_ipc_stands_in_where_one_rank_has_no_descriptors),
        cmocka_unit_test(the_callers_memory_takes_legacy_ipc_and_is_not_asked_for_the_fabric),
        cmocka_unit_test(hosts_of_one_domain_store_into_each_others_rings_and_halos),
        cmocka_unit_test(the_fabric_mixes_with_ipc_and_with_the_network_to_another_domain),
        cmocka_unit_test(each_gpu_of_a_rank_is_probed_and_reaches_all_rings),
        cmocka_unit_test(a_pair_falls_back_to_the_network_and_says_why),
        cmocka_unit_test(a_handle_that_fails_after_the_probe_falls_back_too),
        cmocka_unit_test(a_rank_with_a_cpu_endpoint_takes_the_network),
        cmocka_unit_test(the_controller_joins_the_nvswitches_of_hosts_that_can_use_their_domain),
        cmocka_unit_test(a_given_plan_runs_over_the_fabric_whether_or_not_it_knows_of_it),
        cmocka_unit_test(
            the_loss_of_a_rank_on_another_host_stops_the_kernel_and_frees_its_mappings),
    };
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    setenv("MGI_TOPO_FILE", TEST_DATA "/domains.json", 1);
    return cmocka_run_group_tests(handles, NULL, NULL);
}
