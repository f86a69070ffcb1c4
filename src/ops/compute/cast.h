/*
 * Casting the keys of a join's two sides to a common type, in which equal values have equal bits.
 */
#ifndef MGI_OPS_COMPUTE_CAST_H
#define MGI_OPS_COMPUTE_CAST_H

#include "ops/table/column.h"
#include "ops/table/type.h"

typedef struct mgi_cast {
    bool is_needed;
    mgi_class_t class_of;
    mgi_cast_args_t args;
} mgi_cast_t;

/* Plans a cast for each of two simple types. Returns false if SQL could not compare them. */
bool mgi_casts_plan(const mgi_type_t *one, const mgi_type_t *other, mgi_cast_t *casts);

mgi_status_t mgi_cast(mgi_op_worker_t *worker, const mgi_cast_t *cast, const mgi_column_t *column,
                      mgi_column_t *out);

#endif
