/**
 * CPU endpoints: the simple and low levels of <mgi/device.cuh>, in C.
 *
 * A port is one endpoint's handle for one transfer. One thread at a time may use it. Its calls
 * never block, but a thread that keeps polling without progress briefly yields its core. Misuse
 * fails the transfer on every endpoint: the call returns MGI_FAILED, and mgi_transfer_wait()
 * returns the cause.
 */
#ifndef MGI_CPU_H
#define MGI_CPU_H

#include <mgi/batch.h>
#include <mgi/hash.h>
#include <mgi/mgi.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mgi_port mgi_port_t;

/* ---- Joining a transfer -------------------------------------------------------------------- */

typedef void (*mgi_cpu_kernel_t)(mgi_port_t *port, void *context);

/**
 * Runs `kernel` on one of the channel's threads for each CPU endpoint that has not joined yet, and
 * returns at once. MGI opens the port before the kernel and closes it afterwards. `context` must
 * stay valid until the transfer has been destroyed.
 */
MGI_API mgi_status_t mgi_transfer_launch_cpu(mgi_transfer_t *transfer, mgi_cpu_kernel_t kernel,
                                             void *context);

/**
 * Joins the transfer from the caller's own thread, as one of this process's CPU endpoints. Close
 * the port before waiting for the transfer's result.
 */
MGI_API mgi_status_t mgi_port_open(mgi_transfer_t *transfer, int endpoint, mgi_port_t **out);

/** Closes a port from mgi_port_open(). Closing before the end of the stream fails the transfer. */
MGI_API void mgi_port_close(mgi_port_t *port);

/** Returns the number of the port's endpoint. */
MGI_API int mgi_port_endpoint(const mgi_port_t *port);

/** Fails the transfer on every endpoint, with MGI_ERR_ENDPOINT and a copy of `message`. */
MGI_API void mgi_port_fail(mgi_port_t *port, const char *message);

/* ---- Routing ------------------------------------------------------------------------------- */

/** Returns the destination that owns `hash`. CPU and GPU endpoints agree on it. */
MGI_API int mgi_port_owner(const mgi_port_t *port, uint64_t hash);

/**
 * Sets to[i] to the owner of mgi_hash(key i), with the processor's vector instructions.
 *
 * @param keys    The first key: 64 bits, at any alignment.
 * @param stride  Bytes from one key to the next.
 */
MGI_API void mgi_port_route(const mgi_port_t *port, const void *keys, size_t stride, size_t count,
                            int *to);

/* ---- The simple level ---------------------------------------------------------------------- */

/** In a transfer of records, `rows` is an array of mgi_span_t. */
typedef struct mgi_exchange {
    size_t struct_size; /**< Set by MGI_EXCHANGE_INIT. */
    void *context;

    /**
     * Points `*rows` to any number of rows, which must stay valid until its next call. Returns
     * MGI_OK if more may follow, or MGI_END if these are the last; a negative status fails the
     * transfer. NULL if the endpoint has nothing to send.
     */
    mgi_status_t (*produce)(void *context, const void **rows, size_t *count);

    /** Sets each row's destination: an endpoint, MGI_EVERY or MGI_NOWHERE. */
    void (*route)(void *context, const void *rows, size_t count, int *to);

    /** May be NULL on an endpoint that is not a destination. */
    void (*consume)(void *context, const mgi_batch_t *batch);
} mgi_exchange_t;

#define MGI_EXCHANGE_INIT                                                                          \
    {                                                                                              \
        sizeof(mgi_exchange_t), NULL, NULL, NULL, NULL                                             \
    }

/** Sends and receives until the end of the stream. Returns MGI_OK or MGI_FAILED. */
MGI_API mgi_status_t mgi_port_exchange(mgi_port_t *port, const mgi_exchange_t *exchange);

/* ---- The low level ------------------------------------------------------------------------- */

/**
 * Tries to send row i to to[i], and sets `*taken` to the number of leading rows that it copied. In
 * a transfer of records, `rows` is an array of mgi_span_t.
 *
 * @retval MGI_OK     Every row was taken.
 * @retval MGI_AGAIN  A buffer is full. Receive, then send the remaining rows in the same order: the
 *                    first one may already have reached some of its destinations.
 */
MGI_API mgi_status_t mgi_port_try_send(mgi_port_t *port, const void *rows, const int *to,
                                       size_t count, size_t *taken);

/**
 * Returns the next batch, and releases the previous one. It may come from any source, including
 * this endpoint.
 *
 * @retval MGI_AGAIN  No batch has arrived.
 * @retval MGI_END    Every source has finished, and all of their rows have been received.
 */
MGI_API mgi_status_t mgi_port_receive(mgi_port_t *port, const mgi_batch_t **batch);

/** Sends the partly filled batches. Call it before waiting for an answer to their rows. */
MGI_API mgi_status_t mgi_port_flush(mgi_port_t *port);

/**
 * Flushes, and ends this endpoint's stream.
 *
 * @retval MGI_AGAIN  A destination has not joined yet. Call again, or receive until MGI_END.
 */
MGI_API mgi_status_t mgi_port_finish(mgi_port_t *port);

#ifdef __cplusplus
}
#endif

#endif
