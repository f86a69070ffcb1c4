/*
 * Probing a hash table for a vector of rows. The warp takes each probe step together, with all its
 * rows' accesses in flight. Diverged lanes would wait for memory one after another.
 */
#ifndef MGI_OPS_GPU_PROBING_CUH
#define MGI_OPS_GPU_PROBING_CUH

/* Wide keys leave registers for the slots of only half of the rows at a time. */
#define MGI_EACH_HALF(half, width) MGI_EACH_WORD (half, (width) > 2 ? 2 : 1)

MGI_WORK uint32_t mgi_half_mask(uint32_t width, uint32_t half)
{
    return width <= 2 ? UINT32_MAX : ((1U << MGI_VECTOR / 2) - 1) << half * MGI_VECTOR / 2;
}

/* A set of a vector's rows is a mask here: an array would take a register for each. */
MGI_WORK uint32_t mgi_row_mask(const bool *rows)
{
    uint32_t mask = 0;
    MGI_EACH_ROW (r, v)
        mask |= uint32_t(rows[r]) << r;
    return mask;
}

MGI_WORK bool mgi_any_row(const bool *rows)
{
    return __any_sync(whole_warp, mgi_row_mask(rows));
}

MGI_WORK void mgi_slots_read(uint32_t width, const mgi_hash_table_t *table, bool shared,
                             bool may_be_stale, uint32_t rows, const uint32_t *slots,
                             mgi_slot_key_t *seen)
{
    MGI_EACH_ROW (r, v) {
        if (rows >> r & 1)
            seen[r] = mgi_slot_read(width, mgi_slot_at(table, slots[r]), shared, may_be_stale);
    }
}

/*
 * mgi_slot_claim() for each row that has seen no key. A row that wins its slot then sees its own.
 */
MGI_WORK void mgi_slots_claim(uint32_t width, const mgi_hash_table_t *table, bool shared,
                              mgi_vector_t v, const mgi_normal_t *normal, uint32_t rows,
                              const uint32_t *slots, mgi_slot_key_t *seen)
{
    MGI_EACH_ROW (r, v)
        rows &= ~(uint32_t(mgi_slot_key_is_written(width, &seen[r])) << r);
#pragma unroll 1
    while (__any_sync(whole_warp, rows)) {
        uint64_t owners[MGI_VECTOR];
        uint32_t flagged = 0;
        /* Claims are rare: stop the compiler from hoisting their values, which takes registers. */
        asm volatile("" : "+r"(v.first));
        MGI_EACH_ROW (r, v)
            owners[r] = rows >> r & 1 ? mgi_compare_swap(mgi_slot_at(table, slots[r]) + width, 0,
                                                         mgi_row(v, r) + UINT64_C(1), shared)
                                      : 1;
        MGI_EACH_ROW (r, v) {
            if (!owners[r]) {
                seen[r] = mgi_normal_row(width, normal, r);
                mgi_slot_write(width, mgi_slot_at(table, slots[r]), shared, mgi_row(v, r),
                               &seen[r]);
                rows &= ~(1U << r);
            }
            flagged |= uint32_t(owners[r] >= MGI_KEY_IS_WRITTEN) << r;
        }
        if (flagged)
            mgi_fence();
        __syncwarp();
        mgi_slots_read(width, table, shared, false, rows, slots, seen);
        rows &= ~flagged;
        MGI_EACH_ROW (r, v)
            rows &= ~(uint32_t(mgi_slot_key_is_written(width, &seen[r])) << r);
    }
}

