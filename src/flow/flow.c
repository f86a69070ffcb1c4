/* Making and ending a flow. */
#include "base/thread.h"
#include "flow/stream.h"

#include <stdlib.h>

static mgi_link_t share_of(const stream_t *stream, mgi_link_t link)
{
    const size_t first = stream->first_lane;
    if (link.heads) {
        link.heads += first * stream->shape.head_bytes;
        link.slots += first * stream->shape.slot_count * stream->shape.slot_bytes;
        link.credits += first;
    }
    return link;
}

static end_t *end_of(const stream_t *stream, int endpoint)
{
    const mgi_directory_t *directory = stream->flow->design.directory;
    return &stream->ends[endpoint - directory->ranks[directory->rank].first_endpoint];
}

static mgi_status_t add_stream(mgi_flow_t *flow, uint32_t index)
{
    const mgi_flow_design_t *design = &flow->design;
    const mgi_directory_t *directory = design->directory;
    MGI_TRY(mgi_pool_new(&flow->pool, flow->streams[index], 1));
    stream_t *stream = flow->streams[index];
    *stream =
        (stream_t){flow, design->shape.lanes * index / design->streams, design->shape,
                   .drain = design->staging + index * mgi_staging_bytes(design->has_gpu_source)};
    stream->shape.lanes = design->shape.lanes * (index + 1) / design->streams - stream->first_lane;
    MGI_TRY(mgi_bell_create(&stream->bell));
    for (; design->has_gpu_source && stream->free_count < MGI_STAGING_BUFFERS; stream->free_count++)
        stream->free_buffers[stream->free_count] =
            stream->drain + (size_t)(stream->free_count + 1) * MGI_CELL_BYTES;

    MGI_TRY(mgi_pool_new(&flow->pool, stream->ends,
                         (size_t)directory->ranks[directory->rank].endpoint_count));
    for (const mgi_flow_end_t *given = design->ends; given < design->ends + design->end_count;
         given++) {
        end_t *end = end_of(stream, given->endpoint);
        end->endpoint = given->endpoint;
        end->device = directory->devices[given->endpoint];
        end->inlet.link = share_of(stream, given->inlet);
        MGI_TRY(mgi_pool_new(&flow->pool, end->inlet.cursors, stream->shape.lanes));
    }
    return MGI_OK;
}

mgi_status_t mgi_flow_create(const mgi_flow_design_t *design, mgi_flow_t **out)
{
    mgi_flow_t *flow = *out = calloc(1, sizeof(*flow));
    if (!flow)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a channel");
    flow->design = *design;
    for (uint32_t index = 0; index < design->streams; index++)
        MGI_TRY(add_stream(flow, index));
    return MGI_OK;
}

/* The stream receives from an outlet as its destination would. */
static mgi_status_t add_outlet(stream_t *stream, feed_t *feed, const mgi_flow_end_t *source, int to)
{
    mgi_flow_t *flow = stream->flow;
    outlet_t outlet = {
        .worker = {.shape = stream->shape, .count = 1, .lanes_held = stream->shape.lanes},
        .view = {.cell_users = source->cell_users, .endpoint = to, .is_destination = true},
        .link = share_of(stream, source->outlets[to])};
    outlet.link.peer = source->endpoint;
    outlet.worker.shape.group_size = 0;
    outlet.worker.shape.inbound_count = 1;
    outlet.worker.shape.cell_count = flow->design.outlet_cells;
    MGI_TRY(mgi_pool_new(&flow->pool, outlet.worker.receive_cursors, stream->shape.lanes));
    return mgi_list_push(&flow->pool, &feed->outlets, outlet);
}

