/*
 * A block's pre-aggregation table in shared memory. The first keys to arrive take its slots, and
 * the most frequent keys are likely among them. Other keys go to the main table.
 */
#ifndef MGI_OPS_GPU_CACHE_CUH
#define MGI_OPS_GPU_CACHE_CUH

MGI_WORK mgi_hash_table_t mgi_cache_open(const mgi_group_args_t *args)
{
    mgi_hash_table_t cache = args->cache;
    cache.slots = reinterpret_cast<uint64_t *>(mgi_shared_memory());
    for (uint32_t i = threadIdx.x; i < args->cache_copies * cache.capacity * cache.stride;
         i += blockDim.x)
        cache.slots[i] = 0;
    __syncthreads();
    return cache;
}

/* As mgi_slots_take(). */
MGI_WORK bool mgi_cache_take(uint32_t form, const mgi_group_args_t *args, mgi_hash_table_t cache,
                             mgi_vector_t v, const mgi_normal_t *normal, bool *wanted,
                             mgi_slots_t *slots)
{
    const uint32_t first = (threadIdx.x & (args->cache_copies - 1)) * cache.capacity;
    slots->cached = 0;
    slots->any_cached = args->cache_copies != 0;
    slots->any_in_table = true;
    if (slots->any_cached) {
        cache.slots += first * cache.stride;
        slots->any_in_table =
            !mgi_slots_take(form, &cache, true, &args->keys, v, normal, wanted, slots->numbers);
        MGI_EACH_ROW (r, v) {
            const bool is_cached = slots->numbers[r] != MGI_NO_SLOT;
            slots->cached |= uint32_t(is_cached) << r;
            slots->numbers[r] += is_cached ? first : 0;
        }
    }
    return !slots->any_in_table || mgi_slots_take(form, &args->table, false, &args->keys, v, normal,
                                                  wanted, slots->numbers);
}

MGI_WORK bool mgi_cache_flush(uint32_t form, const mgi_group_args_t *args,
                              const mgi_hash_table_t &cache)
{
    const uint32_t width = mgi_form_words(form);
    const mgi_hash_table_t *table = &args->table;
    __syncthreads();
    bool fits = !mgi_load_in_warp(&args->counters->is_full);
    for (uint32_t i = threadIdx.x; i - mgi_lane() < args->cache_copies * cache.capacity;
         i += blockDim.x) {
        const uint64_t *own = mgi_slot_at(&cache, min(i, args->cache_copies * cache.capacity - 1));
        uint32_t slot = MGI_NO_SLOT;
        if (fits && i < args->cache_copies * cache.capacity && own[width]) {
            const mgi_slot_key_t key = mgi_slot_read(width, own, true, false);
            slot = mgi_slot_take(form, table, false, &args->keys, uint32_t(own[width] - 1), key,
                                 mgi_home_slot(table, mgi_slot_hash(width, &key)));
            fits = slot != MGI_NO_SLOT;
        }
#pragma unroll 1
        for (uint32_t j = 0; j < args->accumulator_count; j++) {
            const mgi_accumulator_t *it = &args->accumulators[j];
            mgi_state_t state;
            __syncwarp();
            /* The accumulator that sets `seen` may be in another launch. */
            if (slot == MGI_NO_SLOT || it->is_copy ||
                !(mgi_state_read(it, own, &state) || (it->seen && !it->sets_seen)))
                continue;
            mgi_state_add(it->operation, it, mgi_slot_at(table, slot), state, false);
            if (it->sets_seen)
                mgi_store_word(mgi_slot_at(table, slot) + it->seen, 1, false);
        }
    }
    return fits;
}

#endif
