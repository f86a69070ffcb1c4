/* Lattices and halos: what model.c leaves out. */
#include "../support/ranks.h"

#include "halo/halo.h"
#include "message/messenger.h"

#include <unistd.h>

#define RANKS 3

static char id[MGI_GROUP_ID_BYTES];
static int rank_count;
static size_t endpoints_each;
static mgi_group_t *groups[RANKS];
static mgi_lattice_t *lattices[RANKS];
static mgi_halo_t *halos[RANKS];
static mgi_lattice_options_t shapes[RANKS];
static mgi_halo_field_t fields[RANKS];
static mgi_halo_options_t segments[RANKS];
static char data[RANKS][1 << 20];
static atomic_int allocations;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__wrap_malloc(size_t bytes);
void *__wrap_calloc(size_t count, size_t bytes);

void *__wrap_malloc(size_t bytes)
{
    allocations++;
    return __real_malloc(bytes);
}

void *__wrap_calloc(size_t count, size_t bytes)
{
    allocations++;
    return __real_calloc(count, bytes);
}
// NOLINTEND(bugprone-reserved-identifier)

#define ON_RANK(name) static mgi_status_t name(int rank, void *context __attribute__((unused)))

ON_RANK(join)
{
    const mgi_group_options_t options = {sizeof(options),
                                         endpoints_each,
                                         MGI_DEVICE_CPU,
                                         NULL,
                                         (uint64_t)rank,
                                         (uint64_t)rank_count,
                                         rank_count > 1 ? id : NULL,
                                         .timeout_ms = 60000};
    return mgi_group_create(&options, &groups[rank]);
}

ON_RANK(make_lattice)
{
    shapes[rank].struct_size = sizeof(shapes[rank]);
    return mgi_lattice_create(groups[rank], &shapes[rank], &lattices[rank]);
}

ON_RANK(make_halo)
{
    fields[rank].struct_size = sizeof(fields[rank]);
    segments[rank].struct_size = sizeof(segments[rank]);
    return mgi_halo_create(lattices[rank], &fields[rank], 1, &segments[rank], &halos[rank]);
}

static mgi_status_t start(int rank)
{
    return mgi_halo_start(halos[rank], rank, (void *[]){data[rank]}, NULL);
}

ON_RANK(update)
{
    MGI_TRY(start(rank));
    return mgi_halo_finish(halos[rank], rank, MGI_FOREVER);
}

ON_RANK(leave)
{
    MGI_TRY(mgi_halo_destroy(halos[rank]));
    MGI_TRY(mgi_lattice_destroy(lattices[rank]));
    return mgi_group_destroy(groups[rank]);
}

static void form(int ranks, size_t endpoints)
{
    rank_count = ranks;
    endpoints_each = endpoints;
    if (ranks > 1)
        assert_ok(mgi_group_id_create(NULL, id));
    on_all_ranks(ranks, join, NULL, MGI_OK, NULL);
}

#define SET_ALL(array, ...)                                                                        \
    for (int each = 0; each < RANKS; each++)                                                       \
        (array)[each] = (__typeof__(*(array)))                                                     \
        {                                                                                          \
            0, __VA_ARGS__                                                                         \
        }

static void form_a_ring(uint64_t site_bytes)
{
    form(RANKS, 1);
    SET_ALL(shapes, {30}, .depths = {1});
    SET_ALL(fields, .site_bytes = site_bytes);
    on_all_ranks(RANKS, make_lattice, NULL, MGI_OK, NULL);
    on_all_ranks(RANKS, make_halo, NULL, MGI_OK, NULL);
}

static int disband(void **state __attribute__((unused)))
{
    on_all_ranks(RANKS, leave, NULL, MGI_OK, NULL);
    for (int rank = 0; rank < RANKS; rank++) {
        groups[rank] = NULL;
        lattices[rank] = NULL;
        halos[rank] = NULL;
    }
    memset(segments, 0, sizeof(segments));
    unsetenv("MGI_TIMEOUT_MS");
    unsetenv("MGI_TRANSPORTS");
    unsetenv("MGI_TOPO_FILE");
    return 0;
}

