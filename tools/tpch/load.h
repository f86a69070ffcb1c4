/* Giving each endpoint its share of a table. Calls are collective; one that fails has said why. */
#ifndef MGI_TOOLS_TPCH_LOAD_H
#define MGI_TOOLS_TPCH_LOAD_H

#include "tpch/tables.h"
#include "work/world.h"

/* Start it with the first three, and zeros. */
typedef struct loader {
    const world_t *world;
    const char *folder;
    char separator;                 /* Or 0. */
    size_t next_shard[TABLE_COUNT]; /* The number after the last; 0 for a whole table. */
    uint64_t counts[TABLE_COUNT];   /* Of this process's share, as in count_at_scale_1. */
    int64_t greatest_part;          /* That its line items name. */
} loader_t;

/* Reads a table or its shards. Ranks that see the same file must find the same rows in it. */
bool load_files(loader_t *loader, table_id_t table, uint32_t wanted, mgi_table_t *parts);

/*
 * No file's name shows that the last shard is missing, so once all are loaded this checks that
 * sharded tables have the size that TPC-H gives them.
 */
bool load_check_sizes(loader_t *loader);

bool load_generated(const world_t *world, table_id_t table, uint32_t wanted, double scale,
                    mgi_table_t *parts);

#endif
