#include "ops/move.h"

#include "ops/work/depart.h"

#include <stdlib.h>

typedef struct fragment {
    uint64_t offset, to, bytes, address;
} fragment_t;

static mgi_status_t post_fragments(mgi_crew_t *crew, mgi_desk_t *desk,
                                   const mgi_segment_t *segments, size_t count, mgi_block_t *block)
{
    /* Four fill a slot, with their words and their index. */
    const uint64_t most = crew->slot_bytes / 4 - 64;
    mgi_pool_t pool = {0};
    MGI_LIST(fragment_t) list = {0};
    mgi_status_t status = MGI_OK;
    for (const mgi_segment_t *it = segments; count && it < segments + count; it++) {
        for (uint64_t at = 0; it->desk == desk->index && at < it->bytes && status == MGI_OK;
             at += most)
            status = mgi_list_push(&pool, &list,
                                   (fragment_t){it->offset + at, (uint64_t)it->to,
                                                mgi_lesser(it->bytes - at, most),
                                                (uintptr_t)it->data + at});
    }
    const uint64_t bytes = list.count * sizeof(fragment_t);
    if (status == MGI_OK)
        status = mgi_desk_take(crew, desk, block, bytes, MGI_UNFILLED);
    if (status == MGI_OK)
        status = mgi_desk_write(desk, block->data, list.items, bytes);
    desk->task.job.count = list.count;
    desk->task.job.input =
        (mgi_hash_table_t){block->data, list.count, sizeof(fragment_t) / 8, 0, 0};
    mgi_pool_release(&pool);
    return status;
}

mgi_status_t mgi_move(mgi_crew_t *crew, const mgi_segment_t *segments, size_t count, bool to_every,
                      const mgi_buffer_t *buffers)
{
    mgi_block_t *blocks = calloc((size_t)crew->count, sizeof(*blocks));
    if (!blocks)
        return mgi_crew_agree(crew, mgi_fail(MGI_ERR_NO_MEMORY, "no host memory to move bytes"));
    mgi_status_t status = MGI_OK;
    MGI_EACH_DESK (desk, crew) {
        desk->task =
            (mgi_task_t){.job = {.form = {.values = 2, .words = 4},
                                 .source = MGI_SOURCE_ROWS,
                                 .course = to_every ? MGI_COURSE_TO_ENDPOINT : MGI_COURSE_BY_COLUMN,
                                 .target = MGI_EVERY,
                                 .partitions = (uint32_t)crew->size,
                                 .keys = {{.word = 1, .null_word = MGI_NO_WORD, .bits = 64}},
                                 .sink = MGI_SINK_BYTES,
                                 .arena = buffers[desk->index].data,
                                 .arena_bytes = buffers[desk->index].bytes}};
        if (status == MGI_OK)
            status = post_fragments(crew, desk, segments, count, &blocks[desk->index]);
    }
    status = mgi_crew_agree(crew, status);
    if (status == MGI_OK)
        status = mgi_pass_run(crew);
    bool is_damaged = false;
    MGI_EACH_DESK (desk, crew) {
        is_damaged |= desk->task.counters.trouble != 0;
        mgi_desk_release(crew, desk, &blocks[desk->index]);
    }
    free(blocks);
    MGI_TRY(status);
    return mgi_crew_agree(
        crew, is_damaged ? mgi_fail(MGI_ERR_CORRUPT, "bytes arrived for a place beyond the buffer")
                         : MGI_OK);
}

/* ---- Oversize rows: they are set aside, moved as bytes, and then given to the sink ---------- */

typedef struct side {
    mgi_task_t task;
    mgi_block_t outgoing, incoming, addresses;
} side_t;

typedef struct detour {
    mgi_crew_t *crew;
    mgi_pool_t pool;
    side_t *sides;
    mgi_buffer_t *buffers;
    MGI_LIST(mgi_segment_t) segments;
    uint64_t ends[MGI_MAX_ENDPOINTS]; /* By destination: of what this rank sends, or all. */
    uint64_t needs[MGI_MAX_ENDPOINTS];
} detour_t;

