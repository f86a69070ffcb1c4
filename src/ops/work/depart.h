/* What happens to a row at its source, before it is sent. */
#ifndef MGI_OPS_WORK_DEPART_H
#define MGI_OPS_WORK_DEPART_H

#include "ops/work/group.h"
#include "ops/work/route.h"

/* Before each record that is set aside. */
typedef struct mgi_aside {
    uint64_t to, bytes;
} mgi_aside_t;

MGI_WORK bool mgi_job_has_keys(const mgi_job_t *job, mgi_sink_t sink)
{
    return sink == MGI_SINK_GROUP || sink == MGI_SINK_BUILD || sink == MGI_SINK_PROBE ||
           sink == MGI_SINK_BINS ||
           ((sink == MGI_SINK_SURVEY || sink == MGI_SINK_SET_ASIDE) && job->form.key_texts);
}

MGI_WORK void mgi_sketch_count(mgi_key_sketch_t *sketch, uint64_t hash)
{
    mgi_word_raise(&sketch->ranks[(uint32_t)hash % MGI_SKETCH_PLACES], mgi_leading_zeros(hash) + 1,
                   true);
}

MGI_WORK void mgi_sketch_sample(mgi_key_sketch_t *sketch, uint64_t hash, uint64_t index)
{
    /* Multiples of the golden ratio spread the sample over the whole input. */
    const uint32_t draw = (uint32_t)index * 0x9e3779b9U,
                   priorities = UINT32_MAX / MGI_SAMPLE_PLACES;
    mgi_word_raise(&sketch->samples[draw / (priorities + 1)],
                   (uint64_t)(draw & priorities) << 32 | mgi_hot_mark(hash), true);
}

/* A share for each endpoint, and then one for MGI_EVERY. */
MGI_WORK void mgi_survey_note(const mgi_job_t *job, const mgi_row_t *row, uint64_t hash,
                              uint64_t index, int to)
{
    mgi_share_t *share = MGI_JOB_PART(job, mgi_share_t, tallies) +
                         (to == MGI_EVERY ? job->group_size : (uint32_t)to);
    const uint64_t text_bytes = mgi_row_text_bytes(job, row);
    mgi_word_add(&share->rows, 1, true);
    if (text_bytes)
        mgi_word_add(&share->text_bytes, text_bytes, true);
    if (!job->sketch_at)
        return;
    mgi_key_sketch_t *sketch = MGI_JOB_PART(job, mgi_key_sketch_t, sketch);
    mgi_sketch_count(sketch, hash);
    mgi_sketch_sample(sketch, hash, index);
    if (text_bytes)
        mgi_word_raise(&sketch->longest_text, text_bytes, true);
}

MGI_WORK bool mgi_row_is_oversize(const mgi_job_t *job, const mgi_row_t *row)
{
    return !job->row_bytes && !job->stays &&
           job->form.words * 8U + mgi_row_text_bytes(job, row) > MGI_MAX_RECORD_BYTES;
}

/* Gives where the row goes, or MGI_NOWHERE if it has been dealt with. */
MGI_WORK int mgi_row_depart(const mgi_job_t *job, const mgi_row_t *row, uint64_t index,
                            mgi_sink_t sink)
{
    const bool has_keys = mgi_job_has_keys(job, sink);
    const uint64_t hash = has_keys ? mgi_row_hash(job, row) : 0;
    const int to =
        has_keys ? mgi_route_to_table(job, row, hash) : mgi_route_to_partition(job, row, index);
    if (to == MGI_NOWHERE)
        return to;
    if (sink == MGI_SINK_SURVEY) {
        mgi_survey_note(job, row, hash, index, to);
        return MGI_NOWHERE;
    }
    if (sink == MGI_SINK_SET_ASIDE)
        return mgi_row_is_oversize(job, row) ? to : MGI_NOWHERE;
    if (mgi_row_is_oversize(job, row)) {
        mgi_word_take(&job->counters->oversize_bytes,
                      sizeof(mgi_aside_t) + job->form.words * 8U + mgi_row_text_bytes(job, row));
        return MGI_NOWHERE;
    }
    return sink == MGI_SINK_GROUP && job->cache_slots && mgi_cache_absorbs(job, row, hash)
               ? MGI_NOWHERE
               : to;
}

/* On a GPU the whole warp calls these two. */
MGI_WORK void mgi_row_set_aside(const mgi_job_t *job, const mgi_row_t *row, int to)
{
    const mgi_aside_t aside = {(uint64_t)to, to == MGI_NOWHERE ? 0 : mgi_record_bytes(job, row)};
    const uint64_t room = sizeof(aside) + aside.bytes;
    const uint64_t at = aside.bytes ? mgi_word_take(&job->counters->arena_bytes, room) : 0;
    const bool wanted = aside.bytes && at + room <= job->arena_bytes;
    mgi_aside_t *into = (mgi_aside_t *)((uintptr_t)job->arena + at);
    if (wanted)
        *into = aside;
    mgi_row_pack(job, row, (uint64_t *)(into + 1), wanted);
}

MGI_WORK void mgi_row_land(const mgi_job_t *job, const mgi_row_t *row, bool has)
{
    mgi_span_t text = {NULL, 0};
    uint64_t at = 0;
    if (has) {
        text = mgi_row_text(job, row, job->form.values);
        at = mgi_row_word(job, row, 0);
    }
    const bool fits = at <= job->arena_bytes && text.bytes <= job->arena_bytes - at;
    if (!fits)
        mgi_job_report(job, MGI_TROUBLE_FULL, 0);
    mgi_copy_together((char *)((uintptr_t)job->arena + at), (const char *)text.data,
                      fits ? text.bytes : 0);
}

#endif
