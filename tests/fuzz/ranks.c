/*
 * What one rank sends to another that trusts it. Three real ranks are threads here. Rank 0 plays
 * its part of some work, and the input stands for rank 1's part:
 *
 * | rows, messages, control | The packets on a rail, for that service.                          |
 * | relay                   | The packets on a rail from rank 1 through rank 0 to rank 2.       |
 * | agreements              | Changes to what rank 1 brings to the collectives that make things. |
 *
 * With $SEEDS it plays all parts, leaves each connection's bytes in that folder, and ends.
 */
#include "channel/channel.h"
#include "group/group.h"
#include "message/messenger.h"
#include "message/net/peer.h"
#include "rail/proxy.h"

#include <mgi/active.h>
#include <mgi/cpu.h>
#include <mgi/halo.h>
#include <mgi/ops.h>

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef TARGET
#define TARGET "rows"
#endif

#define RANKS 3
#define LONG_BYTES 12000
#define MAX_INPUT_BYTES 65536
#define IS(name) (strcmp(TARGET, name) == 0)

int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

static char id[MGI_GROUP_ID_BYTES];
static mgi_group_t *groups[RANKS];
static mgi_channel_t *channels[RANKS];
static mgi_messenger_t *messengers[RANKS];
static bool has_objects;
static const char *seeds;
static const uint8_t *input;
static size_t input_bytes;

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "%s: %s\n", what, mgi_last_error());
    abort();
}

#define MUST(call) require((call) == MGI_OK, #call)

typedef struct part {
    void (*play)(int rank);
    int rank;
    pthread_t thread;
} part_t;

static void *run_part(void *part)
{
    ((part_t *)part)->play(((part_t *)part)->rank);
    return NULL;
}

static void on_all_ranks(void (*play)(int rank))
{
    part_t parts[RANKS];
    for (int rank = 0; rank < RANKS; rank++) {
        parts[rank] = (part_t){play, .rank = rank};
        require(pthread_create(&parts[rank].thread, NULL, run_part, &parts[rank]) == 0, "a thread");
    }
    for (int rank = 0; rank < RANKS; rank++)
        pthread_join(parts[rank].thread, NULL);
}

/* ---- Rank 1's stand-in --------------------------------------------------------------------- */

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names. */
__typeof__(mgi_session_send) __real_mgi_session_send, __wrap_mgi_session_send;
__typeof__(mgi_collective_gather) __real_mgi_collective_gather, __wrap_mgi_collective_gather;

mgi_status_t __wrap_mgi_session_send(mgi_session_t *session, const struct iovec *segments,
                                     size_t count, size_t *bytes)
{
    const mgi_status_t status = __real_mgi_session_send(session, segments, count, bytes);
    char path[4096];
    if (!seeds || *bytes == 0)
        return status;
    snprintf(path, sizeof(path), "%s/socket-%d", seeds, session->socket);
    const int file = open(path, O_WRONLY | O_CREAT | O_APPEND, 0644);
    require(writev(file, segments, (int)count) > 0 && close(file) == 0, path);
    return status;
}

