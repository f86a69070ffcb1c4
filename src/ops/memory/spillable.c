#include "ops/memory/spillable.h"

#include "ops/compute/take.h"

#include <stdlib.h>

/* Of buffers within an extent. Copies across PCIe are fastest at this alignment. */
#define BUFFER_ALIGNMENT 256U

typedef struct mgi_buffers {
    mgi_deferred_t release;
    uint32_t count;
    mgi_allocation_t *items[];
} buffers_t;

static mgi_status_t spill_down_to(mgi_op_worker_t *worker, uint64_t bytes);
static void close_all(mgi_op_worker_t *worker);

static const mgi_spill_ops_t spill_ops = {spill_down_to, close_all};

#define EACH_BUFFER(node, which, spillable)                                                        \
    for (mgi_column_t * (node) = (spillable)->nodes;                                               \
         (node) < (spillable)->nodes + (spillable)->node_count; (node)++)                          \
        for (int(which) = 0; (which) < MGI_OWNS_CHILDREN; (which)++)

/* ---- Adding tables -------------------------------------------------------------------------- */

// NOLINTNEXTLINE(misc-no-recursion): columns are trees, of a bounded depth
static uint32_t count_nodes(const mgi_column_t *column)
{
    uint32_t count = 1;
    for (uint32_t i = 0; i < column->child_count; i++)
        count += count_nodes(&column->children[i]);
    return count;
}

static void copy_nodes(mgi_spillable_t *self, const mgi_column_t *table)
{
    mgi_column_t *end = self->nodes;
    *end++ = *table;
    for (mgi_column_t *node = self->nodes; node < end; node++) {
        const mgi_column_t *children = node->children;
        node->children = node->child_count ? end : NULL;
        for (uint32_t i = 0; i < node->child_count; i++)
            *end++ = children[i];
    }
}

static void release_buffers(mgi_op_worker_t *worker, mgi_deferred_t *deferred)
{
    buffers_t *buffers = (buffers_t *)deferred;
    for (uint32_t i = 0; i < buffers->count; i++)
        mgi_worker_release(worker, buffers->items[i]);
    free(buffers);
}

static void release_rest(mgi_op_worker_t *worker, mgi_deferred_t *deferred)
{
    mgi_spillable_t *self = (mgi_spillable_t *)deferred;
    mgi_extent_release(worker, &self->extent);
    free(self);
}

static mgi_status_t create(mgi_op_worker_t *worker, const mgi_column_t *table,
                           mgi_spillable_t **out)
{
    const uint32_t nodes = count_nodes(table);
    if (!(*out = malloc(sizeof(**out) + nodes * sizeof(*table))))
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a spillable table");
    **out =
        (mgi_spillable_t){.release.run = release_rest, .rows = table->rows, .node_count = nodes};
    copy_nodes(*out, table);
    worker->spill_ops = &spill_ops;
    return MGI_OK;
}

static void append(mgi_spillable_t *self, mgi_spill_list_t *list)
{
    for (uint32_t i = 0; i < self->node_count; i++)
        memset(self->nodes[i].owners, 0, sizeof(self->nodes[i].owners));
    mgi_spill_list_append(list, &(mgi_spill_list_t){self, self, self->rows, self->bytes});
}

mgi_status_t mgi_spillable_put(mgi_op_worker_t *worker, mgi_column_t table, mgi_spill_list_t *list)
{
    mgi_spillable_t *self = NULL;
    MGI_TRY(mgi_own(worker, &table));
    MGI_TRY(create(worker, &table, &self));
    buffers_t *buffers = malloc(sizeof(*buffers) + self->node_count * sizeof(table.owners));
    if (!(self->buffers = buffers)) {
        free(self);
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a spillable table");
    }
    *buffers = (buffers_t){.release.run = release_buffers};
    EACH_BUFFER (node, which, self) {
        uint64_t bytes;
        if (mgi_column_buffer(node, which, &bytes)) {
            mgi_allocation_t *owner = buffers->items[buffers->count++] = node->owners[which];
            owner->references++;
            self->bytes += owner->block.bytes;
        }
    }
    buffers->release.bytes = self->bytes;
    worker->resident_bytes += self->bytes;
    LIST_INSERT_HEAD(&worker->resident, self, link);
    append(self, list);
    return MGI_OK;
}

