/* Looking at rows before they are sent: how many go where, and what their keys are like. */
#ifndef MGI_OPS_SURVEY_H
#define MGI_OPS_SURVEY_H

#include "ops/pass.h"

typedef enum mgi_survey_flags {
    MGI_SURVEY_MAY_SAMPLE = 1, /* Shares are then a little too high, and seldom too low. */
    MGI_SURVEY_SKETCHES = 2
} mgi_survey_flags_t;

/*
 * Collective. Runs the desks' tasks as a survey, and leaves them as they were. Adds what each of
 * the group's endpoints would get to `shares`. The jobs of the pass keep their sketches until the
 * next.
 */
mgi_status_t mgi_survey(mgi_crew_t *crew, unsigned flags, mgi_share_t *shares);

/* How many rows of a desk the latest survey counted. */
uint64_t mgi_survey_rows(const mgi_crew_t *crew, int desk);

const mgi_key_sketch_t *mgi_survey_sketch(const mgi_crew_t *crew, int desk);

/* How many distinct keys there are, with a standard error of 3%. */
uint64_t mgi_sketch_distinct(const uint64_t *ranks);

typedef struct mgi_frequency {
    uint64_t mark, rows;
} mgi_frequency_t;

/* Gives the keys that a desk's sample has `least` times or more, the commonest first. */
size_t mgi_survey_common_keys(const mgi_crew_t *crew, int desk, uint32_t least,
                              mgi_frequency_t *keys, size_t most);

/* Sums the rows of equal marks, and puts the commonest first. Gives how many are left. */
size_t mgi_frequencies_merge(mgi_frequency_t *keys, size_t count);

#endif
