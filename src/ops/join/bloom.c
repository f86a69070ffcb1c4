/* A Bloom filter of the build side's keys, so that probe rows with no match are not sent. */
#include "ops/join/join.h"

/* The false-positive rate is then about 1 in 80. */
#define BITS_A_KEY 16U

/* A filter needs this many probe rows, and probe bytes of this many times its broadcast's. */
#define MIN_PROBE_ROWS 16384U
#define PROBE_TIMES 4U

/* If the probe side's size is unknown, a filter is tried in groups of up to this many endpoints. */
#define FEW_ENDPOINTS 8U

/* If a larger fraction of the rows passes, the lookups cost more than they save. */
#define MAX_PASSING 0.6

#define SAMPLES 1024U

/* The trial filter covers about 1/16 of all build rows, and so of the sample. */
#define TRIAL_DIVISOR 16U

static uint64_t words_of(const mgi_join_t *join)
{
    return join->sizes.build_rows / (uint64_t)join->result.context.size * BITS_A_KEY / 32 + 1;
}

static bool may_pay(const mgi_join_t *join)
{
    const mgi_reader_t *probe = &join->result.reader;
    const uint64_t size = (uint64_t)join->result.context.size;
    const uint64_t rows = join->probed_rows + join->sizes.probe_rows;
    const uint64_t bytes = join->probed_bytes + join->sizes.probe_bytes;
    if (!join->moves_probe || join->parts || words_of(join) * size > MGI_MAX_ROWS)
        return false;
    return (probe->has_streams && probe->has_more && size <= FEW_ENDPOINTS) ||
           (rows >= mgi_max(MIN_PROBE_ROWS, join->sizes.build_rows) &&
            bytes >= words_of(join) * sizeof(uint32_t) * size * (size - 1) * PROBE_TIMES);
}

/* Keys that the worker has but does not own are hot, and are never looked up in the filter. */
static mgi_status_t fill(mgi_op_worker_t *worker, const mgi_join_t *join, uint64_t rows,
                         mgi_column_t *words)
{
    const mgi_column_t *built = &join->joiners[worker->index].built.table;
    MGI_TRY(mgi_column_new(worker, words_of(join), sizeof(uint32_t), MGI_CLASS_UNSIGNED, words));
    mgi_bloom_add_args_t args = {
        rows, .bloom = {(uint32_t *)words->values.data, 1, (uint32_t)words->rows}};
    MGI_TRY(mgi_fill(worker, args.bloom.data, 0, words->rows * sizeof(uint32_t)));
    mgi_keys_of(built, join->build.keys, join->build.key_count, &args.keys);
    return mgi_run_bloom_add(worker, &args);
}

static mgi_sample_args_t sample_of(const mgi_join_t *join, const mgi_op_worker_t *worker,
                                   mgi_bloom_t bloom)
{
    const mgi_source_t *source = &join->joiners[worker->index].source;
    mgi_sample_args_t args = {mgi_min(source->table.rows, SAMPLES), source->table.rows,
                              .bloom = bloom};
    mgi_side_keys(join, &join->probe, &source->table, &args.keys);
    return args;
}

/*
 * Tests a filter on some of one worker's keys. If all rows match, this shows it at a fraction of
 * the full filter's cost.
 */
static mgi_status_t try_first_parts(mgi_join_t *join, bool *pays)
{
    mgi_context_t *context = &join->result.context;
    mgi_op_worker_t *worker = context->workers;
    const mgi_joiner_t *joiner = join->joiners;
    const uint32_t size = (uint32_t)context->size, radix = join->radix;
    const uint32_t parts = (uint32_t)mgi_min((radix * size - 1) / TRIAL_DIVISOR + 1, radix);
    const uint64_t mark = mgi_mark(worker);
    uint64_t hashes[SAMPLES], counts[2] = {0}; /* Of the sample, and of its rows that pass. */
    if (joiner->has_source && joiner->source.table.rows) {
        mgi_column_t words;
        MGI_TRY(fill(worker, join, joiner->built.bounds[parts], &words));
        const mgi_sample_args_t args = sample_of(
            join, worker, (mgi_bloom_t){(uint32_t *)words.values.data, 1, (uint32_t)words.rows});
        MGI_TRY(mgi_sample_hashes(worker, args, hashes));
        for (counts[0] = 0; counts[0] < args.count; counts[0]++) {
            const uint64_t hash = hashes[counts[0]];
            counts[1] += hash && mgi_hash_pick(hash, size) == (uint32_t)worker->endpoint;
        }
        mgi_free_since(worker, mark);
    }
    MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_SUM, counts, 2));
    *pays = (double)(counts[1] * size * radix) <= (double)(counts[0] * parts) * MAX_PASSING;
    return MGI_OK;
}

static mgi_status_t fill_own_filter(mgi_op_worker_t *worker, void *argument)
{
    mgi_join_t *join = argument;
    mgi_source_t *source = NULL;
    MGI_TRY(mgi_host_new(worker, source, 1));
    source->ids = MGI_ALL_IDS;
    join->ios[worker->index] = (mgi_exchange_io_t){source, .source_count = 1};
    MGI_TRY(mgi_table_new(worker, words_of(join), 1, &source->table));
    return fill(worker, join, join->joiners[worker->index].built.table.rows,
                source->table.children);
}

mgi_status_t mgi_join_make_bloom(mgi_join_t *join)
{
    mgi_context_t *context = &join->result.context;
    bool pays = may_pay(join);
    if (pays)
        MGI_TRY(try_first_parts(join, &pays));
    if (!pays)
        return MGI_OK;
    MGI_TRY(mgi_parallel(context, fill_own_filter, join));
    MGI_TRY(mgi_broadcast(context, join->ios));
    MGI_EACH_WORKER (worker, context) {
        mgi_joiner_t *joiner = &join->joiners[worker->index];
        const mgi_column_t *all = &join->ios[worker->index].received.table;
        mgi_free_since_except(worker, joiner->built_mark, all);
        joiner->bloom = (mgi_bloom_t){(uint32_t *)all->children->values.data,
                                      (uint32_t)context->size, (uint32_t)words_of(join)};
    }
    return MGI_OK;
}

mgi_status_t mgi_join_choose_bloom(const mgi_join_t *join, mgi_op_worker_t *worker,
                                   mgi_bloom_t *out)
{
    const mgi_joiner_t *joiner = &join->joiners[worker->index];
    uint64_t hashes[SAMPLES], passing = 0;
    *out = (mgi_bloom_t){0};
    if (!joiner->bloom.data || !joiner->source.table.rows)
        return MGI_OK;
    const mgi_sample_args_t args = sample_of(join, worker, joiner->bloom);
    MGI_TRY(mgi_sample_hashes(worker, args, hashes));
    for (uint64_t i = 0; i < args.count; i++)
        passing += hashes[i] != 0;
    if ((double)passing <= (double)args.count * MAX_PASSING)
        *out = joiner->bloom;
    return MGI_OK;
}
