/* Walking a table's levels. */
#include "ops/exchange/level.h"

#include "ops/compute/dictionary.h"
#include "ops/compute/take.h"

/* A fixed-size list of numbers moves as one wide value, and needs no level for its elements. */
static bool is_wide(const mgi_column_t *column)
{
    const mgi_column_t *child = column->children;
    return column->nesting == MGI_FIXED_LIST && column->values.width &&
           child->nesting == MGI_LEAF && !mgi_column_has_runs(child) &&
           (uint64_t)column->values.width * child->values.width <= INT32_MAX;
}

static bool holds_children(const mgi_column_t *column)
{
    return column->nesting == MGI_STRUCT || column->nesting == MGI_UNION || is_wide(column);
}

// NOLINTBEGIN(misc-no-recursion): columns are trees, of a bounded depth

/* Numbers the level's nodes from `*next` on. It fills in `nodes` and `copies`, unless NULL. */
static void flatten(const mgi_column_t *column, uint32_t repeat, uint32_t *next, mgi_node_t *nodes,
                    mgi_column_t *copies)
{
    if (nodes)
        nodes[*next].repeat = repeat;
    if (copies)
        copies[*next] = *column;
    ++*next;
    for (uint32_t i = 0; holds_children(column) && i < column->child_count; i++)
        flatten(&column->children[i], is_wide(column) ? column->values.width : 1, next, nodes,
                copies);
}

static mgi_status_t shape_like(mgi_level_state_t *state, const mgi_column_t *like, uint32_t *next,
                               mgi_column_t *out)
{
    state->nodes[(*next)++] = out;
    MGI_TRY(mgi_column_like(state->worker, like, 0, out));
    for (uint32_t i = 0; holds_children(like) && i < like->child_count; i++)
        MGI_TRY(shape_like(state, &like->children[i], next, &out->children[i]));
    return MGI_OK;
}

static mgi_status_t open_state(const mgi_level_t *level, mgi_level_state_t *state)
{
    mgi_op_worker_t *worker = state->worker;
    mgi_exchange_io_t *io = state->io;
    const size_t cells = (size_t)level->series_count * level->parts;
    MGI_TRY(mgi_host_new(worker, state->senders, io->source_count));
    for (uint32_t i = 0; i < io->source_count; i++) {
        mgi_sender_t *sender = &state->senders[i];
        sender->ids = io->sources[i].ids;
        sender->rows = io->sources[i].table.rows;
        MGI_TRY(mgi_host_new(worker, sender->nodes, level->node_count));
        MGI_TRY(mgi_host_new(worker, sender->starts, level->series_count));
        MGI_TRY(mgi_host_new(worker, sender->counts, 2 * cells));
        sender->places = sender->counts + cells;
        flatten(&io->sources[i].table, 1, &(uint32_t){0}, NULL, sender->nodes);
    }
    MGI_TRY(mgi_host_new(worker, state->nodes, level->node_count));
    return shape_like(state, &io->sources->table, &(uint32_t){0}, &io->received.table);
}

static mgi_status_t open_level(mgi_level_t *level, mgi_op_worker_t *workers, mgi_exchange_io_t *ios)
{
    level->parts = ios->sources->ids.parts;
    level->endpoints = level->is_local || level->is_broadcast ? 1 : (uint32_t)level->context->size;
    const mgi_column_t *like = &ios->sources->table;
    mgi_column_t *copies = NULL;
    flatten(like, 1, &level->node_count, NULL, NULL);
    MGI_TRY(mgi_host_new(workers, level->nodes, level->node_count));
    MGI_TRY(mgi_host_new(workers, copies, level->node_count));
    flatten(like, 1, &(uint32_t){0}, level->nodes, copies);
    level->series_count = 1;
    for (uint32_t i = 0; i < level->node_count; i++)
        level->nodes[i].series = mgi_column_has_runs(&copies[i]) ? level->series_count++ : 0;

    MGI_TRY(mgi_host_new(workers, level->states, level->state_count));
    for (uint32_t i = 0; i < level->state_count; i++) {
        level->states[i] = (mgi_level_state_t){&workers[i], .io = &ios[i]};
        MGI_TRY(open_state(level, &level->states[i]));
    }
    return MGI_OK;
}

