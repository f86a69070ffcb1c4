/* What crosses a pipe: a manifest, then each batch that it lists. docs/protocol.md has the rules.
 */
#ifndef MGI_FLOW_PARCEL_H
#define MGI_FLOW_PARCEL_H

#include "flow/flow.h"

#define PARCEL_BATCHES 64

typedef struct manifest {
    uint32_t taken; /* How many parcels its sender has received on this pipe. */
    uint32_t wants_answer;
    uint64_t serial; /* Counts a stream's parcels to one rank, from 1. With 0 the rest is void. */
    uint32_t place;  /* Where both sides keep track of it, until it is acknowledged. */
    uint32_t attempt;
    uint32_t transfer, row_bytes;
    uint32_t count;
    uint32_t is_last;
    uint64_t rows; /* In the last: of the whole transfer, on this stream. */
    mgi_batch_label_t labels[PARCEL_BATCHES];
} manifest_t;

_Static_assert(1 + 2 * PARCEL_BATCHES + MGI_CELL_BYTES / MGI_PIECE_BYTES <= MGI_MAX_SEGMENTS,
               "a parcel must fit one list");

/* A parcel's batches come from no more than MGI_CELL_BYTES of slots and cells. */
static inline uint32_t mgi_batch_room(const mgi_shape_t *shape, const mgi_batch_label_t *label)
{
    return label->cell == MGI_NO_CELL ? shape->slot_bytes : MGI_CELL_BYTES;
}

static inline uint64_t mgi_batch_index_bytes(const mgi_batch_label_t *label)
{
    return label->kind == MGI_BATCH_RECORDS ? (uint64_t)label->rows * sizeof(mgi_record_entry_t)
                                            : 0;
}

/* Whether its sizes keep to the channel's. */
bool mgi_manifest_fits(const mgi_shape_t *shape, const manifest_t *manifest);

/* Appends the parts of a batch at `data` that hold something, and gives how many. */
size_t mgi_batch_segments(const mgi_shape_t *shape, const mgi_batch_label_t *label,
                          const char *data, struct iovec *segments);

#endif
