/* `mgi bench am`: round trips compared with tagged messages, bulk payloads, and incast. */
#include "bench_messages.h"

#include "work/print.h"
#include "work/workload.h"

#include <mgi/active.h>

#include <stdlib.h>

#define BULK_BYTES (UINT64_C(1) << 20)
#define KEY 7
#define INCAST_REQUESTS 2000
#define SLOW_HANDLER_SECONDS 20e-6

enum { ECHO, ECHOED, BULK, SLOW, DONE };

typedef struct active {
    endpoint_thread_t *thread;
    mgi_am_port_t *port;
    bool ok;
    uint64_t echoes, dones, bulk_bytes;
    mgi_am_t ping;
    uint64_t data[MGI_AM_MAX_MEDIUM_BYTES / sizeof(uint64_t)];
    uint64_t incast_count, counts[MGI_MAX_ENDPOINTS], early_counts[MGI_MAX_ENDPOINTS];
} active_t;

static void on_echo(void *context, mgi_am_port_t *port, const mgi_am_t *message)
{
    mgi_am_t reply = *message;
    reply.handler = ECHOED;
    ((active_t *)context)->ok &= succeeded(mgi_am_reply(port, &reply));
}

static void on_echoed(void *context, mgi_am_port_t *port, const mgi_am_t *message)
{
    active_t *self = context;
    (void)port;
    self->echoes++;
    self->thread->peer.has_mismatch |=
        message->word_count != self->ping.word_count || message->bytes != self->ping.bytes ||
        memcmp(message->bytes ? message->payload : message->words, self->data,
               message->bytes + message->word_count * sizeof(uint64_t)) != 0;
}

static void on_bulk(void *context, mgi_am_port_t *port, const mgi_am_t *message)
{
    (void)port;
    ((active_t *)context)->bulk_bytes += message->bytes;
}

/* Shares are counted over the second quarter of all requests, while every sender has work. */
static void on_slow(void *context, mgi_am_port_t *port, const mgi_am_t *message)
{
    active_t *self = context;
    const uint64_t all = (uint64_t)(self->thread->world->size - 1) * INCAST_REQUESTS;
    (void)port;
    self->thread->peer.has_mismatch |= message->words[0] != self->counts[message->endpoint]++;
    self->early_counts[message->endpoint] += 4 * self->incast_count++ / all == 1;
    msg_compute(SLOW_HANDLER_SECONDS);
}

static void on_done(void *context, mgi_am_port_t *port, const mgi_am_t *message)
{
    (void)port;
    (void)message;
    ((active_t *)context)->dones++;
}

static void on_return(void *context, mgi_am_port_t *port, const mgi_am_t *message,
                      const mgi_am_return_t *why)
{
    (void)port;
    (void)message;
    if (((active_t *)context)->ok)
        print_note("%s", why->reason);
    ((active_t *)context)->ok = false;
}

/* A port that only receives is not told that its sender has died, so also probe. */
static bool poll_until(active_t *self, const uint64_t *count, uint64_t wanted)
{
    const endpoint_thread_t *thread = self->thread;
    while (self->ok && *count < wanted) {
        mgi_status_t status = mgi_am_poll(thread->box, 100);
        if (status == MGI_AGAIN)
            status = mgi_message_probe(thread->box, MGI_ANY_SOURCE, MGI_ANY_TAG, 0, NULL);
        self->ok &= status >= 0 || succeeded(status);
    }
    return self->ok;
}

static bool flush(active_t *self)
{
    return self->ok = succeeded(mgi_am_flush(self->port, MGI_FOREVER)) && self->ok;
}

/* Endpoint 1 serves until endpoint 0 sends DONE. */
static bool end_phase(active_t *self)
{
    const mgi_am_t done = {sizeof(done), 1, .handler = DONE};
    if (self->thread->endpoint)
        return poll_until(self, &self->dones, self->dones + 1);
    return succeeded(mgi_am_request(self->port, &done)) && flush(self);
}

static bool time_echoes(active_t *self, uint64_t trips, double *seconds)
{
    const double began = seconds_now();
    for (uint64_t trip = 0; self->thread->endpoint == 0 && trip < trips; trip++) {
        self->data[0]++;
        if (!succeeded(mgi_am_request(self->port, &self->ping)) ||
            !poll_until(self, &self->echoes, self->echoes + 1))
            return false;
    }
    *seconds = (seconds_now() - began) / (double)trips;
    return end_phase(self);
}

static bool time_round_trips(active_t *self)
{
    endpoint_thread_t *thread = self->thread;
    const uint64_t bytes = message_bytes(thread, 8), repeat = thread->arguments->repeat;
    const bool is_short = bytes % 8 == 0 && bytes <= 8 * MGI_AM_MAX_WORDS;
    msg_peer_t on_host = thread->peer;
    on_host.backend = &backend_cpu;
    on_host.device = MGI_CPU;
    self->ping = (mgi_am_t){sizeof(mgi_am_t),
                            1,
                            0,
                            ECHO,
                            is_short ? (uint32_t)bytes / 8 : 0,
                            self->data,
                            self->data,
                            .bytes = is_short ? 0 : bytes};
    uint64_t trips = 0;
    double *timings = calloc(3 * repeat, sizeof(double));
    bool ok = timings && msg_fill(&on_host, self->data, sizeof(self->data), 1);
    for (uint64_t round = 0; ok && round < repeat; round++)
        ok = msg_time_pingpong(&on_host, bytes, &trips, 1, &timings[repeat + round]) &&
             time_echoes(self, trips, &timings[round]);
    thread->peer.has_mismatch |= on_host.has_mismatch;
    for (uint64_t round = 0; ok && round < repeat; round++)
        timings[2 * repeat + round] = timings[round] / (2 * timings[repeat + round]);
    if (ok) {
        add_figure(thread, "round_trip_ratio", json_real(median(timings + 2 * repeat, repeat)));
        add_figure(thread, "message_bytes", json_integer((json_int_t)bytes));
        add_figure(thread, "round_trip_us", json_real(median(timings, repeat) * 1e6));
        add_figure(thread, "tagged_round_trip_us",
                   json_real(median(timings + repeat, repeat) * 2e6));
    }
    free(timings);
    return ok;
}

