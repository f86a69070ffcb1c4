/*
 * Random sends and receives among all endpoints, checked against a simple model of matching.
 *
 * Usage: message_model cpu|cuda ENDPOINTS FIRST_SEED ROUNDS [LONGEST_BYTES]
 * It takes its place in a group as `mgi` does. Rank 0 prints the counters of all, as JSON. With
 * $BREAK_RAILS it breaks its connections now and then.
 */
#include "breaker.h"

#include "base/settings.h"
#include "work/msg_timing.h"
#include "work/print.h"
#include "work/world.h"

#include <inttypes.h>
#include <stdio.h>

#define MAX_THREADS 8
#define MAX_SENDS 10 /* From one endpoint to one, in a round. */
#define MAX_RECEIVES (4 * MAX_THREADS * MAX_SENDS)
#define TAGS 3
#define GUARD_BYTES 64

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0                                                                         \
                 : (print_note("line %d, seed %" PRIu64 ", endpoint %d: not %s (%s)", __LINE__,    \
                               self->seed, self->endpoint, #condition, mgi_last_error()),          \
                    _Exit(1)))

enum { RECEIVERS_FIRST, SENDERS_FIRST, CROSSING, RACING, ORDER_COUNT };

typedef struct operation {
    int far;
    uint64_t tag, bytes;
    msg_peer_t memory;
    char *buffer;
    mgi_request_t *request;
    mgi_status_t status;
    mgi_envelope_t envelope;
} operation_t;

typedef struct endpoint_thread {
    int endpoint, receive_count;
    uint64_t seed, draws;
    mgi_mailbox_t *box, *control;
    operation_t sends[MAX_THREADS][MAX_SENDS], receives[MAX_RECEIVES];
    uint32_t cancelled[MAX_THREADS]; /* By source: a mask of its sends to this endpoint. */
    uint32_t told[MAX_THREADS];      /* The same, by destination. */
    mgi_request_t *tellings[MAX_THREADS];
    uint64_t too_small, cancelled_receives, cancelled_sends;
} endpoint_thread_t;

static world_t world;
static uint64_t first_seed, rounds, longest = 300000;

static uint64_t draw(endpoint_thread_t *self, uint64_t below)
{
    return mgi_hash_more(mgi_hash_more(self->seed, (uint64_t)self->endpoint), self->draws++) %
           below;
}

/* ---- The script, which every endpoint can work out ----------------------------------------- */

static uint64_t name_of(uint64_t seed, int source, int destination, int index)
{
    return mgi_hash(seed << 24 | (uint64_t)(source << 16 | destination << 8 | index)) | 1;
}

static int send_count(uint64_t seed, int source, int destination)
{
    return (int)(name_of(seed, source, destination, 255) / 2 % (MAX_SENDS + 1));
}

static uint64_t size_from(uint64_t random)
{
    static const uint64_t edges[] = {0, 1, 40, 1023, 1024, 16384, 16385, 65536, 65537};
    const uint64_t limits[] = {200, 16384, 65536, longest, longest};
    return random % 6 == 5 ? edges[random / 6 % 9] : random / 6 % limits[random % 6];
}

static mgi_envelope_t message_of(uint64_t seed, int source, int destination, int index)
{
    const uint64_t name = name_of(seed, source, destination, index);
    return (mgi_envelope_t){source, name / 2 % TAGS << 40, size_from(mgi_hash(name))};
}

/* ---- Doing it ------------------------------------------------------------------------------ */

static void allocate(endpoint_thread_t *self, operation_t *operation, uint64_t seed)
{
    const bool is_on_host = draw(self, 3) == 0;
    msg_peer_t *memory = &operation->memory;
    *memory = (msg_peer_t){.backend = is_on_host ? &backend_cpu : world.backend};
    operation->buffer = memory->backend->allocate(world.devices[self->endpoint - world.first],
                                                  operation->bytes + GUARD_BYTES);
    operation->status = MGI_AGAIN;
    REQUIRE(operation->buffer &&
            msg_fill(memory, operation->buffer, operation->bytes + GUARD_BYTES, seed));
}

