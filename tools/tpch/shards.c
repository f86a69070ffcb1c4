#include "tpch/shards.h"

#include "mgi/agree.h"
#include "work/print.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_FILES (MGI_MAX_GATHER_BYTES / sizeof(contents_t))

/* A longer number, such as a date, marks a backup and not a shard. */
#define MAX_DIGITS 5

typedef struct listing {
    uint8_t digits[MAX_FILES];
    uint64_t count;
    char compressed[NAME_MAX + 1]; /* A compressed copy of the table, for an error's hint. */
} listing_t;

static const char *name_of(const shards_t *shards)
{
    return table_kinds[shards->table].name;
}

static int ranks_of(const shards_t *shards)
{
    return mgi_group_rank_count(shards->world->group);
}

static uint8_t digits_at(const shards_t *shards, int rank, size_t file)
{
    return shards->digits[(size_t)rank * shards->count + file];
}

/* The first rank that sees a file; or -1. */
static int holder_of(const shards_t *shards, size_t file)
{
    for (int rank = 0; rank < ranks_of(shards); rank++) {
        if (digits_at(shards, rank, file))
            return rank;
    }
    return -1;
}

static bool is_compressed(const char *name)
{
    static const char *const endings[] = {".gz", ".zst", ".xz", ".bz2", ".lz4", ".zip"};
    for (size_t i = 0; i < sizeof(endings) / sizeof(endings[0]); i++) {
        if (strcmp(strrchr(name, '.'), endings[i]) == 0)
            return true;
    }
    return false;
}

static bool list_entry(const shards_t *shards, const char *name, listing_t *listing)
{
    char whole[32];
    const size_t bytes = (size_t)snprintf(whole, sizeof(whole), "%s.tbl", name_of(shards));
    if (strncmp(name, whole, bytes) != 0)
        return true;
    if (is_compressed(name))
        snprintf(listing->compressed, sizeof(listing->compressed), "%s", name);
    const char *number = name + bytes + 1;
    const bool is_whole = !name[bytes];
    const size_t digits = is_whole ? 1 : strspn(number, "0123456789");
    if (!is_whole && (name[bytes] != '.' || !digits || digits > MAX_DIGITS || number[digits]))
        return true;
    const size_t file = is_whole ? 0 : strtoul(number, NULL, 10) + 1;
    if (file >= MAX_FILES)
        return print_failure("%s/%s: shards are numbered up to %zu; join some", shards->folder,
                             name, MAX_FILES - 2);
    if (listing->digits[file])
        return print_failure("%s has shard %zu twice, as %s and %s.%0*zu; remove one",
                             shards->folder, file - 1, name, whole, listing->digits[file],
                             file - 1);
    listing->digits[file] = (uint8_t)digits;
    listing->count = file < listing->count ? listing->count : file + 1;
    return true;
}

static bool list_folder(const shards_t *shards, listing_t *listing)
{
    DIR *list = opendir(shards->folder);
    listing->count = 1;
    if (!list && errno == EACCES) /* An unlistable folder may still let a file be opened. */
        listing->digits[0] = 1;
    if (!list)
        return errno == EACCES || print_failure("cannot open %s/%s.tbl: %s", shards->folder,
                                                name_of(shards), strerror(errno));
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(list));)
        ok = list_entry(shards, entry->d_name, listing);
    closedir(list);
    return ok;
}

static bool gather_listings(shards_t *shards, const listing_t *listing)
{
    mgi_group_t *group = shards->world->group;
    uint64_t counts[MGI_MAX_ENDPOINTS];
    if (!succeeded(mgi_group_all_gather(group, &listing->count, sizeof(uint64_t), counts, 0)))
        return false;
    for (int rank = 0; rank < ranks_of(shards); rank++)
        shards->count = counts[rank] > shards->count ? counts[rank] : shards->count;
    shards->digits = calloc((size_t)ranks_of(shards), shards->count);
    shards->contents = calloc(shards->count, sizeof(contents_t));
    return ranks_succeeded(shards->world,
                           (shards->digits && shards->contents) ||
                               print_failure("there is no memory to list the shards")) &&
           succeeded(
               mgi_group_all_gather(group, listing->digits, shards->count, shards->digits, 0));
}

/* dbgen never shards nations and regions, so among shards one host may have the only copy. */
static bool check_whole(const shards_t *shards, const listing_t *listing, const char *hint)
{
    const int holder = holder_of(shards, 0);
    if (listing->digits[0] || (holder >= 0 && shards->table <= NATION))
        return true;
    return print_failure(
        "cannot open %s/%s.tbl: %s%s%s", shards->folder, name_of(shards), strerror(ENOENT), hint,
        holder < 0 ? ""
                   : "; every rank must see a whole table, while a shard, whose name "
                     "ends in .tbl.1, .tbl.2 and so on, may be on one host");
}

