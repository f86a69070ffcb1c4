#include "ops/table/copy.h"

#include "base/numbers.h"
#include "base/settings.h"
#include "base/thread.h"
#include "ops/table/arrow.h"

#include <stdlib.h>

#define NAP_NS 20000

typedef struct copier {
    const mgi_copy_plan_t *plan;
    const mgi_gpu_ops_t *gpu; /* NULL for a copy from host to host. */
    void *queue;
    char *scratch; /* On the host, for bitmaps and offsets that must be shifted. */
} copier_t;

/* Synchronous. */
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

static const void *skip(const void *data, uint64_t bytes)
{
    return (const void *)((uintptr_t)data + bytes);
}

/* Replaces the scratch memory with a zero-padded copy of `from`. */
static mgi_status_t fetch(copier_t *copier, const void *from, uint64_t bytes)
{
    free(copier->scratch);
    copier->scratch = bytes < MGI_HUGE_BYTES ? calloc(1, bytes + 16) : NULL;
    return copier->scratch ? copy(copier, copier->scratch, from, bytes)
                           : mgi_fail(MGI_ERR_NO_MEMORY, "no host memory to copy a column through");
}

static mgi_status_t put(copier_t *copier, const void *from, uint64_t bytes, struct ArrowArray *out,
                        int64_t buffer)
{
    const mgi_copy_plan_t *plan = copier->plan;
    mgi_allocation_t *made = NULL;
    if (plan->allocator_lock)
        pthread_mutex_lock(plan->allocator_lock);
    const mgi_status_t status = mgi_allocation_create(plan->device, plan->allocator, bytes, &made);
    if (plan->allocator_lock)
        pthread_mutex_unlock(plan->allocator_lock);
    MGI_TRY(status);
    void *data = made->block.data;
    mgi_array_set_buffer(out, buffer, data, made);
    mgi_allocation_release(made);
    return copy(copier, data, from, bytes);
}

static mgi_status_t copy_items(copier_t *copier, mgi_array_slice_t slice, int64_t buffer,
                               uint32_t width, struct ArrowArray *out)
{
    return put(copier, skip(slice.array->buffers[buffer], slice.first * width),
               mgi_bytes_for(slice.rows, width), out, buffer);
}

/* The copy starts at bit 0. For a validity bitmap, it also counts the NULLs. */
static mgi_status_t copy_bits(copier_t *copier, mgi_array_slice_t slice, int64_t buffer,
                              struct ArrowArray *out)
{
    const uint32_t shift = slice.first % 8;
    const uint64_t bytes = (slice.rows + 7) / 8;
    MGI_TRY(fetch(copier, skip(slice.array->buffers[buffer], slice.first / 8),
                  slice.rows ? (shift + slice.rows + 7) / 8 : 0));
    uint64_t set = 0, words[2];
    for (uint64_t at = 0; at < bytes; at += 8) {
        const uint64_t left = slice.rows - at * 8;
        memcpy(words, copier->scratch + at, sizeof(words));
        words[0] = words[0] >> shift | words[1] << 1 << (63 - shift);
        words[0] &= left < 64 ? (UINT64_C(1) << left) - 1 : UINT64_MAX;
        memcpy(copier->scratch + at, words, sizeof(*words));
        set += mgi_count_ones(words[0]);
    }
    out->null_count = buffer == 0 ? (int64_t)(slice.rows - set) : out->null_count;
    return put(copier, copier->scratch, bytes, out, buffer);
}

/* Rebases the offsets to 0, and sets `ends` to the first and last of the old ones. */
static mgi_status_t copy_offsets(copier_t *copier, mgi_array_slice_t slice, uint64_t *ends,
                                 struct ArrowArray *out)
{
    const uint32_t width = slice.type->width;
    const void *offsets = skip(slice.array->buffers[1], slice.first * width);
    ends[0] = ends[1] = 0;
    for (uint64_t i = 0; slice.rows && i < 2; i++)
        MGI_TRY(copy(copier, &ends[i], skip(offsets, i * slice.rows * width), width));
    if (ends[1] < ends[0] || ends[1] >> (width == 4 ? 31 : 48))
        return mgi_malformed(MGI_BAD_OFFSETS);
    const uint64_t bytes = (slice.rows + 1) * width;
    if (slice.rows && !ends[0])
        return put(copier, offsets, bytes, out, 1);
    MGI_TRY(fetch(copier, offsets, slice.rows ? bytes : 0));
    for (uint64_t i = 0; i <= slice.rows; i++)
        mgi_integer_put(copier->scratch, width, i,
                        mgi_integer_at(copier->scratch, width, false, i) - ends[0]);
    return put(copier, copier->scratch, bytes, out, 1);
}

