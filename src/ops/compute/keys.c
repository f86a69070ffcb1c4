#include "ops/compute/keys.h"

/* A CPU prefetches its slots, so a table is fast enough while it fits the last-level cache. */
#define CPU_PART_BYTES (UINT64_C(1) << 20)
#define CPU_CACHE_BYTES (UINT64_C(64) << 20)

/* Any string longer than this is hashed. */
#define LONGEST_NORMAL (MGI_MAX_KEY_WORDS * 8)

mgi_key_view_t mgi_key_of(const mgi_column_t *column)
{
    const mgi_column_t *leaf = column->nesting == MGI_DICTIONARY ? column->children : column;
    mgi_key_view_t key = {.values = leaf->values};
    if (leaf != column) {
        key.indices = (const uint32_t *)column->values.data;
        key.index_validity = column->values.validity;
        key.values.layout = leaf->rows ? key.values.layout : MGI_LAYOUT_NONE;
    }
    if (leaf->values.class_of != MGI_CLASS_STRING) {
        key.value_bits = (uint16_t)(leaf->values.width ? leaf->values.width * 8 : 1);
        return key;
    }
    const uint64_t longest = mgi_min(leaf->longest, LONGEST_NORMAL);
    key.value_bits = (uint16_t)(longest * 8);
    while (longest >> key.length_bits)
        key.length_bits++;
    return key;
}

void mgi_keys_of(const mgi_column_t *table, const uint32_t *positions, uint32_t count,
                 mgi_keys_t *keys)
{
    *keys = (mgi_keys_t){.count = count};
    for (uint32_t i = 0; i < count; i++)
        keys->items[i] = mgi_key_of(&table->children[positions ? positions[i] : i]);
}

void mgi_keys_of_bits(const mgi_column_t *column, mgi_keys_t *keys)
{
    *keys = (mgi_keys_t){.count = 1, .items[0] = mgi_key_of(column)};
    if (keys->items->values.class_of == MGI_CLASS_FLOAT)
        keys->items->values.class_of = MGI_CLASS_UNSIGNED;
}

void mgi_keys_lay_out(mgi_keys_t *keys, mgi_null_keys_t nulls, uint32_t max_words)
{
    uint32_t bits = 0;
    for (mgi_key_view_t *key = keys->items; key < keys->items + keys->count; key++) {
        key->has_null_bit =
            nulls == MGI_NULLS_MATCHED || (nulls == MGI_NULLS_GROUPED && mgi_key_may_be_null(key));
        key->at = (uint16_t)bits;
        bits += (uint32_t)key->has_null_bit + key->length_bits + key->value_bits;
    }
    keys->skips_nulls = nulls == MGI_NULLS_SKIPPED;
    keys->form = bits > max_words * 64 ? MGI_HASHED : bits <= 64 ? 1 : bits <= 128 ? 2 : 4;
}

void mgi_keys_lay_out_like(mgi_keys_t *keys, const mgi_keys_t *like)
{
    keys->form = like->form;
    keys->skips_nulls = like->skips_nulls;
    for (uint32_t i = 0; i < keys->count; i++) {
        mgi_key_view_t *key = &keys->items[i];
        key->at = like->items[i].at;
        key->value_bits = like->items[i].value_bits;
        key->length_bits = like->items[i].length_bits;
        key->has_null_bit = like->items[i].has_null_bit;
    }
}

mgi_status_t mgi_route(mgi_op_worker_t *worker, mgi_route_args_t *args, uint32_t parts,
                       mgi_ids_t *out)
{
    args->id_width = parts <= UINT8_MAX ? 1 : parts <= MGI_MAX_ROUTED_PARTS ? 2 : 4;
    MGI_TRY(mgi_scratch(worker, args->count * args->id_width, &args->ids));
    *out = (mgi_ids_t){args->ids, .source = args->id_width == 1 ? MGI_IDS_BYTES : MGI_IDS_SHORTS,
                       .parts = parts};
    if (args->bloom.data || args->salt)
        return mgi_run_route_with_extras(worker, args);
    return args->rule == MGI_RULE_HASH    ? mgi_run_route_by_hash(worker, args)
           : args->rule == MGI_RULE_OWNER ? mgi_run_route_by_owner(worker, args)
                                          : mgi_run_route(worker, args);
}

void mgi_route_to_owners_of(const mgi_column_t *table, const uint32_t *positions, uint32_t count,
                            uint32_t owners, uint32_t radix, mgi_route_args_t *args)
{
    *args = (mgi_route_args_t){table->rows, .rule = MGI_RULE_OWNER, .partitions = owners,
                               .radix = radix};
    mgi_keys_of(table, positions, count, &args->keys);
}

/* Each half of a large GPU's L2 cache keeps its own copy of what it reads. */
uint32_t mgi_radix_for(const mgi_op_worker_t *worker, uint64_t table_bytes, uint32_t owners)
{
    const mgi_gpu_info_t *gpu = mgi_worker_gpu(worker);
    const uint64_t part_bytes = gpu ? gpu->l2_bytes / 5 * 2 + 1 : CPU_PART_BYTES;
    const uint32_t max_parts = gpu ? MGI_MAX_FAST_PARTS : UINT8_MAX;
    return (uint32_t)mgi_min(table_bytes / part_bytes + 1, mgi_max(max_parts / owners, 1));
}

bool mgi_outgrows_cache(const mgi_op_worker_t *worker, uint64_t table_bytes)
{
    const mgi_gpu_info_t *gpu = mgi_worker_gpu(worker);
    return table_bytes > (gpu ? gpu->l2_bytes : CPU_CACHE_BYTES);
}
