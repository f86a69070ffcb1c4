#include "base/timeline.h"

#include "base/descriptor.h"
#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct mgi_timeline {
    int file; /* Unbuffered, so that a forked child has nothing to flush. */
    int rank;
    pthread_mutex_t lock;
    int error; /* The errno of the first failed write. Under the lock. */
    mgi_text_t name;
};

static void note_write(mgi_timeline_t *timeline, bool is_written)
{
    if (!is_written && !timeline->error)
        timeline->error = errno ? errno : EIO;
}

mgi_status_t mgi_timeline_open(const char *path, int rank, mgi_timeline_t **out)
{
    mgi_timeline_t *timeline = calloc(1, sizeof(*timeline));
    if (!timeline)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a timeline");
    timeline->rank = rank;
    mgi_text_add(&timeline->name, rank ? "%s.%d" : "%s", path, rank);
    pthread_mutex_init(&timeline->lock, NULL);
    /* Opening a pipe may block, which MGI_OPEN does not allow. */
    const int opened = open(timeline->name.data, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    timeline->file = MGI_OPEN(opened);
    note_write(timeline,
               timeline->file >= 0 &&
                   dprintf(timeline->file,
                           "[{\"ph\": \"M\", \"name\": \"process_name\", \"pid\": %d, \"args\": "
                           "{\"name\": \"rank %d\"}}",
                           rank + 1, rank) > 0);
    if (timeline->error)
        return mgi_timeline_close(timeline);
    *out = timeline;
    return MGI_OK;
}

mgi_status_t mgi_timeline_close(mgi_timeline_t *timeline)
{
    if (!timeline)
        return MGI_OK;
    if (timeline->file >= 0 && !timeline->error) {
        note_write(timeline, dprintf(timeline->file, "]\n") > 0);
        /* A network file system reports a full disk only on sync. Pipes return EINVAL. */
        note_write(timeline, fdatasync(timeline->file) == 0 || errno == EINVAL);
    }
    mgi_close(&timeline->file);
    pthread_mutex_destroy(&timeline->lock);
    const mgi_status_t status =
        timeline->error
            ? mgi_fail(MGI_ERR_SYSTEM, "cannot write the timeline %s: %s; change MGI_TIMELINE",
                       timeline->name.data, strerror(timeline->error))
            : MGI_OK;
    free(timeline);
    return status;
}

static void add(mgi_timeline_t *timeline, uint32_t channel, uint64_t at, json_t *event)
{
    if (timeline) {
        mgi_json_set(&event, "pid", json_integer(timeline->rank + 1));
        mgi_json_set(&event, "tid", json_integer(channel));
        mgi_json_set(&event, "ts", json_integer((json_int_t)(at / 1000)));
    }
    char *text = timeline && event ? json_dumps(event, JSON_REAL_PRECISION(4)) : NULL;
    if (text) {
        pthread_mutex_lock(&timeline->lock);
        /* Nothing follows a failed write, so that the file has no hole. */
        if (!timeline->error)
            note_write(timeline, dprintf(timeline->file, ",\n%s", text) > 0);
        pthread_mutex_unlock(&timeline->lock);
    }
    free(text);
    json_decref(event);
}

void mgi_timeline_mark(mgi_timeline_t *timeline, uint32_t channel, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (timeline)
        add(timeline, channel, mgi_now(),
            json_pack("{s:s, s:o}", "ph", "i", "name", json_vsprintf(format, arguments)));
    va_end(arguments);
}

void mgi_timeline_span(mgi_timeline_t *timeline, uint32_t channel, const char *name, uint64_t began,
                       json_t *details)
{
    add(timeline, channel, began,
        json_pack("{s:s, s:s, s:I, s:o}", "ph", "X", "name", name, "dur",
                  (json_int_t)((mgi_now() - began) / 1000), "args", details));
}

void mgi_timeline_count(mgi_timeline_t *timeline, uint32_t channel, const char *name,
                        json_t *values)
{
    add(timeline, channel, mgi_now(),
        json_pack("{s:s, s:s, s:o}", "ph", "C", "name", name, "args", values));
}
