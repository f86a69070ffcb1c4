/*
 * Makes channels, messengers and halos, uses each, and keeps them all. Rank 0 prints the most that
 * any rank holds after one of each, and after all of them, as JSON.
 *
 * Usage: many_objects CHANNELS MESSENGERS HALOS
 * It takes its place in a group as `mgi` does.
 */
#include "../support/usage.h"

#include "work/field.h"
#include "work/print.h"
#include "work/workload.h"

#include <mgi/message.h>

#include <inttypes.h>

#define MAX_OBJECTS 32

typedef struct holdings {
    int64_t descriptors, threads, address_space_mib, resident_mib;
} holdings_t;

static world_t world;
static mgi_channel_t *channels[MAX_OBJECTS];
static mgi_messenger_t *messengers[MAX_OBJECTS];
static site_field_t fields[MAX_OBJECTS];

static bool add_channel(mgi_channel_t **channel)
{
    static workload_t workload;
    outcome_t outcome;
    if (!succeeded(mgi_channel_create(world.group, NULL, channel)))
        return false;
    world_t with_channel = world;
    with_channel.channel = *channel;
    with_channel.sources = with_channel.destinations = (endpoint_range_t){0, world.size};
    with_channel.has_members = true;
    const bool ok = workload_make(&workload, &with_channel, (row_spec_t){16, 1, 0}, ROUTE_BY_KEY,
                                  (uint64_t)world.size * (uint64_t)world.size * 64) &&
                    workload_run(&workload, &outcome, NULL) &&
                    (outcome.verified || print_failure("rows were wrong"));
    workload_free(&workload);
    return ok;
}

/* Every rank sends to every other. */
static bool add_messenger(mgi_messenger_t **messenger)
{
    mgi_mailbox_t *box;
    bool ok = succeeded(mgi_messenger_create(world.group, NULL, messenger)) &&
              succeeded(mgi_messenger_mailbox(*messenger, world.first, &box));
    for (int far = 0; ok && far < world.size; far++)
        ok = far == world.first ||
             succeeded(mgi_message_send(box, far, 0, &world.first, sizeof(world.first)));
    for (int far = 0, got = 0; ok && far < world.size; far++)
        ok = far == world.first ||
             (succeeded(mgi_message_receive(box, far, 0, &got, sizeof(got), NULL)) &&
              (got == far || print_failure("a message was wrong")));
    return ok;
}

static bool add_halo(site_field_t *field)
{
    bool is_right = true;
    return field_open(field, &world, 2, 8) && field_fill(field, 0, 1) &&
           succeeded(mgi_halo_start(field->halo, MGI_EVERY, field->data, NULL)) &&
           succeeded(mgi_halo_finish(field->halo, MGI_EVERY, MGI_FOREVER)) &&
           field_check(field, 0, 1, &is_right) && (is_right || print_failure("a halo was wrong"));
}

static int64_t address_space_mib(void)
{
    char line[128] = "";
    FILE *sizes = fopen("/proc/self/statm", "r");
    if (!sizes || !fgets(line, sizeof(line), sizes))
        abort();
    fclose(sizes);
    return strtoll(line, NULL, 10) * getpagesize() >> 20;
}

static bool report(const char *name, const char *end)
{
    static holdings_t all[MGI_MAX_ENDPOINTS];
    if (!world_sum(&world, NULL, 0))
        return false;
    const usage_t usage = usage_now();
    holdings_t most = {usage.of[DESCRIPTORS], usage.of[THREADS], address_space_mib(),
                       usage.of[RESIDENT_KIB] >> 10};
    if (!succeeded(mgi_group_all_gather(world.group, &most, sizeof(most), all, 0)))
        return false;
    for (const holdings_t *at = all; at < all + world.size; at++) {
#define RAISE(field) (most.field = at->field > most.field ? at->field : most.field)
        RAISE(descriptors);
        RAISE(threads);
        RAISE(address_space_mib);
        RAISE(resident_mib);
    }
    if (world.first == 0)
        printf("%s: {\"descriptors\": %" PRId64 ", \"threads\": %" PRId64
               ", \"address_space_mib\": %" PRId64 ", \"resident_mib\": %" PRId64 "}%s",
               name, most.descriptors, most.threads, most.address_space_mib, most.resident_mib,
               end);
    return true;
}

int main(int count, char **arguments)
{
    long wanted[3];
    for (int i = 0; i < 3; i++) {
        if (count != 4 || (wanted[i] = strtol(arguments[i + 1], NULL, 10)) > MAX_OBJECTS) {
            print_note("usage: many_objects CHANNELS MESSENGERS HALOS, each up to %d", MAX_OBJECTS);
            return 2;
        }
    }
    bool ok = world_open_group(&world, 1, 1, MGI_DEVICE_CPU);
    for (int i = 0; ok && i < MAX_OBJECTS; i++) {
        ok = (i >= wanted[0] || add_channel(&channels[i])) &&
             (i >= wanted[1] || add_messenger(&messengers[i])) &&
             (i >= wanted[2] || add_halo(&fields[i])) && (i || report("{\"one\"", ", "));
    }
    ok = ok && report("\"all\"", "}\n");
    for (int i = 0; i < MAX_OBJECTS; i++) {
        field_close(&fields[i]);
        mgi_messenger_destroy(messengers[i]);
        mgi_channel_destroy(channels[i]);
    }
    return !(world_close(&world) && ok);
}
