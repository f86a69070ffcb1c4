#include "base/index.h"

#include <mgi/hash.h>

#include <string.h>

struct mgi_index_entry {
    uint32_t hash;
    uint32_t older;
};

static void link_entry(mgi_index_t *index, uint32_t item)
{
    struct mgi_index_entry *entry = &index->entries.items[item];
    uint32_t *head = &index->heads[entry->hash & (index->bucket_count - 1)];
    entry->older = *head;
    *head = item;
}

mgi_status_t mgi_index_add(mgi_pool_t *pool, mgi_index_t *index, uint64_t hash)
{
    MGI_TRY(mgi_list_reserve(pool, &index->entries, 1));
    if (index->entries.count == index->bucket_count) {
        const size_t wanted = index->bucket_count ? 4 * (size_t)index->bucket_count : 64;
        index->heads =
            mgi_pool_grow(pool, index->heads, &index->bucket_count, wanted, sizeof(uint32_t));
        if (index->bucket_count != wanted)
            return MGI_ERR_NO_MEMORY;
        memset(index->heads, 0xff, wanted * sizeof(uint32_t));
        for (uint32_t item = 0; item < index->entries.count; item++)
            link_entry(index, item);
    }
    index->entries.items[index->entries.count].hash = (uint32_t)hash;
    link_entry(index, index->entries.count++);
    return MGI_OK;
}

uint32_t mgi_index_next(const mgi_index_t *index, uint64_t hash, uint32_t previous)
{
    if (index->entries.count == 0)
        return MGI_NONE;
    uint32_t item = previous == MGI_NONE ? index->heads[hash & (index->bucket_count - 1)]
                                         : index->entries.items[previous].older;
    while (item != MGI_NONE && index->entries.items[item].hash != (uint32_t)hash)
        item = index->entries.items[item].older;
    return item;
}

uint32_t mgi_names_find(const mgi_names_t *names, const char *text)
{
    const uint64_t hash = mgi_hash_bytes(text, strlen(text));
    MGI_EACH_MATCH (item, &names->index, hash) {
        if (strcmp(names->texts.items[item], text) == 0)
            return item;
    }
    return MGI_NONE;
}

mgi_status_t mgi_names_add(mgi_pool_t *pool, mgi_names_t *names, const char *text)
{
    MGI_TRY(mgi_list_push(pool, &names->texts, text));
    return mgi_index_add(pool, &names->index, mgi_hash_bytes(text, strlen(text)));
}
