/* From the senders' counts to the receivers' arrays. */
#include "ops/exchange/level.h"

#include <stdlib.h>

static size_t cells_of(const mgi_level_t *level)
{
    return (size_t)level->series_count * level->parts;
}

/* A rank's summary has its counts; then each node's longest run, and whether it has a bitmap. */
static void summarise(const mgi_level_t *level, uint64_t *summary)
{
    const size_t cells = cells_of(level);
    MGI_EACH_LEVEL_STATE (state, level) {
        for (uint32_t i = 0; i < state->io->source_count; i++) {
            mgi_sender_t *sender = &state->senders[i];
            for (size_t cell = 0; cell < cells; cell++) {
                sender->places[cell] = summary[cell];
                summary[cell] += sender->counts[cell];
            }
            for (size_t node = 0; sender->rows && node < level->node_count; node++) {
                uint64_t *own = &summary[cells + 2 * node];
                own[0] = mgi_max(own[0], sender->nodes[node].longest);
                own[1] |= sender->nodes[node].values.validity.data != NULL;
            }
        }
    }
}

/* Sets the level's totals, and sets `before` to what lower ranks send of each part. */
static mgi_status_t exchange_counts(mgi_level_t *level, uint64_t *before)
{
    const size_t cells = cells_of(level), count = cells + 2 * (size_t)level->node_count;
    const int ranks = level->is_local ? 1 : level->context->ranks;
    uint64_t *summary = NULL;
    void *gathered = NULL;
    MGI_TRY(mgi_host_new(level->states->worker, summary, count));
    summarise(level, summary);
    if (ranks > 1)
        MGI_TRY(mgi_allgather(level->context, summary, count * sizeof(*summary), &gathered));
    for (int rank = 0; rank < ranks; rank++) {
        const uint64_t *theirs = gathered ? (uint64_t *)gathered + (size_t)rank * count : summary;
        if (gathered && rank == level->context->rank)
            memcpy(before, level->totals, cells * sizeof(*before));
        for (size_t cell = 0; cell < cells; cell++)
            level->totals[cell] += mgi_min(theirs[cell], MGI_HUGE_BYTES);
        for (size_t i = 0; i < level->node_count; i++) {
            level->nodes[i].longest = mgi_max(level->nodes[i].longest, theirs[cells + 2 * i]);
            level->nodes[i].has_validity |= theirs[cells + 2 * i + 1] != 0;
        }
    }
    free(gathered);
    return MGI_OK;
}

/* Sets `largest`, by series, to the most that one endpoint receives. */
static void place_parts(const mgi_level_t *level, uint64_t *before, uint64_t *largest)
{
    for (uint32_t series = 0; series < level->series_count; series++) {
        for (uint64_t part = 0, end = 0, endpoint = 0; part < level->parts; part++) {
            const size_t cell = (size_t)series * level->parts + part;
            end = part * level->endpoints / level->parts == endpoint ? end : 0;
            endpoint = part * level->endpoints / level->parts;
            before[cell] += end;
            end += level->totals[cell];
            largest[series] = mgi_max(largest[series], end);
        }
    }
    MGI_EACH_LEVEL_STATE (state, level) {
        for (uint32_t i = 0; i < state->io->source_count; i++) {
            for (size_t cell = 0; cell < cells_of(level); cell++)
                state->senders[i].places[cell] += before[cell];
        }
    }
}

static void add_bitmap(mgi_level_t *level, uint32_t node, bool is_values)
{
    const uint32_t repeat = level->nodes[node].repeat;
    mgi_array_t *last = level->arrays + level->array_count - (level->array_count > 0);
    if (!level->array_count || last->width != repeat || last->bitmap_count == 8) {
        last = &level->arrays[level->array_count++];
        *last = (mgi_array_t){MGI_FLAGS, node, 0, repeat, level->bitmap_count, 0};
    }
    last->bitmap_count++;
    level->bitmaps[level->bitmap_count++] = (mgi_bitmap_t){node, is_values};
}

