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
    msg_peer_t peer;
    json_t *figures; /* Only endpoint 0 adds to it. */
} endpoint_thread_t;

static inline uint64_t message_bytes(const endpoint_thread_t *thread, uint64_t usual)
{
    return has_option(thread->arguments, OPTION_ROW_BYTES) ? thread->arguments->row_bytes : usual;
}

static inline void add_figure(const endpoint_thread_t *thread, const char *name, json_t *value)
{
    if (thread->endpoint == 0)
        json_object_set_new(thread->figures, name, value);
    else
        json_decref(value);
}

bool run_active_messages(endpoint_thread_t *thread);

#endif
