/*
 * One worker's tasks in a level: counting its rows, sending them, and unpacking what it receives.
 */
#include "ops/exchange/level.h"

/*
 * A smaller copy takes the GPU less time than its call takes the host, so such copies are batched.
 */
#define MAX_BATCHED_BYTES (UINT64_C(16) << 20)

static mgi_status_t count_sender(const mgi_level_t *level, mgi_op_worker_t *worker,
                                 mgi_sender_t *sender)
{
    const size_t bytes = (size_t)level->series_count * level->parts * sizeof(uint64_t);
    const bool is_whole = mgi_ids_are_all(&sender->ids);
    if (!sender->rows || (is_whole && level->series_count == 1))
        return MGI_OK;
    MGI_TRY(is_whole ? mgi_workspace(worker, bytes, &sender->counts_on_device)
                     : mgi_readback(worker, bytes, &sender->counts_on_device));
    mgi_count_args_t args = {sender->rows, sender->ids, .totals = sender->counts_on_device};
    if (!is_whole)
        MGI_TRY(mgi_count(worker, &args));
    sender->starts[0] = args.starts;
    for (uint32_t i = 0; i < level->node_count; i++) {
        const uint32_t series = level->nodes[i].series;
        if (!series)
            continue;
        args.runs = sender->nodes[i].values;
        args.longest = sender->nodes[i].longest;
        args.totals = sender->counts_on_device + (size_t)series * level->parts;
        MGI_TRY(mgi_count(worker, &args));
        sender->starts[series] = args.starts;
    }
    return MGI_OK;
}

static mgi_status_t read_counts(const mgi_level_t *level, mgi_op_worker_t *worker,
                                mgi_sender_t *sender)
{
    if (!sender->rows)
        return MGI_OK;
    if (!mgi_ids_are_all(&sender->ids))
        return mgi_read(worker, sender->counts, sender->counts_on_device,
                        (size_t)level->series_count * level->parts * sizeof(uint64_t));
    for (uint32_t i = 0; i < level->node_count; i++)
        sender->counts[level->nodes[i].series] = sender->nodes[i].total;
    sender->counts[0] = sender->rows;
    return MGI_OK;
}

mgi_status_t mgi_level_count(mgi_op_worker_t *worker, void *argument)
{
    const mgi_level_state_t *state = mgi_level_state_of(argument, worker);
    for (uint32_t i = 0; i < state->io->source_count; i++)
        MGI_TRY(count_sender(argument, worker, &state->senders[i]));
    return MGI_OK;
}

mgi_status_t mgi_level_read_counts(const mgi_level_t *level)
{
    MGI_EACH_LEVEL_STATE (state, level) {
        for (uint32_t i = 0; i < state->io->source_count; i++)
            MGI_TRY(read_counts(level, state->worker, &state->senders[i]));
    }
    return MGI_OK;
}

/* ---- Where each piece goes ------------------------------------------------------------------ */

/* What one sender has for one part of one array. */
static mgi_segment_t piece_of(const mgi_level_t *level, const mgi_sender_t *sender, uint32_t index,
                              uint32_t part)
{
    const mgi_array_t *array = &level->arrays[index];
    const size_t cell = (size_t)array->series * level->parts + part;
    return (mgi_segment_t){.bytes = sender->counts[cell] * array->width,
                           .offset =
                               (sender->places[cell] + (array->content == MGI_ENDS)) * array->width,
                           .buffer = index};
}

static int receiver_of(const mgi_level_t *level, const mgi_level_state_t *state, uint32_t part)
{
    return level->endpoints == 1 ? state->worker->endpoint
                                 : (int)((uint64_t)part * level->endpoints / level->parts);
}

static char *write_directly(const mgi_level_t *level, mgi_level_state_t *state, mgi_segment_t piece)
{
    const int index = piece.to - level->states->worker->endpoint;
    state->direct_bytes[index] += piece.bytes;
    return (char *)level->states[index].buffers[piece.buffer].data + piece.offset;
}

/*
 * Sets `targets`, by array and then part, and returns the staging bytes needed. With NULL `targets`
 * it only computes that size. A staged piece has the alignment that it will have at its receiver.
 */
static uint64_t set_targets(const mgi_level_t *level, mgi_level_state_t *state,
                            const mgi_sender_t *sender, char *staging, char **targets)
{
    uint64_t staged = 0;
    for (uint32_t part = 0; part < level->parts; part++) {
        const int to = receiver_of(level, state, part);
        const bool is_direct = mgi_writes_directly(state->worker, to);
        for (uint32_t i = 0; i < level->array_count; i++) {
            mgi_segment_t piece = piece_of(level, sender, i, part);
            piece.to = to;
            if (is_direct && targets)
                targets[(size_t)i * level->parts + part] = write_directly(level, state, piece);
            if (is_direct || !piece.bytes)
                continue;
            staged += (piece.offset - staged) % 16;
            if (targets) {
                piece.data = targets[(size_t)i * level->parts + part] = staging + staged;
                state->segments[state->segment_count++] = piece;
            }
            staged += piece.bytes;
        }
    }
    return staged;
}

