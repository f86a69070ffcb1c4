/*
 * Bins, for a hash table that is far larger than a GPU's cache.
 *
 * Updating random slots of such a table is several times slower than streaming the rows through
 * memory once more. So a pass may sort the rows that arrive into bins, each for a part of the table
 * that the cache can hold, and a second kernel then takes the bins in turn. This concerns only the
 * receiver, and needs no agreement. Without the memory for it, rows go straight to the table.
 */
#ifndef MGI_OPS_BINS_H
#define MGI_OPS_BINS_H

#include "ops/crew.h"

/* In shared memory. Two fit on an SM of an H100. */
#define MGI_SEGMENT_BYTES 99000U

/* Divides a large table of groups into segments, which rounds its capacity up. */
void mgi_table_segment(mgi_hash_table_t *table, uint32_t stride_in_block);

/* Gives bins to the tasks of all GPU endpoints, if that pays and there is room; or to none. */
void mgi_bins_take(mgi_crew_t *crew);
void mgi_bins_release(mgi_crew_t *crew);

#endif
