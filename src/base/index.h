/* A hash index over items that the caller stores. It maps hashes to the items' numbers. */
#ifndef MGI_BASE_INDEX_H
#define MGI_BASE_INDEX_H

#include "base/pool.h"

/* A zeroed index is empty. */
typedef struct mgi_index {
    uint32_t *heads; /* By bucket: its newest entry. */
    uint32_t bucket_count;
    MGI_LIST(struct mgi_index_entry) entries;
} mgi_index_t;

/* Adds the next item. Items are numbered from 0. */
mgi_status_t mgi_index_add(mgi_pool_t *pool, mgi_index_t *index, uint64_t hash);

/*
 * Returns the newest item that may have `hash` and is older than `previous`, or MGI_NONE. Start
 * with MGI_NONE. The caller must compare the items themselves.
 */
uint32_t mgi_index_next(const mgi_index_t *index, uint64_t hash, uint32_t previous);

#define MGI_EACH_MATCH(item, index, hash)                                                          \
    for (uint32_t item = mgi_index_next(index, hash, MGI_NONE); (item) != MGI_NONE;                \
         (item) = mgi_index_next(index, hash, item))

/* Numbers distinct strings from 0, in insertion order. The strings are borrowed. */
typedef struct mgi_names {
    mgi_index_t index;
    MGI_LIST(const char *) texts;
} mgi_names_t;

/* Returns MGI_NONE if `text` is not there. */
uint32_t mgi_names_find(const mgi_names_t *names, const char *text);
mgi_status_t mgi_names_add(mgi_pool_t *pool, mgi_names_t *names, const char *text);

#endif
