/*
 * Rows, operators, messages and halos in a seeded order, each of them verified, for a test to break
 * the network under. Rank 0 prints the kind of each round as it begins.
 *
 * Usage: mixed_work auto|cpu|cuda SEED MAX_BYTES STOP_FILE
 * It takes its place in a group as `mgi` does, and ends once it has played each kind and that file
 * exists. The exit status is 1 after an error, and 2 after a wrong result.
 */
#include "../support/operators.h"

#include "work/field.h"
#include "work/msg_timing.h"
#include "work/print.h"
#include "work/workload.h"

#include <stdio.h>
#include <unistd.h>

#define MESSAGES_EACH_ROUND 4

static world_t world;
static mgi_mailbox_t *box;
static uint64_t random_state, max_bytes;
static bool has_mismatch;

/* Every rank draws the same. */
static uint64_t draw(uint64_t limit)
{
    return mgi_hash(++random_state) % limit;
}

static bool exchange_rows(void)
{
    static const uint32_t sizes[] = {0, 8, 16, 100, 4096};
    static workload_t workload;
    const row_spec_t spec = {sizes[draw(COUNT_OF(sizes))], draw(UINT64_MAX), 0};
    outcome_t outcome;
    const bool ok = workload_make(&workload, &world, spec, ROUTE_BY_KEY, draw(max_bytes)) &&
                    workload_run(&workload, &outcome, NULL);
    has_mismatch |= ok && !outcome.verified;
    workload_free(&workload);
    return ok;
}

/* The keys are distinct, so each operator gives each of them once. */
static bool run_operator(void)
{
    const int which = (int)draw(OPERATOR_COUNT);
    const uint64_t rows = draw(max_bytes / sizeof(int64_t) / (uint64_t)world.size) + 1;
    const uint64_t first = draw(UINT64_C(1) << 40) + rows * (uint64_t)world.first;
    int64_t *keys = malloc(rows * sizeof(*keys));
    uint64_t balance = 0;
    mgi_table_t table = {0}, part, copy;
    mgi_result_t *result = NULL;
    lent_t lent;
    for (uint64_t row = 0; keys && row < rows; row++)
        balance += mgi_hash((uint64_t)(keys[row] = (int64_t)mgi_hash(first + row)));
    const mgi_table_t on_host = lend(&lent, (int64_t)rows, keys, NULL, NULL);
    mgi_status_t status = mgi_table_copy(&on_host, world.devices[0], &table);
    if (status == MGI_OK)
        status = start_operator(which, world.channel, &table, NULL, &result);
    while (status == MGI_OK && (status = mgi_result_next(result, &part)) == MGI_OK) {
        status = mgi_table_copy(&part, MGI_CPU, &copy);
        for (int64_t row = 0; status == MGI_OK && row < copy.array.array.length; row++)
            balance -= mgi_hash(((const uint64_t *)copy.array.array.children[0]->buffers[1])[row]);
        if (status == MGI_OK)
            mgi_table_release(&copy);
        mgi_table_release(&part);
    }
    bool ok = succeeded(status == MGI_END ? MGI_OK : status);
    mgi_result_destroy(result);
    mgi_table_release(&table);
    free(keys);
    ok = ok && world_sum(&world, &balance, 1);
    has_mismatch |= ok && balance;
    return ok;
}

static bool pass_a_message(msg_peer_t *msg_peer, void *out, void *in)
{
    const int step = 1 + (int)draw((uint64_t)world.size - 1);
    const int to = (world.first + step) % world.size;
    const int from = (world.first + world.size - step) % world.size;
    const uint64_t bytes = draw((max_bytes >> draw(3) * 6) + 1), tag = draw(1U << 30) + 1;
    mgi_request_t *send = NULL;
    const bool ok = msg_fill(msg_peer, out, bytes, tag + (uint64_t)world.first) &&
                    succeeded(mgi_message_start_send(box, to, tag, out, bytes, &send)) &&
                    succeeded(mgi_message_receive(box, from, tag, in, bytes, NULL)) &&
                    succeeded(mgi_request_wait(send, MGI_FOREVER, NULL)) &&
                    msg_check(msg_peer, in, bytes, tag + (uint64_t)from);
    mgi_request_destroy(send);
    return ok;
}

static bool pass_messages(void)
{
    msg_peer_t msg_peer = {.backend = world.backend, .device = world.devices[0]};
    void *out = world.backend->allocate(world.devices[0], max_bytes);
    void *in = world.backend->allocate(world.devices[0], max_bytes);
    bool ok = out && in;
    for (int i = 0; ok && i < MESSAGES_EACH_ROUND; i++)
        ok = pass_a_message(&msg_peer, out, in);
    has_mismatch |= msg_peer.has_mismatch;
    world.backend->release(out);
    world.backend->release(in);
    return ok;
}

static bool update_halos(void)
{
    static site_field_t field;
    const uint64_t extent = 2 + draw(5);
    const uint64_t words = max_bytes / 128 / (extent * extent * extent);
    bool is_right = true, ok = field_open(&field, &world, extent, 8 + 8 * draw(words % 64 + 1));
    for (int update = 0; ok && update < 3; update++) {
        const uint64_t seed = draw(UINT64_MAX);
        ok = field_fill(&field, 0, seed) &&
             succeeded(mgi_halo_start(field.halo, MGI_EVERY, field.data, NULL)) &&
             succeeded(mgi_halo_finish(field.halo, MGI_EVERY, MGI_FOREVER)) &&
             world.backend->finish(world.devices[0]) && field_check(&field, 0, seed, &is_right);
        has_mismatch |= !is_right;
    }
    field_close(&field);
    return ok;
}

static bool play(const char *stop_file)
{
    static const struct {
        const char *name;
        bool (*play)(void);
    } kinds[] = {{"rows", exchange_rows},
                 {"operators", run_operator},
                 {"messages", pass_messages},
                 {"halos", update_halos}};
    for (uint64_t round = 0, stops = 0; !stops && !has_mismatch; round++) {
        const uint64_t kind = round < COUNT_OF(kinds) ? round : draw(COUNT_OF(kinds));
        if (world.first == 0)
            dprintf(STDOUT_FILENO, "%s\n", kinds[kind].name);
        if (!kinds[kind].play())
            return print_failure("that was among the %s", kinds[kind].name);
        stops = round + 1 >= COUNT_OF(kinds) && access(stop_file, F_OK) == 0;
        if (!has_mismatch && !world_sum(&world, &stops, 1))
            return false;
    }
    return true;
}

int main(int count, char **arguments)
{
    mgi_messenger_t *messenger = NULL;
    if (count != 5) {
        print_note("usage: mixed_work auto|cpu|cuda SEED MAX_BYTES STOP_FILE");
        return 1;
    }
    random_state = mgi_hash(strtoull(arguments[2], NULL, 10));
    max_bytes = strtoull(arguments[3], NULL, 10);
    const mgi_device_kind_t kind = strcmp(arguments[1], "cpu") == 0    ? MGI_DEVICE_CPU
                                   : strcmp(arguments[1], "cuda") == 0 ? MGI_DEVICE_CUDA
                                                                       : MGI_DEVICE_AUTO;
    bool ok = world_open(&world, 1, kind, SCENARIO_EXCHANGE) && world_has_two(&world) &&
              succeeded(mgi_messenger_create(world.group, NULL, &messenger)) &&
              succeeded(mgi_messenger_mailbox(messenger, world.first, &box)) && play(arguments[4]);
    mgi_messenger_destroy(messenger);
    ok &= world_close(&world);
    if (has_mismatch)
        print_note("a result was wrong");
    return has_mismatch ? 2 : !ok;
}