/* Clears `equal` for the rows that differ from their owners. */
MGI_WORK void mgi_rows_verify(const mgi_keys_t *keys, const mgi_keys_t *owned, mgi_vector_t v,
                              const uint32_t *owners, bool *equal)
{
#pragma unroll 1
    for (uint32_t i = 0; i < keys->count; i++) {
        const mgi_key_view_t *key = &keys->items[i], *other = &owned->items[i];
        if (key->values.class_of != MGI_CLASS_STRING || mgi_key_may_be_null(key) ||
            mgi_key_may_be_null(other) || key->indices || other->indices) {
            MGI_EACH_ROW (r, v) {
                equal[r] = equal[r] && mgi_keys_equal(key, mgi_row(v, r), other, owners[r]);
                __syncwarp();
            }
            continue;
        }
        mgi_run_t runs[MGI_VECTOR];
        MGI_EACH_ROW (r, v)
            runs[r] = equal[r] ? mgi_run_at(&other->values, owners[r]) : mgi_run_t{nullptr, 0};
        MGI_EACH_ROW (r, v) {
            if (runs[r].length)
                mgi_prefetch(runs[r].data);
        }
        MGI_EACH_ROW (r, v) {
            const mgi_run_t own = mgi_run_at(&key->values, mgi_row(v, r));
            equal[r] &= own.length == runs[r].length;
            equal[r] &=
                !mgi_strings_differ_in_warp(own.data, runs[r].data, equal[r] ? own.length : 0);
        }
    }
}

/* After a hash collision, which is very rare, the row probes again on its own. */
MGI_WORK void mgi_slots_verify(const mgi_hash_table_t *table, bool shared, const mgi_keys_t *keys,
                               mgi_vector_t v, const mgi_normal_t *normal, uint32_t rows,
                               bool *wanted, uint32_t *slots)
{
    uint32_t owners[MGI_VECTOR];
    bool equal[MGI_VECTOR], is_compared[MGI_VECTOR];
    MGI_EACH_ROW (r, v)
        owners[r] =
            rows >> r & 1 ? mgi_slot_owner(1, mgi_slot_at(table, slots[r]), shared) : mgi_row(v, r);
    MGI_EACH_ROW (r, v)
        equal[r] = is_compared[r] = owners[r] != mgi_row(v, r);
    if (mgi_any_row(is_compared))
        mgi_rows_verify(keys, keys, v, owners, equal);
    MGI_EACH_ROW (r, v) {
        if (is_compared[r] && !equal[r]) {
            const mgi_slot_key_t key = mgi_normal_row(1, normal, r);
            slots[r] = mgi_slot_take(MGI_HASHED, table, shared, keys, mgi_row(v, r), key,
                                     mgi_home_slot(table, mgi_slot_hash(1, &key)));
            wanted[r] = slots[r] == MGI_NO_SLOT;
        }
    }
}

MGI_WORK bool mgi_slots_take(uint32_t form, const mgi_hash_table_t *table, bool shared,
                             const mgi_keys_t *keys, mgi_vector_t v, const mgi_normal_t *normal,
                             bool *wanted, uint32_t *slots)
{
    const uint32_t width = mgi_form_words(form);
    uint32_t homes[MGI_VECTOR];
    mgi_home_slots(width, table, v, normal, homes);
    MGI_EACH_ROW (r, v)
        slots[r] = wanted[r] ? homes[r] : slots[r];
    const uint32_t taking = mgi_row_mask(wanted);
    uint32_t left = taking;
    MGI_EACH_HALF (half, width) {
        const uint32_t own = mgi_half_mask(width, half);
#pragma unroll 1
        for (uint32_t probe = 0; probe < table->max_probes && __any_sync(whole_warp, left & own);
             probe++) {
            mgi_slot_key_t seen[MGI_VECTOR] = {};
            mgi_slots_read(width, table, shared, true, left & own, slots, seen);
            mgi_slots_claim(width, table, shared, v, normal, left & own, slots, seen);
            MGI_EACH_ROW (r, v) {
                const mgi_slot_key_t key = mgi_normal_row(width, normal, r);
                if (own >> r & 1 && mgi_slot_keys_equal(width, &seen[r], &key))
                    left &= ~(1U << r);
                slots[r] = (left & own) >> r & 1 ? mgi_next_slot(table, slots[r], probe) : slots[r];
            }
        }
    }
    MGI_EACH_ROW (r, v) {
        wanted[r] = left >> r & 1;
        slots[r] = wanted[r] ? MGI_NO_SLOT : slots[r];
    }
    if (form == MGI_HASHED)
        mgi_slots_verify(table, shared, keys, v, normal, taking & ~left, wanted, slots);
    return !mgi_any_row(wanted);
}