static mgi_status_t each_worker(const mgi_level_t *level, mgi_task_t task, void *argument)
{
    return level->is_local ? task(level->states->worker, argument)
                           : mgi_parallel(level->context, task, argument);
}

static mgi_status_t move_staged(const mgi_level_t *level)
{
    mgi_context_t *context = level->context;
    mgi_move_t *moves = NULL;
    uint64_t rows = 0;
    bool has_segments = context->ranks > 1;
    MGI_TRY(mgi_host_new(context->workers, moves, level->state_count));
    for (uint32_t part = 0; part < level->parts; part++)
        rows += level->totals[part];
    MGI_EACH_LEVEL_STATE (state, level) {
        moves[state->worker->index] =
            (mgi_move_t){state->segments, state->segment_count, state->buffers, level->array_count};
        has_segments |= state->segment_count > 0;
        MGI_EACH_WORKER (other, context) {
            if (other != state->worker && state->direct_bytes[other->index])
                MGI_TRY(mgi_count_direct_bytes(context, state->worker->endpoint, other->endpoint,
                                               state->direct_bytes[other->index]));
        }
    }
    return has_segments && rows && level->array_count ? mgi_move(context, moves) : MGI_OK;
}

/* The level below one node. */
typedef struct child_level {
    const mgi_level_t *above;
    uint32_t node;
    mgi_exchange_io_t *ios;
    mgi_level_t level;
} child_level_t;

static mgi_status_t run_level(mgi_level_t *level, mgi_op_worker_t *workers, mgi_exchange_io_t *ios);

/* Each element of a list goes where the list does. */
static mgi_status_t route_elements(mgi_op_worker_t *worker, const mgi_column_t *list,
                                   const mgi_ids_t *ids, mgi_ids_t *out)
{
    mgi_parents_args_t args = {.elements = list->children->rows,
                               .first = list->base,
                               .lists = list->rows,
                               .offsets = list->values,
                               .ids = *ids,
                               .out_width = ids->parts <= UINT8_MAX ? 1 : 2};
    MGI_TRY(mgi_scratch(worker, args.elements * args.out_width, &args.out));
    *out = (mgi_ids_t){args.out, .source = args.out_width == 1 ? MGI_IDS_BYTES : MGI_IDS_SHORTS,
                       .parts = ids->parts};
    return mgi_find_parents(worker, args);
}

static mgi_status_t list_sources(mgi_op_worker_t *worker, void *argument)
{
    const child_level_t *child_level = argument;
    const mgi_level_state_t *state = mgi_level_state_of(child_level->above, worker);
    const uint32_t count = state->io->source_count;
    mgi_source_t *sources = NULL;
    MGI_TRY(mgi_host_new(worker, sources, count));
    for (uint32_t i = 0; i < count; i++) {
        const mgi_column_t *node = &state->senders[i].nodes[child_level->node];
        sources[i] = (mgi_source_t){*node->children, MGI_ALL_IDS};
        if (node->nesting != MGI_DICTIONARY && !mgi_ids_are_all(&state->senders[i].ids))
            MGI_TRY(route_elements(worker, node, &state->senders[i].ids, &sources[i].ids));
    }
    child_level->ios[state - child_level->above->states] =
        (mgi_exchange_io_t){sources, .source_count = count};
    return MGI_OK;
}

/* Every worker receives all dictionaries in the same order, and so builds the same union. */
static mgi_status_t adopt_child(mgi_op_worker_t *worker, void *argument)
{
    const child_level_t *child_level = argument;
    const mgi_level_state_t *state = mgi_level_state_of(child_level->above, worker);
    const mgi_level_state_t *below = mgi_level_state_of(&child_level->level, worker);
    mgi_column_t *node = state->nodes[child_level->node];
    const uint32_t *positions = NULL;
    *node->children = below->io->received.table;
    if (node->nesting != MGI_DICTIONARY)
        return MGI_OK;
    MGI_TRY(mgi_dictionary_unify(worker, node->children, &positions));
    for (uint32_t i = 0; i < state->io->source_count; i++)
        MGI_TRY(mgi_dictionary_remap(worker, &state->senders[i].nodes[child_level->node],
                                     (uint32_t)below->senders[i].places[0], positions));
    return MGI_OK;
}

