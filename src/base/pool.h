/* An arena: memory is released all at once, so code that builds a graph can fail at any point. */
#ifndef MGI_BASE_POOL_H
#define MGI_BASE_POOL_H

#include "base/status.h"

#include <stdbool.h>

/* An invalid index. */
#define MGI_NONE UINT32_MAX

/* A zeroed pool is empty. A pool may be moved by assignment. */
typedef struct mgi_pool {
    struct mgi_pool_block *newest;
} mgi_pool_t;

void mgi_pool_release(mgi_pool_t *pool);

/* These set the last error and return NULL on failure. Arrays are zeroed, and may be empty. */
void *mgi_pool_array(mgi_pool_t *pool, size_t count, size_t item_bytes);
void *mgi_pool_copy(mgi_pool_t *pool, const void *items, size_t count, size_t item_bytes);
char *mgi_pool_format(mgi_pool_t *pool, const char *format, ...) MGI_PRINTF(2, 3);

/* Points `pointer` at `count` zeroed items, and returns a status. */
#define mgi_pool_new(pool, pointer, count)                                                         \
    (((pointer) = mgi_pool_array(pool, count, sizeof(__typeof__(*(pointer)))))                     \
         ? MGI_OK                                                                                  \
         : MGI_ERR_NO_MEMORY)

/* An array that grows inside one pool. A zeroed list is empty. */
#define MGI_LIST(type)                                                                             \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                      \
        uint32_t count, capacity;                                                                  \
    }

typedef MGI_LIST(uint32_t) mgi_indexes_t;

/* Returns `items`, reallocated to hold `wanted` items. On failure, `*capacity` is unchanged. */
void *mgi_pool_grow(mgi_pool_t *pool, void *items, uint32_t *capacity, size_t wanted,
                    size_t item_bytes);

/* Makes room for `more` items, and returns a status. */
#define mgi_list_reserve(pool, list, more)                                                         \
    ((size_t)(list)->count + (more) <= (list)->capacity ||                                         \
             ((list)->items = mgi_pool_grow(pool, (list)->items, &(list)->capacity,                \
                                            (size_t)(list)->count + (more),                        \
                                            sizeof(__typeof__(*(list)->items))),                   \
              (size_t)(list)->count + (more) <= (list)->capacity)                                  \
         ? MGI_OK                                                                                  \
         : MGI_ERR_NO_MEMORY)

/* Appends an item, and returns a status. The item must not refer to the list's own memory. */
#define mgi_list_push(pool, list, ...)                                                             \
    (mgi_list_reserve(pool, list, 1) == MGI_OK                                                     \
         ? ((list)->items[(list)->count] = (__VA_ARGS__), (list)->count++, MGI_OK)                 \
         : MGI_ERR_NO_MEMORY)

mgi_status_t mgi_indexes_append(mgi_pool_t *pool, mgi_indexes_t *list, const uint32_t *items,
                                uint32_t count);

#endif