/* With no room for copies, even an empty send waits for its receive. */
static void end_telling(endpoint_thread_t *self)
{
    for (int far = 0; far < world.size; far++) {
        REQUIRE(mgi_request_wait(self->tellings[far], 100000, NULL) == MGI_OK);
        REQUIRE(mgi_request_destroy(self->tellings[far]) == MGI_OK);
    }
}

static void meet(endpoint_thread_t *self)
{
    for (int far = 0; far < world.size; far++)
        REQUIRE(mgi_message_start_send(self->control, far, 0, NULL, 0, &self->tellings[far]) ==
                MGI_OK);
    for (int far = 0; far < world.size; far++)
        REQUIRE(mgi_message_receive(self->control, far, 0, NULL, 0, NULL) == MGI_OK);
    end_telling(self);
}

/* Entries then stay in their rings, as if they were still on their way. */
static void hold_back(endpoint_thread_t *self, bool is_corrupt)
{
    mgi_mailbox_enter(self->box);
    for (int far = 0; far < world.size; far++) {
        link_t *link;
        REQUIRE(mgi_link_open(self->box, far, &link) == MGI_OK);
        link->is_corrupt = is_corrupt;
    }
    mgi_mailbox_leave(self->box);
}

static void start_send(endpoint_thread_t *self, int far, int index)
{
    operation_t *send = &self->sends[far][index];
    const mgi_envelope_t message = message_of(self->seed, self->endpoint, far, index);
    *send = (operation_t){far, message.tag, .bytes = message.bytes};
    allocate(self, send, name_of(self->seed, self->endpoint, far, index));
    REQUIRE(mgi_message_start_send(self->box, far, send->tag, send->buffer, send->bytes,
                                   &send->request) == MGI_OK);
    if (draw(self, 12) == 0)
        REQUIRE(mgi_request_cancel(send->request) == MGI_OK);
}

static void start_receive(endpoint_thread_t *self, int far, uint64_t tag, uint64_t bytes)
{
    REQUIRE(self->receive_count < MAX_RECEIVES);
    operation_t *receive = &self->receives[self->receive_count++];
    *receive = (operation_t){far, tag, .bytes = bytes};
    allocate(self, receive, 0);
    REQUIRE(mgi_message_start_receive(self->box, far, tag, receive->buffer, bytes,
                                      &receive->request) == MGI_OK);
}

/* Some rounds have no wildcard or short buffer, since those keep later ones from being offered. */
static void start_any_receive(endpoint_thread_t *self)
{
    const bool has_wildcards = self->seed / ORDER_COUNT % 2;
    const int far = has_wildcards && draw(self, 6) == 0 ? MGI_ANY_SOURCE
                                                        : (int)draw(self, (uint64_t)world.size);
    const uint64_t tag = draw(self, 5) == 0 ? MGI_ANY_TAG : draw(self, TAGS) << 40;
    const uint64_t bytes = draw(self, 5)   ? mgi_max(longest, 65537)
                           : has_wildcards ? size_from(draw(self, UINT64_MAX))
                                           : 65537 + draw(self, longest);
    start_receive(self, far, tag, bytes);
    if (draw(self, 10) == 0)
        REQUIRE(mgi_request_cancel(
                    self->receives[draw(self, (uint64_t)self->receive_count)].request) == MGI_OK);
}

static void start_all(endpoint_thread_t *self, bool sends, bool receives)
{
    for (int index = 0; index < MAX_SENDS; index++) {
        for (int far = 0; far < world.size; far++) {
            if (sends && index < send_count(self->seed, self->endpoint, far))
                start_send(self, far, index);
            if (receives && draw(self, 2))
                start_any_receive(self);
        }
    }
}

