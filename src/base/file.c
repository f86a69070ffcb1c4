#include "base/file.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

mgi_status_t mgi_text_decode(mgi_pool_t *pool, char **text, size_t *bytes)
{
    if (*bytes < 2 || (memcmp(*text, "\xff\xfe", 2) != 0 && memcmp(*text, "\xfe\xff", 2) != 0))
        return MGI_OK;
    size_t left = *bytes, room = *bytes / 2 * 3;
    char *decoded;
    MGI_TRY(mgi_pool_new(pool, decoded, room + 1));
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return mgi_fail(MGI_ERR_SYSTEM, "iconv cannot read UTF-16 (%s); save the file as UTF-8",
                        strerror(errno));
    char *from = *text, *to = decoded;
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    if (left)
        return mgi_fail(MGI_ERR_INVALID,
                        "the UTF-16 is damaged or truncated at byte %zu; save the file again",
                        *bytes - left + 1);
    *text = decoded;
    *bytes = (size_t)(to - decoded);
    return MGI_OK;
}

static mgi_status_t read_stream(mgi_pool_t *pool, FILE *file, const char *path,
                                mgi_file_limit_t *limit, char **text, size_t *bytes)
{
    struct stat info;
    const size_t size =
        fstat(fileno(file), &info) == 0 && S_ISREG(info.st_mode) ? (size_t)info.st_size : 0;
    MGI_LIST(char) list = {0};
    uint32_t most = 0;
    for (size_t step = MGI_FILE_HEAD_BYTES; !feof(file);) {
        MGI_TRY(mgi_list_reserve(pool, &list, step + 1));
        list.count += (uint32_t)fread(list.items + list.count, 1, step, file);
        if (ferror(file))
            return mgi_fail(MGI_ERR_SYSTEM, "cannot read %s: %s", path, strerror(errno));
        list.items[list.count] = '\0';
        most = most ? most : limit(list.items, list.count);
        if (list.count > most || size > most)
            return mgi_fail(MGI_ERR_INVALID,
                            "%s is larger than the limit of %u MiB; is it the right file?", path,
                            most >> 20);
        step = size > list.count ? size - list.count + 1 : MGI_FILE_HEAD_BYTES;
    }
    *text = list.items;
    *bytes = list.count;
    MGI_TRY_AT(mgi_text_decode(pool, text, bytes), "%s", path);
    return MGI_OK;
}

mgi_status_t mgi_file_read_limited(mgi_pool_t *pool, const char *path, mgi_file_limit_t *limit,
                                   char **text, size_t *bytes)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return mgi_fail(MGI_ERR_SYSTEM, "cannot open %s: %s", path, strerror(errno));
    const mgi_status_t status = read_stream(pool, file, path, limit, text, bytes);
    fclose(file);
    return status;
}

static uint32_t small_limit(const char *head, size_t bytes)
{
    (void)head, (void)bytes;
    return MGI_MAX_SMALL_FILE_BYTES;
}

mgi_status_t mgi_file_read(mgi_pool_t *pool, const char *path, char **text, size_t *bytes)
{
    return mgi_file_read_limited(pool, path, small_limit, text, bytes);
}
