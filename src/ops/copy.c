/* Copying a table between devices. Of a slice, little more than its own rows is copied. */
#include "base/settings.h"
#include "base/thread.h"
#include "ops/export.h"
#include "ops/schema.h"

#include <stdlib.h>
#include <string.h>

#define NAP_NS 20000

typedef struct copier {
    const mgi_gpu_ops_t *gpu; /* NULL if both sides are the host's. */
    void *queue;
    int device;
    mgi_block_t blocks[3];
} copier_t;

/* It has ended on return. */
static mgi_status_t copy(const copier_t *copier, void *to, const void *from, uint64_t bytes)
{
    if (bytes && !copier->gpu)
        memcpy(to, from, bytes);
    if (!bytes || !copier->gpu)
        return MGI_OK;
    mgi_status_t status = copier->gpu->copy(copier->queue, to, from, bytes);
    while (status == MGI_OK && (status = copier->gpu->query_queue(copier->queue)) == MGI_AGAIN)
        status = MGI_OK;
    return status;
}

static mgi_status_t copy_buffer(copier_t *copier, int index, const void *from, uint64_t skip,
                                uint64_t bytes)
{
    mgi_block_t *block = &copier->blocks[index];
    MGI_TRY(mgi_block_take(block, copier->device, (mgi_allocator_t){0}, bytes));
    return copy(copier, block->data, (const void *)((uintptr_t)from + skip), bytes);
}

static uint64_t offset_at(const void *offsets, uint32_t bits, uint64_t index)
{
    return bits == 64 ? ((const uint64_t *)offsets)[index] : ((const uint32_t *)offsets)[index];
}

/* The offsets pass through the host, to count from the first string that is copied. */
static mgi_status_t copy_texts(copier_t *copier, const struct ArrowArray *array, uint32_t bits,
                               uint64_t first, uint64_t rows)
{
    const uint64_t bytes = (rows + 1) * bits / 8;
    void *offsets = calloc(1, bytes);
    if (!offsets)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a column's offsets");
    mgi_status_t status =
        rows ? copy(copier, offsets, (const char *)array->buffers[1] + first * bits / 8, bytes)
             : MGI_OK;
    const uint64_t start = offset_at(offsets, bits, 0), end = offset_at(offsets, bits, rows);
    if (status == MGI_OK && (end < start || (end > start && !array->buffers[2])))
        status = mgi_fail(MGI_ERR_INVALID, "its offsets fall or lead nowhere; validate the array");
    for (uint64_t i = 0; start && i <= rows; i++) {
        if (bits == 64)
            ((uint64_t *)offsets)[i] -= start;
        else
            ((uint32_t *)offsets)[i] -= (uint32_t)start;
    }
    if (status == MGI_OK)
        status = copy_buffer(copier, 1, offsets, 0, bytes);
    free(offsets);
    return status == MGI_OK ? copy_buffer(copier, 2, array->buffers[2], start, end - start)
                            : status;
}

static mgi_status_t copy_column(copier_t *copier, const mgi_table_t *table, size_t column,
                                mgi_table_t *out)
{
    const struct ArrowArray *batch = &table->array.array;
    const struct ArrowSchema *schema = table->schema.children[column];
    mgi_type_t type;
    MGI_TRY(mgi_type_read(schema, &type));
    MGI_TRY(mgi_array_check_column(&table->schema, batch, (int64_t)column, type));
    MGI_TRY(mgi_table_name_column(out, column, schema));

    /* Bitmaps are copied from a whole byte on. */
    const struct ArrowArray *array = batch->children[column];
    const uint64_t offset = batch->length ? (uint64_t)(batch->offset + array->offset) : 0;
    const uint64_t first = offset / 8 * 8, rows = offset % 8 + (uint64_t)batch->length;
    if (mgi_array_validity(array))
        MGI_TRY(copy_buffer(copier, 0, array->buffers[0], first / 8, (rows + 7) / 8));
    if (type.kind == MGI_VALUE_TEXT)
        MGI_TRY_AT(copy_texts(copier, array, type.bits, first, rows), "column '%s'",
                   mgi_column_name(schema));
    else
        MGI_TRY(copy_buffer(copier, 1, array->buffers[1], first * type.bits / 8,
                            (rows * type.bits + 7) / 8));
    mgi_table_fill_column(out, column, copier->blocks, (int)array->n_buffers, offset % 8);
    return MGI_OK;
}

/* No copy is queued before, since one that waited could not be taken back. */
static mgi_status_t await_event(copier_t *copier, void *event)
{
    mgi_settings_t settings;
    MGI_TRY(mgi_settings_read(&settings));
    const uint64_t deadline = mgi_after_ms(mgi_now(), settings.values[MGI_SETTING_TIMEOUT_MS]);
    mgi_status_t status;
    while ((status = copier->gpu->query_event(event)) == MGI_AGAIN && mgi_now() < deadline)
        mgi_sleep(NAP_NS);
    return status != MGI_AGAIN ? status
                               : mgi_fail(MGI_ERR_TIMEOUT, "the table's sync_event has not come; "
                                                           "end its work, or raise MGI_TIMEOUT_MS");
}

static mgi_status_t copy_columns(copier_t *copier, const mgi_table_t *table, mgi_table_t *out)
{
    MGI_TRY(mgi_table_begin(out, (size_t)table->schema.n_children, copier->device));
    out->array.array.length = table->array.array.length;
    if (copier->gpu)
        MGI_TRY(copier->gpu->create_queue(&copier->queue));
    if (copier->gpu && table->array.sync_event)
        MGI_TRY(await_event(copier, *(void **)table->array.sync_event));
    for (size_t i = 0; i < (size_t)table->schema.n_children; i++)
        MGI_TRY(copy_column(copier, table, i, out));
    return MGI_OK;
}

mgi_status_t mgi_table_copy(const mgi_table_t *table, int device, mgi_table_t *out)
{
    if (!table || !out)
        return mgi_fail(MGI_ERR_INVALID, "mgi_table_copy needs a table and a result");
    MGI_TRY_AT(mgi_schema_check(&table->schema), "%s", "the table");
    MGI_TRY_AT(mgi_array_check(&table->schema, &table->array.array), "%s", "the table");
    const ArrowDeviceType type = table->array.device_type;
    if (type != ARROW_DEVICE_CPU && type != ARROW_DEVICE_CUDA && type != ARROW_DEVICE_CUDA_HOST &&
        type != ARROW_DEVICE_CUDA_MANAGED)
        return mgi_fail(MGI_ERR_UNSUPPORTED,
                        "the table has the device type %d; set it to ARROW_DEVICE_CPU or CUDA",
                        (int)type);

    const int own = type == ARROW_DEVICE_CPU     ? MGI_CPU
                    : table->array.device_id > 0 ? (int)table->array.device_id
                                                 : 0;
    const int gpu = device != MGI_CPU ? device : own;
    copier_t copier = {.gpu = gpu == MGI_CPU ? NULL : mgi_gpu_enter(gpu), .device = device};
    if (gpu != MGI_CPU && !copier.gpu)
        return MGI_ERR_NO_DEVICE;
    mgi_table_t made = {0};
    const mgi_status_t status = copy_columns(&copier, table, &made);
    if (copier.gpu && copier.queue)
        copier.gpu->destroy_queue(copier.queue);
    if (copier.gpu)
        copier.gpu->leave();
    for (int i = 0; i < 3; i++)
        mgi_block_release(&copier.blocks[i]);
    if (status == MGI_OK)
        *out = made;
    else
        mgi_table_release(&made);
    return status;
}