static mgi_status_t set_aside(detour_t *detour)
{
    mgi_crew_t *crew = detour->crew;
    MGI_EACH_DESK (desk, crew)
        detour->needs[desk->index] = desk->task.counters.oversize_bytes;
    MGI_TRY(mgi_crew_afford(crew, detour->needs, "rows of over 1 MiB"));
    mgi_status_t status = MGI_OK;
    MGI_EACH_DESK (desk, crew) {
        mgi_block_t *block = &detour->sides[desk->index].outgoing;
        mgi_job_t *job = &desk->task.job;
        if (status == MGI_OK)
            status = mgi_desk_take(crew, desk, block, detour->needs[desk->index], 0);
        job->sink = MGI_SINK_SET_ASIDE;
        job->arena = block->data;
        job->arena_bytes = detour->needs[desk->index];
        job->cache_slots = 0;
        desk->task.counters = (mgi_counters_t){0};
    }
    MGI_TRY(mgi_crew_agree(crew, status));
    return mgi_pass_run(crew);
}

/* Steps from one record of a block to the next. */
static mgi_status_t read_aside(mgi_crew_t *crew, mgi_desk_t *desk, const char *at, uint64_t left,
                               mgi_aside_t *aside)
{
    if (left >= sizeof(*aside))
        MGI_TRY(mgi_desk_read(crew, desk, aside, at, sizeof(*aside)));
    if (left < sizeof(*aside) || aside->bytes > left - sizeof(*aside))
        return mgi_fail(MGI_ERR_CORRUPT, "a long row is damaged; did its input change meanwhile?");
    aside->bytes += sizeof(*aside);
    return MGI_OK;
}

static mgi_status_t list_segments(detour_t *detour, mgi_desk_t *desk)
{
    const char *data = detour->sides[desk->index].outgoing.data;
    const uint64_t bytes = desk->task.job.arena_bytes;
    mgi_aside_t aside = {0};
    for (uint64_t at = 0; at < bytes; at += aside.bytes) {
        MGI_TRY(read_aside(detour->crew, desk, data + at, bytes - at, &aside));
        for (int to = 0; to < detour->crew->size; to++) {
            if (aside.to != MGI_EVERY && aside.to != (uint64_t)to)
                continue;
            MGI_TRY(mgi_list_push(
                &detour->pool, &detour->segments,
                (mgi_segment_t){data + at, aside.bytes, detour->ends[to], desk->index, to}));
            detour->ends[to] += aside.bytes;
        }
    }
    return MGI_OK;
}

/* Puts this rank's segments after those of the ranks before it. */
static mgi_status_t place_segments(detour_t *detour)
{
    mgi_crew_t *crew = detour->crew;
    const size_t size = (size_t)crew->size;
    void *gathered = NULL;
    MGI_TRY(mgi_crew_gather(crew, detour->ends, size * sizeof(uint64_t), &gathered));
    memset(detour->ends, 0, sizeof(detour->ends));
    for (int rank = 0; rank < mgi_group_rank_count(crew->group); rank++) {
        for (uint32_t i = 0; rank == mgi_group_rank(crew->group) && i < detour->segments.count; i++)
            detour->segments.items[i].offset += detour->ends[detour->segments.items[i].to];
        for (size_t to = 0; to < size; to++)
            detour->ends[to] += ((const uint64_t *)gathered)[(size_t)rank * size + to];
    }
    free(gathered);
    return MGI_OK;
}