/* Each 4 bytes of the input name a step, a place in its contribution, and a new byte. */
mgi_status_t __wrap_mgi_collective_gather(mgi_collective_t *collective, const void *own,
                                          size_t bytes, void *all)
{
    static _Thread_local uint8_t step;
    if (!IS("agreements") || !input || !bytes ||
        collective->peers != mgi_group_comm(groups[1])->peers)
        return __real_mgi_collective_gather(collective, own, bytes, all);
    uint8_t *changed = memcpy(malloc(bytes), own, bytes);
    for (const uint8_t *at = input; at + 4 <= input + input_bytes; at += 4) {
        if (at[0] % 32 == step)
            changed[(size_t)(at[1] | at[2] << 8) % bytes] = at[3];
    }
    step++;
    const mgi_status_t status = __real_mgi_collective_gather(collective, changed, bytes, all);
    free(changed);
    return status;
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

/* Addresses the packets to the service. Most would else acknowledge, or have consumed, what was
 * never sent. */
static void readdress(char *stream, size_t bytes, uint32_t service)
{
    mgi_packet_header_t header;
    struct iovec segments[MGI_MAX_BODY_SEGMENTS];
    for (size_t at = 0; at + sizeof(header) <= bytes;) {
        memcpy(&header, stream + at, sizeof(header));
        header.service = service;
        header.acked = header.flags > UINT8_MAX ? header.acked : 0;
        memcpy(stream + at, &header, sizeof(header));
        at += sizeof(header);
        if (!mgi_header_is_valid(&header) || at + mgi_table_bytes(&header) > bytes ||
            !mgi_table_read(&header, stream + at, NULL, segments))
            return;
        for (size_t span = offsetof(message_header_t, spans);
             IS("messages") && header.flags <= UINT8_MAX &&
             span + sizeof(span_t) <= header.meta_bytes && stream[at];
             span += sizeof(span_t))
            memset(stream + at + span + offsetof(span_t, consumed), 0, sizeof(uint64_t));
        at += mgi_table_bytes(&header);
        for (uint32_t i = 0; i < header.segment_count; i++)
            at += segments[i].iov_len;
    }
}

/* Sends the input on a rail of its own. Gives the socket, which rank 0 closes once it has read all.
 */
static int inject(uint32_t proxy, uint32_t service)
{
    static char stream[MAX_INPUT_BYTES];
    static uint32_t generation;
    const mgi_rail_end_t ends[] = {{1, 100, 0}, {0, 100, 0}, {2, MGI_ANY_NIC, 0}};
    const mgi_rail_hop_t last = {ends[1], ends[2], MGI_TRANSPORT_TCP, 0};
    const mgi_connect_request_t call = {
        ++generation,
        (uint8_t)proxy,
        0,
        {IS("relay") ? 2 : 1, MGI_ANY_ADDRESS, {{ends[0], ends[1], MGI_TRANSPORT_TCP, 0}, last}}};
    mgi_hello_t hello = {1, 0, 0, ""};
    int sockets[2];
    if (seeds)
        return -1;
    memcpy(hello.rail, &call, sizeof(call));
    readdress(memcpy(stream, input, input_bytes), input_bytes, service);
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets) == 0 &&
                write(sockets[1], stream, input_bytes) == (ssize_t)input_bytes &&
                shutdown(sockets[1], SHUT_WR) == 0,
            "a socket");
    mgi_engine_admit(mgi_peers_engine(mgi_group_comm(groups[0])->peers),
                     (mgi_session_t){sockets[0], NULL}, &hello);
    return sockets[1];
}

/* A packet that finds no room is never read to its end, so this gives up after a while. */
static bool goes_on(int socket, uint64_t began)
{
    struct pollfd watched = {socket, POLLRDHUP, 0};
    if (poll(&watched, 1, 0) == 0 && mgi_now() < mgi_after_ms(began, seeds ? 200 : 6))
        return true;
    close(socket);
    return false;
}

/* ---- The parts ----------------------------------------------------------------------------- */

static void play_rows(int rank)
{
    static const char rows[LONG_BYTES];
    static const int to[40];
    const mgi_span_t records[] = {{rows, 5}, {rows, 300}, {rows, LONG_BYTES}};
    const bool has_records = input_bytes % 2;
    mgi_transfer_t *transfer;
    mgi_port_t *port;
    const mgi_batch_t *batch;
    size_t taken;
    MUST(mgi_transfer_create(channels[rank], has_records ? MGI_RECORDS : 16, NULL, &transfer));
    MUST(mgi_port_open(transfer, rank, &port));
    const int socket = inject(0, channels[rank]->number);
    for (uint64_t began = mgi_now(), left = rank == 1 ? (has_records ? 3 : 40) : 0;
         goes_on(socket, began); mgi_port_receive(port, &batch)) {
        if (left && mgi_port_try_send(port, has_records ? (const void *)(records + 3 - left) : rows,
                                      to, left, &taken) >= 0)
            left -= taken;
        else if (!left)
            mgi_port_finish(port);
    }
    mgi_transfer_cancel(transfer);
    mgi_port_close(port);
    mgi_transfer_destroy(transfer);
}

