/* A pool of equal-sized items, with ids that another process can refer to. Zeroed means empty. */
#ifndef MGI_BASE_SLAB_H
#define MGI_BASE_SLAB_H

#include "base/pool.h"

/* The header of each item. The id changes whenever the item is freed, and is never 0. */
typedef struct mgi_slab_item {
    uint64_t id;
    struct mgi_slab_item *next_free;
} mgi_slab_item_t;

typedef struct mgi_slab {
    mgi_pool_t pool;
    MGI_LIST(mgi_slab_item_t *) items;
    mgi_slab_item_t *free;
    uint64_t taken;
} mgi_slab_t;

#define MGI_SLAB_GENERATION (UINT64_C(1) << 32)

/* Returns a new, zeroed item, or a reused one with its old contents. NULL sets the last error. */
static inline void *mgi_slab_alloc(mgi_slab_t *slab, size_t bytes)
{
    mgi_slab_item_t *item = slab->free;
    if (item) {
        slab->free = item->next_free;
    } else {
        if (mgi_list_reserve(&slab->pool, &slab->items, 1) != MGI_OK ||
            !(item = mgi_pool_array(&slab->pool, 1, bytes)))
            return NULL;
        item->id = MGI_SLAB_GENERATION | slab->items.count;
        slab->items.items[slab->items.count++] = item;
    }
    slab->taken++;
    return item;
}

static inline void mgi_slab_free(mgi_slab_t *slab, mgi_slab_item_t *item)
{
    if (__builtin_add_overflow(item->id, MGI_SLAB_GENERATION, &item->id))
        item->id += MGI_SLAB_GENERATION;
    item->next_free = slab->free;
    slab->free = item;
    slab->taken--;
}

/* Returns NULL if the item with that id has been freed. */
static inline void *mgi_slab_find(const mgi_slab_t *slab, uint64_t id)
{
    mgi_slab_item_t *item =
        (uint32_t)id < slab->items.count ? slab->items.items[(uint32_t)id] : NULL;
    return item && item->id == id ? item : NULL;
}

#endif