static bool has_ended(endpoint_thread_t *self, operation_t *operation, uint64_t timeout_ms)
{
    if (operation->status == MGI_AGAIN)
        operation->status = mgi_request_wait(operation->request, timeout_ms, &operation->envelope);
    REQUIRE(operation->status >= 0 || operation->status == MGI_ERR_CANCELLED ||
            operation->status == MGI_ERR_TOO_SMALL);
    return operation->status != MGI_AGAIN;
}

/* A buffer that is given back is overwritten at once. Gives whether all sends have ended. */
static bool progress_sends(endpoint_thread_t *self, int far)
{
    uint32_t cancelled = 0;
    for (int index = 0; index < send_count(self->seed, self->endpoint, far); index++) {
        operation_t *send = &self->sends[far][index];
        if (send->request && !has_ended(self, send, 0))
            return false;
        if (send->request) {
            REQUIRE(msg_fill(&send->memory, send->buffer, send->bytes, 0));
            REQUIRE(mgi_request_destroy(send->request) == MGI_OK);
            send->memory.backend->release(send->buffer);
            self->cancelled_sends += send->status == MGI_ERR_CANCELLED;
        }
        send->request = NULL;
        cancelled |= (uint32_t)(send->status == MGI_ERR_CANCELLED) << index;
    }
    self->told[far] = cancelled;
    REQUIRE(mgi_message_start_send(self->control, far, 1, &self->told[far], 4,
                                   &self->tellings[far]) == MGI_OK);
    return true;
}

/* Takes what the scripted receives leave, until every message has been taken or cancelled. */
static void take_the_rest(endpoint_thread_t *self)
{
    bool has_told[MAX_THREADS] = {0};
    int breaks = 0;
    const uint64_t deadline = mgi_after_ms(mgi_now(), 100000);
    for (int told = 0, heard = 0, due = 0, taken = 0;
         told < world.size || heard < world.size || taken < due;) {
        mgi_envelope_t found;
        REQUIRE(mgi_now() < deadline);
        for (int far = 0; far < world.size; far++) {
            if (!has_told[far] && (has_told[far] = progress_sends(self, far)))
                told++;
        }
        while (heard < world.size &&
               mgi_message_probe(self->control, MGI_ANY_SOURCE, 1, 0, &found) == MGI_OK) {
            uint32_t *mask = &self->cancelled[found.source];
            REQUIRE(mgi_message_receive(self->control, found.source, 1, mask, 4, NULL) == MGI_OK);
            due += send_count(self->seed, found.source, self->endpoint) - __builtin_popcount(*mask);
            heard++;
        }
        if (mgi_message_probe(self->box, MGI_ANY_SOURCE, MGI_ANY_TAG, 1, &found) == MGI_OK)
            start_receive(self, found.source, found.tag, found.bytes);
        if (getenv("BREAK_RAILS") && breaks < 2 && draw(self, 6) == 0)
            breaks += break_a_rail(self->box->messenger, draw(self, UINT64_MAX));
        taken = 0;
        for (operation_t *at = self->receives; at < self->receives + self->receive_count; at++)
            taken += has_ended(self, at, 0) && at->status == MGI_OK;
    }
}

/* ---- The model ----------------------------------------------------------------------------- */

/*
 * In the order of their starts, each receive meets the first message left from its source that has
 * its tag. For any source, that is the one it says. One that was cancelled may still have been met.
 */
