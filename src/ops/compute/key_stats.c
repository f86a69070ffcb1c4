#include "ops/compute/key_stats.h"

#include <stdlib.h>

#define GPU_SAMPLES 4096U
#define CPU_SAMPLES 16384U

/* With this many keys that occurred twice, the estimate is good to about 20%. */
#define RELIABLE_PAIRS 32

/* Up to this size, a hash table with room for every row costs less than a sketch. */
#define FEW_ROWS 65536U

/* A key is hot if it has over 1/16 of an endpoint's even share of the rows. */
#define HOT_DIVISOR 16
#define HOT_IN_SAMPLE 4

static int by_fingerprint(const void *one, const void *other)
{
    const mgi_frequency_t *left = one, *right = other;
    return mgi_order_of(left->fingerprint, right->fingerprint);
}

static int by_rows(const void *one, const void *other)
{
    const mgi_frequency_t *left = one, *right = other;
    return left->rows == right->rows ? by_fingerprint(one, other)
                                     : mgi_order_of(right->rows, left->rows);
}

/* Sums equal keys, sorts them by falling frequency, and zeroes the unused entries. */
static void merge(mgi_frequency_t *keys, size_t count)
{
    size_t kept = 0;
    qsort(keys, count, sizeof(*keys), by_fingerprint);
    for (size_t i = 0; i < count; i++) {
        if (kept && keys[kept - 1].fingerprint == keys[i].fingerprint)
            keys[kept - 1].rows += keys[i].rows;
        else if (keys[i].rows)
            keys[kept++] = keys[i];
    }
    qsort(keys, kept, sizeof(*keys), by_rows);
    memset(keys + kept, 0, (count - kept) * sizeof(*keys));
}

static void note_common(mgi_frequency_t *common, mgi_frequency_t key)
{
    uint32_t at = MGI_COMMON_KEYS;
    for (; at && common[at - 1].rows < key.rows; at--) {
        if (at < MGI_COMMON_KEYS)
            common[at] = common[at - 1];
    }
    if (at < MGI_COMMON_KEYS)
        common[at] = key;
}

/*
 * Stores each hash's count at its first occurrence in `counts`. `places` is a zeroed hash table of
 * 4 * `count` entries.
 */
static void count_hashes(const uint64_t *hashes, uint32_t count, uint16_t *places, uint16_t *counts)
{
    for (uint32_t i = 0; i < count; i++) {
        uint32_t place = mgi_hash_pick(hashes[i] << 24, 4 * count);
        while (places[place] && hashes[places[place] - 1] != hashes[i])
            place = place + 1 == 4 * count ? 0 : place + 1;
        places[place] = places[place] ? places[place] : (uint16_t)(i + 1);
        if (hashes[i])
            counts[places[place] - 1]++;
    }
}

/* Chao's estimator (1984), from the numbers of keys that occurred once and twice. */
static void estimate(const uint64_t *hashes, const uint16_t *counts, uint32_t count, uint64_t rows,
                     mgi_key_stats_t *key_stats)
{
    uint64_t sampled = 0, distinct = 0, singles = 0, pairs = 0, max_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        sampled += counts[i];
        distinct += counts[i] != 0;
        singles += counts[i] == 1;
        pairs += counts[i] == 2;
        max_count = mgi_max(max_count, counts[i]);
        if (counts[i] >= HOT_IN_SAMPLE)
            note_common(key_stats->common,
                        (mgi_frequency_t){mgi_fingerprint(hashes[i]), rows * counts[i] / count});
    }
    const bool is_whole = rows == count;
    const bool is_reliable = pairs >= RELIABLE_PAIRS || (sampled >= 256 && singles * 16 <= sampled);
    key_stats->rows = is_whole ? sampled : rows * (sampled + 1) / (count + 1);
    key_stats->needs_sketch = !is_whole && !is_reliable && key_stats->rows > FEW_ROWS;
    key_stats->estimate = (mgi_estimate_t){
        is_whole      ? distinct
        : is_reliable ? mgi_min(distinct + singles * singles / (2 * pairs + 2), key_stats->rows)
                      : key_stats->rows,
        is_whole, (double)(sampled - singles - 2 * pairs) / (double)(sampled + !sampled),
        (double)max_count / (double)(sampled + !sampled)};
}