static bool check_names(const shards_t *shards, const listing_t *listing)
{
    const char *name = name_of(shards);
    char hint[NAME_MAX + 64] = "";
    if (*listing->compressed)
        snprintf(hint, sizeof(hint), " (%s is compressed; unpack it)", listing->compressed);
    if (shards->count == 1)
        return check_whole(shards, listing, hint);
    if (holder_of(shards, 0) >= 0)
        return print_failure("%s has both the whole table %s.tbl (at rank %d) and shards such as "
                             "%s.tbl.%zu (at rank %d); remove the one or the others",
                             shards->folder, name, holder_of(shards, 0), name, shards->count - 2,
                             holder_of(shards, shards->count - 1));
    /* Shards may be numbered from 0 or from 1. */
    for (size_t file = 2; file < shards->count; file++) {
        if (holder_of(shards, file) < 0)
            return print_failure(
                "the shard %s/%s.tbl.%zu is missing%s: no rank sees it, though there "
                "is a %s.tbl.%zu; copy it to one of the hosts",
                shards->folder, name, file - 1, hint, name, shards->count - 2);
    }
    return true;
}

bool shards_find(shards_t *shards, const world_t *world, const char *folder, table_id_t table)
{
    static listing_t listing;
    memset(&listing, 0, sizeof(listing));
    *shards = (shards_t){.world = world, .folder = folder, .table = table, .count = 1};
    return ranks_succeeded(world, list_folder(shards, &listing)) &&
           gather_listings(shards, &listing) &&
           ranks_succeeded(world, check_names(shards, &listing));
}

void shards_free(shards_t *shards)
{
    free(shards->digits);
    free(shards->contents);
}

static void path_at(const shards_t *shards, int rank, size_t file, char *path)
{
    if (file)
        snprintf(path, PATH_MAX, "%s/%s.tbl.%0*zu", shards->folder, name_of(shards),
                 digits_at(shards, rank, file), file - 1);
    else
        snprintf(path, PATH_MAX, "%s/%s.tbl", shards->folder, name_of(shards));
}

bool shards_path(const shards_t *shards, size_t file, char *path)
{
    const int rank = mgi_group_rank(shards->world->group);
    path_at(shards, rank, file, path);
    return digits_at(shards, rank, file) != 0;
}

endpoint_range_t shards_readers(const shards_t *shards, size_t file)
{
    endpoint_range_t readers = {0, 0};
    for (int rank = 0; rank < ranks_of(shards); rank++) {
        mgi_rank_info_t info = MGI_RANK_INFO_INIT;
        if (rank == mgi_group_rank(shards->world->group))
            readers.first = readers.count;
        if (digits_at(shards, rank, file) &&
            mgi_group_rank_info(shards->world->group, rank, &info) == MGI_OK)
            readers.count += info.endpoint_count;
    }
    return readers;
}

static bool is_same(contents_t one, contents_t other)
{
    return one.rows == other.rows && one.digest == other.digest;
}

/* Stores the file's contents in all[file], to compare later files with. */
static bool compare_file(const shards_t *shards, size_t file, contents_t *all)
{
    const int holder = holder_of(shards, file);
    char path[PATH_MAX];
    if (holder < 0)
        return true;
    path_at(shards, holder, file, path);
    all[file] = all[(size_t)holder * shards->count + file];
    for (int rank = holder + 1; rank < ranks_of(shards); rank++) {
        const contents_t other = all[(size_t)rank * shards->count + file];
        if (digits_at(shards, rank, file) && !is_same(all[file], other))
            return print_failure("%s differs between ranks %d and %d (%" PRIu64 " and %" PRIu64
                                 " rows); give them the same file, or if each has a shard, number "
                                 "those %s.tbl.1, %s.tbl.2 and so on",
                                 path, holder, rank, all[file].rows, other.rows, name_of(shards),
                                 name_of(shards));
    }
    for (size_t earlier = 1; all[file].rows && earlier < file; earlier++) {
        if (is_same(all[earlier], all[file]))
            return print_failure(
                "the shard %s has the same rows as shard %zu, and they would count "
                "twice; replace the duplicate with the right shard",
                path, earlier - 1);
    }
    return true;
}

bool shards_compare(const shards_t *shards)
{
    const size_t bytes = shards->count * sizeof(contents_t);
    contents_t *all = calloc((size_t)ranks_of(shards), bytes);
    bool ok =
        ranks_succeeded(shards->world,
                        all || print_failure("there is no memory to compare the shards")) &&
        all &&
        succeeded(mgi_group_all_gather(shards->world->group, shards->contents, bytes, all, 0));
    for (size_t file = 0; ok && file < shards->count; file++)
        ok = compare_file(shards, file, all);
    free(all);
    return ok;
}
