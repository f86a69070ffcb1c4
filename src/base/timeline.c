#include "base/timeline.h"

#include "base/thread.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct mgi_timeline {
    FILE *file;
    int rank;
};

mgi_status_t mgi_timeline_open(const char *path, int rank, mgi_timeline_t **out)
{
    mgi_text_t name;
    mgi_text_clear(&name);
    mgi_text_add(&name, rank ? "%s.%d" : "%s", path, rank);
    mgi_timeline_t *timeline = malloc(sizeof(*timeline));
    if (!timeline || !(timeline->file = fopen(name.data, "we"))) {
        mgi_set_error("cannot write the timeline %s: %s; change MGI_TIMELINE", name.data,
                      strerror(errno));
        free(timeline);
        return MGI_ERR_SYSTEM;
    }
    timeline->rank = rank;
    fprintf(timeline->file,
            "[{\"ph\": \"M\", \"name\": \"process_name\", \"pid\": %d, \"args\": {\"name\": \"rank "
            "%d\"}}",
            rank + 1, rank);
    *out = timeline;
    return MGI_OK;
}

void mgi_timeline_close(mgi_timeline_t *timeline)
{
    if (!timeline)
        return;
    fputs("]\n", timeline->file);
    fclose(timeline->file);
    free(timeline);
}

static void add(mgi_timeline_t *timeline, uint32_t channel, uint64_t at, json_t *event)
{
    if (timeline) {
        mgi_json_set(&event, "pid", json_integer(timeline->rank + 1));
        mgi_json_set(&event, "tid", json_integer(channel));
        mgi_json_set(&event, "ts", json_integer((json_int_t)(at / 1000)));
    }
    if (timeline && event) {
        flockfile(timeline->file);
        fputs(",\n", timeline->file);
        json_dumpf(event, timeline->file, JSON_REAL_PRECISION(4));
        fflush(timeline->file);
        funlockfile(timeline->file);
    }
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
