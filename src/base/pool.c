#include "base/pool.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each block is its own allocation, so that sanitizers see its bounds and lists grow in place. */
typedef struct mgi_pool_block {
    struct mgi_pool_block *older, *newer;
    alignas(max_align_t) char data[];
} block_t;

void mgi_pool_release(mgi_pool_t *pool)
{
    for (block_t *block = pool->newest, *older; block; block = older) {
        older = block->older;
        free(block);
    }
    pool->newest = NULL;
}

static bool block_bytes(size_t count, size_t item_bytes, size_t *bytes)
{
    return !__builtin_mul_overflow(count, item_bytes, bytes) &&
           !__builtin_add_overflow(*bytes, sizeof(block_t), bytes);
}

static void set_no_memory_error(size_t count, size_t item_bytes)
{
    mgi_set_error("there is no host memory for %zu items of %zu bytes", count, item_bytes);
}

void *mgi_pool_array(mgi_pool_t *pool, size_t count, size_t item_bytes)
{
    size_t bytes;
    block_t *block = block_bytes(count, item_bytes, &bytes) ? calloc(1, bytes) : NULL;
    if (!block) {
        set_no_memory_error(count, item_bytes);
        return NULL;
    }
    block->older = pool->newest;
    if (block->older)
        block->older->newer = block;
    pool->newest = block;
    return block->data;
}

void *mgi_pool_copy(mgi_pool_t *pool, const void *items, size_t count, size_t item_bytes)
{
    void *copy = mgi_pool_array(pool, count, item_bytes);
    return copy && count ? memcpy(copy, items, count * item_bytes) : copy;
}

char *mgi_pool_format(mgi_pool_t *pool, const char *format, ...)
{
    mgi_text_t text;
    mgi_text_clear(&text);
    va_list arguments;
    va_start(arguments, format);
    mgi_text_add_list(&text, format, arguments);
    va_end(arguments);
    return mgi_pool_copy(pool, text.data, text.length + 1, 1);
}

void *mgi_pool_grow(mgi_pool_t *pool, void *items, uint32_t *capacity, size_t wanted,
                    size_t item_bytes)
{
    size_t count = 2 * (size_t)*capacity + 8, bytes;
    count = count < wanted ? wanted : count;
    if (!items && !(items = mgi_pool_array(pool, 0, 0)))
        return NULL;

    block_t *block = (block_t *)((char *)items - offsetof(block_t, data));
    block =
        count < MGI_NONE && block_bytes(count, item_bytes, &bytes) ? realloc(block, bytes) : NULL;
    if (!block) {
        set_no_memory_error(count, item_bytes);
        return items;
    }
    if (block->older)
        block->older->newer = block;
    *(block->newer ? &block->newer->older : &pool->newest) = block;
    *capacity = (uint32_t)count;
    return block->data;
}

mgi_status_t mgi_indexes_append(mgi_pool_t *pool, mgi_indexes_t *list, const uint32_t *items,
                                uint32_t count)
{
    MGI_TRY(mgi_list_reserve(pool, list, count));
    for (uint32_t i = 0; i < count; i++)
        list->items[list->count++] = items[i];
    return MGI_OK;
}
