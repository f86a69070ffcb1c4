#include "parts.h"

#include "work/backend.h"
#include "work/say.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Static, since a signal handler reads it. */
static struct {
    char folder[PATH_MAX - 64];
    size_t first_made; /* The length of the outermost folder that we made, or 0. */
    int first;
    volatile sig_atomic_t count;
    char drafts[MOST_ENDPOINTS][PATH_MAX];
    FILE *files[MOST_ENDPOINTS];
} parts;

/* These two use only calls that a signal handler may. */
static void remove_drafts(void)
{
    for (int part = 0; part < parts.count; part++)
        unlink(parts.drafts[part]);
}

void parts_remove_folders(void)
{
    for (size_t end = strlen(parts.folder); parts.first_made && end >= parts.first_made; end--) {
        if (parts.folder[end] == '/' || parts.folder[end] == '\0') {
            parts.folder[end] = '\0';
            rmdir(parts.folder);
        }
    }
}

static void on_signal(int number)
{
    remove_drafts();
    parts_remove_folders();
    raise(number);
}

static void catch_signals(void)
{
    static const int fatal[] = {SIGINT, SIGTERM, SIGHUP};
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = (int)SA_RESETHAND};
    for (size_t i = 0; i < sizeof(fatal) / sizeof(fatal[0]); i++) {
        struct sigaction before;
        if (sigaction(fatal[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(fatal[i], &action, NULL);
    }
    /* A limit on file sizes then shows as a failed write. */
    signal(SIGXFSZ, SIG_IGN);
}

static bool make_folders(void)
{
    char path[sizeof(parts.folder)];
    const size_t length = strlen(parts.folder);
    for (size_t end = 1; end <= length; end++) {
        if (end < length && parts.folder[end] != '/')
            continue;
        snprintf(path, sizeof(path), "%.*s", (int)end, parts.folder);
        if (mkdir(path, 0777) == 0)
            parts.first_made = parts.first_made ? parts.first_made : end;
        else if (errno != EEXIST)
            return say_error("cannot make the folder %s: %s", path, strerror(errno));
    }
    return true;
}

/* Beside the new parts, one from a run with more endpoints would look like repeated rows. */
static bool check_older_parts(int count)
{
    DIR *folder = opendir(parts.folder);
    if (!folder)
        return say_error("cannot use %s as a folder: %s", parts.folder, strerror(errno));
    bool ok = true;
    for (const struct dirent *entry; ok && (entry = readdir(folder));) {
        if (strncmp(entry->d_name, "part-", 5) != 0)
            continue;
        char *end;
        const long number = strtol(entry->d_name + 5, &end, 10);
        if (end == entry->d_name + 5 || strcmp(end, ".tbl") != 0)
            continue;
        if (number >= count || entry->d_type == DT_DIR)
            ok = say_error("%s/%s would not be replaced; remove it, or choose another --out",
                           parts.folder, entry->d_name);
    }
    closedir(folder);
    return ok;
}

bool parts_open(const char *folder, int first, int count, int total)
{
    parts.first = first;
    if (strlen(folder) >= sizeof(parts.folder))
        return say_error("the path of --out is too long");
    snprintf(parts.folder, sizeof(parts.folder), "%s", folder);
    catch_signals();
    if (!make_folders() || !check_older_parts(total))
        return false;

    for (int part = 0; part < count; part++) {
        snprintf(parts.drafts[part], PATH_MAX, "%s/.part-%d.%d", folder, first + part,
                 (int)getpid());
        parts.files[part] = fopen(parts.drafts[part], "wbx");
        if (!parts.files[part])
            return say_error("cannot write in %s: %s", folder, strerror(errno));
        parts.count = part + 1;
    }
    return true;
}

static bool write_failed(int part)
{
    return say_error("cannot write %s/part-%d.tbl: %s", parts.folder, parts.first + part,
                     strerror(errno));
}

bool parts_write_line(int part, const char *text, size_t bytes)
{
    FILE *file = parts.files[part];
    return (fwrite_unlocked(text, 1, bytes, file) == bytes && putc_unlocked('\n', file) != EOF) ||
           write_failed(part);
}

bool parts_close(void)
{
    bool ok = true;
    for (int part = 0; part < parts.count && ok; part++) {
        ok = fclose(parts.files[part]) == 0 || write_failed(part);
        parts.files[part] = NULL;
    }
    return ok;
}

bool parts_commit(void)
{
    bool ok = true;
    for (int part = 0; part < parts.count && ok; part++) {
        char path[PATH_MAX];
        snprintf(path, sizeof(path), "%s/part-%d.tbl", parts.folder, parts.first + part);
        ok = rename(parts.drafts[part], path) == 0 || write_failed(part);
    }
    return ok;
}

void parts_discard(void)
{
    for (int part = 0; part < parts.count; part++) {
        if (parts.files[part])
            fclose(parts.files[part]);
    }
    remove_drafts();
}
