/*
 * A join whose build side does not fit, as in GRACE (Kitsuregawa, Tanaka and Moto-oka, 1983). Each
 * worker partitions its own rows of both sides by key into spillable tables. Each part is then
 * joined like any input, or partitioned again.
 *
 * Hashing cannot split the rows of one key. Such a key gets a part of its own, whose build rows are
 * taken a few at a time, each time against all of its probe rows.
 */
#include "ops/join/join.h"

#include "ops/compute/take.h"
#include "ops/memory/spill_parts.h"

/* For a hash table with keys of up to 16 bytes. */
#define SLOT_BYTES_A_ROW 48

/* Windows are as wide as memory allows, so that each part gets large pieces. */
#define WIDTH 64

enum { PROBE, BUILD };

/* The totals that the ranks sum for each part. */
enum { PROBE_ROWS, BUILD_ROWS, BUILD_BYTES, SUM_COUNT };

typedef struct part {
    mgi_spill_list_t *lists[2]; /* By side, then worker. */
    uint64_t sums[SUM_COUNT];
    uint32_t level;     /* How often its rows have been partitioned by hash. */
    bool has_heavy_key; /* It has over 3/4 of its parent's build rows. */
    bool is_uniform;    /* Its rows all match each other, or none do. */
} part_t;

typedef struct mgi_join_parts {
    MGI_LIST(part_t) waiting;
    part_t current;
    uint32_t count;       /* Parts made by a hash partitioning, beside one for NULLs. */
    bool keeps_unmatched; /* The probe side's setting. It applies only to a part's first build. */

    uint64_t max_rows; /* The limit on build rows, for parts that are joined together. */

    /* Of the partitioning that is under way. */
    const mgi_side_t *side;
    mgi_partitioner_t partitioner;
    mgi_spill_list_t *lists; /* By side, worker and part. */
    mgi_lookup_t *heavy;     /* By worker: a hash table of the heavy key alone; or NULL. */
} parts_t;

/* ---- Partitioning --------------------------------------------------------------------------- */

static mgi_status_t route_by_hash(mgi_op_worker_t *worker, const mgi_column_t *table,
                                  const void *argument, mgi_ids_t *ids)
{
    const mgi_join_t *join = argument;
    const parts_t *parts = join->parts;
    mgi_route_args_t args;
    mgi_side_route(join, parts->side, worker, &(mgi_source_t){*table, MGI_ALL_IDS}, true, &args);
    args.partitions = args.own = parts->count;
    args.radix = 1;
    args.salt = parts->current.level + 1;
    return mgi_route(worker, &args, parts->count + 1, ids);
}

/* The heavy key's rows match row 0. All others get MGI_NO_ROW, whose bit 1 is set. */
static mgi_status_t route_by_match(mgi_op_worker_t *worker, const mgi_column_t *table,
                                   const void *argument, mgi_ids_t *ids)
{
    const mgi_join_t *join = argument;
    const mgi_side_t *side = join->parts->side;
    const uint64_t bounds[] = {0, table->rows};
    mgi_probe_args_t args = {0};
    mgi_keys_of(table, side->keys, side->key_count, &args.keys);
    MGI_TRY(mgi_lookup_probe(worker, &join->parts->heavy[worker->index], bounds, &args));
    *ids = (mgi_ids_t){(const char *)args.matches, .source = MGI_IDS_DIGIT, .parts = 2, 1, 1};
    return MGI_OK;
}

static mgi_status_t import_rows(mgi_op_worker_t *worker, void *argument)
{
    mgi_join_t *join = argument;
    mgi_source_t *source = &join->joiners[worker->index].source;
    MGI_TRY(mgi_side_import(join->parts->side, worker, join->result.quota, source));
    join->ios[worker->index] = (mgi_exchange_io_t){source, .source_count = 1};
    return mgi_source_filter(worker, source);
}

static mgi_status_t import_step(mgi_result_t *result)
{
    return mgi_parallel(&result->context, import_rows, result);
}

