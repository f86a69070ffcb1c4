/*
 * Forwarding tables between terminals. They are stored only for each shape's representative hosts,
 * and mapped to the others by symmetry.
 */
#ifndef MGI_PLAN_TABLES_H
#define MGI_PLAN_TABLES_H

#include "plan/hosts.h"

typedef struct mgi_row_key {
    uint32_t at, to, hops_left;
} mgi_row_key_t;

typedef struct mgi_bin {
    mgi_row_key_t key;
    uint32_t next;
    uint32_t first_edge, edge_count;
    double weight;
} mgi_bin_t;

/* Empty if zeroed, apart from `hosts`. */
typedef struct mgi_tables {
    mgi_pool_t pool;
    const mgi_hosts_t *hosts;
    MGI_LIST(mgi_bin_t) bins; /* Sorted by row once the tables are sealed. */
    mgi_indexes_t edges;
    mgi_index_t index; /* Finds equal bins, until the tables are sealed. */

    /* From mgi_tables_measure(). */
    double *loads; /* By the shapes' links, at a rate of 1. */
    double rate;
} mgi_tables_t;

/* A sub-path from one terminal to `next`. */
typedef struct mgi_hop {
    uint32_t next, edge_count;
    const uint32_t *edges;
} mgi_hop_t;

/* Adds to a bin's weight. The hop must lie in the hosts of the key's two terminals. */
mgi_status_t mgi_tables_add(mgi_tables_t *tables, mgi_row_key_t key, mgi_hop_t hop, double weight);

/* Sorts the bins, and makes each row's weights add up to 1. */
void mgi_tables_seal(mgi_tables_t *tables);

typedef struct mgi_row {
    const mgi_bin_t *bin, *end;
    mgi_symmetry_t symmetry; /* From the representative hosts to the requested ones. */
} mgi_row_t;

mgi_row_t mgi_tables_find(const mgi_tables_t *tables, mgi_row_key_t key);

/* Writes the edges of the row's current bin, and returns its next terminal. */
uint32_t mgi_row_read(const mgi_tables_t *tables, const mgi_row_t *row, size_t *edges);

/*
 * Visits every path from one terminal to another. A path's weight is its share, and its endpoints
 * are not set. Fails on a loop or a dead end.
 */
mgi_status_t mgi_tables_walk(const mgi_tables_t *tables, uint32_t from, uint32_t to,
                             mgi_plan_visitor_t visit, void *context);

/* Follows the tables for every pair, to find the loads and the rate that they deliver. */
mgi_status_t mgi_tables_measure(mgi_tables_t *tables);

#endif
