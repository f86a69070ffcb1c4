/* A table's parts use one hash table in turn, so that the hash table stays in the cache. */
#include "ops/compute/aggregate.h"

#include "ops/compute/take.h"

/* At half load no probe sequence comes near this length, so reaching it means the table is full. */
#define MAX_PROBES 64U

/* A small table gets extra slots, since its estimate comes from a sample. */
#define ROOMY_SLOTS 65536U

/* Four blocks of the usual size fit on an SM with this much shared memory each. */
#define SMALL_CACHE_BYTES 49152U
#define STATIC_SHARED_BYTES 1024U

/*
 * Probe limits for the shared-memory cache. One that cannot hold every key gives up sooner, and is
 * used only if MIN_REPEATED of the rows have repeated keys.
 */
#define CACHE_PROBES 8U
#define FULL_CACHE_PROBES 2U
#define MIN_REPEATED 0.005

/* The cache is replicated until its threads spread over about this many slots. */
#define SPREAD_SLOTS 256U
#define MAX_COPIES 64U

/* Partitioning costs more for wider rows. At this width it pays only for a table twice as large. */
#define WIDE_ROW_BYTES 40

typedef struct aggregate_job {
    mgi_op_worker_t *worker;
    const mgi_grouping_t *grouping;
    mgi_partitioned_t rows;
    mgi_estimate_t estimate;
    const mgi_chunks_t *chunks; /* If set, `rows` has only their sizes and no data. */
    mgi_accumulator_t *accumulators;
    uint32_t slot_words;
    mgi_group_args_t args;
} aggregate_job_t;

static mgi_accumulator_t describe(const mgi_grouping_t *grouping, const mgi_column_t *table,
                                  uint32_t index)
{
    const mgi_accumulation_t *item = &grouping->items[index];
    const uint32_t column = grouping->merges ? grouping->key_count + index : item->column;
    mgi_accumulator_t it = {.operation = (uint8_t)item->operation,
                            .words = 1,
                            .state_width = 8,
                            .is_minimum = item->is_minimum,
                            .merges = grouping->merges};
    if (column != MGI_NONE)
        it.input = table->children[column].values;
    const uint32_t width = it.input.width;
    if (item->operation == MGI_OPERATION_COUNT && grouping->merges) {
        it.operation = MGI_OPERATION_SUM;
    } else if (item->operation == MGI_OPERATION_COUNT) {
        it.input = (mgi_values_t){.validity = it.input.validity};
    } else if (item->operation == MGI_OPERATION_SUM) {
        /* One word more than the input. Sums of narrow values fit one word within a table. */
        it.words = (uint8_t)(width / 8 + !grouping->merges);
        it.state_width = (uint8_t)(8 * mgi_max(it.words, 2));
    } else if (item->operation == MGI_OPERATION_BEST_ROW) {
        it.state_width = 4;
    } else if (item->operation == MGI_OPERATION_MOMENTS) {
        it.words = 4;
        it.state_width = 24;
    }
    return it;
}

static bool have_same_nulls(const mgi_accumulator_t *one, const mgi_accumulator_t *other)
{
    return one->input.validity.data == other->input.validity.data &&
           one->input.validity.offset == other->input.validity.offset;
}

/* Assigns the accumulators' slot words, from `words` on. Counts of the same rows share a word. */
static uint32_t place_words(mgi_accumulator_t *all, uint32_t count, uint32_t words)
{
    for (mgi_accumulator_t *it = all; it < all + count; it++) {
        for (const mgi_accumulator_t *other = all; other < it && !it->is_copy; other++) {
            it->is_copy = it->operation == MGI_OPERATION_COUNT &&
                          other->operation == MGI_OPERATION_COUNT && have_same_nulls(it, other);
            it->at = other->at;
        }
        it->at = it->is_copy ? it->at : words;
        words += it->is_copy ? 0 : it->words;
    }
    for (mgi_accumulator_t *it = all; it < all + count; it++) {
        if (!it->input.validity.data || it->operation == MGI_OPERATION_COUNT ||
            it->operation > MGI_OPERATION_EXTREME)
            continue;
        for (const mgi_accumulator_t *other = all; other < all + count && !it->seen; other++) {
            if (have_same_nulls(it, other))
                it->seen = other->operation == MGI_OPERATION_COUNT ? other->at : other->seen;
        }
        it->sets_seen = !it->seen;
        it->seen = it->seen ? it->seen : words++;
    }
    return words;
}