TEST(four_dimensions_have_80_segments_that_fill_one_buffer)
{
    static const int wanted[] = {0, 8, 24, 32, 16};
    int counts[5] = {0}, order = 1;
    int64_t offset = 0;
    mgi_segment_t segment = MGI_SEGMENT_INIT;
    mgi_geometry_t geometry = MGI_GEOMETRY_INIT;
    form(1, 2);
    SET_ALL(shapes, {4, 5, 6, 15}, {1, 2, 1, 3}, {1, 1, 1, 2}, .open_edges = 8);
    assert_ok(make_lattice(0, NULL));
    assert_ok(mgi_lattice_geometry(lattices[0], 0, MGI_LAYOUT_APPENDED, &geometry));
    assert_int_equal(geometry.own_sites, 4 * 5 * 6 * 8);
    for (size_t i = 0; mgi_lattice_segment(lattices[0], 0, i, &segment) == MGI_OK; i++) {
        const int along = segment.direction.along[3];
        assert_true(segment.order >= order && segment.offset == offset);
        assert_int_equal(mgi_site_index(&geometry, segment.first), geometry.own_sites + offset);
        assert_false(mgi_site_is_inner(&geometry, segment.first));
        assert_true(segment.neighbour == along && segment.rank == -(along < 0) &&
                    segment.is_same_host == (along >= 0));
        counts[order = segment.order]++;
        offset += segment.sites;
    }
    assert_memory_equal(counts, wanted, sizeof(wanted));
    assert_int_equal(offset + geometry.own_sites, 6 * 9 * 8 * 14);
    assert_int_equal(geometry.stored_sites, 6 * 9 * 8 * 14);
    assert_error(mgi_lattice_segment(lattices[0], 2, 0, &segment), MGI_ERR_INVALID,
                 "no endpoint 2");
    assert_error(mgi_group_destroy(groups[0]), MGI_ERR_BUSY, "lattices");
}

static void expect_grid(lattice_shape_t shape, int endpoints, const int *grid)
{
    assert_ok(mgi_grid_choose(&shape, endpoints));
    assert_memory_equal(shape.grid, grid, sizeof(shape.grid));
}

TEST(the_grid_that_cuts_least_is_chosen)
{
    expect_grid((lattice_shape_t){{32, 32, 32, 32}, .depths = {1, 1, 1, 1}}, 2,
                (int[]){1, 1, 1, 2});
    expect_grid((lattice_shape_t){{96, 8, 8, 8}, .depths = {1, 1, 1, 1}}, 6, (int[]){6, 1, 1, 1});
    expect_grid((lattice_shape_t){{96, 96, 1, 1}, .depths = {1, 1}}, 64, (int[]){8, 8, 1, 1});
    expect_grid((lattice_shape_t){{96, 96, 1, 1}, .depths = {1, 4}}, 64, (int[]){16, 4, 1, 1});
    expect_grid((lattice_shape_t){{96, 8, 8, 8}, {1, 1, 1, 1}, .grid = {1, 0, 0, 2}}, 6,
                (int[]){1, 1, 3, 2});
}

/* Ranks take turns among 16 hosts, which is the worst order. */
TEST(a_hosts_endpoints_get_a_compact_block)
{
    enum { COUNT = 256 };
    static uint8_t distances[COUNT * COUNT];
    const lattice_shape_t shape = {{128, 128, 1, 1}, {1, 1}, .grid = {16, 16, 1, 1}};
    int endpoint_at[COUNT], crossings = 0;
    for (int i = 0; i < COUNT * COUNT; i++)
        distances[i] = i / COUNT % 16 == i % 16 ? 24 : 64;
    assert_ok(mgi_place_endpoints(&shape, COUNT, distances, endpoint_at));
    for (int cell = 0; cell < COUNT; cell++) {
        crossings +=
            endpoint_at[cell] % 16 != endpoint_at[mgi_cell_beside(&shape, cell, OWN_CODE + 1)] % 16;
        crossings +=
            endpoint_at[cell] % 16 != endpoint_at[mgi_cell_beside(&shape, cell, OWN_CODE + 3)] % 16;
    }
    assert_int_equal(crossings, 16 * 8);
}

/* GPUs 0 and 3 have a fast link, as have 1 and 2. The faces of one dimension are the larger. */
TEST(heavy_neighbours_get_the_fastest_links_of_the_graph)
{
    char path[] = "/tmp/mgi-halo-XXXXXX";
    FILE *file = fdopen(mkstemp(path), "w");
    mgi_segment_t segment = MGI_SEGMENT_INIT;
    fputs("\tGPU0\tGPU1\tGPU2\tGPU3\nGPU0\tX\tNV1\tNV1\tNV4\nGPU1\tNV1\tX\tNV4\tNV1\n"
          "GPU2\tNV1\tNV4\tX\tNV1\nGPU3\tNV4\tNV1\tNV1\tX\n",
          file);
    fclose(file);
    for (int trial = 0; trial < 5; trial++) {
        const int heavy = trial % 2, ranks = 1 + trial / 2 % 2, keeps_order = trial == 4;
        setenv("MGI_TOPO_FILE", path, 1);
        form(ranks, (size_t)(4 / ranks));
        SET_ALL(shapes, {heavy ? 40 : 8, heavy ? 8 : 40}, {1, 1}, {2, 2},
                .keeps_order = (uint64_t)keeps_order);
        on_all_ranks(ranks, make_lattice, NULL, MGI_OK, NULL);
        for (size_t i = 0; i < 16; i++) {
            assert_ok(mgi_lattice_segment(lattices[ranks - 1], (int)i / 4, i % 4, &segment));
            if (segment.direction.along[heavy])
                assert_int_equal(segment.neighbour, keeps_order ? i / 4 ^ 1 : 3 - i / 4);
        }
        disband(NULL);
    }
    unlink(path);
}

