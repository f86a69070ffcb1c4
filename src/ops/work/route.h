/* Where a row goes. */
#ifndef MGI_OPS_WORK_ROUTE_H
#define MGI_OPS_WORK_ROUTE_H

#include "ops/work/row.h"

/* The hash that docs/operators.md promises. Unlike mgi_row_hash(), it is blind to the row's form.
 */
MGI_WORK uint64_t mgi_keys_hash(const mgi_job_t *job, const mgi_row_t *row)
{
    uint64_t hash = 0;
    MGI_NO_UNROLL
    for (uint32_t i = 0; i < job->key_count; i++) {
        const mgi_field_t key = job->keys[i];
        uint64_t value = mgi_row_value(job, row, key);
        if (key.kind == MGI_VALUE_FLOAT) {
            value = mgi_float_key(value, key.bits);
        } else if (key.kind == MGI_VALUE_TEXT) {
            value = mgi_hash_bytes(mgi_row_text(job, row, key.word).data, value);
        } else if (key.kind == MGI_VALUE_WIDE) {
            hash = mgi_hash_more(hash, value);
            value = mgi_row_word(job, row, key.word + 1U);
        }
        hash = mgi_hash_more(hash, value);
    }
    return hash;
}

MGI_WORK int mgi_keys_order(const mgi_job_t *job, const mgi_row_t *one, const mgi_row_t *other)
{
    int order = 0;
    MGI_NO_UNROLL
    for (uint32_t i = 0; i < job->key_count && !order; i++) {
        const mgi_field_t key = job->keys[i];
        order = mgi_row_is_null(job, other, key) - mgi_row_is_null(job, one, key);
        if (!order && key.kind == MGI_VALUE_WIDE)
            order = mgi_order_of(mgi_row_word(job, one, key.word + 1U) ^ MGI_SIGN_BIT,
                                 mgi_row_word(job, other, key.word + 1U) ^ MGI_SIGN_BIT);
        if (!order && key.kind == MGI_VALUE_TEXT)
            order = mgi_text_order(mgi_row_text(job, one, key.word),
                                   mgi_row_text(job, other, key.word));
        else if (!order)
            order = mgi_order_of(mgi_value_rank(mgi_row_value(job, one, key), key),
                                 mgi_value_rank(mgi_row_value(job, other, key), key));
    }
    return order;
}

MGI_WORK uint32_t mgi_row_range(const mgi_job_t *job, const mgi_row_t *row)
{
    uint32_t low = 0;
    for (uint32_t high = job->partitions - 1; low < high;) {
        const uint32_t middle = (low + high) / 2;
        const mgi_row_t bound = {job->bounds + (size_t)middle * job->form.words,
                                 (uintptr_t)job->bounds};
        if (mgi_keys_order(job, &bound, row) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

MGI_WORK uint32_t mgi_partition_check(const mgi_job_t *job, uint64_t partition)
{
    if (partition < job->partitions)
        return (uint32_t)partition;
    mgi_job_report(job, MGI_TROUBLE_PARTITION, 0);
    return 0;
}

MGI_WORK int mgi_partition_owner(const mgi_job_t *job, uint32_t partition)
{
    return (int)(job->partitions == job->group_size
                     ? partition
                     : (uint64_t)partition * job->group_size / job->partitions);
}

/* For the ways that go by keys. */
MGI_WORK uint32_t mgi_row_partition(const mgi_job_t *job, const mgi_row_t *row)
{
    if (job->course == MGI_COURSE_BY_HASH)
        return mgi_hash_pick(mgi_keys_hash(job, row), job->partitions);
    if (job->course == MGI_COURSE_BY_RANGE)
        return mgi_row_range(job, row);
    return mgi_partition_check(job, mgi_row_is_null(job, row, job->keys[0])
                                        ? UINT64_MAX
                                        : mgi_row_value(job, row, job->keys[0]));
}

MGI_WORK int mgi_route_evenly(const mgi_job_t *job, uint64_t index)
{
    return (int)(((uint32_t)index + (uint32_t)job->endpoint) % job->group_size);
}

MGI_WORK bool mgi_key_is_hot(const mgi_job_t *job, uint64_t hash)
{
    const uint32_t mark = mgi_hot_mark(hash);
    return MGI_JOB_PART(job, const uint32_t, hot_marks)[mark % MGI_HOT_PLACES] == mark;
}

/* Only a join lists its keys here. */
MGI_WORK bool mgi_row_has_null_key(const mgi_job_t *job, const mgi_row_t *row)
{
    bool is_null = false;
    MGI_NO_UNROLL
    for (uint32_t i = 0; i < job->key_count; i++)
        is_null |= mgi_row_is_null(job, row, job->keys[i]);
    return is_null;
}

/* The way of a row that is bound for a hash table. */
MGI_WORK int mgi_route_to_table(const mgi_job_t *job, const mgi_row_t *row, uint64_t hash)
{
    if (mgi_row_has_null_key(job, row))
        return job->if_null;
    if (job->stays || job->course != MGI_COURSE_TO_OWNER)
        return job->stays ? job->endpoint : job->target;
    if (job->has_hot_keys && mgi_key_is_hot(job, hash))
        return job->if_hot;
    return (int)mgi_hash_pick(hash, job->group_size);
}

/* The way of any other. */
MGI_WORK int mgi_route_to_partition(const mgi_job_t *job, const mgi_row_t *row, uint64_t index)
{
    if (job->stays || job->course == MGI_COURSE_TO_ENDPOINT)
        return job->stays ? job->endpoint : job->target;
    return job->course == MGI_COURSE_EVENLY ? mgi_route_evenly(job, index)
                                            : mgi_partition_owner(job, mgi_row_partition(job, row));
}

#endif