static mgi_status_t copy_view_buffers(copier_t *copier, mgi_array_slice_t slice, int64_t *sizes,
                                      struct ArrowArray *out)
{
    const int64_t count = out->n_buffers - 3;
    mgi_array_set_buffer(out, count + 2, sizes, NULL);
    MGI_TRY(copy(copier, sizes, slice.array->buffers[count + 2], (uint64_t)count * sizeof(*sizes)));
    for (int64_t i = 0; i < count; i++) {
        if (sizes[i] < 0 || (sizes[i] && !slice.array->buffers[2 + i]))
            return mgi_malformed("a buffer of its views is missing, or has no real size");
        MGI_TRY(put(copier, slice.array->buffers[2 + i], (uint64_t)sizes[i], out, 2 + i));
    }
    return MGI_OK;
}

/* Sets `children` to the children's row range, or leaves it unchanged to copy them whole. */
static mgi_status_t copy_buffers(copier_t *copier, mgi_array_slice_t slice, uint64_t *children,
                                 struct ArrowArray *out)
{
    const uint32_t width = slice.type->width;
    switch (slice.type->encoding) {
    case MGI_ENCODING_BITS:
        return copy_bits(copier, slice, 1, out);
    case MGI_ENCODING_STRING:
        MGI_TRY(copy_offsets(copier, slice, children, out));
        if (children[1] > children[0] && !slice.array->buffers[2])
            return mgi_malformed(MGI_BAD_OFFSETS);
        return put(copier, skip(slice.array->buffers[2], children[0]), children[1] - children[0],
                   out, 2);
    case MGI_ENCODING_LIST:
        return copy_offsets(copier, slice, children, out);
    case MGI_ENCODING_LIST_VIEW:
        MGI_TRY(copy_items(copier, slice, 1, width, out));
        return copy_items(copier, slice, 2, width, out);
    case MGI_ENCODING_FIXED_LIST:
    case MGI_ENCODING_STRUCT:
    case MGI_ENCODING_SPARSE_UNION:
        children[0] =
            mgi_bytes_for(slice.first, width + (slice.type->encoding == MGI_ENCODING_STRUCT));
        children[1] = children[0] + mgi_bytes_for(slice.rows, width + (slice.type->encoding ==
                                                                       MGI_ENCODING_STRUCT));
        return slice.type->type_ids ? copy_items(copier, slice, 0, 1, out) : MGI_OK;
    case MGI_ENCODING_DENSE_UNION:
        MGI_TRY(copy_items(copier, slice, 0, 1, out));
        return copy_items(copier, slice, 1, 4, out);
    case MGI_ENCODING_RUNS:
        out->offset = slice.rows ? (int64_t)slice.first : 0;
        return MGI_OK;
    case MGI_ENCODING_NULL:
        return MGI_OK;
    default:
        return copy_items(copier, slice, 1, width, out);
    }
}

// NOLINTNEXTLINE(misc-no-recursion): types are trees, of a bounded depth
static mgi_status_t copy_node(copier_t *copier, mgi_array_slice_t slice, struct ArrowArray *out)
{
    const mgi_type_t *type = slice.type;
    MGI_TRY(mgi_array_check(type, slice.array, slice.rows ? slice.first + slice.rows : 0));
    slice.first += (uint64_t)slice.array->offset;
    const bool has_views = type->encoding == MGI_ENCODING_VIEW;
    const int64_t buffers = !has_views   ? mgi_type_buffers(type)
                            : slice.rows ? slice.array->n_buffers
                                         : 3;
    uint64_t rows[2] = {0, UINT64_MAX};
    int64_t *sizes = NULL;
    MGI_TRY(
        mgi_array_begin(out, type, slice.rows, buffers, (size_t)buffers * sizeof(*sizes), &sizes));
    if (mgi_array_validity(type, slice.array))
        MGI_TRY(copy_bits(copier, slice, 0, out));
    if (has_views)
        MGI_TRY(copy_view_buffers(copier, slice, sizes, out));
    MGI_TRY(copy_buffers(copier, slice, rows, out));
    for (uint32_t i = 0; i < type->child_count; i++) {
        const struct ArrowArray *child = mgi_array_child(slice.array, i);
        const uint64_t end = rows[1] == UINT64_MAX ? (uint64_t)child->length : rows[1];
        MGI_TRY(copy_node(copier,
                          (mgi_array_slice_t){&type->children[i], child, rows[0], end - rows[0]},
                          mgi_array_child(out, i)));
    }
    return MGI_OK;
}

