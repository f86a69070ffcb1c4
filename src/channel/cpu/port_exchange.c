/* The simple level on a CPU port, written on the low level. */
#include "base/numbers.h"
#include "base/sized.h"
#include "channel/cpu/port.h"

/*
 * Rows are routed and sent in pieces that stay in the L1 cache between the two. Only sending
 * prefetches, so short pieces keep memory busy. Narrow rows are bound by the calls instead.
 */
#define PIECE_BYTES(stride) ((stride) < 32 ? 4096U : 2048U)
#define MIN_PIECE_ROWS 32U
#define MAX_PIECE_ROWS 512U

/* How much is sent between two polls of the inbound rings. */
#define BYTES_PER_POLL 131072U

typedef struct input {
    const char *rows; /* The first that is not sent yet. */
    size_t count;
    size_t stride, piece_rows;
    bool is_last;
    size_t routed; /* Rows from `rows` on whose destinations are in `to`, from `to_first` on. */
    size_t to_first;
    int to[MAX_PIECE_ROWS];
} input_t;

static size_t piece_rows(size_t stride)
{
    const size_t rows = PIECE_BYTES(stride) / stride / MIN_PIECE_ROWS * MIN_PIECE_ROWS;
    return mgi_min(mgi_max(rows, MIN_PIECE_ROWS), MAX_PIECE_ROWS);
}

static mgi_status_t produce(mgi_port_t *port, const mgi_exchange_t *exchange, input_t *input)
{
    const void *rows = NULL;
    const mgi_status_t status = exchange->produce(exchange->context, &rows, &input->count);
    if (status < 0)
        return mgi_port_raise(port, MGI_ERR_ENDPOINT, "its produce function failed");
    if (input->count && !rows)
        return mgi_port_raise(port, MGI_ERR_INVALID,
                              "its produce function gave a count, but no rows");
    input->rows = rows;
    input->is_last = status == MGI_END;
    /* A producer that has no rows yet is busy, and not stalled. */
    mgi_port_moved(port);
    return MGI_OK;
}

/* MGI_END once every row is sent. */
static mgi_status_t send_piece(mgi_port_t *port, const mgi_exchange_t *exchange, input_t *input)
{
    if (input->count == 0)
        return input->is_last ? MGI_END : produce(port, exchange, input);
    if (input->routed == 0) {
        input->routed = mgi_min(input->piece_rows, input->count);
        input->to_first = 0;
        exchange->route(exchange->context, input->rows, input->routed, input->to);
    }
    size_t taken;
    const mgi_status_t status =
        mgi_port_try_send(port, input->rows, input->to + input->to_first, input->routed, &taken);
    input->rows += taken * input->stride;
    input->count -= taken;
    input->routed -= taken;
    input->to_first += taken;
    return status;
}

static mgi_status_t consume_all(mgi_port_t *port, const mgi_exchange_t *exchange)
{
    const mgi_batch_t *batch;
    mgi_status_t status;
    while ((status = mgi_port_receive(port, &batch)) == MGI_OK)
        exchange->consume(exchange->context, batch);
    return status;
}

mgi_status_t mgi_port_exchange(mgi_port_t *port, const mgi_exchange_t *given)
{
    mgi_status_t status = mgi_port_check(port);
    if (status != MGI_OK)
        return status;
    mgi_exchange_t exchange;
    status = mgi_sized_read(&exchange, sizeof(exchange), given, "mgi_exchange_t");
    if (status != MGI_OK)
        return mgi_port_raise(port, status, mgi_last_error());
    if ((exchange.produce && !exchange.route) ||
        (!exchange.consume && port->worker.view->is_destination))
        return mgi_port_raise(
            port, MGI_ERR_INVALID,
            "mgi_port_exchange needs route with produce, and consume on a destination");

    const size_t row_bytes = port->worker.shape.row_bytes;
    input_t input = {.stride = row_bytes ? row_bytes : sizeof(mgi_span_t),
                     .is_last = !exchange.produce};
    input.piece_rows = piece_rows(input.stride);
    /* Records' sizes are not known here, so they count as 64 bytes. */
    const size_t piece_bytes = input.piece_rows * (row_bytes ? row_bytes : 64);
    while (status != MGI_END) {
        status = MGI_OK;
        for (size_t sent = 0; sent < BYTES_PER_POLL && status == MGI_OK; sent += piece_bytes)
            status = send_piece(port, &exchange, &input);
        if (status < 0 || consume_all(port, &exchange) < 0)
            return MGI_FAILED;
    }

    status = mgi_port_finish(port) < 0 ? MGI_FAILED : MGI_AGAIN;
    while (status == MGI_AGAIN)
        status = consume_all(port, &exchange);
    return status == MGI_END ? MGI_OK : MGI_FAILED;
}
