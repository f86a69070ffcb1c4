/*
 * This process's endpoints, as one operator uses them. Each has a desk.
 *
 * All ranks take the same steps. So a step that can fail on one alone ends in mgi_crew_agree(), and
 * every decision rests on combined values. A function that is said to be collective has done so.
 */
#ifndef MGI_OPS_CREW_H
#define MGI_OPS_CREW_H

#include "base/pool.h"
#include "ops/block.h"
#include "ops/work/job.h"

#include <mgi/hash.h>

#include <pthread.h>

/* A job before it is laid out. The pass fills in the job's offsets and its endpoint. */
typedef struct mgi_task {
    mgi_job_t job;
    const mgi_piece_t *pieces; /* In the order of their words. */
    const mgi_output_t *outputs;
    const mgi_accumulator_t *accumulators;
    const uint32_t *hot_marks;
    bool has_sketch;
    uint64_t expected_rows;  /* That its table will get, spread evenly; or 0. */
    mgi_counters_t counters; /* A pass goes on from these. */
    uint64_t added[2];       /* The same, for the tallies of groups. */
} mgi_task_t;

typedef struct mgi_desk {
    int index, endpoint, device;
    void *stream;
    bool has_queued_work;
    uint64_t held_bytes;
    mgi_task_t task;
    mgi_block_t bins;
    mgi_block_t jobs; /* On the first desk of each GPU. */
} mgi_desk_t;

typedef struct mgi_crew {
    const char *call;
    mgi_channel_t *channel;
    mgi_group_t *group;
    mgi_op_options_t options;
    int size, count;
    uint32_t lanes, slot_bytes;
    mgi_desk_t *desks;
    mgi_pool_t pool;
    uint64_t deadline;
    mgi_result_stats_t stats;
    MGI_LIST(mgi_path_stats_t) paths; /* By pair; summed over the passes. */

    char *jobs; /* Of the latest pass, with its results. */
    size_t jobs_bytes, job_stride;

    pthread_mutex_t lock;
    mgi_transfer_t *transfer;
    bool is_cancelled;
} mgi_crew_t;

#define MGI_EACH_DESK(desk, crew)                                                                  \
    for (mgi_desk_t * (desk) = (crew)->desks; (desk) < (crew)->desks + (crew)->count; (desk)++)

/* `channel` is not NULL. Agree on the status, and close the crew even on failure. */
mgi_status_t mgi_crew_open(mgi_crew_t *crew, const char *call, mgi_channel_t *channel,
                           const mgi_op_options_t *options);
void mgi_crew_close(mgi_crew_t *crew);

/* Collective: gives every rank the same status and text. A cause wins over a cancellation. */
mgi_status_t mgi_crew_worst(mgi_crew_t *crew, mgi_status_t status);

/* The same. It shows the analyser that a rank's own failure never becomes success. */
static inline mgi_status_t mgi_crew_agree(mgi_crew_t *crew, mgi_status_t status)
{
    const mgi_status_t worst = mgi_crew_worst(crew, status);
    return worst == MGI_OK ? status : worst;
}

/* Not mgi_hash_bytes(), in which the analyser takes the bytes of a word for garbage. */
static inline uint64_t mgi_digest(const uint64_t *facts, size_t count)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < count; i++)
        digest = mgi_hash_more(digest, facts[i]);
    return digest;
}

/* Collective: fails unless all ranks have the same digest of `what`. */
mgi_status_t mgi_crew_compare(mgi_crew_t *crew, uint64_t digest, const char *what);

/* Collective: gives each rank's `bytes`, in memory that the caller frees. */
mgi_status_t mgi_crew_gather(mgi_crew_t *crew, const void *own, size_t bytes, void **all);

/* Collective: replaces each value with its sum or maximum over the ranks. */
mgi_status_t mgi_crew_combine(mgi_crew_t *crew, mgi_function_t function, uint64_t *values,
                              size_t count);

/* Collective: fails, naming the need, unless each desk's budget has room for `needs` more. */
mgi_status_t mgi_crew_afford(mgi_crew_t *crew, const uint64_t *needs, const char *what);

/* The first desk on its device. */
mgi_desk_t *mgi_desk_leader(const mgi_crew_t *crew, const mgi_desk_t *desk);

/* In place of a byte to fill memory with. */
#define MGI_UNFILLED (-1)

mgi_status_t mgi_desk_take(mgi_crew_t *crew, mgi_desk_t *desk, mgi_block_t *block, uint64_t bytes,
                           int fill);
void mgi_desk_release(mgi_crew_t *crew, mgi_desk_t *desk, mgi_block_t *block);

/* In the order of the desk's stream. A write has read its source, and a read has ended, on return.
 */
mgi_status_t mgi_desk_write(mgi_desk_t *desk, void *to, const void *from, uint64_t bytes);
mgi_status_t mgi_desk_read(mgi_crew_t *crew, mgi_desk_t *desk, void *to, const void *from,
                           uint64_t bytes);

/* Waits for the caller's own work too. A kernel that was queued behind it could not be stopped. */
mgi_status_t mgi_crew_await_streams(mgi_crew_t *crew);

/* Waits for what has been queued on the desk's stream. */
mgi_status_t mgi_desk_settle(mgi_crew_t *crew, mgi_desk_t *desk);

static inline uint64_t mgi_lesser(uint64_t one, uint64_t other)
{
    return one < other ? one : other;
}

static inline uint64_t mgi_greater(uint64_t one, uint64_t other)
{
    return one > other ? one : other;
}

#endif