static mgi_status_t aim_at_records(detour_t *detour, mgi_desk_t *desk)
{
    side_t *side = &detour->sides[desk->index];
    const char *data = side->incoming.data;
    const uint64_t bytes = detour->ends[desk->endpoint];
    MGI_LIST(const char *) records = {0};
    mgi_aside_t aside = {0};
    for (uint64_t at = 0; at < bytes; at += aside.bytes) {
        MGI_TRY(read_aside(detour->crew, desk, data + at, bytes - at, &aside));
        MGI_TRY(mgi_list_push(&detour->pool, &records, data + at + sizeof(aside)));
    }
    const uint64_t list_bytes = records.count * sizeof(uint64_t);
    MGI_TRY(mgi_desk_take(detour->crew, desk, &side->addresses, list_bytes, MGI_UNFILLED));
    desk->task = side->task;
    mgi_job_t *job = &desk->task.job;
    job->source = MGI_SOURCE_RECORDS;
    job->input.slots = side->addresses.data;
    job->first = 0;
    job->count = records.count;
    job->stays = true;
    job->cache_slots = 0;
    return mgi_desk_write(desk, side->addresses.data, records.items, list_bytes);
}

static mgi_status_t carry_oversize(detour_t *detour)
{
    mgi_crew_t *crew = detour->crew;
    MGI_TRY(set_aside(detour));
    mgi_status_t status = MGI_OK;
    MGI_EACH_DESK (desk, crew)
        status = status == MGI_OK ? list_segments(detour, desk) : status;
    MGI_TRY(mgi_crew_agree(crew, status));
    MGI_TRY(place_segments(detour));

    const uint64_t *needs = detour->ends + crew->desks->endpoint;
    MGI_TRY(mgi_crew_afford(crew, needs, "rows of over 1 MiB"));
    MGI_EACH_DESK (desk, crew) {
        mgi_block_t *block = &detour->sides[desk->index].incoming;
        if (status == MGI_OK)
            status = mgi_desk_take(crew, desk, block, needs[desk->index], MGI_UNFILLED);
        detour->buffers[desk->index] = (mgi_buffer_t){block->data, needs[desk->index]};
    }
    MGI_TRY(mgi_crew_agree(crew, status));
    MGI_TRY(mgi_move(crew, detour->segments.items, detour->segments.count, false, detour->buffers));

    MGI_EACH_DESK (desk, crew)
        status = status == MGI_OK ? aim_at_records(detour, desk) : status;
    MGI_TRY(mgi_crew_agree(crew, status));
    MGI_TRY(mgi_pass_run(crew));
    MGI_EACH_DESK (desk, crew) {
        mgi_task_t *task = &detour->sides[desk->index].task;
        task->counters = desk->task.counters;
        task->counters.oversize_bytes = 0;
        memcpy(task->added, desk->task.added, sizeof(task->added));
    }
    return MGI_OK;
}

mgi_status_t mgi_pass_run_whole(mgi_crew_t *crew)
{
    MGI_TRY(mgi_pass_run(crew));
    uint64_t most = 0;
    MGI_EACH_DESK (desk, crew)
        most = mgi_greater(most, desk->task.counters.oversize_bytes);
    if (!crew->desks->task.job.row_bytes)
        MGI_TRY(mgi_crew_combine(crew, MGI_FUNCTION_MAX, &most, 1));
    if (!most)
        return MGI_OK;

    detour_t detour = {.crew = crew};
    mgi_status_t status = mgi_pool_new(&detour.pool, detour.sides, (size_t)crew->count);
    if (status == MGI_OK)
        status = mgi_pool_new(&detour.pool, detour.buffers, (size_t)crew->count);
    status = mgi_crew_agree(crew, status);
    if (status == MGI_OK && detour.sides) {
        MGI_EACH_DESK (desk, crew)
            detour.sides[desk->index].task = desk->task;
        status = carry_oversize(&detour);
        MGI_EACH_DESK (desk, crew) {
            side_t *side = &detour.sides[desk->index];
            desk->task = side->task;
            mgi_desk_release(crew, desk, &side->outgoing);
            mgi_desk_release(crew, desk, &side->incoming);
            mgi_desk_release(crew, desk, &side->addresses);
        }
    }
    mgi_pool_release(&detour.pool);
    return status;
}
