/*
 * One of two ranks on an ordered channel. Each endpoint of the first counts aloud to an endpoint of
 * the second, which fails the transfer at the first number that is out of turn.
 */
#include <mgi/cpu.h>

#include <stdio.h>

#define ENDPOINTS 4
#define PIECE_ROWS 512
#define ROWS (UINT64_C(1) << 20)

typedef struct counter {
    mgi_port_t *port;
    uint64_t said, heard[ENDPOINTS];
    uint64_t piece[PIECE_ROWS];
} counter_t;

static mgi_status_t produce(void *context, const void **rows, size_t *count)
{
    counter_t *self = context;
    for (*count = 0; *count < PIECE_ROWS; ++*count)
        self->piece[*count] = self->said++;
    *rows = self->piece;
    return self->said == ROWS ? MGI_END : MGI_OK;
}

static void route(void *context, const void *rows, size_t count, int *to)
{
    (void)context;
    (void)rows;
    for (size_t i = 0; i < count; i++)
        to[i] = ENDPOINTS;
}

static void consume(void *context, const mgi_batch_t *batch)
{
    counter_t *self = context;
    for (size_t i = 0; i < batch->count; i++) {
        if (((const uint64_t *)batch->rows)[i] != self->heard[batch->source]++)
            mgi_port_fail(self->port, "a row came out of turn");
    }
}

static void count(mgi_port_t *port, void *context)
{
    (void)context;
    counter_t self = {.port = port};
    const bool speaks = mgi_port_endpoint(port) < ENDPOINTS;
    const mgi_exchange_t exchange = {sizeof(exchange), &self, speaks ? produce : NULL, route,
                                     consume};
    mgi_port_exchange(port, &exchange);
}

int main(void)
{
    static const int sources[ENDPOINTS] = {0, 1, 2, 3}, destination = ENDPOINTS;
    const mgi_group_options_t on_cpu = {sizeof(on_cpu), ENDPOINTS, .device_kind = MGI_DEVICE_CPU};
    const mgi_channel_options_t options = {sizeof(options), sources, ENDPOINTS, &destination,
                                           .destination_count = 1};
    mgi_group_t *group = NULL;
    mgi_channel_t *channel = NULL;
    mgi_transfer_t *transfer = NULL;
    const bool ok = mgi_group_create(&on_cpu, &group) == MGI_OK &&
                    mgi_channel_create(group, &options, &channel) == MGI_OK &&
                    mgi_transfer_create(channel, sizeof(uint64_t), NULL, &transfer) == MGI_OK &&
                    mgi_transfer_launch_cpu(transfer, count, NULL) == MGI_OK &&
                    mgi_transfer_wait(transfer, MGI_FOREVER) == MGI_OK;
    fputs(ok ? "{\"verified\": true}\n" : mgi_last_error(), ok ? stdout : stderr);
    mgi_transfer_destroy(transfer);
    mgi_channel_destroy(channel);
    mgi_group_destroy(group);
    return !ok;
}
