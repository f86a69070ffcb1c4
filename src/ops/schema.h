/* Arrow's types, and checking what callers give. */
#ifndef MGI_OPS_SCHEMA_H
#define MGI_OPS_SCHEMA_H

#include "ops/crew.h"

typedef struct mgi_type {
    uint8_t kind; /* An mgi_value_kind_t. */
    uint8_t bits; /* Of a value, or of a string's offset. */
    bool can_sum;
    int8_t scale;
} mgi_type_t;

/* Fails, naming the column, for a type that is not supported. */
mgi_status_t mgi_type_read(const struct ArrowSchema *column, mgi_type_t *type);

/* Whether equal values of the two columns have equal bits. */
bool mgi_types_match(const struct ArrowSchema *one, const struct ArrowSchema *other);

static inline const char *mgi_column_name(const struct ArrowSchema *column)
{
    return column->name ? column->name : "";
}

mgi_status_t mgi_schema_check(const struct ArrowSchema *schema);

/* Collective. There is a checked schema for each desk; all in the group must be the same. */
mgi_status_t mgi_schemas_compare(mgi_crew_t *crew, const struct ArrowSchema *const *schemas);

/* Checks the batch, and then one of its columns. Values are not read. */
mgi_status_t mgi_array_check(const struct ArrowSchema *schema, const struct ArrowArray *batch);
mgi_status_t mgi_array_check_column(const struct ArrowSchema *schema,
                                    const struct ArrowArray *batch, int64_t column,
                                    mgi_type_t type);

/* The validity bitmap of a checked column, unless it is known to have no NULL. */
static inline const uint8_t *mgi_array_validity(const struct ArrowArray *column)
{
    return column->null_count ? column->buffers[0] : NULL;
}

#endif
