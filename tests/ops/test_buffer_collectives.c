/* The collectives, on buffers in each endpoint's own memory. */
#include "groups.h"

#include <mgi/hash.h>

#define MAX_BYTES 1500001U
#define VALUES MGI_MAX_REDUCE_VALUES

static char noise[MAX_ENDPOINTS * MAX_BYTES + 16], blank[sizeof(noise)];

/* A buffer for each endpoint. */
typedef struct memory {
    mgi_table_t tables[MAX_ENDPOINTS];
    mgi_buffer_t buffers[MAX_ENDPOINTS];
} memory_t;

/* The buffer starts `skip` bytes into its allocation, and `data`. */
static void fill(memory_t *memory, int endpoint, const char *data, uint64_t skip, uint64_t bytes)
{
    mgi_table_t *table = &memory->tables[endpoint];
    *table = table_on(world.devices[endpoint], "l", data, (int64_t)(skip + bytes) / 8 + 1);
    memory->buffers[endpoint] = (mgi_buffer_t){(char *)values_of(table, 0) + skip, bytes};
}

/* It starts with `data`, and is blank after that. Releases it. */
static void assert_holds(memory_t *memory, int endpoint, const char *data, uint64_t bytes)
{
    mgi_table_t copy;
    const mgi_buffer_t *buffer = &memory->buffers[endpoint];
    assert_ok(mgi_table_copy(&memory->tables[endpoint], MGI_CPU, &copy));
    const char *got =
        (const char *)values_of(&copy, 0) +
        ((char *)buffer->data - (const char *)values_of(&memory->tables[endpoint], 0));
    assert_int_equal(memcmp(got, data, bytes), 0);
    assert_int_equal(memcmp(got + bytes, blank, buffer->bytes - bytes), 0);
    mgi_table_release(&copy);
    mgi_table_release(&memory->tables[endpoint]);
}

typedef struct spread {
    int root;
    memory_t own, all;
    uint64_t offsets[2][MAX_ENDPOINTS + 1];
} spread_t;

static mgi_status_t gather(int rank, void *context)
{
    spread_t *it = context;
    mgi_channel_t *channel = world.channels[rank];
    const mgi_buffer_t *own = it->own.buffers + world.firsts[rank];
    const mgi_buffer_t *all = it->all.buffers + world.firsts[rank];
    const mgi_status_t status =
        mgi_op_gather(channel, it->root, own, NULL, it->offsets[rank], NULL);
    return status == MGI_OK ? mgi_op_gather(channel, it->root, own, all, NULL, NULL) : status;
}

TEST(a_gather_joins_buffers_of_any_sizes)
{
    static const uint64_t sizes[] = {0, 1, 960, 5000, MAX_BYTES};
    for (int round = 0; round < 5; round++) {
        spread_t it = {.root = round % 2 ? MGI_EVERY : round / 2 % world.size};
        uint64_t starts[MAX_ENDPOINTS + 1] = {0};
        const char *data = noise + round;
        for (int i = 0; i < world.size; i++) {
            starts[i + 1] = starts[i] + sizes[(round + 3 * i) % 5];
            fill(&it.own, i, noise + starts[i], (uint64_t)round, starts[i + 1] - starts[i]);
        }
        for (int i = 0; i < world.size; i++)
            fill(&it.all, i, blank, 0, starts[world.size] + 3);
        on_world(gather, &it, MGI_OK, NULL);
        for (int rank = 0; rank < world.ranks; rank++)
            assert_memory_equal(it.offsets[rank], starts, sizeof(starts));
        for (int i = 0; i < world.size; i++) {
            assert_holds(&it.own, i, data + starts[i], starts[i + 1] - starts[i]);
            assert_holds(&it.all, i, data,
                         it.root == i || it.root == MGI_EVERY ? starts[world.size] : 0);
        }
    }
}

static mgi_status_t broadcast(int rank, void *context)
{
    const spread_t *it = context;
    return mgi_op_broadcast(world.channels[rank], it->root, it->own.buffers + world.firsts[rank],
                            NULL);
}

TEST(a_broadcast_copies_the_roots_buffer)
{
    static const uint64_t sizes[] = {0, 7, MAX_BYTES};
    for (size_t round = 0; round < COUNT_OF(sizes); round++) {
        spread_t it = {.root = world.size - 1};
        for (int i = 0; i < world.size; i++)
            fill(&it.own, i, i == it.root ? noise : blank, 0, sizes[round] + (i != it.root));
        on_world(broadcast, &it, MGI_OK, NULL);
        for (int i = 0; i < world.size; i++)
            assert_holds(&it.own, i, noise, sizes[round]);
    }
}

TEST(a_short_buffer_or_a_wrong_root_fails_everywhere)
{
    spread_t it = {.root = 9};
    for (int i = 0; i < world.size; i++)
        fill(&it.own, i, blank, 0, i == world.size - 1 ? 1 : 2);
    on_world(broadcast, &it, MGI_ERR_INVALID, "the root is 9");
    it.root = 0;
    if (world.size > 1)
        on_world(broadcast, &it, MGI_ERR_INVALID, "has 1 bytes, and needs 2");
    for (int i = 0; i < world.size; i++)
        assert_holds(&it.own, i, blank, 0);
}

