#include "ops/compute/lookup.h"

/* A small table gets more room, which shortens its searches and costs little. */
#define ROOMY_SLOTS (UINT64_C(1) << 18)

static uint32_t stride_for(const mgi_keys_t *keys)
{
    return keys->form <= 1 ? 2 : keys->form + 2;
}

static uint64_t capacity_for(const mgi_op_worker_t *worker, uint64_t rows, uint32_t parts)
{
    const bool is_roomy = !worker->context->options.budget_bytes;
    const uint64_t roomy = is_roomy ? mgi_least(8 * rows, ROOMY_SLOTS / parts) : 0;
    return mgi_least(mgi_most(2 * rows, roomy) + MGI_FEWEST_SLOTS,
                     MGI_MOST_ROWS + MGI_FEWEST_SLOTS);
}

uint64_t mgi_lookup_bytes(const mgi_keys_t *keys, uint64_t rows)
{
    return mgi_bytes_for(2 * rows + 2, stride_for(keys) * sizeof(uint64_t));
}

mgi_status_t mgi_lookup_build(mgi_op_worker_t *worker, const mgi_keys_t *keys, uint32_t parts,
                              const uint64_t *bounds, mgi_lookup_t *out)
{
    mgi_insert_args_t args = {.keys = *keys};
    uint64_t words = 2, duplicates = 0;
    *out = (mgi_lookup_t){*keys, bounds[parts], .parts = parts};
    MGI_TRY(mgi_host_new(worker, out->tables, parts));
    for (uint32_t i = 0; i < parts; i++) {
        const uint32_t capacity = (uint32_t)capacity_for(worker, bounds[i + 1] - bounds[i], parts);
        out->tables[i] = (mgi_hash_table_t){NULL, capacity, stride_for(keys), UINT32_MAX};
        words += (uint64_t)capacity * stride_for(keys);
    }
    uint64_t *slots = NULL;
    MGI_TRY(mgi_scratch(worker, words * sizeof(*slots), &slots));
    MGI_TRY(mgi_scratch(worker, out->rows * sizeof(*out->owners), &out->owners));
    args.owners = out->owners;
    args.duplicates = slots + words - 1;
    MGI_TRY(mgi_fill(worker, args.duplicates, 0, sizeof(duplicates)));
    /* Zeroing a part just before its turn also brings it to the cache. */
    for (uint32_t i = 0; i < parts; i++) {
        const uint64_t own = (uint64_t)out->tables[i].capacity * stride_for(keys);
        out->tables[i].slots = slots;
        MGI_TRY(mgi_fill(worker, slots, 0, own * sizeof(*slots)));
        slots += own;
        args.first = bounds[i];
        args.count = bounds[i + 1] - bounds[i];
        args.table = out->tables[i];
        MGI_TRY(mgi_launch_kernel(worker, mgi_kernel_for(MGI_KERNEL_insert_0, keys), &args,
                                  (mgi_geometry_t){0}));
    }
    if (out->rows > 1)
        MGI_TRY(mgi_read(worker, &duplicates, args.duplicates, sizeof(duplicates)));
    out->has_duplicates = duplicates;
    return MGI_OK;
}

mgi_status_t mgi_lookup_probe(mgi_op_worker_t *worker, const mgi_lookup_t *lookup,
                              const uint64_t *bounds, mgi_probe_args_t *args)
{
    mgi_keys_lay_out_like(&args->keys, &lookup->keys);
    args->built = lookup->keys;
    MGI_TRY(mgi_scratch(worker, bounds[lookup->parts] * sizeof(*args->matches), &args->matches));
    for (uint32_t i = 0; i < lookup->parts; i++) {
        args->first = bounds[i];
        args->count = bounds[i + 1] - bounds[i];
        args->table = lookup->tables[i];
        MGI_TRY(mgi_launch_kernel(worker, mgi_kernel_for(MGI_KERNEL_probe_0, &args->keys), args,
                                  (mgi_geometry_t){0}));
    }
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
