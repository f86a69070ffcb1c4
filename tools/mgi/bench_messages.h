/* What `mgi bench pingpong`, `overlap` and `am` share. */
#ifndef MGI_TOOLS_BENCH_MESSAGES_H
#define MGI_TOOLS_BENCH_MESSAGES_H

#include "bench.h"
#include "work/msg_timing.h"

#include <mgi/message.h>

/* One endpoint, on its own thread. Endpoints 0 and 1 exchange the messages. */
typedef struct endpoint_thread {
    const arguments_t *arguments;
    const world_t *world;
    int endpoint;
    mgi_mailbox_t *box;
    mailbox_side_t side;
    msg_peer_t msg_peer;
    json_t *figures; /* Only endpoint 0 adds to it. */
} endpoint_thread_t;

static inline uint64_t message_bytes(const endpoint_thread_t *endpoint_thread, uint64_t usual)
{
    return has_option(endpoint_thread->arguments, OPTION_ROW_BYTES)
               ? endpoint_thread->arguments->row_bytes
               : usual;
}

static inline void add_figure(const endpoint_thread_t *endpoint_thread, const char *name,
                              json_t *value)
{
    if (endpoint_thread->endpoint == 0)
        json_object_set_new(endpoint_thread->figures, name, value);
    else
        json_decref(value);
}

bool run_active_messages(endpoint_thread_t *endpoint_thread);

#endif
