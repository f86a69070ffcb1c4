#include "ops/table/arrow.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAX_SCHEMA_COLUMNS 65536

mgi_status_t mgi_schema_check(const struct ArrowSchema *schema)
{
    if (!schema->release || !schema->format)
        return mgi_fail(MGI_ERR_INVALID, "its schema is empty or released; export a record batch");
    if (strcmp(schema->format, "+s") != 0)
        return mgi_fail(MGI_ERR_INVALID,
                        "its schema has the format '%s'; export a record batch, which has '+s'",
                        schema->format);
    bool is_whole = schema->n_children >= 0 && schema->n_children <= MAX_SCHEMA_COLUMNS &&
                    (schema->children || !schema->n_children);
    for (int64_t i = 0; is_whole && i < schema->n_children; i++)
        is_whole = schema->children[i] && schema->children[i]->format;
    return is_whole ? MGI_OK
                    : mgi_fail(MGI_ERR_INVALID, "its schema lacks a child; export it anew");
}

mgi_status_t mgi_batch_check(const struct ArrowSchema *schema, const struct ArrowArray *batch)
{
    if (!batch->release)
        return mgi_fail(MGI_ERR_INVALID, "its array is empty or released; export a record batch");
    if (batch->n_children != schema->n_children || (batch->n_children && !batch->children))
        return mgi_fail(MGI_ERR_INVALID,
                        "its array has %" PRId64 " columns, and its schema %" PRId64
                        "; export them together",
                        batch->children ? batch->n_children : 0, schema->n_children);
    if (!mgi_array_has_sane_extent(batch))
        return mgi_fail(MGI_ERR_INVALID,
                        "its array has length %" PRId64 " and offset %" PRId64 "; export it anew",
                        batch->length, batch->offset);
    if (batch->n_buffers > 0 && batch->buffers && batch->null_count && batch->buffers[0])
        return mgi_fail(MGI_ERR_UNSUPPORTED,
                        "its array has rows that are NULL as a whole; flatten it first");
    return MGI_OK;
}

static mgi_status_t no_memory(void)
{
    return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory to describe a table");
}

/* Arrow metadata is a count of pairs, followed by length-prefixed keys and values. */
size_t mgi_metadata_bytes(const char *metadata)
{
    int32_t pairs = 0, length = 0;
    size_t bytes = sizeof(pairs);
    if (!metadata)
        return 0;
    memcpy(&pairs, metadata, sizeof(pairs));
    for (int64_t i = 0; i < 2 * (int64_t)pairs; i++) {
        memcpy(&length, metadata + bytes, sizeof(length));
        bytes += sizeof(length) + (size_t)(length > 0 ? length : 0);
    }
    return bytes;
}

// NOLINTBEGIN(misc-no-recursion): types are trees, of a bounded depth
static void release_schema(struct ArrowSchema *schema)
{
    for (int64_t i = 0; i <= schema->n_children; i++) {
        struct ArrowSchema *child =
            i < schema->n_children ? schema->children[i] : schema->dictionary;
        if (child && child->release)
            child->release(child);
    }
    free(schema->private_data);
    schema->release = NULL;
}

/* One allocation holds a node's children and dictionary, the pointers to them, and its strings. */
mgi_status_t mgi_schema_copy(const struct ArrowSchema *schema, struct ArrowSchema *out)
{
    const char *name = mgi_column_name(schema);
    const size_t count = (size_t)schema->n_children,
                 metadata = mgi_metadata_bytes(schema->metadata);
    const size_t format = strlen(schema->format) + 1;
    const size_t head = (count + 1) * sizeof(*schema) + count * sizeof(void *);
    struct ArrowSchema *nodes = calloc(1, head + metadata + format + strlen(name) + 1);
    *out = (struct ArrowSchema){0};
    if (!nodes)
        return no_memory();
    char *texts = (char *)nodes + head;
    *out = (struct ArrowSchema){memcpy(texts + metadata, schema->format, format),
                                memcpy(texts + metadata + format, name, strlen(name) + 1),
                                metadata ? memcpy(texts, schema->metadata, metadata) : NULL,
                                schema->flags,
                                schema->n_children,
                                (struct ArrowSchema **)(nodes + count + 1),
                                schema->dictionary ? nodes + count : NULL,
                                release_schema,
                                nodes};
    for (size_t i = 0; i < count; i++)
        out->children[i] = &nodes[i];
    for (size_t i = 0; i < count; i++)
        MGI_TRY(mgi_schema_copy(schema->children[i], &nodes[i]));
    return schema->dictionary ? mgi_schema_copy(schema->dictionary, out->dictionary) : MGI_OK;
}

/* One allocation holds a node's buffer owners, buffer pointers, children and extra bytes. */
static void release_array(struct ArrowArray *array)
{
    mgi_allocation_t **owners = array->private_data;
    for (int64_t i = 0; i <= array->n_children; i++) {
        struct ArrowArray *child = i < array->n_children ? array->children[i] : array->dictionary;
        if (child && child->release)
            child->release(child);
    }
    for (int64_t i = 0; (void *)(owners + i) != (void *)array->buffers; i++)
        mgi_allocation_release(owners[i]);
    free(owners);
    array->release = NULL;
}
// NOLINTEND(misc-no-recursion)

mgi_status_t mgi_array_begin(struct ArrowArray *array, const mgi_type_t *type, uint64_t rows,
                             int64_t buffers, size_t extra_bytes, void *extra)
{
    const size_t children = type->child_count, pointers = 2 * (size_t)buffers + children;
    const bool is_dictionary = type->encoding == MGI_ENCODING_DICTIONARY;
    void **memory =
        calloc(1, pointers * sizeof(void *) + children * sizeof(*array) + extra_bytes + 1);
    if (!memory)
        return no_memory();
    struct ArrowArray *nodes = (struct ArrowArray *)(memory + pointers), *end = nodes + children;
    *array =
        (struct ArrowArray){.length = (int64_t)rows,
                            .null_count = type->encoding == MGI_ENCODING_NULL ? (int64_t)rows : 0,
                            .n_buffers = buffers,
                            .n_children = is_dictionary ? 0 : (int64_t)children,
                            .buffers = (const void **)(memory + buffers),
                            .children = (struct ArrowArray **)(memory + 2 * buffers),
                            .dictionary = is_dictionary ? nodes : NULL,
                            .release = release_array,
                            .private_data = memory};
    for (size_t i = 0; i < children; i++)
        array->children[i] = &nodes[i];
    if (extra)
        memcpy(extra, &end, sizeof(void *));
    return MGI_OK;
}

void mgi_array_set_buffer(struct ArrowArray *array, int64_t index, const void *data,
                          mgi_allocation_t *owner)
{
    array->buffers[index] = data;
    ((mgi_allocation_t **)array->private_data)[index] = owner;
    if (owner)
        owner->references++;
}

mgi_status_t mgi_batch_begin(struct ArrowDeviceArray *batch, uint32_t columns, uint64_t rows,
                             int device)
{
    const mgi_type_t type = {.encoding = MGI_ENCODING_STRUCT, .child_count = columns};
    *batch = (struct ArrowDeviceArray){.device_id = device,
                                       .device_type = device == MGI_CPU ? ARROW_DEVICE_CPU
                                                                        : ARROW_DEVICE_CUDA};
    return mgi_array_begin(&batch->array, &type, rows, 1, 0, NULL);
}

void mgi_table_release(mgi_table_t *table)
{
    if (table && table->array.array.release)
        table->array.array.release(&table->array.array);
    if (table && table->schema.release)
        table->schema.release(&table->schema);
}