/* A word for each thread keeps enough loads in flight, also from pinned memory. */
static mgi_status_t run_copies(mgi_op_worker_t *worker, const mgi_copies_args_t *copies)
{
    return mgi_launch_kernel(worker, MGI_KERNEL_copies, copies,
                             (mgi_geometry_t){.blocks = copies->count / MGI_BLOCK_THREADS + 1});
}

static mgi_status_t add_copy(mgi_op_worker_t *worker, mgi_copies_args_t *copies, char *to,
                             mgi_segment_t piece)
{
    if (worker->device == MGI_CPU || piece.bytes > MAX_BATCHED_BYTES)
        return mgi_copy(worker, to, piece.data, piece.bytes);
    if (copies->copy_count == MGI_MAX_COPIES) {
        MGI_TRY(run_copies(worker, copies));
        copies->count = copies->copy_count = 0;
    }
    copies->copies[copies->copy_count++] = (mgi_copy_t){piece.data, to, piece.bytes};
    copies->count = mgi_max(copies->count, piece.bytes / 8 + 2);
    return MGI_OK;
}

/* A broadcast is written to the sender's own table, and copied from there. */
static mgi_status_t repeat_for_others(const mgi_level_t *level, mgi_level_state_t *state,
                                      const mgi_sender_t *sender, char *const *targets)
{
    mgi_op_worker_t *worker = state->worker;
    mgi_copies_args_t copies = {0};
    for (int to = 0; to < level->context->size; to++) {
        const bool is_direct = mgi_writes_directly(worker, to);
        for (uint32_t i = 0; to != worker->endpoint && i < level->array_count; i++) {
            mgi_segment_t piece = piece_of(level, sender, i, 0);
            piece.data = targets[i];
            piece.to = to;
            if (is_direct)
                MGI_TRY(add_copy(worker, &copies, write_directly(level, state, piece), piece));
            else if (piece.bytes)
                state->segments[state->segment_count++] = piece;
        }
    }
    return run_copies(worker, &copies);
}

/* ---- Writing -------------------------------------------------------------------------------- */

static mgi_bits_t bits_of(const mgi_column_t *node, bool is_values)
{
    return is_values ? (mgi_bits_t){(const uint8_t *)node->values.data, node->values.bit_offset}
                     : node->values.validity;
}

static mgi_status_t pack_flags(const mgi_level_t *level, mgi_op_worker_t *worker,
                               const mgi_sender_t *sender, const mgi_array_t *array,
                               const char **flags)
{
    const uint64_t rows = sender->rows * array->width;
    mgi_flags_args_t args = {(rows + 7) / 8, rows, .bitmap_count = array->bitmap_count};
    for (uint32_t i = 0; i < array->bitmap_count; i++) {
        const mgi_bitmap_t bitmap = level->bitmaps[array->first_bitmap + i];
        args.bitmaps[i] = bits_of(&sender->nodes[bitmap.node], bitmap.is_values);
    }
    MGI_TRY(mgi_scratch(worker, rows, &args.flags));
    *flags = (const char *)args.flags;
    return mgi_run_pack_flags(worker, &args);
}

/*
 * Uploads an array of entries by part. With one part it sets NULL: kernels get that entry by value.
 */
static mgi_status_t upload(const mgi_level_t *level, mgi_op_worker_t *worker, const void *entries,
                           size_t bytes, void *pointer)
{
    void *copy = level->parts > 1 ? (void *)entries : NULL;
    if (copy && worker->device != MGI_CPU) {
        MGI_TRY(mgi_workspace(worker, bytes, &copy));
        MGI_TRY(mgi_copy(worker, copy, entries, bytes));
    }
    memcpy(pointer, &copy, sizeof(copy));
    return MGI_OK;
}

/* Scatters as many arrays as fit in one launch, from `*next` on. */
static mgi_status_t scatter_fixed(const mgi_level_t *level, mgi_op_worker_t *worker,
                                  const mgi_sender_t *sender, char *const *targets, uint32_t *next)
{
    mgi_scatter_args_t args = {sender->rows, sender->ids, .starts = sender->starts[0]};
    char *const *own = targets + (size_t)*next * level->parts;
    for (; *next < level->array_count && level->arrays[*next].content <= MGI_FLAGS &&
           args.column_count < MGI_SCATTER_COLUMNS;
         ++*next) {
        const mgi_array_t *array = &level->arrays[*next];
        mgi_scatter_column_t *column = &args.columns[args.column_count++];
        *column = (mgi_scatter_column_t){sender->nodes[array->node].values.data,
                                         targets[(size_t)*next * level->parts], array->width};
        if (array->content == MGI_FLAGS)
            MGI_TRY(pack_flags(level, worker, sender, array, &column->data));
    }
    MGI_TRY(upload(level, worker, own, (size_t)args.column_count * level->parts * sizeof(*own),
                   &args.targets));
    return mgi_scatter(worker, &args);
}

