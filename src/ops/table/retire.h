/* Deferred release of tables that the caller's GPU work may still be reading. */
#ifndef MGI_OPS_TABLE_RETIRE_H
#define MGI_OPS_TABLE_RETIRE_H

#include "ops/context.h"

/* Releases the retired tables on the context's GPUs, except where another stream is busy. */
mgi_status_t mgi_retired_collect(mgi_context_t *context);

#endif