/* ---- Spilling ------------------------------------------------------------------------------- */

/* Also moves the table to the worker's `others` list. */
static void drop_buffers(mgi_op_worker_t *worker, mgi_spillable_t *self)
{
    *(self->is_pinned ? &worker->held_bytes : &worker->resident_bytes) -= self->bytes;
    LIST_REMOVE(self, link);
    LIST_INSERT_HEAD(&worker->others, self, link);
    mgi_defer(worker, &self->buffers->release);
    self->buffers = NULL;
    self->is_pinned = false;
}

static mgi_status_t write_out(mgi_op_worker_t *worker, mgi_spillable_t *self)
{
    uint64_t at = 0, bytes;
    EACH_BUFFER (node, which, self)
        at += mgi_column_buffer(node, which, &bytes) ? mgi_round_up(bytes, BUFFER_ALIGNMENT) : 0;
    if (!self->extent.bytes)
        MGI_TRY(mgi_extent_reserve(worker, at, &self->extent));
    at = 0;
    EACH_BUFFER (node, which, self) {
        const void *data = mgi_column_buffer(node, which, &bytes);
        if (!data)
            continue;
        MGI_TRY(mgi_extent_write(worker, &self->extent, at, data, bytes));
        at += mgi_round_up(bytes, BUFFER_ALIGNMENT);
    }
    return MGI_OK;
}

mgi_status_t mgi_spillable_write(mgi_op_worker_t *worker, mgi_column_t table,
                                 mgi_spill_list_t *list)
{
    mgi_spillable_t *self = NULL;
    MGI_TRY(create(worker, &table, &self));
    LIST_INSERT_HEAD(&worker->others, self, link);
    const mgi_status_t status = write_out(worker, self);
    self->bytes = self->extent.bytes;
    if (status == MGI_OK)
        append(self, list);
    else
        mgi_spillable_release(worker, self);
    return status;
}

static mgi_status_t spill_down_to(mgi_op_worker_t *worker, uint64_t bytes)
{
    if (worker->resident_bytes <= bytes || worker->context->options.never_spills)
        return MGI_OK;
    while (worker->resident_bytes > bytes) {
        MGI_TRY(write_out(worker, LIST_FIRST(&worker->resident)));
        drop_buffers(worker, LIST_FIRST(&worker->resident));
    }
    return mgi_sync(worker);
}

/* ---- Loading -------------------------------------------------------------------------------- */

/* Copies the column tree into one host allocation. */
static mgi_status_t copy_tree(mgi_op_worker_t *worker, const mgi_spillable_t *self,
                              mgi_column_t **out)
{
    mgi_allocation_t *owner = NULL;
    MGI_TRY(mgi_host_allocate(worker, self->node_count * sizeof(**out), out, &owner));
    for (uint32_t i = 0; i < self->node_count; i++) {
        mgi_column_t *node = &(*out)[i];
        *node = self->nodes[i];
        if (node->child_count) {
            node->children = *out + (node->children - self->nodes);
            node->owners[MGI_OWNS_CHILDREN] = owner;
        }
    }
    return MGI_OK;
}

static mgi_status_t read_back(mgi_op_worker_t *worker, mgi_spillable_t *self, mgi_column_t *copies)
{
    uint64_t at = 0, bytes;
    EACH_BUFFER (node, which, self) {
        mgi_allocation_t *made = NULL;
        if (!mgi_column_buffer(node, which, &bytes))
            continue;
        MGI_TRY(mgi_allocate(worker, bytes, &made));
        MGI_TRY(mgi_extent_read(worker, &self->extent, at, made->block.data, bytes));
        mgi_column_set_buffer(&copies[node - self->nodes], which, made->block.data, made);
        at += mgi_round_up(bytes, BUFFER_ALIGNMENT);
    }
    return MGI_OK;
}

