/* The operations that differ between CPU and GPU endpoints. Calls print their errors. */
#ifndef MGI_TOOLS_BACKEND_H
#define MGI_TOOLS_BACKEND_H

#include "work/lines.h"
#include "work/rows.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Per process. All endpoints' parts of a job must fit one kernel argument, of under 4 KiB. */
#define MAX_ENDPOINTS 64

typedef enum routing { ROUTE_BY_KEY, ROUTE_TO_NEXT, ROUTE_TO_EVERY } routing_t;

/* The destination for any routing other than ROUTE_BY_KEY. */
MGI_INLINE int fixed_destination(routing_t routing, int source)
{
    return routing == ROUTE_TO_NEXT ? source + 1 : MGI_EVERY;
}

typedef struct exchange_job {
    table_t tables[MAX_ENDPOINTS];
    int first;          /* The endpoint of the first table. */
    uint32_t row_bytes; /* 0 for records. */
    routing_t routing;
    bool low_level; /* On a GPU, only with ROUTE_BY_KEY. */
    uint32_t sms;
    uint32_t block_threads;
} exchange_job_t;

typedef struct shuffle_job {
    line_buffers_t line_buffers[MAX_ENDPOINTS];
    int first;
    uint32_t key_field;
} shuffle_job_t;

typedef struct backend {
    const char *name;
    void *(*allocate)(int device, size_t bytes);
    void (*release)(void *memory);

    /* Copies synchronously, in any direction. */
    bool (*copy)(void *to, const void *from, size_t bytes);

    /* Waits for the work on a device's default stream. */
    bool (*finish)(int device);

    /* Fills a table, and adds what each of `endpoints` should get from it to `expected`. */
    bool (*make_table)(int device, const table_t *table, const row_spec_t *spec, int endpoints,
                       digest_t *expected);

    /* Both start every endpoint. The job must last until the transfer has ended. */
    mgi_status_t (*launch_exchange)(mgi_transfer_t *transfer, exchange_job_t *job);
    mgi_status_t (*launch_shuffle)(mgi_transfer_t *transfer, shuffle_job_t *job);
} backend_t;

extern const backend_t backend_cpu;
extern const backend_t backend_cuda;

/* Sums 64-bit words with the widest vectors that the processor has. */
uint64_t sum_words(const void *data, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
