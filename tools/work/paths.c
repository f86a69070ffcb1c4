#include "work/paths.h"

#include "work/print.h"

#include <stdio.h>

#define MAX_LINES 24

static json_int_t integer_at(const json_t *path, const char *key)
{
    return json_integer_value(json_object_get(path, key));
}

static double real_at(const json_t *path, const char *key)
{
    return json_real_value(json_object_get(path, key));
}

static const char *kind_name(uint64_t kind)
{
    return kind == MGI_PATH_DIRECT   ? "direct"
           : kind == MGI_PATH_RELAY  ? "relay"
           : kind == MGI_PATH_BOUNCE ? "bounce"
                                     : "rail";
}

/* `before` is the same path in the round's earlier transfers; or NULL. */
static json_t *describe(const mgi_path_stats_t *path, const json_t *before)
{
    const double share = path->bytes ? path->share : real_at(before, "share");
    return json_pack("{s:i, s:i, s:s, s:s, s:s, s:I, s:f, s:f, s:f, s:f, s:b, s:s?, s:I}", "src",
                     path->source, "dst", path->destination, "kind", kind_name(path->kind), "name",
                     path->name, "transport", path->transport, "bytes",
                     (json_int_t)path->bytes + integer_at(before, "bytes"), "share", share,
                     "planned_share", path->planned_share, "weight", path->weight, "stall_seconds",
                     (double)path->stalled_ns * 1e-9 + real_at(before, "stall_seconds"), "down",
                     path->is_down, "why_staged", path->why_staged, "resent_bytes",
                     (json_int_t)path->resent_bytes + integer_at(before, "resent_bytes"));
}

bool paths_count(const world_t *world, mgi_transfer_t *transfer, json_t *paths,
                 path_totals_t *totals)
{
    const endpoint_range_t to = world->destinations;
    size_t place = 0;
    for (int source = world->first; source < world->first + world->count; source++) {
        for (int destination = to.first;
             range_contains(world->sources, source) && range_contains(to, destination);
             destination++) {
            mgi_path_stats_t path = MGI_PATH_STATS_INIT;
            mgi_status_t status;
            for (size_t i = 0;
                 (status = mgi_transfer_path(transfer, source, destination, i, &path)) == MGI_OK;
                 i++, place++) {
                totals->kept_bytes += source == destination ? path.bytes : 0;
                totals->resent_bytes += path.resent_bytes;
                if (place < json_array_size(paths))
                    json_array_set_new(paths, place, describe(&path, json_array_get(paths, place)));
                else if (paths)
                    json_array_append_new(paths, describe(&path, NULL));
            }
            if (status != MGI_END)
                return succeeded(status);
        }
    }
    return true;
}

json_t *paths_of_result(const mgi_result_t *result)
{
    json_t *paths = json_array();
    mgi_path_stats_t path = MGI_PATH_STATS_INIT;
    for (size_t i = 0; mgi_result_path(result, i, &path) == MGI_OK; i++)
        json_array_append_new(paths, describe(&path, NULL));
    return paths;
}

void paths_of_mailbox(mgi_mailbox_t *box, int destination, json_t *paths)
{
    mgi_path_stats_t path = MGI_PATH_STATS_INIT;
    for (size_t i = 0; mgi_mailbox_path(box, destination, i, &path) == MGI_OK; i++)
        json_array_append_new(paths, describe(&path, NULL));
}

static bool is_of_pair(const json_t *path, const json_t *other)
{
    return other && integer_at(path, "src") == integer_at(other, "src") &&
           integer_at(path, "dst") == integer_at(other, "dst");
}

void paths_print(const json_t *paths)
{
    const json_t *path;
    size_t i, lines = 0;
    json_array_foreach (paths, i, path) {
        if (!is_of_pair(path, json_array_get(paths, i + 1)) &&
            !(i && is_of_pair(path, json_array_get(paths, i - 1))))
            continue;
        if (lines++ == 0)
            printf("  %-10s %12s %7s %8s %10s  path\n", "pair", "MB", "share", "planned",
                   "stall ms");
        if (lines <= MAX_LINES)
            printf("  %3lld to %-3lld %12.1f %6.1f%% %7.1f%% %10.1f  %s%s\n",
                   integer_at(path, "src"), integer_at(path, "dst"),
                   (double)integer_at(path, "bytes") / 1e6, 100 * real_at(path, "share"),
                   100 * real_at(path, "planned_share"), 1e3 * real_at(path, "stall_seconds"),
                   json_string_value(json_object_get(path, "name")),
                   json_is_true(json_object_get(path, "down")) ? " (down)" : "");
    }
    if (lines > MAX_LINES)
        printf("  and %zu more, which --json lists\n", lines - MAX_LINES);
}
