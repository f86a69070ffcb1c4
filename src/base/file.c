#include "base/file.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static mgi_status_t read_stream(mgi_pool_t *pool, FILE *file, const char *path, char **text,
                                size_t *bytes)
{
    MGI_LIST(char) list = {0};
    do {
        MGI_TRY(mgi_list_reserve(pool, &list, 4096));
        list.count +=
            (uint32_t)fread(list.items + list.count, 1, list.capacity - list.count - 1, file);
        if (list.count > MGI_MAX_FILE_BYTES)
            return mgi_fail(MGI_ERR_INVALID, "%s is larger than the limit of %u MiB", path,
                            MGI_MAX_FILE_BYTES >> 20);
        if (ferror(file))
            return mgi_fail(MGI_ERR_SYSTEM, "cannot read %s: %s", path, strerror(errno));
    } while (!feof(file));
    list.items[list.count] = '\0';
    *text = list.items;
    *bytes = list.count;
    return MGI_OK;
}

mgi_status_t mgi_file_read(mgi_pool_t *pool, const char *path, char **text, size_t *bytes)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return mgi_fail(MGI_ERR_SYSTEM, "cannot open %s: %s", path, strerror(errno));
    const mgi_status_t status = read_stream(pool, file, path, text, bytes);
    fclose(file);
    return status;
}

static bool write_and_close(FILE *file, const char *text)
{
    if (!file)
        return false;
    const bool written = fputs(text, file) >= 0;
    return fclose(file) == 0 && written;
}

static bool replace(const char *path, const char *text)
{
    char target[PATH_MAX], draft[PATH_MAX + 32];
    if (realpath(path, target)) /* A symbolic link stays one. */
        path = target;
    snprintf(draft, sizeof(draft), "%s.%ld.tmp", path, (long)gettid());
    FILE *file = fopen(draft, "wxe");
    if (write_and_close(file, text) && rename(draft, path) == 0)
        return true;
    const int cause = errno;
    if (file)
        unlink(draft);
    errno = cause;
    return false;
}

mgi_status_t mgi_file_write(const char *path, const char *text)
{
    struct stat info;
    const bool is_special = stat(path, &info) == 0 && !S_ISREG(info.st_mode);
    if (is_special ? write_and_close(fopen(path, "we"), text) : replace(path, text))
        return MGI_OK;
    return mgi_fail(MGI_ERR_SYSTEM, "cannot write %s: %s", path, strerror(errno));
}