/* If most keys are unique, few are ever compared, and a wide normal form would only waste room. */
static void lay_out_keys(const mgi_grouping_t *grouping, const mgi_column_t *table,
                         uint64_t distinct, mgi_keys_t *keys)
{
    mgi_keys_of(table, NULL, grouping->key_count, keys);
    mgi_keys_lay_out(keys, MGI_NULLS_GROUPED, distinct > table->rows / 2 ? 2 : MGI_MAX_KEY_WORDS);
}

uint64_t mgi_group_bytes(const mgi_grouping_t *grouping, const mgi_column_t *table,
                         uint64_t distinct)
{
    mgi_keys_t keys;
    lay_out_keys(grouping, table, distinct, &keys);
    uint64_t words = mgi_form_words(keys.form) + 1;
    for (uint32_t i = 0; i < grouping->count; i++) {
        const mgi_accumulator_t it = describe(grouping, table, i);
        words += it.words + (it.input.validity.data ? 1U : 0);
    }
    return 2 * mgi_round_up(words, 2) * sizeof(uint64_t);
}

double mgi_state_growth(const mgi_grouping_t *grouping, const mgi_column_t *table)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < grouping->key_count; i++)
        bytes += mgi_column_bytes(&table->children[i]);
    for (uint32_t i = 0; i < grouping->count; i++)
        bytes += table->rows * describe(grouping, table, i).state_width;
    return (double)bytes / (double)mgi_max(mgi_column_bytes(table), table->rows + 1);
}

static uint64_t with_margin(uint64_t groups, bool is_sketched)
{
    return groups + groups / (is_sketched ? 16 : 2) + 4 * (uint64_t)sqrt((double)groups) + 16;
}

/* Shared memory adds floats in a CAS loop, which serialises lanes that have the same slot. */
static double contending_lanes(const aggregate_job_t *job)
{
    bool adds_floats = false;
    for (uint32_t i = 0; i < job->grouping->count; i++)
        adds_floats |= job->accumulators[i].operation == MGI_OPERATION_SUM_REAL ||
                       job->accumulators[i].operation == MGI_OPERATION_MOMENTS;
    return adds_floats ? 32 * job->estimate.top_fraction - 1 : 0;
}

static mgi_geometry_t plan_cache(aggregate_job_t *job, uint64_t distinct, uint64_t rows)
{
    const mgi_gpu_info_t *gpu = mgi_worker_gpu(job->worker);
    /* An odd stride spreads the slots over all banks. */
    const uint32_t stride = job->slot_words | 1, slot_bytes = stride * 8;
    if (!gpu)
        return (mgi_geometry_t){0};
    /* Each slot costs a block about as much as a few rows. */
    const uint64_t max_slots = mgi_min((gpu->block_shared_bytes - STATIC_SHARED_BYTES) / slot_bytes,
                                       rows / gpu->sm_count / 8 + MGI_MIN_SLOTS + 1);
    if (max_slots <= MGI_MIN_SLOTS ||
        (distinct * 10 > 7 * max_slots && job->estimate.repeated < MIN_REPEATED))
        return (mgi_geometry_t){0};
    uint32_t copies = 1;
    while (copies < contending_lanes(job) && 2 * copies * (MGI_MIN_SLOTS + 1) <= max_slots)
        copies *= 2;
    /* An odd capacity puts each copy of a slot in a bank of its own. */
    const uint32_t capacity =
        (uint32_t)mgi_min(mgi_max(8 * distinct, MGI_MIN_SLOTS), max_slots / copies - 1) | 1;
    while (copies < MAX_COPIES && copies * distinct < SPREAD_SLOTS &&
           2 * copies * capacity <= max_slots &&
           2 * copies * capacity * slot_bytes <= SMALL_CACHE_BYTES)
        copies *= 2;
    job->args.cache =
        (mgi_hash_table_t){NULL, capacity, stride,
                           .max_probes = capacity > distinct ? CACHE_PROBES : FULL_CACHE_PROBES};
    job->args.cache_copies = copies;
    const uint32_t bytes = copies * capacity * slot_bytes;
    return (mgi_geometry_t){0, bytes > SMALL_CACHE_BYTES ? MGI_MAX_BLOCK_THREADS : 0, bytes, true};
}

