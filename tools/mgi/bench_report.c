/* The parts of a report that several scenarios of `mgi bench`, and `mgi selftest`, share. */
#include "bench.h"

#include "base/settings.h"
#include "work/paths.h"

#include <inttypes.h>
#include <stdio.h>

uint64_t bench_slowdown(void)
{
    mgi_settings_t settings;
    return mgi_settings_read(&settings) == MGI_OK ? settings.values[MGI_SETTING_EMULATE] : 0;
}

void bench_print_end(const json_t *paths, bool verified)
{
    if (bench_slowdown())
        printf("  emulated: links run at their rates divided by %" PRIu64 "\n", bench_slowdown());
    paths_print(paths);
    printf("  %s\n", verified ? "verified" : "NOT VERIFIED");
}

void bench_print_pairs(const json_t *pairs)
{
    const json_t *pair, *path;
    size_t i, j;
    json_array_foreach (pairs, i, pair) {
        const double rate = real_at(pair, "gb_per_s");
        printf("  %4lld to %-4lld %9.3f GB/s%s\n", number_at(pair, "src"), number_at(pair, "dst"),
               rate, json_is_true(json_object_get(pair, "verified")) ? "" : ", NOT VERIFIED");
        json_array_foreach (json_object_get(pair, "paths"), j, path) {
            printf("%15s%9.3f GB/s on %s, by %s", "", rate * real_at(path, "share"),
                   text_at(path, "name"), text_at(path, "transport"));
            if (*text_at(path, "why_staged"))
                printf("; staged, since %s", text_at(path, "why_staged"));
            puts(json_is_true(json_object_get(path, "down")) ? " (down)"
                 : number_at(path, "bytes")                  ? ""
                                                             : " (unused)");
        }
    }
}