TEST(a_lattice_that_cannot_be_is_refused_on_every_rank)
{
    form(RANKS, 2);
#define REFUSES(words, ...)                                                                        \
    SET_ALL(shapes, __VA_ARGS__);                                                                  \
    on_all_ranks(RANKS, make_lattice, NULL, MGI_ERR_INVALID, words)
    REFUSES("3 deep along dimension 1, where a sub-lattice has only 2", {8, 17}, {1, 3},
            .grid = {1, 6});
    REFUSES("5 deep along dimension 0", {4, 60}, .depths = {5, 1});
    REFUSES("the grid has 4 parts, and the group 6", {8, 8}, .grid = {2, 2});
    REFUSES("a multiple of 4 parts", {8, 8}, .grid = {4});
    REFUSES("6 parts along dimension 0, which has 5 sites", {5}, .grid = {6});
    REFUSES("no grid of 6 parts", {4, 5}, .depths = {2, 2});
    REFUSES("dimension 0 has no extent", .extents = {0});
    REFUSES("dimension 1 has no extent", .extents = {8, 0, 8});
    REFUSES("too large", .extents = {1 << 30, 1 << 30});
    SET_ALL(shapes, {60}, .depths = {1});
    shapes[2].depths[0] = 2;
    on_all_ranks(RANKS, make_lattice, NULL, MGI_ERR_INVALID, "disagree on the lattice's depths");
    shapes[2].depths[0] = 11;
    on_all_ranks(RANKS, make_lattice, NULL, MGI_ERR_INVALID, "no grid");
#undef REFUSES
}

TEST(a_halo_that_cannot_be_is_refused_on_every_rank)
{
    form(RANKS, 1);
    SET_ALL(shapes, {9, 4}, .depths = {1});
    on_all_ranks(RANKS, make_lattice, NULL, MGI_OK, NULL);
#define REFUSES(words, ...)                                                                        \
    SET_ALL(fields, .site_bytes = 8);                                                              \
    fields[1] = (mgi_halo_field_t){0, __VA_ARGS__};                                                \
    on_all_ranks(RANKS, make_halo, NULL, MGI_ERR_INVALID, words)
    REFUSES("disagree on the halo's fields", .site_bytes = 16);
    REFUSES("site_bytes is 0", .site_bytes = 0);
    REFUSES("multiple of its 3 components", 8, .components = 3);
    REFUSES("component_stride is 4", 8, 2, .component_stride = 4);
    REFUSES("set its parity", 8, .layout = MGI_LAYOUT_HALF);
    REFUSES("periodic with 9 sites", 8, .parity = MGI_PARITY_EVEN);
    segments[0] = (mgi_halo_options_t){0, 0, &(mgi_direction_t){{1}}, 1};
    REFUSES("disagree on the halo's segments", .site_bytes = 8);
    segments[0] = (mgi_halo_options_t){0, 0, &(mgi_direction_t){{0, 1}}, 1};
    REFUSES("no segment in direction (0, 1, 0, 0)", .site_bytes = 8);
}

TEST(updates_go_in_turn_and_can_be_polled)
{
    form_a_ring(8);
    assert_error(mgi_halo_finish(halos[0], 0, 0), MGI_ERR_INVALID, "no update under way");
    assert_error(mgi_halo_start(halos[0], 1, (void *[]){data}, NULL), MGI_ERR_INVALID,
                 "not this process's");
    assert_error(mgi_halo_start(halos[0], 0, (void *[]){NULL}, NULL), MGI_ERR_INVALID, "field 0");
    assert_ok(start(0));
    assert_error(start(0), MGI_ERR_BUSY, "finish it first");
    assert_status(mgi_halo_finish(halos[0], 0, 0), MGI_AGAIN);
    assert_ok(start(1));
    assert_status(mgi_halo_finish(halos[0], 0, 5), MGI_AGAIN);
    assert_ok(start(2));
    for (int rank = 0; rank < RANKS; rank++)
        assert_ok(mgi_halo_finish(halos[rank], rank, MGI_FOREVER));
    assert_error(mgi_lattice_destroy(lattices[0]), MGI_ERR_BUSY, "halos");
}

