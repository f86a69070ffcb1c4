#include "flow/hotline.h"

#include <stdlib.h>
#include <string.h>

/* After this much a count goes out at once, so that the other side keeps little. */
#define MOST_UNCOUNTED_BYTES 262144U

typedef struct mgi_kept_frame {
    struct mgi_kept_frame *next;
    mgi_frame_t frame;
    char body[];
} kept_t;

static bool is_open(const mgi_strand_t *strand)
{
    return strand && strand->connection.event;
}

void mgi_hotline_say(mgi_hotline_t *line, mgi_frame_t frame, const void *more, size_t more_bytes)
{
    mgi_connection_send(&line->speaking->connection, frame, more, more_bytes);
}

static void say_count(mgi_hotline_t *line, mgi_opcode_t opcode, uint64_t count)
{
    mgi_hotline_say(line, (mgi_frame_t){(uint16_t)opcode, (char *)&count, sizeof(count)}, NULL, 0);
}

bool mgi_hotline_recall(mgi_hotline_t *line, uint64_t *number, mgi_frame_t *frame)
{
    pthread_mutex_lock(&line->lock);
    const kept_t *kept = line->oldest;
    uint64_t at = line->oldest_number;
    for (; kept && at < *number; at++)
        kept = kept->next;
    pthread_mutex_unlock(&line->lock);
    if (kept) {
        *number = at;
        *frame = kept->frame;
    }
    return kept;
}

void mgi_hotline_forget_before(mgi_hotline_t *line, uint64_t number)
{
    pthread_mutex_lock(&line->lock);
    for (; line->oldest && line->oldest_number < number; line->oldest_number++) {
        kept_t *kept = line->oldest;
        line->oldest = kept->next;
        free(kept);
    }
    line->end = line->oldest ? line->end : &line->oldest;
    pthread_mutex_unlock(&line->lock);
}

static void speak_on(mgi_hotline_t *line, mgi_strand_t *strand)
{
    pthread_mutex_lock(&line->lock);
    line->speaking = strand;
    line->stuck_since = 0;
    if (line->rail_count > 1)
        say_count(line, MGI_OP_RESUME, line->oldest_number);
    for (const kept_t *kept = line->oldest; kept; kept = kept->next)
        mgi_connection_send(&strand->connection, kept->frame, NULL, 0);
    pthread_mutex_unlock(&line->lock);
}

mgi_status_t mgi_hotline_hear(mgi_hotline_t *line, uint64_t number, mgi_frame_t frame)
{
    if (number != line->heard_count)
        return MGI_OK;
    line->heard_count++;
    if (line->keeps_frames && (line->uncounted_bytes += frame.bytes) > MOST_UNCOUNTED_BYTES) {
        line->uncounted_bytes = 0;
        say_count(line, MGI_OP_HEARTBEAT, line->heard_count);
    }
    return line->design.hear(line->design.context, frame);
}

static mgi_status_t hear_frame(mgi_strand_t *strand, mgi_frame_t frame)
{
    mgi_hotline_t *line = strand->line;
    uint64_t count = 0;
    if (frame.bytes >= sizeof(count))
        memcpy(&count, frame.body, sizeof(count));
    if (frame.opcode == MGI_OP_HEARTBEAT) {
        mgi_hotline_forget_before(line, count);
        return MGI_OK;
    }
    if (frame.opcode == MGI_OP_RESUME) {
        strand->next_number = count;
        return count <= line->heard_count
                   ? MGI_OK
                   : mgi_fail(MGI_ERR_CORRUPT, "frames from it went missing");
    }
    return frame.opcode == MGI_OP_FORWARD ? line->design.hear(line->design.context, frame)
                                          : mgi_hotline_hear(line, strand->next_number++, frame);
}

static mgi_status_t on_frame(void *context, mgi_frame_t frame)
{
    mgi_strand_t *strand = context;
    const mgi_status_t status = hear_frame(strand, frame);
    strand->line->is_over |= status != MGI_OK;
    strand->line->was_cut = false;
    return status;
}

/* Whether the rank is dead, or only the rail, shows when it is called again. */
static void on_end(void *context)
{
    mgi_strand_t *strand = context;
    mgi_hotline_t *line = strand->line;
    mgi_strand_t *other = &line->strands[strand == line->strands];
    if (line->is_over || line->rail_count == 1 || *line->design.is_leaving) {
        line->design.ended(line->design.context);
        return;
    }
    line->was_cut = true;
    if (line->speaking == strand && is_open(other))
        speak_on(line, other);
    mgi_bell_ring(line->design.loop->bell);
}

void mgi_hotline_init(mgi_hotline_t *line, const mgi_hotline_design_t *design)
{
    *line = (mgi_hotline_t){*design, .speaking = line->strands, .end = &line->oldest};
    line->rail_count = mgi_rails_pair(design->directory, design->directory->rank, design->rank,
                                      false, line->rails);
    line->keeps_frames =
        line->rail_count > 1 ||
        (design->directory->rank_count > 2 &&
         !mgi_ranks_share_a_host(design->directory, design->directory->rank, design->rank));
    pthread_mutex_init(&line->lock, NULL);
    for (mgi_strand_t *strand = line->strands; strand < line->strands + 2; strand++) {
        mgi_connection_init(&strand->connection);
        strand->connection.hear = on_frame;
        strand->connection.ended = on_end;
        strand->connection.context = strand;
        strand->line = line;
    }
}