typedef struct reduction {
    mgi_function_t function;
    bool is_prefix;
    mgi_number_t type;
    union {
        int64_t integer;
        double real;
    } values[MAX_ENDPOINTS][VALUES];
} reduction_t;

static mgi_status_t reduce(int rank, void *context)
{
    reduction_t *it = context;
    void *own = it->values[world.firsts[rank]];
    return it->is_prefix
               ? mgi_op_prefix_sum(world.channels[rank], it->type, own, VALUES, NULL)
               : mgi_op_all_reduce(world.channels[rank], it->function, it->type, own, VALUES, NULL);
}

static int64_t value_at(const reduction_t *it, int endpoint, int index)
{
    const int64_t value = (int64_t)(mgi_hash_more((uint64_t)endpoint, (uint64_t)index) >> 23);
    return it->type == MGI_NUMBER_UINT64 ? value : value - (INT64_C(1) << 40);
}

static int64_t reduced(const reduction_t *it, int endpoints, int index)
{
    int64_t total = endpoints ? value_at(it, 0, index) : 0;
    for (int i = 1; i < endpoints; i++) {
        const int64_t next = value_at(it, i, index);
        if (it->function == MGI_FUNCTION_SUM)
            total += next;
        else if ((next < total) == (it->function == MGI_FUNCTION_MIN))
            total = next;
    }
    return total;
}

TEST(reductions_and_prefix_sums_take_each_endpoints_values)
{
    static const mgi_function_t functions[] = {MGI_FUNCTION_SUM, MGI_FUNCTION_SUM, MGI_FUNCTION_MIN,
                                               MGI_FUNCTION_MAX};
    for (int round = 0; round < 12; round++) {
        reduction_t it = {functions[round % 4], round % 4 == 0, .type = (mgi_number_t)(round / 4)};
        const bool is_real = it.type == MGI_NUMBER_DOUBLE;
        for (int at = 0; at < world.size * VALUES; at++) {
            const int i = at / VALUES, index = at % VALUES;
            it.values[i][index].integer = value_at(&it, i, index);
            if (is_real)
                it.values[i][index].real = (double)value_at(&it, i, index);
        }
        on_world(reduce, &it, MGI_OK, NULL);
        for (int at = 0; at < world.size * VALUES; at++) {
            const int i = at / VALUES, index = at % VALUES;
            assert_int_equal(is_real ? (int64_t)it.values[i][index].real
                                     : it.values[i][index].integer,
                             reduced(&it, it.is_prefix ? i : world.size, index));
        }
    }
}

TEST(a_sum_that_overflows_is_refused)
{
    reduction_t it = {MGI_FUNCTION_SUM, .type = MGI_NUMBER_INT64};
    for (int i = 0; i < world.size; i++)
        it.values[i][1].integer = INT64_MAX;
    if (world.size == 1)
        on_world(reduce, &it, MGI_OK, NULL);
    else
        on_world(reduce, &it, MGI_ERR_INVALID, "value 1 overflows");
}

static mgi_status_t barrier(int rank, void *context __attribute__((unused)))
{
    return mgi_op_barrier(world.channels[rank], NULL);
}

/* No rank is in the call when the last abandons it, so that cannot have waited. */
TEST(an_abandoned_call_fails_on_the_others_and_the_next_is_in_step)
{
    mgi_group_t *last = world.groups[world.ranks - 1];
    assert_error(mgi_group_abandon_call(NULL, "why"), MGI_ERR_INVALID, "needs a group");
    assert_error(mgi_group_abandon_call(last, NULL), MGI_ERR_INVALID, "a reason");
    assert_error(mgi_channel_abandon_call(NULL, "why"), MGI_ERR_INVALID, "needs a channel");
    for (int round = 0; round < 10; round++) {
        char own = 0, all[2];
        assert_ok(mgi_group_abandon_call(last, "100% of its %s is wrong"));
        assert_ok(mgi_channel_abandon_call(world.channels[world.ranks - 1], "it has no input"));
        if (world.ranks > 1)
            assert_error(round % 2 ? barrier(0, NULL)
                                   : mgi_channel_all_gather(world.channels[0], &own, 1, all, 60000),
                         MGI_ERR_CANCELLED, "rank 1: it has no input");
        on_world(barrier, NULL, MGI_OK, NULL);
        if (world.ranks > 1)
            assert_error(mgi_group_all_gather(world.groups[0], &own, 1, all, 60000),
                         MGI_ERR_CANCELLED, "rank 1: 100% of its %s is wrong");
    }
    for (int rank = 0; rank < world.ranks; rank++)
        assert_ok(mgi_channel_abandon_call(world.channels[rank], "none can"));
    on_world(barrier, NULL, MGI_OK, NULL);
}

int main(int argc, char **argv)
{
    for (size_t i = 0; i < sizeof(noise); i++)
        noise[i] = (char)mgi_hash_more(0, i);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gather_joins_buffers_of_any_sizes),
        cmocka_unit_test(a_broadcast_copies_the_roots_buffer),
        cmocka_unit_test(a_short_buffer_or_a_wrong_root_fails_everywhere),
        cmocka_unit_test(reductions_and_prefix_sums_take_each_endpoints_values),
        cmocka_unit_test(a_sum_that_overflows_is_refused),
        cmocka_unit_test(an_abandoned_call_fails_on_the_others_and_the_next_is_in_step),
    };
    return run_on_worlds(tests, COUNT_OF(tests), argc, argv);
}
