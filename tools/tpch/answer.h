/* A query's answer: sorted, cut to its limit, and with its decimals rounded half up to two. */
#ifndef MGI_TOOLS_TPCH_ANSWER_H
#define MGI_TOOLS_TPCH_ANSWER_H

#include "tpch/queries.h"

#include <jansson.h>

/* Returns an array of rows, header first, each an array of strings or nulls. NULL on failure. */
json_t *answer_of(const plan_t *plan, const mgi_table_t *table);

void answer_print(const json_t *answer);

#endif