static bool time_bulk(active_t *self, char *memory, uint64_t bytes, uint64_t seed, double *seconds)
{
    msg_peer_t *peer = &self->thread->peer;
    self->bulk_bytes = 0;
    if (!msg_fill(peer, memory, bytes, peer->side ? 0 : seed) ||
        !(peer->side ? peer->send(peer->context, NULL, 0) : peer->receive(peer->context, NULL, 0)))
        return false;
    const double began = seconds_now();
    for (uint64_t at = 0; !peer->side && at < bytes; at += BULK_BYTES) {
        const mgi_am_t piece = {sizeof(piece),
                                1,
                                0,
                                BULK,
                                0,
                                NULL,
                                memory + at,
                                bytes - at < BULK_BYTES ? bytes - at : BULK_BYTES,
                                true,
                                at};
        if (!succeeded(mgi_am_request(self->port, &piece)))
            return false;
    }
    if (!flush(self))
        return false;
    *seconds = seconds_now() - began;
    if (!end_phase(self))
        return false;
    peer->has_mismatch |= peer->side && self->bulk_bytes != bytes;
    return msg_check(peer, memory, bytes, seed);
}

static bool time_bulks(active_t *self, char *memory, uint64_t bytes)
{
    const uint64_t repeat = self->thread->arguments->repeat;
    double *timings = calloc(repeat, sizeof(double));
    bool ok = timings;
    for (uint64_t round = 0; ok && round <= repeat; round++)
        ok = time_bulk(self, memory, bytes, round + 1, &timings[round ? round - 1 : 0]);
    if (ok)
        add_figure(self->thread, "gb_per_s",
                   json_real((double)bytes / median(timings, repeat) / 1e9));
    free(timings);
    return ok;
}

static bool run_incast(active_t *self)
{
    const endpoint_thread_t *thread = self->thread;
    const int senders = thread->world->size - 1;
    if (thread->endpoint) {
        bool ok = succeeded(mgi_message_receive(thread->box, 0, 1, NULL, 0, NULL));
        for (uint64_t i = 0; ok && i < INCAST_REQUESTS; i++)
            ok = succeeded(mgi_am_request(self->port, &(mgi_am_t){sizeof(mgi_am_t), 0, 0, SLOW, 1,
                                                                  &i, self->data, .bytes = 1024}));
        return ok && flush(self);
    }
    for (int sender = 1; sender <= senders; sender++)
        self->ok &= succeeded(mgi_message_send(thread->box, sender, 1, NULL, 0));
    if (!poll_until(self, &self->incast_count, (uint64_t)senders * INCAST_REQUESTS))
        return false;
    mgi_mailbox_stats_t stats = MGI_MAILBOX_STATS_INIT;
    double least = INFINITY, most = 0;
    mgi_mailbox_stats(thread->box, &stats);
    for (int sender = 1; sender <= senders; sender++) {
        least = fmin(least, (double)self->early_counts[sender] * 4 / INCAST_REQUESTS);
        most = fmax(most, (double)self->early_counts[sender] * 4 / INCAST_REQUESTS);
    }
    add_figure(thread, "least_share", json_real(least));
    add_figure(thread, "most_share", json_real(most));
    add_figure(thread, "most_held", json_integer((json_int_t)stats.am_most_held));
    return true;
}

bool run_active_messages(endpoint_thread_t *thread)
{
    static const mgi_am_handler_t handlers[] = {on_echo, on_echoed, on_bulk, on_slow, on_done};
    const backend_t *backend = thread->peer.backend;
    const uint64_t bytes = thread->endpoint > 1 ? 0 : bench_bytes(thread->arguments, thread->world);
    active_t *self = calloc(1, sizeof(*self));
    char *memory = backend->allocate(thread->peer.device, bytes);
    bool ok = self && memory;
    if (ok) {
        const mgi_am_port_options_t options = {sizeof(options),
                                               0,
                                               KEY,
                                               handlers,
                                               sizeof(handlers) / sizeof(handlers[0]),
                                               on_return,
                                               self,
                                               memory,
                                               .segment_bytes = thread->endpoint == 1 ? bytes : 0};
        self->thread = thread;
        self->ok = true;
        ok =
            succeeded(mgi_am_port_open(thread->box, &options, &self->port)) &&
            (thread->endpoint > 1 || (time_round_trips(self) && time_bulks(self, memory, bytes))) &&
            (thread->world->size < 3 || run_incast(self));
        if (!succeeded(mgi_am_port_close(self->port)))
            _Exit(EXIT_FAILED);
    }
    backend->release(memory);
    free(self);
    return ok;
}