static mgi_status_t scatter_runs(const mgi_level_t *level, mgi_op_worker_t *worker,
                                 const mgi_sender_t *sender, char *const *targets, uint32_t *next)
{
    const mgi_array_t *array = &level->arrays[*next];
    const mgi_column_t *node = &sender->nodes[array->node];
    const size_t parts = level->parts, series = level->nodes[array->node].series;
    const bool has_bytes = node->nesting == MGI_LEAF;
    mgi_runs_target_t *own = NULL;
    MGI_TRY(mgi_host_new(worker, own, parts));
    for (size_t part = 0; part < parts; part++)
        own[part] = (mgi_runs_target_t){targets[*next * parts + part],
                                        has_bytes ? targets[(*next + 1) * parts + part] : NULL,
                                        sender->places[series * parts + part]};
    *next += has_bytes ? 2 : 1;
    mgi_scatter_runs_args_t args = {sender->rows,
                                    sender->ids,
                                    node->values,
                                    .row_starts = sender->starts[0],
                                    .run_starts = sender->starts[series],
                                    .target = *own,
                                    .totals = sender->counts_on_device + series * parts,
                                    .source_end = mgi_runs_end(node),
                                    .end_width = array->width,
                                    .has_bytes = has_bytes};
    MGI_TRY(upload(level, worker, own, parts * sizeof(*own), &args.targets));
    return mgi_scatter_runs(worker, &args, node->total);
}

/* A plain concatenation needs no scatter, if the alignment lets a GPU copy whole words. */
static mgi_status_t send_fixed(const mgi_level_t *level, mgi_op_worker_t *worker,
                               const mgi_sender_t *sender, char *const *targets, uint32_t *next,
                               mgi_copies_args_t *copies)
{
    const mgi_array_t *array = &level->arrays[*next];
    const mgi_segment_t piece = {.data = sender->nodes[array->node].values.data,
                                 .bytes = sender->rows * array->width};
    if (!level->is_local || !mgi_ids_are_all(&sender->ids) || array->content != MGI_VALUES ||
        (worker->device != MGI_CPU && ((uintptr_t)piece.data - (uintptr_t)targets[*next]) % 8))
        return scatter_fixed(level, worker, sender, targets, next);
    return add_copy(worker, copies, targets[(*next)++], piece);
}

static mgi_status_t send_rows(const mgi_level_t *level, mgi_level_state_t *state,
                              const mgi_sender_t *sender, mgi_copies_args_t *copies)
{
    mgi_op_worker_t *worker = state->worker;
    const uint64_t staged = set_targets(level, state, sender, NULL, NULL);
    char *staging = NULL, **targets = NULL;
    if (staged)
        MGI_TRY(mgi_scratch(worker, staged, &staging));
    const uint64_t mark = mgi_mark(worker);
    MGI_TRY(mgi_host_new(worker, targets, (size_t)level->array_count * level->parts));
    set_targets(level, state, sender, staging, targets);
    for (uint32_t next = 0; next < level->array_count;)
        MGI_TRY(level->arrays[next].content <= MGI_FLAGS
                    ? send_fixed(level, worker, sender, targets, &next, copies)
                    : scatter_runs(level, worker, sender, targets, &next));
    if (level->is_broadcast)
        MGI_TRY(repeat_for_others(level, state, sender, targets));
    mgi_free_since(worker, mark);
    return MGI_OK;
}

mgi_status_t mgi_level_send(mgi_op_worker_t *worker, void *argument)
{
    const mgi_level_t *level = argument;
    mgi_level_state_t *state = mgi_level_state_of(level, worker);
    const uint64_t pieces = level->is_local       ? 0
                            : level->is_broadcast ? (uint64_t)level->context->size
                                                  : level->parts;
    mgi_copies_args_t copies = {0};
    MGI_TRY(mgi_host_new(worker, state->direct_bytes, level->state_count));
    MGI_TRY(mgi_host_new(worker, state->segments,
                         pieces * level->array_count * state->io->source_count));
    for (uint32_t i = 0; i < state->io->source_count; i++) {
        if (state->senders[i].rows)
            MGI_TRY(send_rows(level, state, &state->senders[i], &copies));
    }
    return run_copies(worker, &copies);
}

mgi_status_t mgi_level_finish(mgi_op_worker_t *worker, void *argument)
{
    const mgi_level_t *level = argument;
    const mgi_level_state_t *state = mgi_level_state_of(level, worker);
    for (uint32_t i = 0; i < level->array_count && level->arrays[i].content == MGI_FLAGS; i++) {
        const mgi_array_t *array = &level->arrays[i];
        const uint64_t rows = state->buffers[i].bytes;
        mgi_flags_args_t args = {(rows + 31) / 32, rows, state->buffers[i].data,
                                 .bitmap_count = array->bitmap_count};
        for (uint32_t bit = 0; bit < array->bitmap_count; bit++) {
            const mgi_bitmap_t bitmap = level->bitmaps[array->first_bitmap + bit];
            args.bitmaps[bit] = bits_of(state->nodes[bitmap.node], bitmap.is_values);
        }
        MGI_TRY(mgi_run_unpack_flags(worker, &args));
    }
    return MGI_OK;
}
