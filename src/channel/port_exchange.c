/* The simple level on a CPU port, written on the low level. */
#include "base/sized.h"
#include "channel/port.h"

/* Rows are routed and sent in pieces that stay in the L1 cache between the two. */
#define PIECE_BYTES 4096U
#define FEWEST_PIECE_ROWS 16U
#define MOST_PIECE_ROWS 512U

/* How many pieces go out between two looks at the rings. */
#define PIECES_PER_POLL 8

typedef struct feed {
    const char *rows; /* The first that is not sent yet. */
    size_t count;
    size_t stride;
    bool is_last;
    size_t routed; /* Rows from `rows` on whose destinations are in `to`, from `to_first` on. */
    size_t to_first;
    int to[MOST_PIECE_ROWS];
} feed_t;

static size_t piece_rows(const feed_t *feed)
{
    size_t rows = PIECE_BYTES / feed->stride / FEWEST_PIECE_ROWS * FEWEST_PIECE_ROWS;
    rows = rows < FEWEST_PIECE_ROWS ? FEWEST_PIECE_ROWS : rows;
    rows = rows < MOST_PIECE_ROWS ? rows : MOST_PIECE_ROWS;
    return rows < feed->count ? rows : feed->count;
}

static mgi_status_t produce(mgi_port_t *port, const mgi_exchange_t *exchange, feed_t *feed)
{
    const void *rows = NULL;
    const mgi_status_t status = exchange->produce(exchange->context, &rows, &feed->count);
    if (status < 0)
        return mgi_port_raise(port, MGI_ERR_ENDPOINT, "its produce function failed");
    if (feed->count && !rows)
        return mgi_port_raise(port, MGI_ERR_INVALID,
                              "its produce function gave a count, but no rows");
    feed->rows = rows;
    feed->is_last = status == MGI_END;
    /* A producer with nothing to give yet is at work, not stalled. */
    mgi_port_moved(port);
    return MGI_OK;
}

/* MGI_END once every row is sent. */
static mgi_status_t send_piece(mgi_port_t *port, const mgi_exchange_t *exchange, feed_t *feed)
{
    if (feed->count == 0)
        return feed->is_last ? MGI_END : produce(port, exchange, feed);
    if (feed->routed == 0) {
        feed->routed = piece_rows(feed);
        feed->to_first = 0;
        exchange->route(exchange->context, feed->rows, feed->routed, feed->to);
    }
    size_t taken;
    const mgi_status_t status =
        mgi_port_try_send(port, feed->rows, feed->to + feed->to_first, feed->routed, &taken);
    feed->rows += taken * feed->stride;
    feed->count -= taken;
    feed->routed -= taken;
    feed->to_first += taken;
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
    feed_t feed = {.stride = row_bytes ? row_bytes : sizeof(mgi_span_t),
                   .is_last = !exchange.produce};
    while (status != MGI_END) {
        status = MGI_OK;
        for (int piece = 0; piece < PIECES_PER_POLL && status == MGI_OK; piece++)
            status = send_piece(port, &exchange, &feed);
        if (status < 0 || consume_all(port, &exchange) < 0)
            return MGI_FAILED;
    }

    status = mgi_port_finish(port) < 0 ? MGI_FAILED : MGI_AGAIN;
    while (status == MGI_AGAIN)
        status = consume_all(port, &exchange);
    return status == MGI_END ? MGI_OK : MGI_FAILED;
}