static void check_receive(endpoint_thread_t *self, operation_t *receive, uint32_t *gone)
{
    const mgi_envelope_t got = receive->envelope;
    uint64_t written = 0;
    REQUIRE(receive->status == MGI_ERR_CANCELLED || receive->far == MGI_ANY_SOURCE ||
            receive->far == got.source);
    for (int index = 0; receive->status != MGI_ERR_CANCELLED; index++) {
        REQUIRE(index < send_count(self->seed, got.source, self->endpoint));
        const mgi_envelope_t wanted = message_of(self->seed, got.source, self->endpoint, index);
        const bool is_same = wanted.tag == got.tag && wanted.bytes == got.bytes;
        if ((gone[got.source] >> index & 1) ||
            (receive->tag != MGI_ANY_TAG && receive->tag != wanted.tag) ||
            ((self->cancelled[got.source] >> index & 1) && !(is_same && receive->status != MGI_OK)))
            continue;
        REQUIRE(is_same);
        REQUIRE(receive->status == (wanted.bytes > receive->bytes ? MGI_ERR_TOO_SMALL : MGI_OK));
        if (receive->status == MGI_OK) {
            gone[got.source] |= 1U << index;
            REQUIRE(msg_check(&receive->memory, receive->buffer, written = got.bytes,
                              name_of(self->seed, got.source, self->endpoint, index)));
        }
        break;
    }
    REQUIRE(msg_check(&receive->memory, receive->buffer + written,
                      receive->bytes - written + GUARD_BYTES, 0));
    REQUIRE(!receive->memory.has_mismatch);
    self->too_small += receive->status == MGI_ERR_TOO_SMALL;
    self->cancelled_receives += receive->status == MGI_ERR_CANCELLED;
}

static void check_all(endpoint_thread_t *self)
{
    uint32_t gone[MAX_THREADS] = {0};
    for (operation_t *at = self->receives; at < self->receives + self->receive_count; at++)
        REQUIRE(mgi_request_cancel(at->request) == MGI_OK);
    for (operation_t *at = self->receives; at < self->receives + self->receive_count; at++) {
        REQUIRE(has_ended(self, at, 100000));
        check_receive(self, at, gone);
        REQUIRE(mgi_request_destroy(at->request) == MGI_OK);
        at->memory.backend->release(at->buffer);
    }
    for (int far = 0; far < world.size; far++)
        REQUIRE((gone[far] | self->cancelled[far]) + 1 ==
                1U << send_count(self->seed, far, self->endpoint));
    REQUIRE(mgi_message_probe(self->box, MGI_ANY_SOURCE, MGI_ANY_TAG, 0, NULL) == MGI_AGAIN);
    self->receive_count = 0;
}

/* Endpoint 0 is inside a call while the last one cancels, and makes no call afterwards. */
static void cancel_during_a_call(endpoint_thread_t *self, bool is_send)
{
    const bool cancels = self->endpoint == world.size - 1;
    operation_t it = {.bytes = 4 << 20};
    if (self->endpoint == 0)
        mgi_mailbox_enter(self->box);
    meet(self);
    if (cancels) {
        allocate(self, &it, 0);
        REQUIRE((is_send ? mgi_message_start_send(self->box, 0, 0, it.buffer, it.bytes, &it.request)
                         : mgi_message_start_receive(self->box, 0, 0, it.buffer, it.bytes,
                                                     &it.request)) == MGI_OK);
        REQUIRE(mgi_request_cancel(it.request) == MGI_OK);
        has_ended(self, &it, 20);
    }
    meet(self);
    if (self->endpoint == 0)
        mgi_mailbox_leave(self->box);
    if (cancels) {
        REQUIRE(has_ended(self, &it, 100000) && it.status == MGI_ERR_CANCELLED);
        REQUIRE(mgi_request_destroy(it.request) == MGI_OK);
        it.memory.backend->release(it.buffer);
    }
    meet(self);
}

static void *run(void *argument)
{
    endpoint_thread_t *self = argument;
    cancel_during_a_call(self, false);
    cancel_during_a_call(self, true);
    for (self->seed = first_seed; self->seed < first_seed + rounds; self->seed++) {
        const uint64_t order = self->seed % ORDER_COUNT;
        self->draws = 0;
        hold_back(self, order == CROSSING);
        meet(self);
        start_all(self, order != RECEIVERS_FIRST, order == RECEIVERS_FIRST || order == RACING);
        if (order != RACING) {
            meet(self);
            start_all(self, order == RECEIVERS_FIRST, order != RECEIVERS_FIRST);
        }
        hold_back(self, false);
        take_the_rest(self);
        end_telling(self);
        check_all(self);
        meet(self);
    }
    return NULL;
}