TEST(an_endpoint_that_never_starts_fails_the_update_everywhere)
{
    form_a_ring(8);
    halos[0]->messenger->options.timeout_ms = 30;
    assert_ok(start(1));
    assert_error(update(0, NULL), MGI_ERR_TIMEOUT, "waited 30 ms for endpoint 2 in update 1");
    assert_error(start(0), MGI_ERR_TIMEOUT, "for endpoint 2");
    assert_error(mgi_halo_finish(halos[1], 1, MGI_FOREVER), MGI_ERR_PEER, "for endpoint 2");
}

ON_RANK(update_or_cancel)
{
    if (rank == 0)
        return update(0, NULL) == MGI_ERR_CANCELLED ? MGI_OK : MGI_FAILED;
    mgi_sleep(20 * MGI_NS_PER_MS);
    return mgi_halo_cancel(halos[0]);
}

TEST(another_thread_can_cancel_an_update)
{
    form_a_ring(8);
    halos[0]->messenger->options.timeout_ms = 60000;
    on_all_ranks(2, update_or_cancel, NULL, MGI_OK, NULL);
}

ON_RANK(update_often)
{
    for (int i = 0; i < 200; i++)
        MGI_TRY(update(rank, NULL));
    return MGI_OK;
}

/* A few come once, when a message is first early. ASan keeps no block for reuse. */
TEST(updates_allocate_nothing)
{
#ifdef __SANITIZE_ADDRESS__
    skip();
#endif
    for (int i = 0; i < 3; i++) {
        setenv("MGI_TRANSPORTS", i ? "tcp" : "shm", 1);
        form_a_ring(i == 2 ? 80000 : 8);
        on_all_ranks(RANKS, update_often, NULL, MGI_OK, NULL);
        const int before = allocations;
        on_all_ranks(RANKS, update_often, NULL, MGI_OK, NULL);
        assert_in_range(allocations - before, 0, 30);
        disband(NULL);
    }
}

/* The strided copies are only listed, so the field need not exist. */
TEST(a_face_of_many_gigabytes_is_cut_into_strided_copies_that_a_gpu_can_count)
{
    const uint64_t row = 3 * 8 * 2, plane = row * 100000, cube = plane * 3000;
    uint64_t bytes = 0, sum_of_starts = 0, wanted = 0;
    form(1, 1);
    SET_ALL(shapes, {4, 100000, 3000, 5}, .depths = {1});
    SET_ALL(fields, .site_bytes = 8);
    segments[0] = (mgi_halo_options_t){0, 0, &(mgi_direction_t){{1}}, 1};
    assert_ok(make_lattice(0, NULL));
    assert_ok(make_halo(0, NULL));
    const batch_t *batch = &halos[0]->device_groups->copy;
    for (const mgi_strided_copy_t *copy = batch->copies.items;
         copy < batch->copies.items + batch->copies.count; copy++) {
        uint64_t runs = 1;
        for (uint32_t i = 0; i < copy->loops; i++)
            runs *= copy->counts[i];
        assert_in_range(runs * copy->run_bytes, 1, 1 << 30);
        assert_int_equal(copy->to.offset, copy->from.offset + 4 * 8);
        bytes += runs * copy->run_bytes;
        sum_of_starts += runs * copy->from.offset;
        for (uint32_t i = 0; i < copy->loops; i++)
            sum_of_starts += runs / copy->counts[i] *
                             ((uint64_t)copy->counts[i] * (copy->counts[i] - 1) / 2) *
                             (uint64_t)copy->from.strides[i];
    }
    const uint64_t rows = 5 * cube / row;
    wanted = 8 * rows + rows * (rows - 1) / 2 * row;
    assert_true(bytes == 8 * rows && sum_of_starts == wanted);
}

int main(void)
{
#define FORMED(test) cmocka_unit_test_teardown(test, disband)
    const struct CMUnitTest tests[] = {
        FORMED(four_dimensions_have_80_segments_that_fill_one_buffer),
        cmocka_unit_test(the_grid_that_cuts_least_is_chosen),
        cmocka_unit_test(a_hosts_endpoints_get_a_compact_block),
        FORMED(heavy_neighbours_get_the_fastest_links_of_the_graph),
        FORMED(a_lattice_that_cannot_be_is_refused_on_every_rank),
        FORMED(a_halo_that_cannot_be_is_refused_on_every_rank),
        FORMED(updates_go_in_turn_and_can_be_polled),
        FORMED(an_endpoint_that_never_starts_fails_the_update_everywhere),
        FORMED(another_thread_can_cancel_an_update),
        FORMED(updates_allocate_nothing),
        FORMED(a_face_of_many_gigabytes_is_cut_into_strided_copies_that_a_gpu_can_count)};
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
