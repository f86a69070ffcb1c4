/* The aggregate functions: the states that each accumulates, and how it computes its result. */
#ifndef MGI_OPS_GROUP_BY_FUNCTIONS_H
#define MGI_OPS_GROUP_BY_FUNCTIONS_H

#include "ops/compute/aggregate.h"
#include "ops/table/type.h"

#define MGI_MAX_STATES 2

typedef struct mgi_aggregate_plan {
    uint32_t state_count;
    mgi_accumulation_t states[MGI_MAX_STATES]; /* Their `column` is not set. */
    bool reads_only_nulls;
    bool takes_distinct_values;

    char format[16];          /* Of the result; empty if it has the input's type. */
    bool is_state;            /* The first state is already the result. */
    mgi_finish_args_t finish; /* Otherwise these arguments compute it. */
    mgi_status_t if_overflow;
} mgi_aggregate_plan_t;

/* `type` is that of the column's values; NULL for a count of rows. */
mgi_status_t mgi_aggregate_plan_for(const mgi_aggregate_t *aggregate, const mgi_type_t *type,
                                    mgi_aggregate_plan_t *plan);

static inline bool mgi_aggregate_plan_may_overflow(const mgi_aggregate_plan_t *plan)
{
    return plan->if_overflow != MGI_OK && !plan->is_state;
}

/* `overflow` points to a word on the worker's device, which is set if a result does not fit. */
mgi_status_t mgi_aggregate_plan_finish(mgi_op_worker_t *worker, const mgi_aggregate_plan_t *plan,
                                       const mgi_column_t *const *states, uint64_t *overflow,
                                       mgi_column_t *out);

/* Sets and returns the error for an overflow in column `name`. */
mgi_status_t mgi_aggregate_plan_overflowed(const mgi_aggregate_plan_t *plan, const char *name);

#endif