/* Waits on the host, because a copy queued behind the event could not be cancelled. */
static mgi_status_t await_event(const copier_t *copier, void *event)
{
    mgi_status_t status;
    while ((status = copier->gpu->query_event(event)) == MGI_AGAIN &&
           mgi_now() < copier->plan->deadline)
        mgi_sleep(NAP_NS);
    return status != MGI_AGAIN ? status
                               : mgi_fail(MGI_ERR_TIMEOUT, "the table's sync_event has not come; "
                                                           "end its work, or raise MGI_TIMEOUT_MS");
}

static mgi_status_t copy_columns(copier_t *copier, const struct ArrowDeviceArray *batch,
                                 struct ArrowDeviceArray *out)
{
    const mgi_copy_plan_t *plan = copier->plan;
    const struct ArrowArray *array = &batch->array;
    MGI_TRY(
        mgi_batch_begin(out, (uint32_t)array->n_children, (uint64_t)array->length, plan->device));
    if (copier->gpu)
        MGI_TRY(copier->gpu->create_queue(&copier->queue));
    if (copier->gpu && batch->sync_event)
        MGI_TRY(await_event(copier, *(void **)batch->sync_event));
    for (int64_t i = 0; i < array->n_children; i++) {
        const mgi_array_slice_t slice = {&plan->types[i], array->children[i],
                                         (uint64_t)array->offset, (uint64_t)array->length};
        if (slice.type->schema)
            MGI_TRY_AT(copy_node(copier, slice, out->array.children[i]), "column '%s'",
                       mgi_column_name(plan->schema->children[i]));
    }
    return MGI_OK;
}

mgi_status_t mgi_batch_copy(const mgi_copy_plan_t *plan, const struct ArrowDeviceArray *batch,
                            struct ArrowDeviceArray *out)
{
    const int own = batch->device_type == ARROW_DEVICE_CPU ? MGI_CPU
                    : batch->device_id > 0                 ? (int)batch->device_id
                                                           : 0;
    const int gpu = plan->device != MGI_CPU ? plan->device : own;
    copier_t copier = {plan, .gpu = gpu == MGI_CPU ? NULL : mgi_gpu_enter(gpu)};
    *out = (struct ArrowDeviceArray){0};
    if (gpu != MGI_CPU && !copier.gpu)
        return MGI_ERR_NO_DEVICE;
    const mgi_status_t status = copy_columns(&copier, batch, out);
    if (copier.gpu && copier.queue)
        copier.gpu->destroy_queue(copier.queue);
    if (copier.gpu)
        copier.gpu->leave();
    free(copier.scratch);
    return status;
}

static mgi_status_t copy_table(mgi_pool_t *pool, const mgi_table_t *table, int device,
                               mgi_table_t *out)
{
    const struct ArrowSchema *schema = &table->schema;
    mgi_type_t *types = NULL;
    mgi_settings_t settings;
    MGI_TRY(mgi_pool_new(pool, types, (size_t)schema->n_children));
    for (int64_t i = 0; i < schema->n_children; i++)
        MGI_TRY_AT(mgi_type_read(pool, schema->children[i], &types[i]), "column '%s'",
                   mgi_column_name(schema->children[i]));
    mgi_copy_plan_t plan = {schema, types, .device = device};
    if (table->array.sync_event) {
        MGI_TRY(mgi_settings_read(&settings));
        plan.deadline = mgi_after_ms(mgi_now(), settings.values[MGI_SETTING_TIMEOUT_MS]);
    }
    MGI_TRY(mgi_schema_copy(schema, &out->schema));
    return mgi_batch_copy(&plan, &table->array, &out->array);
}

mgi_status_t mgi_table_copy(const mgi_table_t *table, int device, mgi_table_t *out)
{
    if (!table || !out)
        return mgi_fail(MGI_ERR_INVALID, "mgi_table_copy needs a table and a result");
    MGI_TRY_AT(mgi_schema_check(&table->schema), "%s", "the table");
    MGI_TRY_AT(mgi_batch_check(&table->schema, &table->array.array), "%s", "the table");
    const ArrowDeviceType type = table->array.device_type;
    if (type != ARROW_DEVICE_CPU && type != ARROW_DEVICE_CUDA && type != ARROW_DEVICE_CUDA_HOST &&
        type != ARROW_DEVICE_CUDA_MANAGED)
        return mgi_fail(MGI_ERR_UNSUPPORTED,
                        "the table has the device type %d; set it to ARROW_DEVICE_CPU or CUDA",
                        (int)type);
    mgi_pool_t pool = {0};
    mgi_table_t made = {0};
    const mgi_status_t status = copy_table(&pool, table, device, &made);
    mgi_pool_release(&pool);
    if (status == MGI_OK)
        *out = made;
    else
        mgi_table_release(&made);
    return status;
}