mgi_status_t mgi_sample_hashes(mgi_op_worker_t *worker, mgi_sample_args_t args, uint64_t *hashes)
{
    MGI_TRY(mgi_readback(worker, args.count * sizeof(*hashes), &args.hashes));
    MGI_TRY(mgi_launch_kernel(worker, MGI_KERNEL_sample, &args,
                              (mgi_geometry_t){.blocks = args.count / MGI_BLOCK_THREADS + 1}));
    return mgi_read(worker, hashes, args.hashes, args.count * sizeof(*hashes));
}

/* Sampling a row costs as much as grouping several. */
static uint64_t cpu_samples(uint64_t rows)
{
    return rows <= CPU_SAMPLES ? rows : mgi_min(mgi_max(rows / 128, GPU_SAMPLES), CPU_SAMPLES);
}

static mgi_status_t evaluate(mgi_op_worker_t *worker, const uint64_t *hashes, uint32_t count,
                             uint64_t rows, mgi_key_stats_t *key_stats)
{
    uint16_t *numbers = NULL;
    MGI_TRY(mgi_host_new(worker, numbers, 5 * count));
    count_hashes(hashes, count, numbers + count, numbers);
    estimate(hashes, numbers, count, rows, key_stats);
    return MGI_OK;
}

mgi_status_t mgi_sample(mgi_op_worker_t *worker, const mgi_keys_t *keys, mgi_filter_t filter,
                        uint64_t rows, mgi_key_stats_t *key_stats)
{
    const uint32_t count =
        (uint32_t)mgi_min(rows, worker->device == MGI_CPU ? cpu_samples(rows) : GPU_SAMPLES);
    const uint64_t mark = mgi_mark(worker);
    mgi_sample_args_t args = {count, rows, filter, .keys = *keys};
    uint64_t *hashes = NULL;
    *key_stats = (mgi_key_stats_t){0};
    if (!rows)
        return MGI_OK;
    MGI_TRY(mgi_host_new(worker, hashes, count));
    MGI_TRY(mgi_sample_hashes(worker, args, hashes));
    MGI_TRY(evaluate(worker, hashes, count, rows, key_stats));
    mgi_free_since(worker, mark);
    return MGI_OK;
}

mgi_status_t mgi_sample_chunks(mgi_op_worker_t *worker, const mgi_chunks_t *chunks,
                               uint32_t key_count, mgi_key_stats_t *key_stats)
{
    const uint64_t count = cpu_samples(chunks->rows), mark = mgi_mark(worker);
    uint64_t *hashes = NULL, rows = 0, done = 0;
    *key_stats = (mgi_key_stats_t){0};
    MGI_TRY(mgi_host_new(worker, hashes, count));
    for (const mgi_source_t *it = chunks->items; it < chunks->items + chunks->count; it++) {
        rows += it->table.rows;
        mgi_sample_args_t args = {count * rows / chunks->rows - done, it->table.rows,
                                  .filter = it->ids.filter};
        mgi_keys_of(&it->table, NULL, key_count, &args.keys);
        if (args.count)
            MGI_TRY(mgi_sample_hashes(worker, args, hashes + done));
        done += args.count;
    }
    MGI_TRY(evaluate(worker, hashes, (uint32_t)count, rows, key_stats));
    mgi_free_since(worker, mark);
    return MGI_OK;
}

void mgi_key_stats_add(mgi_key_stats_t *key_stats, const mgi_key_stats_t *other)
{
    mgi_frequency_t both[2 * MGI_COMMON_KEYS];
    if (!other->common->rows)
        return;
    memcpy(both, key_stats->common, sizeof(key_stats->common));
    memcpy(both + MGI_COMMON_KEYS, other->common, sizeof(other->common));
    merge(both, 2 * MGI_COMMON_KEYS);
    memcpy(key_stats->common, both, sizeof(key_stats->common));
}

