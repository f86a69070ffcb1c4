/*
 * What the host and a resumable kernel share. Such a kernel returns when its grid has made no
 * progress for a while, and mgi_transfer_wait() launches it again. resume.cuh has the device code.
 */
#ifndef MGI_CHANNEL_RUN_RESUME_H
#define MGI_CHANNEL_RUN_RESUME_H

#include <mgi/detail/worker_status.h>

/* The limit on the kernel's own dynamic shared memory, for each endpoint of the group. */
#define MGI_SAVED_BYTES_EACH_PEER 32U

/* In place of a launch's number: the block has nothing left to do. */
#define MGI_BLOCK_ENDED UINT32_MAX

/*
 * The start of a GPU endpoint's save area; a grid uses that of its first endpoint. An entry for
 * each lane follows: an mgi_saved_block_t, shared memory up to the view, and the lane's cursors.
 * A block uses all of its first lane's entry, and only the cursors of its other lanes'.
 */
typedef struct mgi_save_area {
    uint64_t moved_at;  /* When any block last reported progress, by the GPU's clock. */
    uint64_t suspended; /* The stamp of the last launch whose blocks were told to return. */
} mgi_save_area_t;

typedef struct mgi_saved_block {
    uint64_t stamp; /* The transfer, and the only launch that may restore this state. */
    uint64_t saved_at;
    mgi_stopwatch_t watch;
    uint32_t rings_open;
} mgi_saved_block_t;

/* A resumable kernel's second argument. */
typedef struct mgi_resume {
    mgi_save_area_t *areas[MGI_MAX_ENDPOINTS_PER_GPU]; /* By part of the grid. */
    uint32_t launch;                                   /* From 0, in each transfer. */
} mgi_resume_t;

/* The offset of the cursors in a lane's entry. */
MGI_INLINE size_t mgi_saved_cursors_offset(const mgi_shape_t *shape)
{
    return sizeof(mgi_saved_block_t) +
           shape->group_size * (MGI_SAVED_BYTES_EACH_PEER + sizeof(mgi_outbox_t));
}

/* The offset of a lane's entry. With `lane` equal to the lane count, the area's size. */
MGI_INLINE size_t mgi_saved_lane_offset(const mgi_shape_t *shape, uint32_t lane)
{
    const size_t bytes = mgi_saved_cursors_offset(shape) +
                         (shape->outbound_count + shape->inbound_count) * sizeof(mgi_cursor_t);
    return sizeof(mgi_save_area_t) + lane * ((bytes + 7) / 8 * 8);
}

#endif
