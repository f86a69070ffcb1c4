/* An operator's input: its columns, and each desk's place in its batches. */
#ifndef MGI_OPS_FEED_H
#define MGI_OPS_FEED_H

#include "ops/layout.h"

typedef struct mgi_place {
    struct ArrowSchema schema; /* Of a stream. */
    MGI_LIST(struct ArrowDeviceArray) batches;
    uint32_t next; /* The batch before it is the current one. */
    uint64_t position, length;
    bool has_ended;
    mgi_piece_t *pieces;
} mgi_place_t;

typedef struct mgi_feed {
    mgi_crew_t *crew;
    const char *role;
    const mgi_table_t *tables;
    struct ArrowDeviceArrayStream *streams;
    const struct ArrowSchema *schema;
    mgi_column_t *columns;
    mgi_indexes_t keys, outputs;
    bool lists_outputs;
    uint32_t filter; /* Or MGI_NONE. */
    mgi_layout_t layout;
    mgi_place_t *places; /* By desk. */
    bool keeps_batches;
    uint64_t most_left; /* In the current batch of any endpoint of the group. */
} mgi_feed_t;

/* Collective. Close it even on failure. Without a list of outputs, all columns are among them. */
mgi_status_t mgi_feed_open(mgi_feed_t *feed, mgi_crew_t *crew, const mgi_input_t *given,
                           const char *role);
void mgi_feed_close(mgi_feed_t *feed);

mgi_status_t mgi_feed_find(const mgi_feed_t *feed, const char *name, uint32_t *column);

/* Checks the column's type, and gives it a place in the rows. */
mgi_status_t mgi_feed_use(mgi_feed_t *feed, uint32_t column, mgi_use_t use);

/* Ends the layout. */
mgi_status_t mgi_feed_finish(mgi_feed_t *feed, bool has_keys);

mgi_field_t mgi_feed_field(const mgi_feed_t *feed, uint32_t column, mgi_use_t use);

/* What all ranks must have in common. */
uint64_t mgi_feed_digest(const mgi_feed_t *feed);

/* Collective. Each desk that has used its batch up takes its next. */
mgi_status_t mgi_feed_fill(mgi_feed_t *feed);

/* Starts the desk's task anew, with up to `quota` rows from its place on as the source. */
void mgi_feed_aim(const mgi_feed_t *feed, mgi_desk_t *desk, uint64_t quota);
void mgi_feed_advance(mgi_feed_t *feed, uint64_t quota);

/* Of a feed that keeps its batches. */
void mgi_feed_rewind(mgi_feed_t *feed);

#endif