static mgi_spill_list_t *lists_of(const mgi_join_t *join, int side, int worker)
{
    const size_t row = (size_t)side * (size_t)join->result.context.count + (size_t)worker;
    return join->parts->lists + row * join->parts->partitioner.parts;
}

static mgi_status_t partition_rows(mgi_op_worker_t *worker, void *argument)
{
    const mgi_join_t *join = argument;
    const mgi_joiner_t *joiner = &join->joiners[worker->index];
    MGI_TRY(mgi_spill_partition(worker, &joiner->source.table, &join->parts->partitioner,
                                lists_of(join, join->parts->side == &join->build, worker->index)));
    mgi_free_since(worker, joiner->built_mark);
    return MGI_OK;
}

static mgi_status_t partition_side(mgi_join_t *join, const mgi_side_t *side)
{
    mgi_result_t *result = &join->result;
    mgi_status_t status;
    join->parts->side = side;
    join->parts->partitioner.columns = side->reader->uses.count;
    side->reader->keeps_batches = side->reader->is_low_latency = false;
    side->reader->width = WIDTH;
    result->quota = MGI_MAX_ROWS;
    while ((status = mgi_result_step(result, side->reader, import_step, false)) == MGI_OK)
        MGI_TRY(mgi_parallel(&result->context, partition_rows, join));
    return status == MGI_END ? MGI_OK : status;
}

static mgi_status_t hash_first_row(mgi_op_worker_t *worker, void *argument)
{
    mgi_join_t *join = argument;
    mgi_column_t *table = &join->ios[worker->index].received.table;
    const uint64_t bounds[] = {0, 1};
    mgi_keys_t keys;
    MGI_TRY(mgi_take_table(worker, table, mgi_rows_from(0, 1), table));
    mgi_side_keys(join, &join->build, table, &keys);
    MGI_TRY(mgi_lookup_build(worker, &(mgi_lookup_plan_t){&keys, 1, .bounds = bounds},
                             &join->parts->heavy[worker->index]));
    join->joiners[worker->index].built_mark = mgi_mark(worker);
    return MGI_OK;
}

/*
 * Takes the first row's key, which is likely the heavy one. If it is not, the next partitioning by
 * hash detects the skew again.
 */
static mgi_status_t find_heavy_key(mgi_join_t *join)
{
    mgi_result_t *result = &join->result;
    MGI_TRY(mgi_pool_new(&result->context.pool, join->parts->heavy, (size_t)result->context.count));
    MGI_TRY(mgi_result_fill(&join->build_reader));
    join->parts->side = &join->build;
    result->quota = 1;
    MGI_TRY(import_step(result));
    MGI_TRY(mgi_broadcast(&result->context, join->ios));
    return mgi_parallel(&result->context, hash_first_row, join);
}

static mgi_status_t queue_part(mgi_join_t *join, uint32_t index, const uint64_t *sums,
                               uint64_t build_rows)
{
    mgi_context_t *context = &join->result.context;
    parts_t *parts = join->parts;
    const bool by_match = parts->current.has_heavy_key;
    part_t part = {.level = parts->current.level + !by_match,
                   .has_heavy_key = !by_match && sums[BUILD_ROWS] > build_rows / 4 * 3,
                   .is_uniform = index == (by_match ? 0 : parts->count)};
    memcpy(part.sums, sums, sizeof(part.sums));
    const bool has_output = (sums[PROBE_ROWS] && (sums[BUILD_ROWS] || parts->keeps_unmatched)) ||
                            (sums[BUILD_ROWS] && join->build.keeps_unmatched);
    for (int side = PROBE; side <= BUILD; side++) {
        if (has_output)
            MGI_TRY(mgi_pool_new(&context->pool, part.lists[side], (size_t)context->count));
        MGI_EACH_WORKER (worker, context) {
            mgi_spill_list_t *list = &lists_of(join, side, worker->index)[index];
            if (has_output)
                part.lists[side][worker->index] = *list;
            else
                mgi_spill_list_release(worker, list);
        }
    }
    return has_output ? mgi_list_push(&context->pool, &parts->waiting, part) : MGI_OK;
}

