/* Small operations on arrays of 32-bit row numbers. One kernel implements them all. */
#ifndef MGI_OPS_KERNELS_INDEXES_H
#define MGI_OPS_KERNELS_INDEXES_H

#include "ops/kernels/values.h"

/* For each i; `in`, `other` and `out` are the arrays of mgi_index_args_t. */
typedef enum mgi_index_step {
    MGI_INDEX_ADD,       /* out[i] = in[i] + value; with no `in`, i + value. */
    MGI_INDEX_REMAP,     /* out[i] = other[in[i] + value]; or 0 if i is not valid. */
    MGI_INDEX_INVERT,    /* out[in[i]] = i. */
    MGI_INDEX_MARK,      /* out[in[i]] = 1, if i is valid. */
    MGI_INDEX_RANK,      /* out[i] = other[in[i]]++, unless in[i] is no row. */
    MGI_INDEX_PLACE,     /* out[offsets[in[i]] + other[i]] = i, unless in[i] is no row. */
    MGI_INDEX_EARLIEST,  /* out[in[i]] = max(out[in[i]], ~i). */
    MGI_INDEX_FIRSTS,    /* in[i] becomes ~other[in[i]], and out[i] whether that is i. */
    MGI_INDEX_UNMATCHED, /* out[i] = whether in[i] is no row, or its byte in `other` is 0. */
    MGI_INDEX_OWNER,     /* out[i] = in[i] * value / limit; or no row, if in[i] is none. */
    MGI_INDEX_BOUND      /* out[i] = how many of the first `limit` of `in` are below i + value. */
} mgi_index_step_t;

typedef struct mgi_index_args {
    uint64_t count;
    uint32_t step, value, limit;
    const uint32_t *in;
    uint32_t *other, *out;
    mgi_bits_t validity;
    mgi_values_t offsets;
} mgi_index_args_t;

// NOLINTBEGIN(clang-analyzer-core.NullDereference): only steps that may lack `in` are given none
MGI_WORK uint32_t mgi_count_below(const uint32_t *sorted, uint32_t end, uint32_t value)
{
    uint32_t low = 0;
    MGI_NO_UNROLL
    while (low < end) {
        const uint32_t middle = low + (end - low) / 2;
        if (sorted[middle] < value)
            low = middle + 1;
        else
            end = middle;
    }
    return low;
}

MGI_WORK void mgi_index_step(const mgi_index_args_t *args, uint32_t i, uint32_t in)
{
    uint32_t *out = args->out, *other = args->other;
    switch ((mgi_index_step_t)args->step) {
    case MGI_INDEX_ADD:
        out[i] = in + args->value;
        break;
    case MGI_INDEX_REMAP:
        out[i] = mgi_is_set(args->validity, i) ? other[in + args->value] : 0;
        break;
    case MGI_INDEX_INVERT:
        out[in] = i;
        break;
    case MGI_INDEX_MARK:
        if (mgi_is_set(args->validity, i))
            out[in] = 1;
        break;
    case MGI_INDEX_RANK:
        if (in != MGI_NO_ROW)
            out[i] = mgi_fetch_increment(&other[in]);
        break;
    case MGI_INDEX_PLACE:
        if (in != MGI_NO_ROW)
            out[mgi_offset_at(&args->offsets, in) + other[i]] = i;
        break;
    case MGI_INDEX_EARLIEST:
        mgi_atomic_max32(&out[in], ~i);
        break;
    case MGI_INDEX_FIRSTS:
        ((uint32_t *)args->in)[i] = ~other[in];
        out[i] = ~other[in] == i;
        break;
    case MGI_INDEX_UNMATCHED:
        out[i] = in == MGI_NO_ROW || !((const uint8_t *)other)[in];
        break;
    case MGI_INDEX_OWNER:
        out[i] = in == MGI_NO_ROW ? in : (uint32_t)((uint64_t)in * args->value / args->limit);
        break;
    case MGI_INDEX_BOUND:
        out[i] = mgi_count_below(args->in, args->limit, i + args->value);
        break;
    }
}

// NOLINTEND(clang-analyzer-core.NullDereference)

MGI_WORK void mgi_index_work(const mgi_index_args_t *args, mgi_range_t range)
{
    MGI_EACH_INDEX (i, range)
        mgi_index_step(args, (uint32_t)i,
                       args->in && args->step != MGI_INDEX_BOUND ? args->in[i] : (uint32_t)i);
}

#endif
