/* Arrow's types, as trees. */
#ifndef MGI_OPS_TABLE_TYPE_H
#define MGI_OPS_TABLE_TYPE_H

#include "base/pool.h"
#include "ops/kernels/values.h"

#include <mgi/ops.h>

/* Which buffers and children an array has. */
typedef enum mgi_encoding {
    MGI_ENCODING_NULL,
    MGI_ENCODING_BITS,
    MGI_ENCODING_FIXED,
    MGI_ENCODING_STRING,
    MGI_ENCODING_VIEW,
    MGI_ENCODING_LIST, /* Or a map. */
    MGI_ENCODING_LIST_VIEW,
    MGI_ENCODING_FIXED_LIST,
    MGI_ENCODING_STRUCT,
    MGI_ENCODING_SPARSE_UNION,
    MGI_ENCODING_DENSE_UNION,
    MGI_ENCODING_RUNS,      /* Its children are the run ends and the values. */
    MGI_ENCODING_DICTIONARY /* Its one child is the dictionary. */
} mgi_encoding_t;

/* What the values mean. */
typedef enum mgi_domain {
    MGI_DOMAIN_NESTED,
    MGI_DOMAIN_NULL,
    MGI_DOMAIN_BOOLEAN,
    MGI_DOMAIN_INTEGER,
    MGI_DOMAIN_DECIMAL,
    MGI_DOMAIN_FLOAT,
    MGI_DOMAIN_INSTANT,
    MGI_DOMAIN_TIME,
    MGI_DOMAIN_DURATION,
    MGI_DOMAIN_INTERVAL,
    MGI_DOMAIN_STRING
} mgi_domain_t;

typedef struct mgi_type {
    const struct ArrowSchema *schema;
    mgi_encoding_t encoding;
    mgi_domain_t domain;
    mgi_class_t class_of;
    uint32_t width; /* Of a value, an offset or an index; or a fixed-size list's size. */
    int32_t scale;  /* Digits after the point, of a decimal or of a time's seconds. */
    bool counts_days;
    uint32_t child_count;
    struct mgi_type *children;
    uint8_t *type_ids; /* Of a union's children. */
} mgi_type_t;

/* A range of an Arrow array's rows. `first` includes the array's own offset. */
typedef struct mgi_array_slice {
    const mgi_type_t *type;
    const struct ArrowArray *array;
    uint64_t first, rows;
} mgi_array_slice_t;

/* `type` points into `schema`. An error does not name the column. */
mgi_status_t mgi_type_read(mgi_pool_t *pool, const struct ArrowSchema *schema, mgi_type_t *type);

/* Returns the value type of a dictionary or run-end encoded type, or else `type` itself. */
const mgi_type_t *mgi_type_values(const mgi_type_t *type);

/* Whether the type is not nested, apart from run-end encodings and at most one dictionary. */
bool mgi_type_is_simple(const mgi_type_t *type);

/* Counts the nodes of the type's tree. */
uint64_t mgi_type_nodes(const mgi_type_t *type);

static inline bool mgi_type_has_validity(const mgi_type_t *type)
{
    return type->encoding != MGI_ENCODING_NULL &&
           (type->encoding < MGI_ENCODING_SPARSE_UNION || type->encoding > MGI_ENCODING_RUNS);
}

/* Returns the number of buffers. Views have one more, plus one for each data buffer. */
int64_t mgi_type_buffers(const mgi_type_t *type);

/*
 * Checks that an array has the type's buffers and children, and at least `end` rows. It reads no
 * buffer's contents, and does not recurse.
 */
mgi_status_t mgi_array_check(const mgi_type_t *type, const struct ArrowArray *array, uint64_t end);

/* The validity bitmap of a checked array, unless it is known to have no NULL. */
static inline const uint8_t *mgi_array_validity(const mgi_type_t *type,
                                                const struct ArrowArray *array)
{
    return mgi_type_has_validity(type) && array->null_count ? array->buffers[0] : NULL;
}

#define mgi_malformed(fault) mgi_fail(MGI_ERR_INVALID, "%s; copy or validate the array", fault)
#define MGI_BAD_OFFSETS "its offsets fall or lead nowhere"

/* No machine holds 2^48 rows, and sums of smaller counts cannot overflow. */
static inline bool mgi_array_has_sane_extent(const struct ArrowArray *array)
{
    return ((uint64_t)array->length | (uint64_t)array->offset) >> 48 == 0;
}

#endif
