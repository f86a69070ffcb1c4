#include "ops/compute/lookup.h"

/* A small table gets extra slots, which shortens its probe sequences and costs little. */
#define ROOMY_SLOTS (UINT64_C(1) << 18)

static uint32_t stride_for(const mgi_keys_t *keys)
{
    return keys->form <= 1 ? 2 : keys->form + 2;
}

static uint64_t capacity_for(const mgi_op_worker_t *worker, uint64_t rows, uint32_t parts)
{
    const bool is_roomy = !worker->context->has_budget;
    const uint64_t roomy = is_roomy ? mgi_min(8 * rows, ROOMY_SLOTS / parts) : 0;
    return mgi_min(mgi_max(2 * rows, roomy) + MGI_MIN_SLOTS, MGI_MAX_ROWS + MGI_MIN_SLOTS);
}

uint64_t mgi_lookup_bytes(const mgi_keys_t *keys, uint64_t rows)
{
    return mgi_bytes_for(2 * rows + 2, stride_for(keys) * sizeof(uint64_t));
}

/* With `take_turns`, all parts use the same slots, sized for the largest part. */
static mgi_status_t allocate_tables(mgi_op_worker_t *worker, const uint64_t *bounds,
                                    bool take_turns, mgi_lookup_t *lookup)
{
    const uint32_t stride = stride_for(&lookup->keys), sharers = take_turns ? 1 : lookup->parts;
    uint64_t words = 0, *slots = NULL;
    MGI_TRY(mgi_host_new(worker, lookup->tables, lookup->parts));
    for (uint32_t i = 0; i < lookup->parts; i++) {
        const uint64_t capacity = capacity_for(worker, bounds[i + 1] - bounds[i], sharers);
        lookup->tables[i] =
            (mgi_hash_table_t){NULL, (uint32_t)capacity, stride, .max_probes = UINT32_MAX};
        words = take_turns ? mgi_max(words, capacity * stride) : words + capacity * stride;
    }
    MGI_TRY(mgi_scratch(worker, words * sizeof(*slots), &slots));
    for (uint32_t i = 0; i < lookup->parts; i++) {
        lookup->tables[i].slots = slots;
        slots += take_turns ? 0 : (uint64_t)lookup->tables[i].capacity * stride;
    }
    return MGI_OK;
}

/* Zeroing a part's table just before its use also loads it into the cache. */
static mgi_status_t insert_part(mgi_op_worker_t *worker, mgi_hash_table_t table,
                                const uint64_t *bounds, mgi_insert_args_t *args)
{
    args->first = bounds[0];
    args->count = bounds[1] - bounds[0];
    args->table = table;
    MGI_TRY(mgi_fill(worker, table.slots, 0,
                     (uint64_t)table.capacity * table.stride * sizeof(*table.slots)));
    return mgi_launch_kernel(worker, mgi_kernel_for(MGI_KERNEL_insert_0, &args->keys), args,
                             (mgi_geometry_t){0});
}

static mgi_status_t begin_probe(mgi_op_worker_t *worker, const mgi_keys_t *built, uint64_t rows,
                                mgi_probe_args_t *args)
{
    mgi_keys_lay_out_like(&args->keys, built);
    args->built = *built;
    return args->matches ? MGI_OK
                         : mgi_scratch(worker, rows * sizeof(*args->matches), &args->matches);
}

static mgi_status_t probe_part(mgi_op_worker_t *worker, mgi_hash_table_t table,
                               const uint64_t *bounds, mgi_probe_args_t *args)
{
    args->first = bounds[0];
    args->count = bounds[1] - bounds[0];
    args->table = table;
    return mgi_launch_kernel(worker, mgi_kernel_for(MGI_KERNEL_probe_0, &args->keys), args,
                             (mgi_geometry_t){0});
}

mgi_status_t mgi_lookup_build(mgi_op_worker_t *worker, const mgi_lookup_plan_t *plan,
                              mgi_lookup_t *out)
{
    mgi_insert_args_t args = {.keys = *plan->keys};
    mgi_allocation_t *owners = NULL;
    uint64_t duplicates = 0;
    *out = (mgi_lookup_t){*plan->keys, plan->bounds[plan->parts], .parts = plan->parts};
    if (plan->probe)
        MGI_TRY(begin_probe(worker, plan->keys, plan->probe_bounds[plan->parts], plan->probe));
    if (plan->wants_owners) {
        MGI_TRY(mgi_allocate(worker, out->rows * sizeof(*out->owners), &owners));
        args.owners = out->owners = owners->block.data;
    }
    const uint64_t mark = mgi_mark(worker);
    MGI_TRY(mgi_workspace(worker, sizeof(duplicates), &args.duplicates));
    MGI_TRY(mgi_fill(worker, args.duplicates, 0, sizeof(duplicates)));
    MGI_TRY(allocate_tables(worker, plan->bounds, plan->probe != NULL, out));
    for (uint32_t i = 0; i < plan->parts; i++) {
        MGI_TRY(insert_part(worker, out->tables[i], plan->bounds + i, &args));
        if (plan->probe)
            MGI_TRY(probe_part(worker, out->tables[i], plan->probe_bounds + i, plan->probe));
    }
    if (owners && out->rows > 1)
        MGI_TRY(mgi_read(worker, &duplicates, args.duplicates, sizeof(duplicates)));
    out->has_duplicates = duplicates;
    if (plan->probe) {
        out->tables = NULL;
        mgi_free_since(worker, mark);
    }
    if (plan->probe && !duplicates) {
        out->owners = NULL;
        mgi_free(worker, owners);
    }
    return MGI_OK;
}

mgi_status_t mgi_lookup_probe(mgi_op_worker_t *worker, const mgi_lookup_t *lookup,
                              const uint64_t *bounds, mgi_probe_args_t *args)
{
    MGI_TRY(begin_probe(worker, &lookup->keys, bounds[lookup->parts], args));
    for (uint32_t i = 0; i < lookup->parts; i++)
        MGI_TRY(probe_part(worker, lookup->tables[i], bounds + i, args));
    return MGI_OK;
}

mgi_status_t mgi_lookup_list_duplicates(mgi_op_worker_t *worker, const mgi_lookup_t *lookup,
                                        mgi_duplicates_t *out)
{
    const uint64_t bytes = lookup->rows * sizeof(uint32_t);
    mgi_allocation_t *ranks = NULL;
    *out = (mgi_duplicates_t){0};
    MGI_TRY(mgi_scratch_filled(worker, bytes, 0, &out->counts));
    MGI_TRY(mgi_scratch(worker, bytes, &out->rows));
    MGI_TRY(mgi_allocate(worker, bytes, &ranks));
    MGI_TRY(mgi_run_index(worker,
                          &(mgi_index_args_t){lookup->rows, MGI_INDEX_RANK, .in = lookup->owners,
                                              .other = out->counts, .out = ranks->block.data}));
    MGI_TRY(mgi_sum_lengths(worker, out->counts, mgi_rows_from(0, lookup->rows), &out->lists));
    MGI_TRY(
        mgi_run_index(worker, &(mgi_index_args_t){lookup->rows, MGI_INDEX_PLACE,
                                                  .in = lookup->owners, .other = ranks->block.data,
                                                  .out = out->rows, .offsets = out->lists.values}));
    mgi_free(worker, ranks);
    return MGI_OK;
}
