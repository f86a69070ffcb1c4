#include "parts.h"

#include "outputs.h"
#include "work/print.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool check_older_part(const char *folder, DIR *list, const char *name, int count,
                             const tbl_reader_t *table)
{
    if (strncmp(name, "part-", 5) != 0)
        return true;
    char *end, written[32];
    const long number = strtol(name + 5, &end, 10);
    if (end == name + 5 || strcmp(end, ".tbl") != 0)
        return true;
    struct stat part, input;
    const bool exists = fstatat(dirfd(list), name, &part, 0) == 0;
    if (exists && fstat(fileno(table->file), &input) == 0 && S_ISREG(input.st_mode) &&
        part.st_dev == input.st_dev && part.st_ino == input.st_ino)
        return print_failure("the table is %s/%s, and its rows would replace those of every part "
                             "there; choose another --out",
                             folder, name);

    /* A leftover part from a run with more endpoints would look like duplicate rows. */
    snprintf(written, sizeof(written), "part-%ld.tbl", number);
    if (number < 0 || number >= count || strcmp(name, written) != 0 ||
        (exists && S_ISDIR(part.st_mode)))
        return print_failure("%s/%s would not be replaced; remove it, or choose another --out",
                             folder, name);
    return true;
}

static bool check_older_parts(const char *folder, int count, const tbl_reader_t *table)
{
    DIR *list = opendir(folder);
    if (!list)
        return print_failure("cannot use %s as a folder: %s", folder, strerror(errno));
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(list));)
        ok = check_older_part(folder, list, entry->d_name, count, table);
    closedir(list);
    return ok;
}

bool parts_open(const char *folder, const world_t *world, const tbl_reader_t *table)
{
    bool ok = outputs_begin(folder) && check_older_parts(folder, world->size, table);
    for (int part = 0; ok && part < world->count; part++) {
        char name[32];
        snprintf(name, sizeof(name), "part-%d.tbl", world->first + part);
        ok = outputs_add(name) &&
             (!table->header || parts_write_line(part, table->header, strlen(table->header)));
    }
    return ok;
}

bool parts_write_line(int part, const char *text, size_t bytes)
{
    return outputs_write(part, text, bytes) && outputs_write(part, "\n", 1);
}
