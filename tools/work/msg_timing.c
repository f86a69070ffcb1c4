#include "work/msg_timing.h"

#include "work/print.h"
#include "work/workload.h"

#include <stdlib.h>

#define ROUND_SECONDS 0.03
#define PIECE_BYTES 1048576U
#define SENDS_PER_ROUND 10

static uint64_t piece_room(uint64_t bytes)
{
    return (bytes < PIECE_BYTES ? bytes : PIECE_BYTES) / 8 * 8 + 8;
}

/* Generates the piece of a buffer that starts at `at`, and returns its length. */
static uint64_t make_piece(uint64_t *piece, uint64_t at, uint64_t bytes, uint64_t seed)
{
    const uint64_t length = bytes - at < PIECE_BYTES ? bytes - at : PIECE_BYTES;
    if (!seed)
        memset(piece, 0, length);
    for (uint64_t i = 0; seed && i < (length + 7) / 8; i++)
        piece[i] = mgi_hash_more(seed, at / 8 + i);
    return length;
}

bool msg_fill(const msg_peer_t *peer, void *buffer, uint64_t bytes, uint64_t seed)
{
    uint64_t *piece = malloc(piece_room(bytes));
    bool ok = piece || print_failure("there is no host memory for a message");
    for (uint64_t at = 0; ok && at < bytes; at += PIECE_BYTES)
        ok = peer->backend->copy((char *)buffer + at, piece, make_piece(piece, at, bytes, seed));
    free(piece);
    return ok;
}

bool msg_check(msg_peer_t *peer, const void *buffer, uint64_t bytes, uint64_t seed)
{
    uint64_t *piece = malloc(2 * piece_room(bytes));
    bool ok = piece || print_failure("there is no host memory for a message");
    for (uint64_t at = 0; ok && at < bytes; at += PIECE_BYTES) {
        const uint64_t length = make_piece(piece, at, bytes, seed);
        char *found = (char *)piece + piece_room(bytes);
        ok = peer->backend->copy(found, (const char *)buffer + at, length);
        peer->has_mismatch |= memcmp(piece, found, length) != 0;
    }
    free(piece);
    return ok;
}

void msg_compute(double seconds)
{
    for (const double end = seconds_now() + seconds; seconds_now() < end;)
        continue;
}

/* Side 0 decides how many trips fit into a round. */
static bool agree_on_trips(const msg_peer_t *peer, double seconds, uint64_t *trips)
{
    *trips = 1 + (uint64_t)(ROUND_SECONDS / seconds);
    return peer->side ? peer->receive(peer->context, trips, sizeof(*trips))
                      : peer->send(peer->context, trips, sizeof(*trips));
}

/* On the host, the first and last bytes change with each trip, so a skipped trip is detected. */
static bool make_trips(msg_peer_t *peer, char **buffers, uint64_t bytes, uint64_t trips)
{
    const bool marks = peer->device == MGI_CPU && bytes > 1;
    for (uint64_t trip = 0; trip < trips; trip++) {
        char *out = buffers[trip & 1 & !peer->side], *in = buffers[~trip & 1];
        if (peer->side) {
            if (!peer->receive(peer->context, out, bytes) || !peer->send(peer->context, out, bytes))
                return false;
            continue;
        }
        if (marks) {
            out[0]++;
            out[bytes - 1]++;
        }
        if (!peer->send(peer->context, out, bytes) || !peer->receive(peer->context, in, bytes))
            return false;
    }
    if (marks && !peer->side) {
        char *last = buffers[trips & 1];
        last[0] = (char)((uint64_t)last[0] - trips);
        last[bytes - 1] = (char)((uint64_t)last[bytes - 1] - trips);
    }
    return true;
}

static bool wait_for_side_1(const msg_peer_t *peer)
{
    return peer->side ? peer->send(peer->context, NULL, 0) : peer->receive(peer->context, NULL, 0);
}

static bool time_round(msg_peer_t *peer, char **buffers, uint64_t bytes, uint64_t trips,
                       uint64_t seed, double *seconds)
{
    if (!msg_fill(peer, buffers[0], bytes, peer->side ? 0 : seed) ||
        (!peer->side && !msg_fill(peer, buffers[1], bytes, 0)) || !wait_for_side_1(peer))
        return false;
    const double began = seconds_now();
    if (!make_trips(peer, buffers, bytes, trips))
        return false;
    *seconds = (seconds_now() - began) / (double)trips;
    return peer->side || msg_check(peer, buffers[trips & 1], bytes, seed);
}

bool msg_time_pingpong(msg_peer_t *peer, uint64_t bytes, uint64_t *trips, uint64_t repeat,
                       double *seconds)
{
    char *buffers[] = {peer->backend->allocate(peer->device, bytes),
                       peer->backend->allocate(peer->device, peer->side ? 0 : bytes)};
    double *timings = calloc(repeat, sizeof(double)), warm = 1;
    bool ok = buffers[0] && buffers[1] && timings;
    for (uint64_t count = 1, round = 0; ok && !*trips && round < 3; round++) {
        ok =
            time_round(peer, buffers, bytes, count, 1, &warm) && agree_on_trips(peer, warm, &count);
        *trips = round == 2 || count == 1 ? count : 0;
    }
    for (uint64_t round = 0; ok && round < repeat; round++)
        ok = time_round(peer, buffers, bytes, *trips, round + 2, &timings[round]);
    *seconds = ok ? median(timings, repeat) / 2 : 0;
    peer->backend->release(buffers[0]);
    peer->backend->release(buffers[1]);
    free(timings);
    return ok;
}

static bool time_send(msg_peer_t *peer, char *buffer, uint64_t bytes, bool is_late, uint64_t seed,
                      double *seconds)
{
    void *context = peer->context;
    if (!msg_fill(peer, buffer, bytes, peer->side ? 0 : seed))
        return false;
    if (!peer->side) {
        const bool is_ready = peer->send(context, NULL, 0) && wait_for_side_1(peer);
        const double began = seconds_now();
        const bool ok = is_ready && peer->send(context, buffer, bytes);
        *seconds = seconds_now() - began;
        return ok;
    }
    if (!peer->receive(context, NULL, 0) ||
        (!is_late && !peer->start_receive(context, buffer, bytes)) || !wait_for_side_1(peer))
        return false;
    msg_compute(MSG_COMPUTE_SECONDS);
    return (is_late ? peer->receive(context, buffer, bytes) : peer->end_receive(context)) &&
           msg_check(peer, buffer, bytes, seed);
}

bool msg_time_overlap(msg_peer_t *peer, uint64_t bytes, bool is_late, uint64_t repeat,
                      double *seconds)
{
    const uint64_t count = repeat * SENDS_PER_ROUND;
    char *buffer = peer->backend->allocate(peer->device, bytes);
    double *timings = calloc(count, sizeof(double));
    bool ok = buffer && timings;
    for (uint64_t i = 0; ok && i < count; i++)
        ok = time_send(peer, buffer, bytes, is_late, i + 1, &timings[i]);
    *seconds = ok ? median(timings, count) : 0;
    peer->backend->release(buffer);
    free(timings);
    return ok;
}