static mgi_status_t descend(const mgi_level_t *level, uint32_t node)
{
    mgi_level_state_t *first = level->states;
    const bool is_dictionary = first->nodes[node]->nesting == MGI_DICTIONARY;
    if (is_dictionary && level->is_local && first->io->source_count == 1) {
        *first->nodes[node]->children = *first->senders->nodes[node].children;
        return mgi_own(first->worker, first->nodes[node]->children);
    }
    child_level_t child_level = {level,
                                 node,
                                 NULL,
                                 {level->context, level->is_local,
                                  !level->is_local && (level->is_broadcast || is_dictionary),
                                  .state_count = level->state_count}};
    MGI_TRY(mgi_host_new(first->worker, child_level.ios, level->state_count));
    MGI_TRY(each_worker(level, list_sources, &child_level));
    MGI_TRY(run_level(&child_level.level, first->worker, child_level.ios));
    return each_worker(level, adopt_child, &child_level);
}

static mgi_status_t run_level(mgi_level_t *level, mgi_op_worker_t *workers, mgi_exchange_io_t *ios)
{
    MGI_TRY(open_level(level, workers, ios));
    const mgi_column_t *like = level->states->senders->nodes;
    for (uint32_t i = 0; i < level->node_count; i++) {
        if (like[i].nesting == MGI_DICTIONARY)
            MGI_TRY(descend(level, i));
    }
    MGI_TRY(each_worker(level, mgi_level_count, level));
    MGI_TRY(mgi_level_read_counts(level));
    MGI_TRY(mgi_level_lay_out(level));
    MGI_TRY(each_worker(level, mgi_level_send, level));
    if (!level->is_local)
        MGI_TRY(move_staged(level));
    if (level->bitmap_count)
        MGI_TRY(each_worker(level, mgi_level_finish, level));
    for (uint32_t i = 0; i < level->node_count; i++) {
        if (like[i].child_count && like[i].nesting != MGI_DICTIONARY && !holds_children(&like[i]))
            MGI_TRY(descend(level, i));
    }
    return MGI_OK;
}
// NOLINTEND(misc-no-recursion)

static mgi_status_t run(mgi_level_t level, mgi_op_worker_t *workers, mgi_exchange_io_t *ios)
{
    const uint32_t count = level.state_count;
    uint64_t marks[count];
    for (uint32_t i = 0; i < count; i++)
        marks[i] = mgi_mark(&workers[i]);
    MGI_TRY(run_level(&level, workers, ios));
    for (uint32_t i = 0; i < count; i++)
        mgi_free_since_except(&workers[i], marks[i], &ios[i].received.table);
    return MGI_OK;
}

mgi_status_t mgi_exchange(mgi_context_t *context, mgi_exchange_io_t *ios)
{
    return run((mgi_level_t){context, .state_count = (uint32_t)context->count}, context->workers,
               ios);
}

mgi_status_t mgi_broadcast(mgi_context_t *context, mgi_exchange_io_t *ios)
{
    return run(
        (mgi_level_t){context, .is_broadcast = true, .state_count = (uint32_t)context->count},
        context->workers, ios);
}

mgi_status_t mgi_regroup(mgi_op_worker_t *worker, const mgi_source_t *sources, uint32_t count,
                         mgi_partitioned_t *out)
{
    mgi_exchange_io_t io = {sources, .source_count = count};
    MGI_TRY(run((mgi_level_t){worker->context, .is_local = true, .state_count = 1}, worker, &io));
    *out = io.received;
    return MGI_OK;
}

mgi_status_t mgi_concat(mgi_op_worker_t *worker, const mgi_source_t *sources, uint32_t count,
                        mgi_column_t *out)
{
    mgi_partitioned_t whole = {.table = sources->table};
    MGI_TRY(count == 1 ? mgi_own(worker, &whole.table)
                       : mgi_regroup(worker, sources, count, &whole));
    *out = whole.table;
    return MGI_OK;
}