mgi_status_t mgi_sketch(mgi_op_worker_t *worker, const mgi_keys_t *keys, mgi_filter_t filter,
                        uint64_t rows, uint64_t *registers)
{
    const uint64_t mark = mgi_mark(worker);
    mgi_sketch_args_t args = {rows, filter, NULL, *keys};
    uint32_t found[MGI_SKETCH_REGISTERS];
    MGI_TRY(mgi_workspace(worker, sizeof(found), &args.registers));
    MGI_TRY(mgi_fill(worker, args.registers, 0, sizeof(found)));
    MGI_TRY(mgi_launch_kernel(worker, MGI_KERNEL_sketch, &args, MGI_PERSISTENT));
    MGI_TRY(mgi_read(worker, found, args.registers, sizeof(found)));
    for (uint32_t i = 0; i < MGI_SKETCH_REGISTERS; i++)
        registers[i] = mgi_max(registers[i], found[i]);
    mgi_free_since(worker, mark);
    return MGI_OK;
}

/* HyperLogLog (Flajolet and others, 2007), with linear counting while registers are empty. */
uint64_t mgi_sketch_distinct(const uint64_t *registers)
{
    const double size = MGI_SKETCH_REGISTERS;
    uint64_t sum = 0, empty = 0;
    for (uint32_t i = 0; i < MGI_SKETCH_REGISTERS; i++) {
        sum += UINT64_C(1) << (40 - mgi_min(registers[i], 40));
        empty += !registers[i];
    }
    const double raw = 0.7213 / (1 + 1.079 / size) * size * size / ((double)sum * 0x1p-40);
    return (uint64_t)ceil(raw < 2.5 * size && empty ? size * log(size / (double)empty) : raw);
}

mgi_status_t mgi_find_hot_keys(mgi_context_t *context, const mgi_key_stats_t *worker_stats,
                               uint64_t rows, uint32_t *fingerprints, uint64_t *count)
{
    mgi_key_stats_t own = {0};
    for (int i = 0; i < context->count; i++)
        mgi_key_stats_add(&own, &worker_stats[i]);
    void *gathered = NULL;
    MGI_TRY(mgi_allgather(context, own.common, sizeof(own.common), &gathered));
    mgi_frequency_t *all = gathered;
    const size_t total = (size_t)context->ranks * MGI_COMMON_KEYS;
    if (context->ranks > 1)
        merge(all, total);
    memset(fingerprints, 0, MGI_HOT_SLOTS * sizeof(*fingerprints));
    *count = 0;
    for (size_t i = 0; i < total && all[i].rows > rows / HOT_DIVISOR / (uint64_t)context->size;
         i++) {
        uint32_t *place = &fingerprints[all[i].fingerprint % MGI_HOT_SLOTS];
        *count += !*place;
        *place = *place ? *place : (uint32_t)all[i].fingerprint;
    }
    free(gathered);
    return MGI_OK;
}

mgi_status_t mgi_hot_keys_upload(mgi_op_worker_t *worker, const uint32_t *fingerprints,
                                 const uint32_t **copy)
{
    MGI_TRY(mgi_workspace(worker, MGI_HOT_SLOTS * sizeof(*fingerprints), copy));
    return mgi_copy(worker, (void *)*copy, fingerprints, MGI_HOT_SLOTS * sizeof(*fingerprints));
}

mgi_status_t mgi_split_hot(mgi_op_worker_t *worker, const mgi_keys_t *keys, uint64_t rows,
                           const uint32_t *fingerprints, mgi_filter_t *filter, mgi_filter_t *hot)
{
    mgi_split_hot_args_t args = {rows, *filter, .keys = *keys};
    MGI_TRY(mgi_hot_keys_upload(worker, fingerprints, &args.hot_fingerprints));
    MGI_TRY(mgi_scratch(worker, (rows + 7) / 8, &args.hot));
    MGI_TRY(mgi_scratch(worker, (rows + 7) / 8, &args.cold));
    *filter = (mgi_filter_t){.values.data = args.cold};
    *hot = (mgi_filter_t){.values.data = args.hot};
    return mgi_run_split_hot(worker, &args);
}