static mgi_status_t queue_parts(mgi_join_t *join)
{
    mgi_context_t *context = &join->result.context;
    const uint32_t count = join->parts->partitioner.parts;
    uint64_t sums[MGI_MAX_SPILL_PARTS + 1][SUM_COUNT] = {{0}}, build_rows = 0;
    for (uint32_t part = 0; part < count; part++) {
        for (int i = 0; i < context->count; i++) {
            sums[part][PROBE_ROWS] += lists_of(join, PROBE, i)[part].rows;
            sums[part][BUILD_ROWS] += lists_of(join, BUILD, i)[part].rows;
            sums[part][BUILD_BYTES] += lists_of(join, BUILD, i)[part].bytes;
        }
    }
    MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_SUM, (uint64_t *)sums, (size_t)count * SUM_COUNT));
    for (uint32_t part = 0; part < count; part++)
        build_rows += sums[part][BUILD_ROWS];
    for (uint32_t part = 0; part < count; part++)
        MGI_TRY(queue_part(join, part, sums[part], build_rows));
    return MGI_OK;
}

static uint64_t bytes_to_build(const mgi_join_t *join, const uint64_t *sums)
{
    const mgi_join_sizes_t sizes = {sums[BUILD_ROWS], sums[BUILD_BYTES],
                                    .table_bytes = sums[BUILD_ROWS] * SLOT_BYTES_A_ROW};
    return mgi_join_build_bytes(&sizes, (uint64_t)join->result.context.size);
}

static mgi_status_t count_parts(mgi_join_t *join)
{
    const part_t *current = &join->parts->current;
    const uint64_t bytes = current->level ? bytes_to_build(join, current->sums) : MGI_HUGE_BYTES;
    uint64_t count = 0;
    MGI_EACH_WORKER (worker, &join->result.context)
        count = mgi_max(count, mgi_spill_parts_for(worker, bytes));
    MGI_TRY(mgi_allreduce(&join->result.context, MGI_FUNCTION_MAX, &count, 1));
    join->parts->count = (uint32_t)count;
    return MGI_OK;
}

static mgi_status_t begin_parts(mgi_join_t *join)
{
    mgi_context_t *context = &join->result.context;
    MGI_TRY(mgi_pool_new(&context->pool, join->parts, 1));
    join->parts->max_rows = UINT64_MAX;
    context->has_budget = true;
    join->parts->keeps_unmatched = join->probe.keeps_unmatched;
    join->build_reader.can_spill = join->result.reader.can_spill = false;
    return MGI_OK;
}

/*
 * Halves the rows of each build, without advancing the reader. Fails only if one row does not fit.
 */
static mgi_status_t build_fewer(mgi_join_t *join, const mgi_text_t *error)
{
    const mgi_reader_t *reader = &join->build_reader;
    const uint64_t rows =
        join->max_build_rows ? mgi_min(join->max_build_rows, reader->max_left) : MGI_MAX_ROWS;
    if (rows <= 1)
        return mgi_fail(MGI_ERR_NO_MEMORY, "%s", error->data);
    if (!join->max_build_rows) {
        join->build_reader.keeps_batches = false;
        mgi_reader_rewind(&join->build_reader);
    }
    join->max_build_rows = rows / 2;
    return MGI_OK;
}

bool mgi_join_is_uniform(const mgi_join_t *join)
{
    return join->parts && join->parts->current.is_uniform;
}

