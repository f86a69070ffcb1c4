#include "rounds.h"

#include "work/field.h"
#include "work/print.h"
#include "work/workload.h"

#include <stdlib.h>

#define ENDPOINTS_EACH 2
#define MAX_WORDS (1U << 18)

static uint64_t draw(era_t *era, uint64_t limit)
{
    return mgi_hash(++era->random) % limit;
}

static bool make_rows(era_t *era, workload_t *workload)
{
    static const uint32_t sizes[] = {0, 4, 16, 64, 100, 4096};
    const row_spec_t spec = {sizes[draw(era, 6)], mgi_hash(era->random), (double)draw(era, 2)};
    return workload_make(workload, &era->world, spec, ROUTE_BY_KEY, draw(era, 4 << 20));
}

static bool exchange(era_t *era)
{
    static workload_t workload;
    outcome_t outcome;
    const bool ok =
        make_rows(era, &workload) && workload_run(&workload, &outcome, NULL) && outcome.verified;
    workload_free(&workload);
    return ok;
}

/* One rank never launches, so the other's endpoints are waiting when the fault comes. */
static bool spoil(era_t *era, mgi_status_t fault)
{
    static workload_t workload;
    const world_t *world = &era->world;
    const bool is_culprit = draw(era, 2) == (uint64_t)mgi_group_rank(world->group);
    const mgi_transfer_options_t options = {sizeof(options),
                                            fault == MGI_ERR_TIMEOUT ? 1 + draw(era, 5) : 0, 0};
    mgi_transfer_t *transfer = NULL;
    bool ok = make_rows(era, &workload) &&
              succeeded(mgi_transfer_create(
                  world->channel, workload.job.row_bytes ? workload.job.row_bytes : MGI_RECORDS,
                  &options, &transfer));
    if (ok && !is_culprit)
        world->backend->launch_exchange(transfer, &workload.job);
    if (ok && is_culprit && fault == MGI_ERR_CANCELLED)
        ok = succeeded(mgi_transfer_cancel(transfer));
    ok = ok && (mgi_transfer_wait(transfer, MGI_FOREVER) == fault ||
                print_failure("wanted \"%s\": %s", mgi_status_text(fault), mgi_last_error()));
    ok &= succeeded(mgi_transfer_destroy(transfer));
    workload_free(&workload);
    return ok;
}

static bool cancel(era_t *era)
{
    return spoil(era, MGI_ERR_CANCELLED);
}

static bool miss_a_deadline(era_t *era)
{
    return spoil(era, MGI_ERR_TIMEOUT);
}

static bool swap(era_t *era, bool breaks)
{
    static uint64_t out[MAX_WORDS], in[MAX_WORDS];
    const int own = era->world.first, other = ENDPOINTS_EACH - own;
    const uint64_t words = draw(era, (MAX_WORDS >> draw(era, 18)) + 1), tag = draw(era, 1U << 30);
    mgi_request_t *send = NULL;
    for (uint64_t i = 0; i < words; i++)
        out[i] = mgi_hash(tag + i + (uint64_t)own);
    bool ok = succeeded(mgi_message_start_send(era->mailbox, other, tag, out, 8 * words, &send));
    if (breaks && draw(era, 2) == (own == 0))
        era->break_a_rail(era->messenger, mgi_hash(tag));
    ok = ok && succeeded(mgi_message_receive(era->mailbox, other, tag, in, 8 * words, NULL)) &&
         succeeded(mgi_request_wait(send, MGI_FOREVER, NULL));
    for (uint64_t i = 0; ok && i < words; i++)
        ok = in[i] == mgi_hash(tag + i + (uint64_t)other) || print_failure("a message was damaged");
    return succeeded(mgi_request_destroy(send)) && ok;
}

static bool swap_messages(era_t *era)
{
    bool ok = true;
    for (int i = 0; ok && i < 10; i++)
        ok = swap(era, false);
    return ok;
}

static bool break_a_connection(era_t *era)
{
    return swap(era, draw(era, 20) == 0);
}

static bool update_halos(era_t *era)
{
    static site_field_t field;
    const world_t *world = &era->world;
    bool is_right = true, ok = field_open(&field, world, 2 + draw(era, 5), 8 + 8 * draw(era, 9));
    for (int i = 0; ok && i < world->count; i++)
        ok = field_fill(&field, i, era->random);
    ok = ok && succeeded(mgi_halo_start(field.halo, MGI_EVERY, field.data, NULL)) &&
         succeeded(mgi_halo_finish(field.halo, MGI_EVERY, MGI_FOREVER));
    for (int i = 0; ok && i < world->count; i++)
        ok = world->backend->finish(world->devices[i]) &&
             field_check(&field, i, era->random, &is_right);
    field_close(&field);
    return ok && is_right;
}

static bool connect_all(era_t *era)
{
    const endpoint_range_t all = {0, era->world.size};
    return world_connect(&era->world, all, all, NULL);
}

kind_of_round_t kinds_of_round[] = {
    {"transfers", exchange, 0},
    {"cancels", cancel, 0},
    {"missed deadlines", miss_a_deadline, 0},
    {"bursts of messages", swap_messages, 0},
    {"messages, some over a breaking connection", break_a_connection, 0},
    {"halos", update_halos, 0},
    {NULL, NULL, 0}};

bool era_play(era_t *era)
{
    kind_of_round_t *kind =
        &kinds_of_round[draw(era, sizeof(kinds_of_round) / sizeof(*kinds_of_round) - 1)];
    kind->played++;
    return kind->play(era) || print_failure("that was among the %s", kind->name);
}

bool era_open(era_t *era, const char *id, int rank, mgi_device_kind_t kind, uint64_t seed)
{
    const mgi_group_options_t options = {
        sizeof(options), ENDPOINTS_EACH, kind, NULL, (uint64_t)rank, 2, id, .timeout_ms = 60000};
    mgi_group_t *group = NULL;
    *era = (era_t){.random = mgi_hash(seed), .break_a_rail = era->break_a_rail};
    return succeeded(mgi_group_create(&options, &group)) && world_adopt(&era->world, group) &&
           connect_all(era) && succeeded(mgi_messenger_create(group, NULL, &era->messenger)) &&
           succeeded(mgi_messenger_mailbox(era->messenger, era->world.first, &era->mailbox));
}

bool era_close(era_t *era)
{
    return succeeded(mgi_messenger_destroy(era->messenger)) &&
           succeeded(mgi_channel_destroy(era->world.channel)) &&
           succeeded(mgi_group_destroy(era->world.group));
}