static void handle(void *context, mgi_am_port_t *port, const mgi_am_t *message)
{
    static _Thread_local char copy[LONG_BYTES];
    require(message->bytes <= sizeof(copy), "a payload is longer than any that fits");
    if (message->bytes)
        memcpy(copy, message->payload, message->bytes);
    mgi_am_reply(port, &(mgi_am_t){sizeof(mgi_am_t), .handler = 0});
    (void)context;
}

static void take_back(void *context, mgi_am_port_t *port, const mgi_am_t *message,
                      const mgi_am_return_t *why)
{
    require(strlen(why->reason) && message->bytes <= LONG_BYTES, "a message came back changed");
    (void)context;
    (void)port;
}

/* The two ranks' long messages meet their receives from either side. */
static void play_messages(int rank)
{
    static const uint64_t sizes[] = {0, 8, 2000, LONG_BYTES, LONG_BYTES};
    enum { COUNT = sizeof(sizes) / sizeof(*sizes) };
    static const mgi_am_handler_t handlers[] = {handle};
    mgi_request_t *requests[2 * COUNT] = {0};
    char *buffers[2 * COUNT + 1];
    mgi_mailbox_t *box;
    mgi_am_port_t *port;
    if (rank == 2)
        return;
    for (int i = 0; i <= 2 * COUNT; i++)
        buffers[i] = calloc(1, i < 2 * COUNT ? sizes[i / 2] + 1 : LONG_BYTES);
    if (!seeds)
        mgi_message_net_drop(messengers[1]->net, 0); /* Or it would answer too. */
    MUST(mgi_messenger_mailbox(messengers[rank], rank, &box));
    MUST(mgi_am_port_open(box,
                          &(mgi_am_port_options_t){sizeof(mgi_am_port_options_t), 0, 0, handlers, 1,
                                                   take_back, .segment = buffers[2 * COUNT],
                                                   .segment_bytes = LONG_BYTES},
                          &port));
    for (int i = 0; i < 2 * COUNT; i++)
        (i % 2 ? mgi_message_start_receive(box, !rank, (uint64_t)i / 2, buffers[i], sizes[i / 2],
                                           &requests[i])
               : mgi_message_start_send(box, !rank, (uint64_t)i / 2, buffers[i], sizes[i / 2],
                                        &requests[i]));
    for (uint64_t is_bulk = 0; is_bulk < 2; is_bulk++)
        MUST(mgi_am_request(port, &(mgi_am_t){sizeof(mgi_am_t), !rank, .payload = buffers[4],
                                              .bytes = 100, .is_bulk = is_bulk}));
    const int socket = inject(MGI_MESSAGE_PROXY, messengers[rank]->number);
    for (const uint64_t began = mgi_now(); goes_on(socket, began);)
        mgi_am_poll(box, 0);
    mgi_am_poll(box, 0);
    mgi_set_error("the input has ended");
    mgi_messenger_disconnect(messengers[rank], !rank);
    for (int i = 0; i < 2 * COUNT; i++)
        MUST(mgi_request_destroy(requests[i]));
    mgi_am_port_close(port);
    for (int i = 0; i <= 2 * COUNT; i++)
        free(buffers[i]);
}

/* Or the next input's would be taken for repeats. */
static void forget_packets(void)
{
    mgi_proxy_t *proxy =
        mgi_peers_engine(mgi_group_comm(groups[0])->peers)->proxies[MGI_CONTROL_PROXY];
    mgi_proxy_lock(proxy);
    const mgi_flow_t *flow = proxy->services->flows[1];
    for (uint32_t i = 0; flow && i < flow->slot_count; i++)
        flow->slots[i] = flow->slots[i].rail ? flow->slots[i] : (mgi_slot_t){0};
    mgi_proxy_unlock(proxy);
}

static void play_others(int rank)
{
    const int socket = inject(MGI_CONTROL_PROXY, IS("relay") ? UINT32_MAX : 0);
    for (const uint64_t began = mgi_now(); goes_on(socket, began);)
        mgi_sleep(20000);
    if (IS("control"))
        mgi_op_barrier(channels[rank],
                       &(mgi_op_options_t){sizeof(mgi_op_options_t), .timeout_ms = 1});
    if (seeds)
        play_rows(rank);
    else
        forget_packets();
}