#ifdef MGI_SWAPS_PAIRS
/*
 * Inserts one-word keys with one access for each slot. For each row that it handles, it sets the
 * owner and clears `wanted`. It skips a row if its key, or a key on its probe path, looks
 * unwritten.
 */
MGI_WORK void mgi_slots_swap_in(const mgi_hash_table_t *table, mgi_vector_t v,
                                const mgi_normal_t *normal, bool *wanted, uint32_t *owners)
{
    const uint64_t *keys = normal->words[0];
    uint32_t slots[MGI_VECTOR];
    bool searching[MGI_VECTOR];
    mgi_home_slots(1, table, v, normal, slots);
    MGI_EACH_ROW (r, v)
        searching[r] = wanted[r] && keys[r];
#pragma unroll 1
    for (uint32_t probe = 0; mgi_any_row(searching); probe++) {
        ulonglong2 seen[MGI_VECTOR] = {};
        MGI_EACH_ROW (r, v) {
            if (searching[r])
                seen[r] = mgi_compare_swap_pair(mgi_slot_at(table, slots[r]),
                                                {keys[r], mgi_row(v, r) + UINT64_C(1)});
        }
        MGI_EACH_ROW (r, v) {
            if (searching[r] && (!seen[r].y || seen[r].x == keys[r])) {
                owners[r] = seen[r].y ? uint32_t(seen[r].y) - 1 : mgi_row(v, r);
                wanted[r] = false;
            }
            searching[r] &= wanted[r] && seen[r].x;
            slots[r] = mgi_next_slot(table, slots[r], probe);
        }
    }
}
#endif

MGI_WORK void mgi_slots_find(uint32_t form, const mgi_hash_table_t *table, const mgi_keys_t *keys,
                             const mgi_keys_t *built, mgi_vector_t v, const mgi_normal_t *normal,
                             const bool *wanted, uint32_t *owners)
{
    const uint32_t width = mgi_form_words(form);
    uint32_t slots[MGI_VECTOR];
    mgi_home_slots(width, table, v, normal, slots);
    MGI_EACH_HALF (half, width) {
        uint32_t left = mgi_row_mask(wanted) & mgi_half_mask(width, half);
#pragma unroll 1
        for (uint32_t probe = 0; __any_sync(whole_warp, left); probe++) {
            mgi_slot_key_t seen[MGI_VECTOR] = {};
            left &= mgi_half_mask(width, half);
            mgi_slots_read(width, table, false, true, left, slots, seen);
            MGI_EACH_ROW (r, v) {
                if (left >> r & 1)
                    owners[r] = width == 1
                                    ? uint32_t(seen[r].words[1]) - 1
                                    : mgi_load(uint32_t, mgi_slot_at(table, slots[r]) + width) - 1;
            }
            MGI_EACH_ROW (r, v) {
                const mgi_slot_key_t key = mgi_normal_row(width, normal, r);
                if (owners[r] == MGI_NO_ROW || mgi_slot_keys_equal(width, &seen[r], &key))
                    left &= ~(1U << r & mgi_half_mask(width, half));
                slots[r] = left >> r & 1 ? mgi_next_slot(table, slots[r], probe) : slots[r];
            }
        }
    }
    if (form != MGI_HASHED)
        return;
    bool equal[MGI_VECTOR];
    MGI_EACH_ROW (r, v)
        equal[r] = owners[r] < MGI_SKIPPED_ROW;
    mgi_rows_verify(keys, built, v, owners, equal);
    MGI_EACH_ROW (r, v) {
        const mgi_slot_key_t key = mgi_normal_row(1, normal, r);
        if (owners[r] < MGI_SKIPPED_ROW && !equal[r])
            owners[r] = mgi_slot_find(MGI_HASHED, table, keys, built, mgi_row(v, r), key,
                                      mgi_home_slot(table, mgi_slot_hash(1, &key)));
    }
}

#endif
