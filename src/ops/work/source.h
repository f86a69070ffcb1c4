/* Reading a row's words from Arrow columns. */
#ifndef MGI_OPS_WORK_SOURCE_H
#define MGI_OPS_WORK_SOURCE_H

#include "ops/work/shared.h"

#define MGI_SIGN_BIT (UINT64_C(1) << 63)

MGI_WORK bool mgi_bit_at(const void *bits, uint64_t index)
{
    return ((const uint8_t *)bits)[index / 8] >> index % 8 & 1;
}

MGI_WORK uint64_t mgi_value_at(const void *values, uint32_t bits, uint64_t index)
{
    return bits == 64   ? ((const uint64_t *)values)[index]
           : bits == 32 ? ((const uint32_t *)values)[index]
           : bits == 16 ? ((const uint16_t *)values)[index]
           : bits == 8  ? ((const uint8_t *)values)[index]
                        : mgi_bit_at(values, index);
}

/* Floats that SQL takes for equal get equal bits: one zero, and one NaN, which is the greatest. */
MGI_WORK uint64_t mgi_float_key(uint64_t value, uint32_t bits)
{
    const uint64_t sign = UINT64_C(1) << (bits - 1), size = value & (sign - 1);
    const uint64_t infinity = bits == 64   ? UINT64_C(0x7ff) << 52
                              : bits == 32 ? 0xffU << 23
                                           : 0x7c00;
    return size > infinity ? sign - 1 : size ? value : 0;
}

MGI_WORK bool mgi_piece_is_valid(const mgi_piece_t *piece, uint64_t index)
{
    return !piece->validity || mgi_bit_at(piece->validity, piece->offset + index);
}

MGI_WORK bool mgi_job_selects(const mgi_job_t *job, uint64_t index)
{
    return !job->filter.values || (mgi_bit_at(job->filter.values, job->filter.offset + index) &&
                                   mgi_piece_is_valid(&job->filter, index));
}

MGI_WORK uint64_t mgi_piece_read(const mgi_job_t *job, const mgi_piece_t *piece, uint64_t index)
{
    const uint64_t at = piece->offset + index;
    if (!mgi_piece_is_valid(piece, index))
        return piece->kind == MGI_PIECE_NULL_BIT;
    if (piece->kind == MGI_PIECE_NULL_BIT)
        return 0;
    const uint64_t value =
        mgi_value_at(piece->values, piece->bits, piece->kind == MGI_PIECE_HALF ? 2 * at : at);
    if (piece->kind == MGI_PIECE_ADDRESS)
        return (uintptr_t)piece->text + value;
    if (piece->kind != MGI_PIECE_LENGTH)
        return piece->kind == MGI_PIECE_FLOAT_KEY ? mgi_float_key(value, piece->bits) : value;

    const uint64_t end = mgi_value_at(piece->values, piece->bits, at + 1);
    if (end >= value && end >> (piece->bits == 32 ? 31 : 48) == 0 && (end == value || piece->text))
        return end - value;
    mgi_job_report(job, MGI_TROUBLE_OFFSETS, 0);
    return 0;
}

MGI_WORK uint64_t mgi_job_read(const mgi_job_t *job, uint64_t index, uint32_t word)
{
    const uint16_t *firsts = MGI_JOB_PART(job, const uint16_t, first_pieces);
    const mgi_piece_t *pieces = MGI_JOB_PART(job, const mgi_piece_t, pieces);
    uint64_t value = 0;
    MGI_NO_UNROLL
    for (uint32_t i = firsts[word]; i < firsts[word + 1]; i++)
        value |= mgi_piece_read(job, &pieces[i], index) << pieces[i].shift;
    return value;
}

#endif
