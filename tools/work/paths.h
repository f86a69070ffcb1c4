/* What each path has carried, as the JSON of `mgi bench`. */
#ifndef MGI_TOOLS_PATHS_H
#define MGI_TOOLS_PATHS_H

#include "work/world.h"

#include <mgi/message.h>
#include <mgi/ops.h>

typedef struct path_totals {
    uint64_t kept_bytes, resent_bytes;
} path_totals_t;

/* Adds a transfer's counts for this process's sources to `totals`, and to `paths` unless NULL. */
bool paths_count(const world_t *world, mgi_transfer_t *transfer, json_t *paths,
                 path_totals_t *totals);

/* Returns an operator's paths, or NULL on failure. */
json_t *paths_of_result(const mgi_result_t *result);

/* Appends the paths from a mailbox to one endpoint. */
void paths_of_mailbox(mgi_mailbox_t *box, int destination, json_t *paths);

/* Prints the first few pairs that have several paths. */
void paths_print(const json_t *paths);

#endif
