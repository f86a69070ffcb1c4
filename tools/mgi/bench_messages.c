/* `mgi bench pingpong` and `overlap`, and the set-up and report of `am`. */
#include "bench_messages.h"

#include "base/thread.h"
#include "work/paths.h"
#include "work/print.h"

#include <stdio.h>

/* The counts that are summed over all endpoints, and shown. */
#define COUNTS(X)                                                                                  \
    X(eager)                                                                                       \
    X(hybrid)                                                                                      \
    X(sender_initiated)                                                                            \
    X(receiver_initiated)                                                                          \
    X(ties) X(attach_bytes) X(ipc_bytes) X(put_bytes) X(get_bytes) X(am_handled) X(am_deferred)

typedef struct runner {
    endpoint_thread_t thread;
    bool (*run)(endpoint_thread_t *thread);
    pthread_t handle;
    bool has_thread, ok;
} runner_t;

static bool run_pingpong(endpoint_thread_t *thread)
{
    const arguments_t *arguments = thread->arguments;
    const uint64_t bytes = message_bytes(thread, 8);
    uint64_t trips = has_option(arguments, OPTION_BYTES) && bytes
                         ? (arguments->bytes + 2 * bytes - 1) / (2 * bytes)
                         : 0;
    double seconds = 0;
    if (thread->endpoint > 1)
        return true;
    if (!msg_time_pingpong(&thread->peer, bytes, &trips, arguments->repeat, &seconds))
        return false;
    add_figure(thread, "message_bytes", json_integer((json_int_t)bytes));
    add_figure(thread, "round_trips", json_integer((json_int_t)trips));
    add_figure(thread, "one_way_us", json_real(seconds * 1e6));
    add_figure(thread, "gb_per_s", json_real((double)bytes / seconds / 1e9));
    return true;
}

static bool run_overlap(endpoint_thread_t *thread)
{
    const uint64_t bytes = message_bytes(thread, 1 << 20);
    double early = 0, late = 0;
    if (thread->endpoint > 1)
        return true;
    if (!msg_time_overlap(&thread->peer, bytes, false, thread->arguments->repeat, &early) ||
        !msg_time_overlap(&thread->peer, bytes, true, thread->arguments->repeat, &late))
        return false;
    add_figure(thread, "message_bytes", json_integer((json_int_t)bytes));
    add_figure(thread, "compute_us", json_real(MSG_COMPUTE_SECONDS * 1e6));
    add_figure(thread, "early_receiver_send_us", json_real(early * 1e6));
    add_figure(thread, "late_receiver_send_us", json_real(late * 1e6));
    add_figure(thread, "gb_per_s", json_real((double)bytes / early / 1e9));
    return true;
}

/* Exits on failure, since this process's other endpoints would wait for the failed one. */
static void *run_endpoint_thread(void *argument)
{
    runner_t *runner = argument;
    runner->ok = runner->run(&runner->thread);
    if (!runner->ok && runner->thread.world->count > 1)
        _Exit(EXIT_FAILED);
    return NULL;
}

static bool run_threads(runner_t *runners, int count)
{
    bool ok = true;
    for (int i = 1; ok && i < count; i++)
        ok = runners[i].has_thread = succeeded(
            mgi_thread_start(&runners[i].handle, "mgi-endpoint", run_endpoint_thread, &runners[i]));
    if (!ok)
        _Exit(EXIT_FAILED);
    run_endpoint_thread(runners);
    for (int i = 1; i < count; i++)
        pthread_join(runners[i].handle, NULL);
    return runners->ok;
}