/* Fixed-width arrays come first, so that they share launches. */
static mgi_status_t list_arrays(mgi_level_t *level, const uint64_t *largest)
{
    const mgi_column_t *like = level->states->senders->nodes;
    MGI_TRY(mgi_host_new(level->states->worker, level->bitmaps, 2 * level->node_count));
    MGI_TRY(mgi_host_new(level->states->worker, level->arrays, 3 * level->node_count));
    for (uint32_t i = 0; i < level->node_count; i++) {
        MGI_TRY(mgi_rows_check(mgi_bytes_for(largest[0], level->nodes[i].repeat)));
        if (level->nodes[i].has_validity)
            add_bitmap(level, i, false);
        if (like[i].values.layout == MGI_LAYOUT_BITS)
            add_bitmap(level, i, true);
    }
    for (uint32_t i = 0; i < level->node_count; i++) {
        if (like[i].values.layout == MGI_LAYOUT_FIXED && like[i].values.width)
            level->arrays[level->array_count++] = (mgi_array_t){
                MGI_VALUES, i, .width = like[i].values.width * level->nodes[i].repeat};
    }
    for (uint32_t i = 0; i < level->node_count; i++) {
        const uint32_t series = level->nodes[i].series;
        if (series)
            level->arrays[level->array_count++] =
                (mgi_array_t){MGI_ENDS, i, .width = mgi_offset_width(&like[i], largest[series])};
        if (series && like[i].nesting == MGI_LEAF)
            level->arrays[level->array_count++] = (mgi_array_t){MGI_BYTES, i, series, .width = 1};
    }
    return MGI_OK;
}

static uint64_t received(const mgi_level_t *level, uint32_t series, uint32_t first, uint32_t end)
{
    uint64_t sum = 0;
    for (uint32_t part = first; part < end; part++)
        sum += level->totals[(size_t)series * level->parts + part];
    return sum;
}

static mgi_status_t allocate_array(const mgi_level_t *level, mgi_level_state_t *state,
                                   uint32_t index, uint32_t first_part)
{
    const mgi_array_t *array = &level->arrays[index];
    const mgi_partitioned_t *out = &state->io->received;
    mgi_column_t *node = state->nodes[array->node];
    mgi_buffer_t *buffer = &state->buffers[index];
    buffer->bytes = mgi_bytes_for(out->bounds[out->parts], array->width);
    if (array->content == MGI_FLAGS)
        return mgi_scratch(state->worker, buffer->bytes, &buffer->data);
    if (array->content == MGI_ENDS) {
        const uint64_t total =
            received(level, level->nodes[array->node].series, first_part, first_part + out->parts);
        MGI_TRY(mgi_column_add_runs(state->worker, node, total, array->width));
        buffer->bytes += array->width;
    } else if (array->content == MGI_BYTES) {
        buffer->bytes = node->total;
    }
    buffer->data = (void *)(array->content == MGI_BYTES ? node->values.bytes : node->values.data);
    return MGI_OK;
}

static mgi_status_t allocate(const mgi_level_t *level, mgi_level_state_t *state)
{
    mgi_op_worker_t *worker = state->worker;
    mgi_partitioned_t *out = &state->io->received;
    const uint64_t endpoint = level->endpoints == 1 ? 0 : (uint64_t)worker->endpoint;
    const uint32_t first = mgi_first_part(level->parts, level->endpoints, endpoint);
    uint64_t *bounds = NULL;
    out->parts = mgi_first_part(level->parts, level->endpoints, endpoint + 1) - first;
    MGI_TRY(mgi_host_allocate(worker, (out->parts + 1) * sizeof(*bounds), &bounds,
                              out->table.nesting == MGI_STRUCT ? &out->table.owners[MGI_OWNS_BYTES]
                                                               : NULL));
    out->bounds = bounds;
    for (uint32_t i = 0; i < out->parts; i++)
        bounds[i + 1] = bounds[i] + level->totals[first + i];
    for (uint32_t i = 0; i < level->node_count; i++) {
        mgi_column_t *node = state->nodes[i];
        node->rows = bounds[out->parts] * level->nodes[i].repeat;
        node->longest = mgi_max(node->longest, level->nodes[i].longest);
        if (level->nodes[i].has_validity)
            MGI_TRY(mgi_column_add_validity(worker, node));
        if (node->values.layout && !level->nodes[i].series)
            MGI_TRY(mgi_column_add_values(worker, node));
    }
    MGI_TRY(mgi_host_new(worker, state->buffers, level->array_count));
    for (uint32_t i = 0; i < level->array_count; i++)
        MGI_TRY(allocate_array(level, state, i, first));
    return MGI_OK;
}

mgi_status_t mgi_level_lay_out(mgi_level_t *level)
{
    mgi_op_worker_t *worker = level->states->worker;
    uint64_t *before = NULL, *largest = NULL;
    MGI_TRY(mgi_host_new(worker, level->totals, cells_of(level)));
    MGI_TRY(mgi_host_new(worker, before, cells_of(level)));
    MGI_TRY(mgi_host_new(worker, largest, level->series_count));
    MGI_TRY(exchange_counts(level, before));
    place_parts(level, before, largest);
    MGI_TRY(list_arrays(level, largest));
    MGI_EACH_LEVEL_STATE (state, level)
        MGI_TRY(allocate(level, state));
    return MGI_OK;
}