static mgi_status_t allocate_states(aggregate_job_t *job, mgi_extract_args_t *extract,
                                    mgi_column_t *out)
{
    const uint64_t groups = extract->max_groups;
    mgi_op_worker_t *worker = job->worker;
    for (uint32_t i = 0; i < job->grouping->count; i++) {
        mgi_accumulator_t *it = &job->accumulators[i];
        const mgi_class_t class_of = it->operation == MGI_OPERATION_SUM_REAL  ? MGI_CLASS_FLOAT
                                     : it->operation == MGI_OPERATION_EXTREME ? MGI_CLASS_UNSIGNED
                                                                              : MGI_CLASS_SIGNED;
        mgi_column_t *state = &out->children[job->grouping->key_count + i];
        MGI_TRY(mgi_column_new(worker, groups, it->state_width, class_of, state));
        it->states = (char *)state->values.data;
        if (it->seen || (it->input.validity.data && it->operation == MGI_OPERATION_MOMENTS)) {
            MGI_TRY(mgi_column_add_validity(worker, state));
            it->state_validity = (uint8_t *)state->values.validity.data;
            MGI_TRY(mgi_fill(worker, it->state_validity, 0xff, (groups + 7) / 8));
        }
    }
    const uint64_t bytes = job->grouping->count * sizeof(*job->accumulators);
    MGI_TRY(mgi_workspace(worker, bytes, &extract->accumulators));
    return mgi_copy(worker, (void *)extract->accumulators, job->accumulators, bytes);
}

static mgi_status_t allocate_table(aggregate_job_t *job, uint64_t part_groups,
                                   uint64_t longest_part)
{
    const uint64_t expected = with_margin(part_groups, job->estimate.is_sketched);
    const uint64_t roomy =
        job->worker->context->has_budget ? 0 : mgi_min(8 * expected, ROOMY_SLOTS);
    const uint64_t capacity =
        mgi_min(mgi_max(2 * expected, roomy), 2 * longest_part) + MGI_MIN_SLOTS;
    const uint32_t stride = (uint32_t)mgi_round_up(job->slot_words, 2);
    MGI_TRY(mgi_rows_check(capacity));
    job->args.table =
        (mgi_hash_table_t){NULL, (uint32_t)capacity, stride,
                           .max_probes = capacity > 2 * longest_part ? UINT32_MAX : MAX_PROBES};
    const uint64_t bytes = capacity * stride * sizeof(uint64_t);
    MGI_TRY(mgi_scratch_filled(job->worker, bytes + sizeof(mgi_group_counters_t), 0,
                               &job->args.table.slots));
    job->args.counters = (mgi_group_counters_t *)((char *)job->args.table.slots + bytes);
    return MGI_OK;
}

static mgi_status_t group_part(aggregate_job_t *job, mgi_geometry_t geometry)
{
    mgi_group_args_t *args = &job->args;
    uint32_t done = 0;
    do {
        args->accumulator_count =
            (uint32_t)mgi_min(job->grouping->count - done, MGI_LAUNCH_ACCUMULATORS);
        memcpy(args->accumulators, job->accumulators + done,
               args->accumulator_count * sizeof(*args->accumulators));
        done += args->accumulator_count;
        MGI_TRY(mgi_launch_kernel(job->worker, mgi_kernel_for(MGI_KERNEL_group_0, &args->keys),
                                  args, geometry));
    } while (done < job->grouping->count);
    return MGI_OK;
}

/* The chunks' keys and accumulators have the same layout, so they share one hash table. */
static mgi_status_t group_chunks(aggregate_job_t *job)
{
    mgi_group_args_t *args = &job->args;
    const mgi_keys_t like = args->keys;
    for (uint32_t chunk = 0; chunk < job->chunks->count; chunk++) {
        const mgi_source_t *source = &job->chunks->items[chunk];
        mgi_keys_of(&source->table, NULL, like.count, &args->keys);
        mgi_keys_lay_out_like(&args->keys, &like);
        for (uint32_t i = 0; i < job->grouping->count; i++)
            job->accumulators[i].input = describe(job->grouping, &source->table, i).input;
        args->filter = source->ids.filter;
        args->count = source->table.rows;
        MGI_TRY(group_part(job, (mgi_geometry_t){0}));
        args->table.rows_before += (uint32_t)args->count;
    }
    return MGI_OK;
}