static void set_pinned(mgi_op_worker_t *worker, mgi_spillable_t *self, bool is_pinned)
{
    if (!self->buffers || self->is_pinned == is_pinned)
        return;
    self->is_pinned = is_pinned;
    *(is_pinned ? &worker->resident_bytes : &worker->held_bytes) -= self->bytes;
    *(is_pinned ? &worker->held_bytes : &worker->resident_bytes) += self->bytes;
    LIST_REMOVE(self, link);
    if (is_pinned)
        LIST_INSERT_HEAD(&worker->others, self, link);
    else
        LIST_INSERT_HEAD(&worker->resident, self, link);
}

mgi_status_t mgi_spillable_load(mgi_op_worker_t *worker, mgi_spillable_t *spillable,
                                mgi_column_t *table)
{
    mgi_column_t *copies = NULL;
    MGI_TRY(copy_tree(worker, spillable, &copies));
    if (spillable->buffers)
        set_pinned(worker, spillable, true);
    else
        MGI_TRY(read_back(worker, spillable, copies));
    *table = *copies;
    return MGI_OK;
}

mgi_status_t mgi_spillable_lend(mgi_op_worker_t *worker, mgi_spillable_t *spillable,
                                mgi_column_t *table)
{
    mgi_column_t *copies = NULL;
    uint64_t at = 0, bytes;
    if (spillable->buffers || spillable->extent.run_count != 1 ||
        !mgi_table_is_flat(spillable->nodes))
        return mgi_spillable_load(worker, spillable, table);
    MGI_TRY(copy_tree(worker, spillable, &copies));
    EACH_BUFFER (node, which, spillable) {
        if (!mgi_column_buffer(node, which, &bytes))
            continue;
        mgi_column_set_buffer(&copies[node - spillable->nodes], which,
                              spillable->extent.runs->data + at, NULL);
        at += mgi_round_up(bytes, BUFFER_ALIGNMENT);
    }
    *table = *copies;
    return MGI_OK;
}

void mgi_spillable_unpin(mgi_op_worker_t *worker, mgi_spillable_t *spillable)
{
    set_pinned(worker, spillable, false);
}

/* ---- Releasing, and lists ------------------------------------------------------------------- */

void mgi_spillable_release(mgi_op_worker_t *worker, mgi_spillable_t *spillable)
{
    if (spillable->buffers)
        drop_buffers(worker, spillable);
    LIST_REMOVE(spillable, link);
    mgi_defer(worker, &spillable->release);
}

static void close_all(mgi_op_worker_t *worker)
{
    mgi_spill_file_close(worker);
    // NOLINTBEGIN(clang-analyzer-unix.Malloc): releasing one takes it out of its list
    while (!LIST_EMPTY(&worker->resident))
        mgi_spillable_release(worker, LIST_FIRST(&worker->resident));
    while (!LIST_EMPTY(&worker->others))
        mgi_spillable_release(worker, LIST_FIRST(&worker->others));
    // NOLINTEND(clang-analyzer-unix.Malloc)
}

mgi_spillable_t *mgi_spill_list_pop(mgi_spill_list_t *list)
{
    mgi_spillable_t *first = list->first;
    if (!first)
        return NULL;
    *list = (mgi_spill_list_t){first->next, first->next ? list->last : NULL,
                               list->rows - first->rows, list->bytes - first->bytes};
    first->next = NULL;
    return first;
}

void mgi_spill_list_append(mgi_spill_list_t *list, mgi_spill_list_t *more)
{
    if (!more->first)
        return;
    *(list->last ? &list->last->next : &list->first) = more->first;
    list->last = more->last;
    list->rows += more->rows;
    list->bytes += more->bytes;
    *more = (mgi_spill_list_t){0};
}

void mgi_spill_list_release(mgi_op_worker_t *worker, mgi_spill_list_t *list)
{
    while (list->first)
        mgi_spillable_release(worker, mgi_spill_list_pop(list));
}
