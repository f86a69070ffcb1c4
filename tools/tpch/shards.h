/*
 * The files of one table, over all ranks: <table>.tbl, or its shards <table>.tbl.1, .2 and so on.
 * File 0 is the whole table, and file N + 1 is shard N. A call that fails has printed its error.
 */
#ifndef MGI_TOOLS_TPCH_SHARDS_H
#define MGI_TOOLS_TPCH_SHARDS_H

#include "tpch/tables.h"
#include "work/world.h"

typedef struct contents {
    uint64_t rows, digest;
} contents_t;

typedef struct shards {
    const world_t *world;
    const char *folder;
    table_id_t table;
    size_t count; /* 1 for a whole table. */
    /* By rank and file: the width of the shard's number; 0 if the rank lacks the file. */
    uint8_t *digits;
    contents_t *contents; /* By file: what this rank read. The caller fills it in. */
} shards_t;

/* Collective. Rejects a gap in the numbers, or a whole table beside shards. Free `shards` even on
 * failure. */
bool shards_find(shards_t *shards, const world_t *world, const char *folder, table_id_t table);
void shards_free(shards_t *shards);

/* False if this rank lacks the file. `path` has PATH_MAX bytes. */
bool shards_path(const shards_t *shards, size_t file, char *path);

/* Returns the endpoint count of all ranks that see a file, and this rank's offset among them. */
endpoint_range_t shards_readers(const shards_t *shards, size_t file);

/* Collective. Refuses a file that differs between ranks, and a shard that repeats another. */
bool shards_compare(const shards_t *shards);

#endif
