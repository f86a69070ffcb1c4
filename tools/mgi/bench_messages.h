/* What `mgi bench pingpong`, `overlap` and `am` share. */
#ifndef MGI_TOOLS_BENCH_MESSAGES_H
#define MGI_TOOLS_BENCH_MESSAGES_H

#include "bench.h"
#include "work/talk.h"

#include <mgi/message.h>

/* One endpoint, on a thread of its own. Endpoints 0 and 1 talk to each other. */
typedef struct party {
    const arguments_t *arguments;
    const team_t *team;
    int endpoint;
    mgi_mailbox_t *box;
    mailbox_side_t side;
    talker_t talker;
    json_t *figures; /* Endpoint 0 adds its own. */
} party_t;

static inline uint64_t message_bytes(const party_t *party, uint64_t usual)
{
    return has_option(party->arguments, OPTION_ROW_BYTES) ? party->arguments->row_bytes : usual;
}

static inline void add_figure(const party_t *party, const char *name, json_t *value)
{
    if (party->endpoint == 0)
        json_object_set_new(party->figures, name, value);
    else
        json_decref(value);
}

bool run_active_messages(party_t *party);

#endif
