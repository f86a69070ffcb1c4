/* Checking the caller's record batches, and making the Arrow structs of MGI's own. */
#ifndef MGI_OPS_TABLE_ARROW_H
#define MGI_OPS_TABLE_ARROW_H

#include "ops/table/type.h"
#include "ops/worker.h"

static inline const char *mgi_column_name(const struct ArrowSchema *column)
{
    return column->name ? column->name : "";
}

/* Neither looks into a column. */
mgi_status_t mgi_schema_check(const struct ArrowSchema *schema);
mgi_status_t mgi_batch_check(const struct ArrowSchema *schema, const struct ArrowArray *batch);

size_t mgi_metadata_bytes(const char *metadata);

/* A deep copy of a schema whose types have been read. Release it even on failure. */
mgi_status_t mgi_schema_copy(const struct ArrowSchema *schema, struct ArrowSchema *out);

/*
 * Makes an array with zeroed buffers and children, and `extra_bytes` of host memory at `*extra`.
 * Its release releases whatever has been added, so a half-made tree needs no other clean-up.
 */
mgi_status_t mgi_array_begin(struct ArrowArray *array, const mgi_type_t *type, uint64_t rows,
                             int64_t buffers, size_t extra_bytes, void *extra);

/* The array takes a reference to the owner, which may be NULL. */
void mgi_array_set_buffer(struct ArrowArray *array, int64_t index, const void *data,
                          mgi_allocation_t *owner);

/* The array of a type's child, or of its dictionary. */
static inline struct ArrowArray *mgi_array_child(const struct ArrowArray *array, uint32_t child)
{
    return array->dictionary ? array->dictionary : array->children[child];
}

/* A record batch whose columns' arrays are zeroed. Release it even on failure. */
mgi_status_t mgi_batch_begin(struct ArrowDeviceArray *batch, uint32_t columns, uint64_t rows,
                             int device);

#endif
