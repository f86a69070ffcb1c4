#include "ops/export.h"

#include "base/status.h"

#include <stdlib.h>
#include <string.h>

typedef struct buffers {
    const void *addresses[3];
    mgi_block_t blocks[3];
} buffers_t;

static mgi_status_t no_memory(void)
{
    return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory to describe a table");
}

/* A parent's one allocation has the pointers to its children, and then the children. */
static void release_schema(struct ArrowSchema *schema)
{
    for (int64_t i = 0; i < schema->n_children; i++) {
        if (schema->children[i]->release)
            schema->children[i]->release(schema->children[i]);
    }
    free(schema->private_data);
    schema->release = NULL;
}

static void release_batch(struct ArrowArray *array)
{
    for (int64_t i = 0; i < array->n_children; i++) {
        if (array->children[i]->release)
            array->children[i]->release(array->children[i]);
    }
    free(array->private_data);
    array->release = NULL;
}

static void release_column(struct ArrowArray *array)
{
    buffers_t *buffers = array->private_data;
    for (int i = 0; i < 3; i++)
        mgi_block_release(&buffers->blocks[i]);
    free(buffers);
    array->release = NULL;
}

mgi_status_t mgi_table_begin(mgi_table_t *table, size_t columns, int device)
{
    static const void *no_validity[1];
    struct ArrowSchema **schemas = calloc(columns + 1, sizeof(void *) + sizeof(struct ArrowSchema));
    struct ArrowArray **arrays = calloc(columns + 1, sizeof(void *) + sizeof(struct ArrowArray));
    *table = (mgi_table_t){
        .schema = {"+s", "", .children = schemas, .release = release_schema,
                   .private_data = schemas},
        .array = {.array = {.n_buffers = 1,
                            .buffers = no_validity,
                            .children = arrays,
                            .release = release_batch,
                            .private_data = arrays},
                  .device_id = device,
                  .device_type = device == MGI_CPU ? ARROW_DEVICE_CPU : ARROW_DEVICE_CUDA}};
    if (!schemas || !arrays)
        return no_memory();
    for (size_t i = 0; i < columns; i++) {
        buffers_t *buffers = calloc(1, sizeof(*buffers));
        if (!buffers)
            return no_memory();
        schemas[i] = (struct ArrowSchema *)(schemas + columns) + i;
        arrays[i] = (struct ArrowArray *)(arrays + columns) + i;
        *arrays[i] = (struct ArrowArray){
            .buffers = buffers->addresses, .release = release_column, .private_data = buffers};
        table->schema.n_children = table->array.array.n_children = (int64_t)i + 1;
    }
    return MGI_OK;
}

/* It is a count of pairs, and then each key and value after its length. */
static size_t metadata_bytes(const char *metadata)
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

mgi_status_t mgi_table_name_column(mgi_table_t *table, size_t column,
                                   const struct ArrowSchema *like)
{
    const char *name = like->name ? like->name : "";
    const size_t metadata = metadata_bytes(like->metadata), format = strlen(like->format) + 1;
    char *texts = malloc(metadata + format + strlen(name) + 1);
    if (!texts)
        return no_memory();
    *table->schema.children[column] = (struct ArrowSchema){
        .format = memcpy(texts + metadata, like->format, format),
        .name = memcpy(texts + metadata + format, name, strlen(name) + 1),
        .metadata = like->metadata ? memcpy(texts, like->metadata, metadata) : NULL,
        .flags = like->flags & ARROW_FLAG_NULLABLE,
        .release = release_schema,
        .private_data = texts};
    return MGI_OK;
}

void mgi_table_fill_column(mgi_table_t *table, size_t column, mgi_block_t *blocks, int count,
                           uint64_t offset)
{
    struct ArrowArray *array = table->array.array.children[column];
    buffers_t *buffers = array->private_data;
    array->length = table->array.array.length;
    array->offset = (int64_t)offset;
    array->null_count = blocks[0].data && array->length ? -1 : 0;
    array->n_buffers = count;
    for (int i = 0; i < count; i++) {
        buffers->addresses[i] = blocks[i].data;
        buffers->blocks[i] = blocks[i];
        blocks[i] = (mgi_block_t){0};
    }
}

void mgi_table_release(mgi_table_t *table)
{
    if (table && table->array.array.release)
        table->array.array.release(&table->array.array);
    if (table && table->schema.release)
        table->schema.release(&table->schema);
}
