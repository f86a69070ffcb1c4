/*
 * Searching a hash table for a vector of rows. The whole warp takes each step together, with all
 * its rows' accesses in flight: lanes that went their own ways would wait for memory one after
 * another.
 */
#ifndef MGI_OPS_GPU_PROBING_CUH
#define MGI_OPS_GPU_PROBING_CUH

/* Wide keys leave registers for the slots of only half of the rows at a time. */
#define MGI_EACH_HALF(half, width) MGI_EACH_WORD (half, (width) > 2 ? 2 : 1)

MGI_WORK bool mgi_is_in_half(uint32_t width, uint32_t half, uint32_t r)
{
    return width <= 2 || r / (MGI_VECTOR / 2) == half;
}

MGI_WORK bool mgi_any_row(const bool *rows)
{
    bool any = false;
    MGI_EACH_ROW (r, v)
        any |= rows[r];
    return __any_sync(whole_warp, any);
}

MGI_WORK void mgi_slots_read(uint32_t width, const mgi_hash_table_t *table, bool shared,
                             bool is_constant, const bool *rows, const uint32_t *slots,
                             mgi_slot_key_t *seen)
{
    MGI_EACH_ROW (r, v) {
        if (rows[r])
            seen[r] = mgi_slot_read(width, mgi_slot_at(table, slots[r]), shared, is_constant);
    }
}

/* mgi_slot_claim() for each row that has seen no key. One that gets its slot then sees its own. */
MGI_WORK void mgi_slots_claim(uint32_t width, const mgi_hash_table_t *table, bool shared,
                              mgi_vector_t v, const mgi_normal_t *normal, const bool *searching,
                              const uint32_t *slots, mgi_slot_key_t *seen)
{
    bool claims[MGI_VECTOR];
    MGI_EACH_ROW (r, v)
        claims[r] = searching[r] && !mgi_slot_key_is_written(width, &seen[r]);
#pragma unroll 1
    while (mgi_any_row(claims)) {
        uint64_t owners[MGI_VECTOR];
        MGI_EACH_ROW (r, v)
            owners[r] = claims[r] ? mgi_swap_if(mgi_slot_at(table, slots[r]) + width, 0,
                                                mgi_row(v, r) + UINT64_C(1), shared)
                                  : 1;
        MGI_EACH_ROW (r, v) {
            if (!owners[r]) {
                seen[r] = mgi_normal_row(width, normal, r);
                mgi_slot_write(width, mgi_slot_at(table, slots[r]), shared, mgi_row(v, r),
                               &seen[r]);
                claims[r] = false;
            }
            if (owners[r] >= MGI_KEY_IS_WRITTEN)
                mgi_fence();
        }
        __syncwarp();
        mgi_slots_read(width, table, shared, false, claims, slots, seen);
        MGI_EACH_ROW (r, v)
            claims[r] &=
                owners[r] < MGI_KEY_IS_WRITTEN && !mgi_slot_key_is_written(width, &seen[r]);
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

/* A row whose hash alone was equal, which hardly ever happens, searches again by itself. */
MGI_WORK void mgi_slots_verify(const mgi_hash_table_t *table, bool shared, const mgi_keys_t *keys,
                               mgi_vector_t v, const mgi_normal_t *normal, bool *wanted,
                               uint32_t *slots)
{
    uint32_t owners[MGI_VECTOR];
    bool equal[MGI_VECTOR], is_compared[MGI_VECTOR];
    MGI_EACH_ROW (r, v)
        owners[r] = slots[r] == MGI_NO_SLOT
                        ? mgi_row(v, r)
                        : mgi_slot_owner(1, mgi_slot_at(table, slots[r]), shared);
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
    mgi_home_slots(width, table, v, normal, slots);
    MGI_EACH_HALF (half, width) {
        bool searching[MGI_VECTOR];
        MGI_EACH_ROW (r, v)
            searching[r] = wanted[r] && mgi_is_in_half(width, half, r);
#pragma unroll 1
        for (uint32_t probe = 0; probe < table->most_probes && mgi_any_row(searching); probe++) {
            mgi_slot_key_t seen[MGI_VECTOR] = {};
            mgi_slots_read(width, table, shared, false, searching, slots, seen);
            mgi_slots_claim(width, table, shared, v, normal, searching, slots, seen);
            MGI_EACH_ROW (r, v) {
                const mgi_slot_key_t key = mgi_normal_row(width, normal, r);
                searching[r] &= !mgi_slot_keys_equal(width, &seen[r], &key);
                slots[r] = searching[r] ? mgi_next_slot(table, slots[r], probe) : slots[r];
            }
        }
        MGI_EACH_ROW (r, v) {
            if (mgi_is_in_half(width, half, r)) {
                slots[r] = wanted[r] && !searching[r] ? slots[r] : MGI_NO_SLOT;
                wanted[r] = searching[r];
            }
        }
    }
    if (form == MGI_HASHED)
        mgi_slots_verify(table, shared, keys, v, normal, wanted, slots);
    return !mgi_any_row(wanted);
}

MGI_WORK void mgi_slots_find(uint32_t form, const mgi_hash_table_t *table, const mgi_keys_t *keys,
                             const mgi_keys_t *built, mgi_vector_t v, const mgi_normal_t *normal,
                             const bool *wanted, uint32_t *owners)
{
    const uint32_t width = mgi_form_words(form);
    uint32_t slots[MGI_VECTOR];
    mgi_home_slots(width, table, v, normal, slots);
    MGI_EACH_HALF (half, width) {
        bool searching[MGI_VECTOR];
        MGI_EACH_ROW (r, v)
            searching[r] = wanted[r] && mgi_is_in_half(width, half, r);
#pragma unroll 1
        for (uint32_t probe = 0; mgi_any_row(searching); probe++) {
            mgi_slot_key_t seen[MGI_VECTOR] = {};
            mgi_slots_read(width, table, false, true, searching, slots, seen);
            MGI_EACH_ROW (r, v) {
                if (searching[r])
                    owners[r] = width == 1
                                    ? uint32_t(seen[r].words[1]) - 1
                                    : mgi_load(uint32_t, mgi_slot_at(table, slots[r]) + width) - 1;
            }
            MGI_EACH_ROW (r, v) {
                const mgi_slot_key_t key = mgi_normal_row(width, normal, r);
                searching[r] &=
                    owners[r] != MGI_NO_ROW && !mgi_slot_keys_equal(width, &seen[r], &key);
                slots[r] = searching[r] ? mgi_next_slot(table, slots[r], probe) : slots[r];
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
