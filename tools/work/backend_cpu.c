#include "work/backend.h"

#include "work/print.h"

#include <mgi/cpu.h>

#include <stdlib.h>

#define PIECE_ROWS 256

static void *allocate(int device, size_t bytes)
{
    (void)device;
    void *memory = NULL;
    if (posix_memalign(&memory, MGI_ALIGNMENT, bytes ? bytes : 1) != 0)
        print_note("there is no room for %zu bytes in host memory; use less data", bytes);
    return memory;
}

static bool copy(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
    return true;
}

static bool finish(int device)
{
    (void)device;
    return true;
}

static bool make_table(int device, const table_t *table, const row_spec_t *spec, int endpoints,
                       digest_t *expected)
{
    (void)device;
    for (uint64_t i = 0; i < table->rows; i++) {
        table_make_row(table, spec, i);
        const mgi_span_t row = table_row(table, spec->row_bytes, i);
        digest_t *owner = &expected[mgi_hash_pick(row_hash(row), (uint32_t)endpoints)];
        owner->rows++;
        owner->sum += row_sum(row);
    }
    return true;
}

/* A clone is chosen before ThreadSanitizer has started, which it does not survive. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
uint64_t
sum_words(const void *data, size_t bytes)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < bytes / 8; i++)
        sum += ((const uint64_t *)data)[i];
    return sum;
}

typedef struct exchanger {
    mgi_port_t *port;
    const table_t *table;
    uint32_t row_bytes;
    routing_t routing;
    uint64_t produced;
    digest_t received;
    mgi_span_t records[PIECE_ROWS];
} exchanger_t;

static mgi_status_t produce_some(exchanger_t *self, uint64_t most, const void **rows, size_t *count)
{
    const uint64_t left = self->table->rows - self->produced;
    *count = left < most ? left : most;
    *rows = self->row_bytes ? (void *)(self->table->data + self->produced * self->row_bytes)
                            : (void *)self->records;
    for (size_t i = 0; !self->row_bytes && i < *count; i++)
        self->records[i] = table_row(self->table, 0, self->produced + i);
    self->produced += *count;
    return *count == left ? MGI_END : MGI_OK;
}

static mgi_status_t produce_rows(void *context, const void **rows, size_t *count)
{
    exchanger_t *self = context;
    return produce_some(self, self->row_bytes ? UINT64_MAX : PIECE_ROWS, rows, count);
}

static void route_rows(void *context, const void *rows, size_t count, int *to)
{
    const exchanger_t *self = context;
    if (self->routing != ROUTE_BY_KEY) {
        for (size_t i = 0; i < count; i++)
            to[i] = fixed_destination(self->routing, mgi_port_endpoint(self->port));
        return;
    }
    if (self->row_bytes >= sizeof(uint64_t)) {
        mgi_port_route(self->port, rows, self->row_bytes, count, to);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const mgi_span_t row =
            self->row_bytes
                ? (mgi_span_t){(const char *)rows + i * self->row_bytes, self->row_bytes}
                : ((const mgi_span_t *)rows)[i];
        to[i] = mgi_port_owner(self->port, row_hash(row));
    }
}

static void consume_rows(void *context, const mgi_batch_t *batch)
{
    exchanger_t *self = context;
    self->received.rows += batch->count;
    if (batch->row_bytes && batch->row_bytes % 8 == 0) {
        self->received.sum += sum_words(batch->rows, batch->count * batch->row_bytes);
        return;
    }
    for (size_t i = 0; i < batch->count; i++)
        self->received.sum += row_sum(mgi_batch_row(batch, i));
}

static mgi_status_t consume_arrived(exchanger_t *self)
{
    const mgi_batch_t *batch;
    mgi_status_t status;
    while ((status = mgi_port_receive(self->port, &batch)) == MGI_OK)
        consume_rows(self, batch);
    return status;
}

static void exchange_by_hand(exchanger_t *self)
{
    const size_t stride = self->row_bytes ? self->row_bytes : sizeof(mgi_span_t);
    for (mgi_status_t source = MGI_OK; source != MGI_END;) {
        const void *rows;
        size_t count;
        int to[PIECE_ROWS];
        source = produce_some(self, PIECE_ROWS, &rows, &count);
        route_rows(self, rows, count, to);
        for (size_t done = 0, taken; done < count; done += taken) {
            if (mgi_port_try_send(self->port, (const char *)rows + done * stride, to + done,
                                  count - done, &taken) < 0 ||
                consume_arrived(self) < 0)
                return;
        }
    }
    mgi_port_finish(self->port);
    while (consume_arrived(self) == MGI_AGAIN) {
    }
}

static void exchange_rows(mgi_port_t *port, void *context)
{
    const exchange_job_t *job = context;
    exchanger_t self = {.port = port,
                        .table = &job->tables[mgi_port_endpoint(port) - job->first],
                        .row_bytes = job->row_bytes,
                        .routing = job->routing};
    const mgi_exchange_t exchange = {sizeof(exchange), &self, produce_rows, route_rows,
                                     consume_rows};
    if (job->low_level)
        exchange_by_hand(&self);
    else
        mgi_port_exchange(port, &exchange);
    *self.table->received = self.received;
}

static mgi_status_t launch_exchange(mgi_transfer_t *transfer, exchange_job_t *job)
{
    return mgi_transfer_launch_cpu(transfer, exchange_rows, job);
}

typedef struct shuffler {
    mgi_port_t *port;
    const line_buffers_t *buffers;
    uint32_t key_field;
    uint32_t produced;
    mgi_span_t records[PIECE_ROWS];
} shuffler_t;

static mgi_status_t produce_lines(void *context, const void **rows, size_t *count)
{
    shuffler_t *self = context;
    for (*count = 0; *count < PIECE_ROWS && self->produced < self->buffers->count; ++*count)
        self->records[*count] = line_buffers_line(self->buffers, self->produced++);
    *rows = self->records;
    return self->produced == self->buffers->count ? MGI_END : MGI_OK;
}

static void route_lines(void *context, const void *rows, size_t count, int *to)
{
    const shuffler_t *self = context;
    const mgi_span_t *records = rows;
    for (size_t i = 0; i < count; i++)
        to[i] = mgi_port_owner(self->port, line_key_hash(records[i], self->key_field));
}

static void consume_lines(void *context, const mgi_batch_t *batch)
{
    const line_buffers_t *buffers = ((const shuffler_t *)context)->buffers;
    for (size_t i = 0; i < batch->count; i++) {
        const mgi_span_t record = mgi_batch_row(batch, i);
        line_buffers_store(buffers, *buffers->inbox_used, record);
        *buffers->inbox_used += (uint32_t)record.bytes;
    }
}

static void shuffle_lines(mgi_port_t *port, void *context)
{
    const shuffle_job_t *job = context;
    shuffler_t self = {.port = port,
                       .buffers = &job->line_buffers[mgi_port_endpoint(port) - job->first],
                       .key_field = job->key_field};
    const mgi_exchange_t exchange = {sizeof(exchange), &self, produce_lines, route_lines,
                                     consume_lines};
    mgi_port_exchange(port, &exchange);
}

static mgi_status_t launch_shuffle(mgi_transfer_t *transfer, shuffle_job_t *job)
{
    return mgi_transfer_launch_cpu(transfer, shuffle_lines, job);
}

const backend_t backend_cpu = {
    .name = "cpu",
    .allocate = allocate,
    .release = free,
    .copy = copy,
    .finish = finish,
    .make_table = make_table,
    .launch_exchange = launch_exchange,
    .launch_shuffle = launch_shuffle,
};
