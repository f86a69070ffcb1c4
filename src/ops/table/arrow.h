/* Checking the caller's record batches, and building the Arrow structs that MGI exports. */
#ifndef MGI_OPS_TABLE_ARROW_H
#define MGI_OPS_TABLE_ARROW_H

#include "ops/table/type.h"
#include "ops/worker.h"

static inline const char *mgi_column_name(const struct ArrowSchema *column)
{
    return column->name ? column->name : "";
}

/* These check the top level only, and not the columns. */
mgi_status_t mgi_schema_check(const struct ArrowSchema *schema);
mgi_status_t mgi_batch_check(const struct ArrowSchema *schema, const struct ArrowArray *batch);

size_t mgi_metadata_bytes(const char *metadata);

/* Deep-copies a schema that mgi_type_read() has accepted. Release `out` even on failure. */
mgi_status_t mgi_schema_copy(const struct ArrowSchema *schema, struct ArrowSchema *out);

/*
 * Makes an array with zeroed buffers and children, and `extra_bytes` of host memory at `*extra`.
 * Releasing the array releases whatever has been added, so a partial tree needs no other clean-up.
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

/* Makes a record batch whose columns' arrays are zeroed. Release it even on failure. */
mgi_status_t mgi_batch_begin(struct ArrowDeviceArray *batch, uint32_t columns, uint64_t rows,
                             int device);

#endif