static bool report(const endpoint_thread_t *endpoint_threads)
{
    static const char *const names[] = {
        "eager",       "hybrid",       "sender_initiated",   "receiver_initiated",
        "ties",        "attach_bytes", "ipc_bytes",          "put_bytes",
        "get_bytes",   "too_small",    "cancelled_receives", "cancelled_sends",
        "resent_bytes"};
    enum { COUNT = sizeof(names) / sizeof(names[0]) };
    uint64_t sums[COUNT] = {0};
    mgi_path_stats_t path = MGI_PATH_STATS_INIT;
    for (const endpoint_thread_t *at = endpoint_threads; at < endpoint_threads + world.count;
         at++) {
        mgi_mailbox_stats_t s = MGI_MAILBOX_STATS_INIT;
        mgi_mailbox_stats(at->box, &s);
        const uint64_t counts[COUNT] = {s.eager,
                                        s.hybrid,
                                        s.sender_initiated,
                                        s.receiver_initiated,
                                        s.ties,
                                        s.attach_bytes,
                                        s.ipc_bytes,
                                        s.put_bytes,
                                        s.get_bytes,
                                        at->too_small,
                                        at->cancelled_receives,
                                        at->cancelled_sends};
        for (int i = 0; i < COUNT; i++)
            sums[i] += counts[i];
    }
    for (int far = 0; far < world.size; far++) {
        for (size_t i = 0; mgi_mailbox_path(endpoint_threads->box, far, i, &path) == MGI_OK; i++)
            sums[COUNT - 1] += path.resent_bytes;
    }
    if (!world_sum(&world, sums, COUNT))
        return false;
    for (int i = 0; world.first == 0 && i < COUNT; i++)
        printf("%s\"%s\": %" PRIu64, i ? ", " : "{", names[i], sums[i]);
    if (world.first == 0)
        printf(", \"transport\": \"%s\"}\n", path.transport);
    return true;
}

int main(int argc, char **argv)
{
    static endpoint_thread_t endpoint_threads[MAX_THREADS];
    pthread_t threads[MAX_THREADS];
    mgi_messenger_t *messengers[2] = {NULL, NULL};
    uint64_t endpoints = 0;
    if (argc < 5 || !mgi_parse_number(argv[2], &endpoints) ||
        !mgi_parse_number(argv[3], &first_seed) || !mgi_parse_number(argv[4], &rounds) ||
        (argc > 5 && !mgi_parse_size(argv[5], &longest)))
        return 2;
    if (!world_open_group(&world, (int)endpoints, 1,
                          strcmp(argv[1], "cpu") == 0 ? MGI_DEVICE_CPU : MGI_DEVICE_CUDA) ||
        world.size > MAX_THREADS ||
        !succeeded(mgi_messenger_create(world.group, NULL, &messengers[0])) ||
        !succeeded(mgi_messenger_create(world.group, NULL, &messengers[1])))
        _Exit(1);
    const int count = world.count;
    for (int i = 0; i < count; i++) {
        endpoint_thread_t *self = &endpoint_threads[i];
        self->endpoint = world.first + i;
        REQUIRE(mgi_messenger_mailbox(messengers[0], self->endpoint, &self->box) == MGI_OK);
        REQUIRE(mgi_messenger_mailbox(messengers[1], self->endpoint, &self->control) == MGI_OK);
        REQUIRE(mgi_thread_start(&threads[i], "party", run, self) == MGI_OK);
    }
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    const bool ok = report(endpoint_threads) && succeeded(mgi_messenger_destroy(messengers[0])) &&
                    succeeded(mgi_messenger_destroy(messengers[1]));
    world_close(&world);
    return !ok;
}