mgi_status_t mgi_join_partition(mgi_join_t *join)
{
    mgi_context_t *context = &join->result.context;
    mgi_text_t error;
    mgi_error_save(&error);
    if (!join->parts)
        MGI_TRY(begin_parts(join));
    parts_t *parts = join->parts;
    if (parts->current.is_uniform)
        return build_fewer(join, &error);
    if (parts->current.level && !parts->current.sums[BUILD_ROWS])
        return mgi_fail(MGI_ERR_NO_MEMORY, "%s", error.data);

    const bool by_match = parts->current.has_heavy_key;
    /* Without this limit its parts could be combined again, and fail again. */
    parts->max_rows = parts->current.level
                          ? mgi_min(parts->max_rows, parts->current.sums[BUILD_ROWS] / 2)
                          : UINT64_MAX;
    MGI_TRY(count_parts(join));
    parts->partitioner = (mgi_partitioner_t){by_match ? 2 : parts->count + 1, 0,
                                             by_match ? route_by_match : route_by_hash, join};
    MGI_TRY(mgi_pool_new(&context->pool, parts->lists,
                         2 * (size_t)context->count * parts->partitioner.parts));
    context->purpose = "its smallest batch";
    context->expected_bytes = 0;
    mgi_reader_rewind(&join->build_reader);
    if (by_match)
        MGI_TRY(find_heavy_key(join));
    MGI_TRY(partition_side(join, &join->build));
    MGI_TRY(partition_side(join, &join->probe));
    MGI_TRY(queue_parts(join));
    join->is_last = true;
    return MGI_OK;
}

/* ---- Taking parts in turn ------------------------------------------------------------------- */

/* Small parts are joined together. */
static mgi_status_t take_parts(mgi_join_t *join)
{
    mgi_context_t *context = &join->result.context;
    parts_t *parts = join->parts;
    part_t *current = &parts->current;
    uint64_t inverted_room = 0;
    MGI_EACH_WORKER (worker, context)
        inverted_room = mgi_max(inverted_room, ~mgi_spill_spare_bytes(worker));
    MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_MAX, &inverted_room, 1));
    for (*current = parts->waiting.items[--parts->waiting.count]; parts->waiting.count;) {
        const part_t *next = &parts->waiting.items[parts->waiting.count - 1];
        uint64_t sums[SUM_COUNT];
        for (int i = 0; i < SUM_COUNT; i++)
            sums[i] = current->sums[i] + next->sums[i];
        if (current->is_uniform || next->is_uniform || current->has_heavy_key ||
            next->has_heavy_key || sums[BUILD_ROWS] > parts->max_rows ||
            bytes_to_build(join, sums) > ~inverted_room / 4 * 3)
            break;
        for (int i = 0; i < 2 * context->count; i++)
            mgi_spill_list_append(&current->lists[i % 2][i / 2], &next->lists[i % 2][i / 2]);
        memcpy(current->sums, sums, sizeof(sums));
        current->level = (uint32_t)mgi_max(current->level, next->level);
        parts->waiting.count--;
    }
    return MGI_OK;
}

/* A uniform part's first build has already decided which probe rows have a match. */
static bool has_more_builds(mgi_join_t *join)
{
    mgi_reader_t *reader = &join->build_reader;
    if (!join->max_build_rows || join->kind == MGI_JOIN_SEMI || join->kind == MGI_JOIN_ANTI ||
        (!reader->has_more && reader->max_left <= join->max_build_rows))
        return false;
    mgi_reader_advance(reader, join->max_build_rows);
    join->probe.keeps_unmatched = false;
    return true;
}

mgi_status_t mgi_join_next_part(mgi_join_t *join)
{
    mgi_reader_t *probe = &join->result.reader;
    parts_t *parts = join->parts;
    part_t *current = &parts->current;
    join->probe.hot_count = join->probed_rows = join->probed_bytes = 0;
    memset(join->probe.hot_fingerprints, 0, sizeof(join->probe.hot_fingerprints));
    if (has_more_builds(join)) {
        mgi_reader_replay(probe, current->lists[PROBE], false);
        return MGI_OK;
    }
    mgi_reader_clear(probe);
    mgi_reader_clear(&join->build_reader);
    for (int side = PROBE; side <= BUILD && current->lists[side]; side++) {
        MGI_EACH_WORKER (worker, &join->result.context)
            mgi_spill_list_release(worker, &current->lists[side][worker->index]);
    }
    join->max_build_rows = 0;
    join->probe.keeps_unmatched = parts->keeps_unmatched;
    if (!parts->waiting.count)
        return MGI_END;
    MGI_TRY(take_parts(join));
    mgi_reader_replay(&join->build_reader, current->lists[BUILD], false);
    mgi_reader_replay(probe, current->lists[PROBE], !current->is_uniform);
    return MGI_OK;
}
