/*
 * The frames between this rank and another. Where there is another way, on a second rail or through
 * a third rank, frames are kept until the other side has counted them, and can go again.
 */
#ifndef MGI_FLOW_HOTLINE_H
#define MGI_FLOW_HOTLINE_H

#include "flow/rails.h"
#include "net/connection.h"
#include "net/handshake.h"

typedef struct mgi_hotline_design {
    mgi_loop_t *loop;
    const mgi_directory_t *directory;
    const mgi_key_t *key;
    int rank;
    uint64_t silence_ms;
    const atomic_bool *is_leaving; /* A connection that ends is then not replaced. */

    /* As a connection's, but for each frame once, and never for a heartbeat. */
    mgi_status_t (*hear)(void *context, mgi_frame_t frame);
    void (*ended)(void *context);
    void *context;
} mgi_hotline_design_t;

typedef struct mgi_strand {
    mgi_connection_t connection;
    struct mgi_hotline *line;
    uint64_t next_number; /* Of the frames that arrive on it. */
} mgi_strand_t;

/* Any thread may send; all else is the loop's. */
typedef struct mgi_hotline {
    mgi_hotline_design_t design;
    mgi_strand_t strands[2]; /* The other rank's last call, and this one's. Both are heard. */
    uint64_t heard_at, heard_count, uncounted_bytes;
    bool keeps_frames;
    atomic_bool is_stuck; /* Only a line that keeps frames finds out. */
    bool is_over;
    bool was_cut; /* A connection has ended since the last frame. */

    mgi_crossing_t rails[MGI_MAX_DIRECT_RAILS];
    uint32_t rail_count, next_rail;
    uint64_t stuck_since;
    mgi_dialling_t dialling;

    pthread_mutex_t lock;
    mgi_strand_t *speaking;
    struct mgi_kept_frame *oldest, **end;
    uint64_t oldest_number;
} mgi_hotline_t;

void mgi_hotline_init(mgi_hotline_t *line, const mgi_hotline_design_t *design);

/* Takes the socket, even on failure, and speaks on it from now on. */
mgi_status_t mgi_hotline_adopt(mgi_hotline_t *line, int socket, bool is_own_call);

/* As mgi_connection_send(). */
void mgi_hotline_send(mgi_hotline_t *line, mgi_frame_t frame, const void *more, size_t more_bytes);

/* Sends a frame that has no number, and is lost if its connection is. */
void mgi_hotline_say(mgi_hotline_t *line, mgi_frame_t frame, const void *more, size_t more_bytes);

/* Finds the first kept frame from `*number` on, and sets that. It lasts until it is forgotten. */
bool mgi_hotline_recall(mgi_hotline_t *line, uint64_t *number, mgi_frame_t *frame);
void mgi_hotline_forget_before(mgi_hotline_t *line, uint64_t number);

/* Takes a numbered frame, however it came. All but the one that is due are dropped. */
mgi_status_t mgi_hotline_hear(mgi_hotline_t *line, uint64_t number, mgi_frame_t frame);

/* Call it on every tick. It fails once the other rank is known to be gone. */
mgi_status_t mgi_hotline_tick(mgi_hotline_t *line, bool beats);

void mgi_hotline_close(mgi_hotline_t *line);
void mgi_hotline_free(mgi_hotline_t *line);

#endif
