#include "work/talk.h"

#include "work/say.h"
#include "work/workload.h"

#include <stdlib.h>

#define ROUND_SECONDS 0.03
#define PIECE_BYTES 1048576U
#define SENDS_EACH_ROUND 10

static uint64_t piece_room(uint64_t bytes)
{
    return (bytes < PIECE_BYTES ? bytes : PIECE_BYTES) / 8 * 8 + 8;
}

/* The next piece of a buffer's bytes. */
static uint64_t make_piece(uint64_t *piece, uint64_t at, uint64_t bytes, uint64_t seed)
{
    const uint64_t length = bytes - at < PIECE_BYTES ? bytes - at : PIECE_BYTES;
    if (!seed)
        memset(piece, 0, length);
    for (uint64_t i = 0; seed && i < (length + 7) / 8; i++)
        piece[i] = mgi_hash_more(seed, at / 8 + i);
    return length;
}

bool talk_fill(const talker_t *talker, void *buffer, uint64_t bytes, uint64_t seed)
{
    uint64_t *piece = malloc(piece_room(bytes));
    bool ok = piece || say_error("there is no host memory for a message");
    for (uint64_t at = 0; ok && at < bytes; at += PIECE_BYTES)
        ok = talker->backend->copy((char *)buffer + at, piece, make_piece(piece, at, bytes, seed));
    free(piece);
    return ok;
}

bool talk_check(talker_t *talker, const void *buffer, uint64_t bytes, uint64_t seed)
{
    uint64_t *piece = malloc(2 * piece_room(bytes));
    bool ok = piece || say_error("there is no host memory for a message");
    for (uint64_t at = 0; ok && at < bytes; at += PIECE_BYTES) {
        const uint64_t length = make_piece(piece, at, bytes, seed);
        char *found = (char *)piece + piece_room(bytes);
        ok = talker->backend->copy(found, (const char *)buffer + at, length);
        talker->is_wrong |= memcmp(piece, found, length) != 0;
    }
    free(piece);
    return ok;
}

void talk_compute(double seconds)
{
    for (const double end = seconds_now() + seconds; seconds_now() < end;)
        continue;
}

/* Side 0 says how many trips fit into a round. */
static bool agree_on_trips(const talker_t *talker, double seconds, uint64_t *trips)
{
    *trips = 1 + (uint64_t)(ROUND_SECONDS / seconds);
    return talker->side ? talker->receive(talker->context, trips, sizeof(*trips))
                        : talker->send(talker->context, trips, sizeof(*trips));
}

/* On the host, the first and last bytes change with each trip, so that none can be left out. */
static bool make_trips(talker_t *talker, char **buffers, uint64_t bytes, uint64_t trips)
{
    const bool marks = talker->device == MGI_CPU && bytes > 1;
    for (uint64_t trip = 0; trip < trips; trip++) {
        char *out = buffers[trip & 1 & !talker->side], *in = buffers[~trip & 1];
        if (talker->side) {
            if (!talker->receive(talker->context, out, bytes) ||
                !talker->send(talker->context, out, bytes))
                return false;
            continue;
        }
        if (marks) {
            out[0]++;
            out[bytes - 1]++;
        }
        if (!talker->send(talker->context, out, bytes) ||
            !talker->receive(talker->context, in, bytes))
            return false;
    }
    if (marks && !talker->side) {
        char *last = buffers[trips & 1];
        last[0] = (char)((uint64_t)last[0] - trips);
        last[bytes - 1] = (char)((uint64_t)last[bytes - 1] - trips);
    }
    return true;
}

static bool meet(const talker_t *talker)
{
    return talker->side ? talker->send(talker->context, NULL, 0)
                        : talker->receive(talker->context, NULL, 0);
}

static bool time_round(talker_t *talker, char **buffers, uint64_t bytes, uint64_t trips,
                       uint64_t seed, double *seconds)
{
    if (!talk_fill(talker, buffers[0], bytes, talker->side ? 0 : seed) ||
        (!talker->side && !talk_fill(talker, buffers[1], bytes, 0)) || !meet(talker))
        return false;
    const double began = seconds_now();
    if (!make_trips(talker, buffers, bytes, trips))
        return false;
    *seconds = (seconds_now() - began) / (double)trips;
    return talker->side || talk_check(talker, buffers[trips & 1], bytes, seed);
}

bool talk_pingpong(talker_t *talker, uint64_t bytes, uint64_t *trips, uint64_t repeat,
                   double *seconds)
{
    char *buffers[] = {talker->backend->allocate(talker->device, bytes),
                       talker->backend->allocate(talker->device, talker->side ? 0 : bytes)};
    double *timings = calloc(repeat, sizeof(double)), warm = 1;
    bool ok = buffers[0] && buffers[1] && timings;
    for (uint64_t count = 1, round = 0; ok && !*trips && round < 3; round++) {
        ok = time_round(talker, buffers, bytes, count, 1, &warm) &&
             agree_on_trips(talker, warm, &count);
        *trips = round == 2 || count == 1 ? count : 0;
    }
    for (uint64_t round = 0; ok && round < repeat; round++)
        ok = time_round(talker, buffers, bytes, *trips, round + 2, &timings[round]);
    *seconds = ok ? median(timings, repeat) / 2 : 0;
    talker->backend->release(buffers[0]);
    talker->backend->release(buffers[1]);
    free(timings);
    return ok;
}

static bool time_send(talker_t *talker, char *buffer, uint64_t bytes, bool is_late, uint64_t seed,
                      double *seconds)
{
    void *context = talker->context;
    if (!talk_fill(talker, buffer, bytes, talker->side ? 0 : seed))
        return false;
    if (!talker->side) {
        const bool is_ready = talker->send(context, NULL, 0) && meet(talker);
        const double began = seconds_now();
        const bool ok = is_ready && talker->send(context, buffer, bytes);
        *seconds = seconds_now() - began;
        return ok;
    }
    if (!talker->receive(context, NULL, 0) ||
        (!is_late && !talker->start_receive(context, buffer, bytes)) || !meet(talker))
        return false;
    talk_compute(TALK_COMPUTE_SECONDS);
    return (is_late ? talker->receive(context, buffer, bytes) : talker->end_receive(context)) &&
           talk_check(talker, buffer, bytes, seed);
}

bool talk_overlap(talker_t *talker, uint64_t bytes, bool is_late, uint64_t repeat, double *seconds)
{
    const uint64_t count = repeat * SENDS_EACH_ROUND;
    char *buffer = talker->backend->allocate(talker->device, bytes);
    double *timings = calloc(count, sizeof(double));
    bool ok = buffer && timings;
    for (uint64_t i = 0; ok && i < count; i++)
        ok = time_send(talker, buffer, bytes, is_late, i + 1, &timings[i]);
    *seconds = ok ? median(timings, count) : 0;
    talker->backend->release(buffer);
    free(timings);
    return ok;
}
