#include "outputs.h"

#include "base/atomic_file.h"
#include "work/backend.h"
#include "work/print.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Static, since a signal handler reads it. */
static struct {
    char folder[PATH_MAX - 64];
    size_t first_made; /* The length of the outermost folder that we made, or 0. */
    atomic_int count;
    atomic_bool is_committing;
    atomic_int deferred_signal; /* A signal that arrived during the commit. */
    mgi_atomic_file_t atomic_files[MAX_ENDPOINTS];
} outputs;

/* Async-signal-safe. */
void outputs_remove_folders(void)
{
    for (size_t end = strlen(outputs.folder); outputs.first_made && end >= outputs.first_made;
         end--) {
        if (outputs.folder[end] == '/' || outputs.folder[end] == '\0') {
            outputs.folder[end] = '\0';
            rmdir(outputs.folder);
        }
    }
}

static void on_signal(int number)
{
    /* Stopping now would leave some files new and some old. */
    outputs.deferred_signal = number;
    if (outputs.is_committing)
        return;
    for (int file = 0; file < outputs.count; file++) {
        if (outputs.atomic_files[file].is_named)
            unlink(outputs.atomic_files[file].hidden);
    }
    outputs_remove_folders();
    signal(number, SIG_DFL);
    raise(number);
}

static void catch_signals(void)
{
    static const int fatal[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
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
    char path[sizeof(outputs.folder)];
    const size_t length = strlen(outputs.folder);
    for (size_t end = 1; end <= length; end++) {
        if (end < length && outputs.folder[end] != '/')
            continue;
        snprintf(path, sizeof(path), "%.*s", (int)end, outputs.folder);
        if (mkdir(path, 0777) == 0)
            outputs.first_made = outputs.first_made ? outputs.first_made : end;
        else if (errno != EEXIST)
            return print_failure("cannot make the folder %s: %s", path, strerror(errno));
    }
    return true;
}

bool outputs_begin(const char *folder)
{
    if (strlen(folder) >= sizeof(outputs.folder))
        return print_failure("the path of --out is too long");
    snprintf(outputs.folder, sizeof(outputs.folder), "%s", folder);
    catch_signals();
    return make_folders();
}

bool outputs_add(const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", outputs.folder, name);
    return succeeded(mgi_atomic_file_open(&outputs.atomic_files[outputs.count++], path));
}

bool outputs_write(int file, const void *data, size_t bytes)
{
    const mgi_atomic_file_t *atomic_file = &outputs.atomic_files[file];
    return fwrite_unlocked(data, 1, bytes, atomic_file->file) == bytes ||
           print_failure("cannot write %s: %s", atomic_file->path, strerror(errno));
}

bool outputs_flush(void)
{
    bool ok = true;
    for (int file = 0; ok && file < outputs.count; file++)
        ok = succeeded(mgi_atomic_file_flush(&outputs.atomic_files[file]));
    return ok;
}

bool outputs_commit(void)
{
    bool ok = true;
    outputs.is_committing = true;
    for (int file = 0; ok && file < outputs.count; file++) {
        ok = succeeded(mgi_atomic_file_commit(&outputs.atomic_files[file]));
        if (!ok && file)
            print_note("only some files in %s are of this run; run it again", outputs.folder);
    }
    outputs.is_committing = false;
    if (outputs.deferred_signal)
        raise(outputs.deferred_signal);
    return ok;
}

void outputs_close(void)
{
    for (int file = 0; file < outputs.count; file++)
        mgi_atomic_file_close(&outputs.atomic_files[file]);
}