mgi_status_t mgi_hotline_adopt(mgi_hotline_t *line, int socket, bool is_own_call)
{
    mgi_strand_t *strand = &line->strands[is_own_call];
    /* No frame may go on the new connection before those that are kept. */
    pthread_mutex_lock(&line->lock);
    line->speaking = NULL;
    pthread_mutex_unlock(&line->lock);
    mgi_connection_close(&strand->connection);
    MGI_TRY(mgi_connection_open(&strand->connection, line->design.loop, socket));
    line->heard_at = mgi_now();
    line->was_cut = false;
    strand->next_number = 0;
    speak_on(line, strand);
    return MGI_OK;
}

void mgi_hotline_send(mgi_hotline_t *line, mgi_frame_t frame, const void *more, size_t more_bytes)
{
    kept_t *kept = line->keeps_frames ? malloc(sizeof(*kept) + frame.bytes + more_bytes) : NULL;
    if (kept) {
        *kept = (kept_t){NULL, {frame.opcode, kept->body, frame.bytes + more_bytes}};
        memcpy(kept->body, frame.body, frame.bytes);
        if (more_bytes)
            memcpy(kept->body + frame.bytes, more, more_bytes);
    }
    pthread_mutex_lock(&line->lock);
    if (kept) {
        *line->end = kept;
        line->end = &kept->next;
    } else if (line->keeps_frames) {
        /* Numbers would no longer match, so the other side must take this rank for lost. */
        frame = (mgi_frame_t){MGI_OP_GOODBYE, NULL, more_bytes = 0};
    }
    if (line->speaking)
        mgi_connection_send(&line->speaking->connection, frame, more, more_bytes);
    pthread_mutex_unlock(&line->lock);
    if (line->is_stuck)
        mgi_bell_ring(line->design.loop->bell);
}

static bool needs_another_way(mgi_hotline_t *line)
{
    const uint64_t now = line->design.loop->ticked_at, ms = line->design.silence_ms / 2;
    if (!is_open(line->speaking))
        return true;
    const int socket = line->speaking->connection.socket;
    if (!mgi_socket_is_stuck(socket, 0))
        line->stuck_since = 0;
    else if (!line->stuck_since)
        line->stuck_since = now;
    return line->stuck_since && now >= mgi_after_ms(line->stuck_since, ms) &&
           mgi_socket_is_stuck(socket, ms);
}

static bool is_on_rail(const mgi_hotline_t *line, const mgi_contact_t *nic)
{
    mgi_address_t near = {.length = sizeof(near.local)}, own = nic->address;
    if (!is_open(line->speaking) ||
        getsockname(line->speaking->connection.socket, &near.any, &near.length) != 0)
        return false;
    mgi_address_set_port(&near, 0);
    mgi_address_set_port(&own, 0);
    return memcmp(&near, &own, near.length) == 0;
}

static mgi_status_t call_again(mgi_hotline_t *line)
{
    const mgi_hotline_design_t *design = &line->design;
    const int own = design->directory->rank;
    const mgi_crossing_t *rail = &line->rails[line->next_rail++ % line->rail_count];
    if (is_on_rail(line, mgi_crossing_nic(design->directory, rail, own)))
        rail = &line->rails[line->next_rail++ % line->rail_count];
    return mgi_dialling_begin(
        &line->dialling, &mgi_crossing_nic(design->directory, rail, design->rank)->address,
        &mgi_crossing_nic(design->directory, rail, own)->address, design->key,
        (mgi_greeting_t){(uint32_t)own, (uint32_t)design->rank, 0, 0},
        mgi_after_ms(mgi_now(), design->silence_ms < MGI_HANDSHAKE_MS ? design->silence_ms
                                                                      : MGI_HANDSHAKE_MS));
}

mgi_status_t mgi_hotline_tick(mgi_hotline_t *line, bool beats)
{
    for (const mgi_strand_t *strand = line->strands; strand < line->strands + 2; strand++)
        line->heard_at = strand->connection.heard_at > line->heard_at ? strand->connection.heard_at
                                                                      : line->heard_at;
    if (beats)
        say_count(line, MGI_OP_HEARTBEAT, line->heard_count);
    line->is_stuck = line->keeps_frames && needs_another_way(line);
    if (line->rail_count == 1 || (!line->dialling.step && !line->is_stuck))
        return MGI_OK;

    int socket = -1;
    mgi_status_t status = line->dialling.step ? MGI_OK : call_again(line);
    if (status == MGI_OK)
        status = mgi_dialling_poll(&line->dialling, &socket);
    if (status != MGI_OK && line->dialling.was_refused && line->was_cut)
        return mgi_fail(MGI_ERR_PEER, "its connection closed");
    return socket >= 0 ? mgi_hotline_adopt(line, socket, true) : MGI_OK;
}

void mgi_hotline_close(mgi_hotline_t *line)
{
    mgi_dialling_cancel(&line->dialling);
    mgi_connection_close(&line->strands[0].connection);
    mgi_connection_close(&line->strands[1].connection);
}

void mgi_hotline_free(mgi_hotline_t *line)
{
    mgi_hotline_close(line);
    mgi_hotline_forget_before(line, UINT64_MAX);
    mgi_connection_free(&line->strands[0].connection);
    mgi_connection_free(&line->strands[1].connection);
    pthread_mutex_destroy(&line->lock);
}
