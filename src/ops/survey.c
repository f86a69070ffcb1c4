#include "ops/survey.h"

#include <math.h>
#include <stdlib.h>

#define SAMPLE_ROWS (UINT64_C(1) << 19)

/* Rows are sampled in runs, and one may lie at each edge of a destination's range. */
#define EDGE_ROWS 256

static const mgi_share_t *tallies_of(const mgi_crew_t *crew, int desk)
{
    return MGI_JOB_PART(mgi_pass_job(crew, desk), const mgi_share_t, tallies);
}

static void add_share(mgi_share_t *sum, mgi_share_t seen, uint64_t skip)
{
    if (skip > 1) {
        const double rows =
            (double)seen.rows * (1 + 1.0 / 256) + 4 * sqrt((double)seen.rows) + EDGE_ROWS;
        seen.text_bytes +=
            (uint64_t)((double)seen.text_bytes * (rows / (double)(seen.rows + 1) - 0.95));
        seen.rows = (uint64_t)rows;
    }
    sum->rows += mgi_bytes_for(seen.rows, skip);
    sum->text_bytes += mgi_bytes_for(seen.text_bytes, skip);
}

/* Only the words that routing reads need be loaded. */
static void aim(mgi_task_t *task, unsigned flags)
{
    mgi_job_t *job = &task->job;
    job->sink = MGI_SINK_SURVEY;
    job->skip = flags & MGI_SURVEY_MAY_SAMPLE
                    ? (uint32_t)mgi_lesser(job->count / SAMPLE_ROWS | 1, UINT16_MAX)
                    : 1;
    job->output_count = job->cache_slots = 0;
    task->has_sketch = flags & MGI_SURVEY_SKETCHES;
    task->counters = (mgi_counters_t){0};
    if (job->plain_words) {
        job->plain_words = 1;
        for (uint32_t i = 0; i < job->key_count; i++)
            job->plain_words = (uint32_t)mgi_greater(job->plain_words, job->keys[i].word + 1U);
    }
}

mgi_status_t mgi_survey(mgi_crew_t *crew, unsigned flags, mgi_share_t *shares)
{
    mgi_task_t *tasks = calloc((size_t)crew->count, sizeof(*tasks));
    if (!tasks)
        return mgi_crew_agree(crew, mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a survey"));
    MGI_EACH_DESK (desk, crew) {
        tasks[desk->index] = desk->task;
        aim(&desk->task, flags);
    }
    const mgi_status_t status = mgi_pass_run(crew);
    MGI_EACH_DESK (desk, crew)
        desk->task = tasks[desk->index];
    free(tasks);
    MGI_TRY(status);

    mgi_share_t found[MGI_MAX_ENDPOINTS] = {{0}};
    MGI_EACH_DESK (desk, crew) {
        const mgi_share_t *seen = tallies_of(crew, desk->index), every = seen[crew->size];
        for (int to = 0; to < crew->size; to++)
            add_share(
                &found[to],
                (mgi_share_t){seen[to].rows + every.rows, seen[to].text_bytes + every.text_bytes},
                mgi_pass_job(crew, desk->index)->skip);
    }
    MGI_TRY(mgi_crew_combine(crew, MGI_FUNCTION_SUM, (uint64_t *)found, 2 * (size_t)crew->size));
    for (int to = 0; to < crew->size; to++)
        add_share(&shares[to], found[to], 1);
    return MGI_OK;
}

uint64_t mgi_survey_rows(const mgi_crew_t *crew, int desk)
{
    uint64_t rows = 0;
    for (int to = 0; to <= crew->size; to++)
        rows += tallies_of(crew, desk)[to].rows;
    return rows * mgi_pass_job(crew, desk)->skip;
}

const mgi_key_sketch_t *mgi_survey_sketch(const mgi_crew_t *crew, int desk)
{
    return MGI_JOB_PART(mgi_pass_job(crew, desk), const mgi_key_sketch_t, sketch);
}

/* HyperLogLog (Flajolet and others, 2007), with linear counting while places are empty. */
uint64_t mgi_sketch_distinct(const uint64_t *ranks)
{
    const double places = MGI_SKETCH_PLACES;
    double sum = 0, empty = 0;
    for (uint32_t i = 0; i < MGI_SKETCH_PLACES; i++) {
        sum += 1 / (double)(UINT64_C(1) << mgi_lesser(ranks[i], 40));
        empty += !ranks[i];
    }
    const double estimate = 0.7213 / (1 + 1.079 / places) * places * places / sum;
    return (uint64_t)ceil(estimate < 2.5 * places && empty > 0 ? places * log(places / empty)
                                                               : estimate);
}

static int by_mark(const void *one, const void *other)
{
    const mgi_frequency_t *left = one, *right = other;
    return (left->mark > right->mark) - (left->mark < right->mark);
}

static int by_rows(const void *one, const void *other)
{
    const mgi_frequency_t *left = one, *right = other;
    return left->rows == right->rows ? by_mark(one, other) : left->rows < right->rows ? 1 : -1;
}

size_t mgi_frequencies_merge(mgi_frequency_t *keys, size_t count)
{
    size_t kept = 0;
    qsort(keys, count, sizeof(*keys), by_mark);
    for (size_t i = 0; i < count; i++) {
        if (kept && keys[kept - 1].mark == keys[i].mark)
            keys[kept - 1].rows += keys[i].rows;
        else if (keys[i].rows)
            keys[kept++] = keys[i];
    }
    qsort(keys, kept, sizeof(*keys), by_rows);
    return kept;
}

size_t mgi_survey_common_keys(const mgi_crew_t *crew, int desk, uint32_t least,
                              mgi_frequency_t *keys, size_t most)
{
    enum { PLACES = 4 * MGI_SAMPLE_PLACES };
    uint32_t marks[PLACES] = {0}, counts[PLACES] = {0}, sampled = 0;
    mgi_frequency_t common[MGI_SAMPLE_PLACES];
    size_t count = 0;
    for (uint32_t i = 0; i < MGI_SAMPLE_PLACES; i++) {
        const uint32_t mark = (uint32_t)mgi_survey_sketch(crew, desk)->samples[i];
        uint32_t place = mark % PLACES;
        while (marks[place] && marks[place] != mark)
            place = (place + 1) % PLACES;
        marks[place] = mark;
        sampled += mark != 0;
        if (mark && ++counts[place] == least)
            common[count++].mark = place;
    }
    for (size_t i = 0; i < count; i++) {
        const uint64_t place = common[i].mark;
        common[i] = (mgi_frequency_t){marks[place], mgi_survey_rows(crew, desk) * counts[place] /
                                                        mgi_greater(sampled, 1)};
    }
    count = mgi_lesser(mgi_frequencies_merge(common, count), most);
    for (size_t i = 0; i < count; i++)
        keys[i] = common[i];
    return count;
}