/* Returns MGI_AGAIN if the hash table was too small, or MGI_END if only the state columns were. */
static mgi_status_t fill_states(aggregate_job_t *job, mgi_column_t *out, mgi_selection_t *owners)
{
    mgi_op_worker_t *worker = job->worker;
    mgi_group_args_t *args = &job->args;
    const uint64_t *bounds = job->rows.bounds, rows = job->rows.table.rows,
                   parts = mgi_max(job->rows.parts, 1);
    uint64_t longest = 0;
    for (uint32_t part = 0; part < parts; part++)
        longest = mgi_max(longest, bounds[part + 1] - bounds[part]);
    const uint64_t likely = with_margin(job->estimate.distinct, job->estimate.is_sketched);
    mgi_extract_args_t extract = {.key_words = mgi_form_words(args->keys.form),
                                  .accumulator_count = job->grouping->count,
                                  .max_groups = mgi_min(likely, rows)};
    MGI_TRY(allocate_states(job, &extract, out));
    MGI_TRY(mgi_scratch(worker, extract.max_groups * sizeof(uint32_t), &extract.owners));
    const uint64_t mark = mgi_mark(worker);
    MGI_TRY(allocate_table(job, job->estimate.distinct / parts, longest));
    extract.count = args->table.capacity;
    extract.table = args->table;
    extract.counters = args->counters;

    args->cache_copies = 0;
    const mgi_geometry_t geometry =
        plan_cache(job, job->estimate.distinct / parts + 1, rows / parts);
    for (uint32_t part = 0; part < parts; part++) {
        args->first = bounds[part];
        args->count = bounds[part + 1] - bounds[part];
        if (!args->count)
            continue;
        MGI_TRY(job->chunks ? group_chunks(job) : group_part(job, geometry));
        MGI_TRY(mgi_run_extract(worker, &extract));
    }
    mgi_group_counters_t counters = {0};
    if (rows)
        MGI_TRY(mgi_read(worker, &counters, args->counters, sizeof(counters)));
    mgi_free_since(worker, mark);
    *owners = mgi_rows_listed(extract.owners, counters.groups, false);
    return counters.is_full ? MGI_AGAIN : counters.groups > extract.max_groups ? MGI_END : MGI_OK;
}

/* Gathers each group's keys, and its BEST_ROW values, from the input rows. */
static mgi_status_t take_values(const aggregate_job_t *job, mgi_selection_t owners,
                                mgi_column_t *out)
{
    const mgi_grouping_t *grouping = job->grouping;
    const mgi_column_t *table = &job->rows.table;
    out->rows = owners.count;
    MGI_TRY(
        job->chunks
            ? mgi_chunks_take(job->worker, job->chunks, grouping->key_count, owners, out->children)
            : mgi_take(job->worker, table->children, grouping->key_count, owners, out->children));
    for (uint32_t i = 0; i < grouping->count; i++) {
        mgi_column_t *state = &out->children[grouping->key_count + i];
        state->rows = owners.count;
        if (grouping->items[i].operation != MGI_OPERATION_BEST_ROW)
            continue;
        const mgi_column_t *input =
            &table
                 ->children[grouping->merges ? grouping->key_count + i : grouping->items[i].column];
        MGI_TRY(mgi_take(job->worker, input, 1,
                         mgi_rows_listed((const uint32_t *)state->values.data, owners.count,
                                         input->values.validity.data != NULL),
                         state));
    }
    return MGI_OK;
}

/* Frequent keys stay cached anyway, so only the other keys can make partitioning pay. */
static uint32_t radix_for(const aggregate_job_t *job)
{
    const mgi_column_t *table = &job->rows.table;
    const uint64_t distinct = job->estimate.distinct;
    const uint64_t bytes = distinct * mgi_group_bytes(job->grouping, table, distinct);
    const uint32_t radix = mgi_radix_for(job->worker, bytes, 1);
    const uint64_t row_bytes = mgi_column_bytes(table) / (table->rows + !table->rows);
    const uint64_t weighed =
        bytes / job->rows.parts / (WIDE_ROW_BYTES + row_bytes) * WIDE_ROW_BYTES;
    const bool pays = mgi_outgrows_cache(job->worker, weighed) && radix >= 2 * job->rows.parts &&
                      job->estimate.repeated <= 0.5;
    return pays ? radix : 1;
}

static mgi_status_t partition(aggregate_job_t *job)
{
    const mgi_column_t *table = &job->rows.table;
    const uint32_t radix = radix_for(job);
    if (radix == 1)
        return MGI_OK;
    mgi_route_args_t route;
    mgi_source_t source = {.table = *table};
    mgi_route_to_owners_of(table, NULL, job->grouping->key_count, 1, radix, &route);
    route.filter = job->args.filter;
    job->args.filter = (mgi_filter_t){0};
    MGI_TRY(mgi_route(job->worker, &route, radix, &source.ids));
    return mgi_regroup(job->worker, &source, 1, &job->rows);
}