static bool add_counts(const world_t *world, const runner_t *runners, json_t *figures)
{
#define NAME(field) #field,
    static const char *const names[] = {COUNTS(NAME)};
    enum { COUNT = sizeof(names) / sizeof(names[0]) };
    uint64_t sums[COUNT + 1] = {0};
    json_t *paths = json_array(), *counts = json_object();
    for (int i = 0; i < world->count; i++) {
        const endpoint_thread_t *thread = &runners[i].thread;
        mgi_mailbox_stats_t stats = MGI_MAILBOX_STATS_INIT;
        uint64_t *sum = sums;
        mgi_mailbox_stats(thread->box, &stats);
#define ADD(field) *sum++ += stats.field;
        COUNTS(ADD)
        *sum += thread->peer.has_mismatch;
        if (thread->endpoint < 2)
            paths_of_mailbox(thread->box, !thread->endpoint, paths);
    }
    const bool ok = world_sum(world, sums, COUNT + 1) && world_concat_json(world, &paths);
    for (size_t i = 0; i < COUNT; i++)
        json_object_set_new(counts, names[i], json_integer((json_int_t)sums[i]));
    json_object_set(figures, "remote_gb_per_s", json_object_get(figures, "gb_per_s"));
    json_object_set_new(figures, "counts", counts);
    json_object_set_new(figures, "paths", paths);
    json_object_set_new(figures, "verified", json_boolean(sums[COUNT] == 0));
    return ok;
}

static void print_text(const world_t *world, json_t *figures)
{
    const json_t *paths = json_object_get(figures, "paths");
    const char *name;
    json_t *value;
    printf("%s: %d %s endpoints over %s%s\n", text_at(figures, "scenario"), world->size,
           world->backend->name, text_at(json_array_get(paths, 0), "transport"),
           world->shares_a_gpu ? " (sharing a GPU)" : "");
    json_object_foreach (figures, name, value) {
        if (json_is_real(value) && strcmp(name, "remote_gb_per_s") != 0)
            printf("  %-24s %.3f\n", name, json_real_value(value));
    }
    json_object_foreach (json_object_get(figures, "counts"), name, value) {
        if (json_integer_value(value))
            printf("  %-24s %lld\n", name, json_integer_value(value));
    }
    bench_print_end(paths, json_is_true(json_object_get(figures, "verified")));
}

static bool measure(const arguments_t *arguments, const world_t *world, mgi_messenger_t *messenger,
                    json_t *figures)
{
    static runner_t runners[MAX_ENDPOINTS];
    for (int i = 0; i < world->count; i++) {
        endpoint_thread_t *thread = &runners[i].thread;
        *thread = (endpoint_thread_t){arguments, world, world->first + i, .figures = figures};
        runners[i].run = strcmp(arguments->operand, "am") == 0        ? run_active_messages
                         : strcmp(arguments->operand, "overlap") == 0 ? run_overlap
                                                                      : run_pingpong;
        if (!succeeded(mgi_messenger_mailbox(messenger, thread->endpoint, &thread->box)))
            return false;
        thread->side = (mailbox_side_t){thread->box, .far = !thread->endpoint};
        thread->peer = msg_peer_on_mailbox(&thread->side, world->backend, world->devices[i]);
    }
    return run_threads(runners, world->count) && add_counts(world, runners, figures);
}

int bench_messages(const arguments_t *arguments)
{
    static world_t world;
    mgi_messenger_t *messenger = NULL;
    json_t *figures = NULL;
    bool ok = world_open_group(&world, (int)arguments->endpoints, 2, arguments->device) &&
              (world.size > 1 ||
               print_failure("this scenario needs two endpoints or more; raise --endpoints")) &&
              succeeded(mgi_messenger_create(world.group, NULL, &messenger)) &&
              (figures = json_pack("{s:s, s:s, s:i, s:i, s:b}", "scenario", arguments->operand,
                                   "device", world.backend->name, "endpoints", world.size,
                                   "processes", mgi_group_rank_count(world.group), "shared_gpu",
                                   world.shares_a_gpu)) &&
              measure(arguments, &world, messenger, figures);
    const bool prints = ok && mgi_group_rank(world.group) == 0;
    if (prints && has_option(arguments, OPTION_JSON))
        ok = print_json(json_incref(figures));
    else if (prints)
        print_text(&world, figures);
    ok = ok && json_is_true(json_object_get(figures, "verified"));
    json_decref(figures);
    const mgi_status_t status = mgi_messenger_destroy(messenger);
    ok = ok && succeeded(status);
    return world_close(&world) && ok ? EXIT_DONE : EXIT_FAILED;
}
