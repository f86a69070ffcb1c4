/* Loads each endpoint's share of a table. Calls are collective, and print their errors. */
#ifndef MGI_TOOLS_TPCH_LOAD_H
#define MGI_TOOLS_TPCH_LOAD_H

#include "tpch/tables.h"
#include "work/world.h"

/* Set the first three fields, and zero the rest. */
typedef struct loader {
    const world_t *world;
    const char *folder;
    char separator;                 /* 0 to detect it. */
    size_t next_shard[TABLE_COUNT]; /* The last shard's number plus 1; 0 if not sharded. */
    uint64_t counts[TABLE_COUNT];   /* This process's rows, counted as in count_at_scale_1. */
    int64_t greatest_part;          /* The greatest l_partkey in this process's share. */
} loader_t;

/* Reads a table or its shards. Ranks that see the same file must find the same rows in it. */
bool load_files(loader_t *loader, table_id_t table, uint32_t wanted, mgi_table_t *parts);

/*
 * File names cannot show that the last shard is missing. So once all tables are loaded, this checks
 * that sharded tables have the sizes that TPC-H specifies.
 */
bool load_check_sizes(loader_t *loader);

bool load_generated(const world_t *world, table_id_t table, uint32_t wanted, double scale,
                    mgi_table_t *parts);

#endif