static void play_agreements(int rank)
{
    const mgi_lattice_options_t shape = {sizeof(shape), {6, 4}, {1, 1}, .keeps_order = 0};
    const mgi_halo_field_t field = {sizeof(field), .site_bytes = 8};
    mgi_lattice_t *lattice = NULL;
    mgi_halo_t *halo = NULL;
    mgi_channel_t *channel = NULL;
    mgi_messenger_t *messenger = NULL;
    int64_t sum = rank;
    if (mgi_channel_create(groups[rank], NULL, &channel) == MGI_OK)
        mgi_op_all_reduce(channel, MGI_FUNCTION_SUM, MGI_NUMBER_INT64, &sum, 1, NULL);
    mgi_messenger_create(groups[rank], NULL, &messenger);
    if (mgi_lattice_create(groups[rank], &shape, &lattice) == MGI_OK)
        mgi_halo_create(lattice, &field, 1, NULL, &halo);
    mgi_halo_destroy(halo);
    mgi_lattice_destroy(lattice);
    mgi_messenger_destroy(messenger);
    mgi_channel_destroy(channel);
}

/* ---- One run ------------------------------------------------------------------------------- */

static void join(int rank)
{
    const mgi_group_options_t options = {sizeof(options), 1,  MGI_DEVICE_CPU, NULL, (uint64_t)rank,
                                         RANKS,           id, .timeout_ms = 0};
    MUST(mgi_group_create(&options, &groups[rank]));
}

static void leave(int rank)
{
    MUST(mgi_group_destroy(groups[rank]));
    groups[rank] = NULL;
}

static void make_objects(int rank)
{
    const mgi_channel_options_t small = {sizeof(small), .lanes = 2, .slot_bytes = 4096};
    if (!IS("messages"))
        MUST(mgi_channel_create(groups[rank], &small, &channels[rank]));
    if (IS("messages") || IS("control"))
        MUST(mgi_messenger_create(groups[rank], NULL, &messengers[rank]));
}

static void destroy_objects(int rank)
{
    mgi_messenger_destroy(messengers[rank]);
    MUST(mgi_channel_destroy(channels[rank]));
}

/* Making things takes most of the time, so they last until the input has left its mark on them. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    void (*const play)(int) = IS("rows") ? play_rows : IS("messages") ? play_messages : play_others;
    input = NULL;
    if (!groups[0]) {
        MUST(mgi_group_id_create(NULL, id));
        on_all_ranks(join);
    }
    input = data;
    input_bytes = mgi_min(bytes, MAX_INPUT_BYTES);
    if (IS("agreements")) {
        on_all_ranks(play_agreements);
        return 0;
    }
    if (!has_objects)
        on_all_ranks(make_objects);
    seeds ? on_all_ranks(play) : play(0);
    const bool ends = seeds || mgi_peers_check(mgi_group_comm(groups[0])->peers, MGI_EVERY);
    if (!(has_objects = !ends && play == play_others))
        on_all_ranks(destroy_objects);
    if (ends)
        on_all_ranks(leave);
    return 0;
}

/* The search for leaks misses what OpenSSL holds for threads that still run. */
static void end(void)
{
    if (has_objects)
        on_all_ranks(destroy_objects);
    if (groups[0])
        on_all_ranks(leave);
}

int LLVMFuzzerInitialize(const int *count, char ***arguments)
{
    (void)count;
    (void)arguments;
    setenv("MGI_TRANSPORTS", "tcp", 1);
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    setenv("MGI_STREAMS", "1", 1);
    setenv("MGI_EAGER_BYTES", "4096", 1);
    setenv("MGI_TIMEOUT_MS", IS("agreements") ? "300" : "20000", 1);
    if (!(seeds = getenv("SEEDS")))
        return atexit(end);
    const char *folder = seeds;
    char path[4096];
    for (size_t bytes = 0; bytes < 2; bytes++) {
        snprintf(path, sizeof(path), "%s/%zu", folder, bytes);
        mkdir(seeds = path, 0755);
        LLVMFuzzerTestOneInput((const uint8_t *)"x", bytes);
    }
    exit(0);
}