static mgi_status_t add_feed(stream_t *stream, partner_t *partner, const mgi_flow_end_t *source)
{
    const mgi_flow_design_t *design = &stream->flow->design;
    const mgi_rank_t *rank = &design->directory->ranks[partner->rank];
    feed_t feed = {.source = end_of(stream, source->endpoint)};
    for (int to = rank->first_endpoint; to < rank->first_endpoint + rank->endpoint_count; to++) {
        if (source->outlets[to].heads)
            MGI_TRY(add_outlet(stream, &feed, source, to));
    }
    if (feed.outlets.count == 0)
        return MGI_OK;
    if (feed.source->device != MGI_CPU && !feed.source->queue) {
        MGI_TRY(design->gpu->enter(feed.source->device));
        const mgi_status_t status = design->gpu->create_queue(&feed.source->queue);
        design->gpu->leave();
        MGI_TRY(status);
    }
    return mgi_list_push(&stream->flow->pool, &partner->sender.feeds, feed);
}

static mgi_status_t prepare(stream_t *stream, partner_t **partner, int rank,
                            const mgi_pipe_ops_t *ops, const char *devices)
{
    const mgi_flow_design_t *design = &stream->flow->design;
    MGI_TRY(mgi_pool_new(&stream->flow->pool, *partner, 1));
    (*partner)->rank = rank;
    (*partner)->ops = ops;
    for (int i = 0; i < design->end_count; i++)
        MGI_TRY(add_feed(stream, *partner, &design->ends[i]));
    const int kind = ops == &mgi_pipe_ucx;
    if (!stream->carriers[kind].ops)
        MGI_TRY(ops->create(devices, &stream->carriers[kind].carrier));
    stream->carriers[kind].ops = ops;
    return MGI_OK;
}

mgi_status_t mgi_flow_connect(mgi_flow_t *flow, uint32_t index, int rank, const mgi_pipe_ops_t *ops,
                              const char *devices, int socket, mgi_patience_t patience)
{
    stream_t *stream = flow->streams[index];
    partner_t *partner;
    const mgi_status_t status = prepare(stream, &partner, rank, ops, devices);
    if (status != MGI_OK) {
        mgi_close(&socket);
        return status;
    }
    MGI_TRY(ops->connect(stream->carriers[ops == &mgi_pipe_ucx].carrier, socket, patience,
                         &partner->pipe));
    partner->next = stream->partners;
    stream->partners = partner;
    return MGI_OK;
}

mgi_status_t mgi_flow_start(mgi_flow_t *flow)
{
    for (uint32_t index = 0; index < flow->design.streams; index++) {
        stream_t *stream = flow->streams[index];
        MGI_TRY(mgi_thread_start(&stream->thread, "mgi-stream", mgi_stream_run, stream));
        stream->has_thread = true;
    }
    return MGI_OK;
}

static void wake(const mgi_flow_t *flow)
{
    for (uint32_t index = 0; index < MGI_MAX_STREAMS && flow->streams[index]; index++)
        mgi_bell_ring(flow->streams[index]->bell);
}

void mgi_flow_begin(mgi_flow_t *flow, uint32_t transfer, uint32_t row_bytes)
{
    flow->newest = mgi_stamp(transfer, row_bytes);
    wake(flow);
}

void mgi_flow_abandon(mgi_flow_t *flow, uint32_t transfer)
{
    if (transfer > flow->abandoned)
        flow->abandoned = transfer;
    wake(flow);
}

static void end_stream(stream_t *stream)
{
    const mgi_flow_design_t *design = &stream->flow->design;
    const int end_count = design->directory->ranks[design->directory->rank].endpoint_count;
    if (stream->has_thread)
        pthread_join(stream->thread, NULL);
    for (int kind = 0; kind < CARRIER_KINDS; kind++) {
        if (stream->carriers[kind].ops)
            stream->carriers[kind].ops->destroy(stream->carriers[kind].carrier);
    }
    for (const end_t *end = stream->ends; end && end < stream->ends + end_count; end++) {
        if (end->queue && design->gpu->enter(end->device) == MGI_OK) {
            design->gpu->destroy_queue(end->queue);
            design->gpu->leave();
        }
    }
    mgi_close(&stream->bell);
}

void mgi_flow_destroy(mgi_flow_t *flow)
{
    if (!flow)
        return;
    flow->is_stopping = true;
    wake(flow);
    for (uint32_t index = 0; index < MGI_MAX_STREAMS && flow->streams[index]; index++)
        end_stream(flow->streams[index]);
    mgi_pool_release(&flow->pool);
    free(flow);
}
