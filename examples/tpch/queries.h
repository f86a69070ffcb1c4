/* Six queries of TPC-H, with the specification's validation parameters, as fixed plans. */
#ifndef TPCH_QUERIES_H
#define TPCH_QUERIES_H

#include "frame.h"

typedef struct plan {
    uint64_t number;
    const char *columns;                   /* The columns that it reads, each between spaces. */
    const frame_t *(*run)(query_t *query); /* Returns the answer, collected and unsorted. */

    /* How the answer is shown. Columns count from 1, and a negative one sorts descending. */
    int order[3];
    uint64_t limit;
    const char *percentage; /* If set, the name of column 1 as a percentage of column 2. */
} plan_t;

/* NULL if there is none. */
const plan_t *plan_of(uint64_t number);

#endif