/* The failed attempt found `groups` groups, which is all of them unless the table was full. */
static mgi_status_t raise_estimate(aggregate_job_t *job, uint64_t groups, bool was_full)
{
    mgi_estimate_t *estimate = &job->estimate;
    job->worker->retries++;
    if (job->chunks) { /* The next attempt concatenates the chunks. */
        estimate->distinct = mgi_max(groups, 2 * estimate->distinct);
        return MGI_OK;
    }
    if (was_full && !estimate->is_sketched) {
        uint64_t *registers = NULL;
        MGI_TRY(mgi_host_new(job->worker, registers, MGI_SKETCH_REGISTERS));
        MGI_TRY(mgi_sketch(job->worker, &job->args.keys, job->args.filter, job->rows.table.rows,
                           registers));
        groups = mgi_max(groups, mgi_sketch_distinct(registers));
    }
    estimate->distinct = mgi_max(groups, was_full ? 2 * estimate->distinct + 1 : 0);
    estimate->is_sketched = true;
    return MGI_OK;
}

static mgi_status_t attempt(aggregate_job_t *job, mgi_column_t *out)
{
    const mgi_grouping_t *grouping = job->grouping;
    mgi_selection_t owners = {0};
    MGI_TRY(partition(job));
    const uint64_t mark = mgi_mark(job->worker);
    lay_out_keys(grouping, &job->rows.table, job->estimate.distinct, &job->args.keys);
    for (uint32_t i = 0; i < grouping->count; i++)
        job->accumulators[i] = describe(grouping, &job->rows.table, i);
    job->slot_words =
        place_words(job->accumulators, grouping->count, mgi_form_words(job->args.keys.form) + 1);
    MGI_TRY(mgi_table_new(job->worker, 0, grouping->key_count + grouping->count, out));
    const mgi_status_t status = fill_states(job, out, &owners);
    if (status <= MGI_OK)
        return status == MGI_OK ? take_values(job, owners, out) : status;
    mgi_free_since(job->worker, mark);
    MGI_TRY(raise_estimate(job, owners.count, status == MGI_AGAIN));
    return MGI_AGAIN;
}

mgi_status_t mgi_aggregate(mgi_op_worker_t *worker, const mgi_grouping_t *grouping,
                           mgi_partitioned_t rows, mgi_filter_t filter, mgi_estimate_t estimate,
                           mgi_column_t *out)
{
    const uint64_t mark = mgi_mark(worker), whole[] = {0, rows.table.rows};
    aggregate_job_t job = {worker, grouping, rows, estimate, .args = {.filter = filter}};
    if (!rows.bounds)
        job.rows = (mgi_partitioned_t){rows.table, 1, whole};
    job.estimate.distinct = mgi_min(estimate.distinct, rows.table.rows);
    MGI_TRY(mgi_host_new(worker, job.accumulators, grouping->count));
    mgi_status_t status;
    do
        status = attempt(&job, out);
    while (status == MGI_AGAIN);
    if (status == MGI_OK)
        mgi_free_since_except(worker, mark, out);
    return status;
}

/* Hashed keys and BEST_ROW values are compared with earlier rows, which must be in one table. */
static bool can_take_chunks(const aggregate_job_t *job)
{
    mgi_keys_t keys;
    lay_out_keys(job->grouping, &job->rows.table, job->estimate.distinct, &keys);
    bool compares_rows = keys.form == MGI_HASHED;
    for (uint32_t i = 0; i < job->grouping->count; i++)
        compares_rows |= job->grouping->items[i].operation == MGI_OPERATION_BEST_ROW;
    return !compares_rows && radix_for(job) == 1;
}

mgi_status_t mgi_aggregate_chunks(mgi_op_worker_t *worker, const mgi_grouping_t *grouping,
                                  mgi_chunks_t *chunks, mgi_estimate_t estimate, mgi_column_t *out)
{
    const uint64_t mark = mgi_mark(worker), whole[] = {0, chunks->rows};
    aggregate_job_t job = {
        worker, grouping, {.parts = 1, .bounds = whole}, estimate, .chunks = chunks};
    job.estimate.distinct = mgi_min(estimate.distinct, chunks->rows);
    MGI_TRY(mgi_host_new(worker, job.accumulators, grouping->count));
    MGI_TRY(mgi_chunks_describe(worker, chunks, &job.rows.table));
    mgi_status_t status = can_take_chunks(&job) ? attempt(&job, out) : MGI_AGAIN;
    if (status == MGI_AGAIN) {
        MGI_TRY(mgi_chunks_concat(worker, chunks));
        status = mgi_aggregate(worker, grouping, (mgi_partitioned_t){.table = chunks->items->table},
                               chunks->items->ids.filter, job.estimate, out);
    }
    if (status == MGI_OK)
        mgi_free_since_except(worker, mark, out);
    return status;
}
