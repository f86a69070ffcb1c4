/* What the scenarios of `mgi bench` share. */
#ifndef MGI_TOOLS_BENCH_H
#define MGI_TOOLS_BENCH_H

#include "command.h"

#include "work/team.h"

static inline uint64_t bench_bytes(const arguments_t *arguments, const team_t *team)
{
    return has_option(arguments, OPTION_BYTES) ? arguments->bytes
           : team->backend == &backend_cpu     ? UINT64_C(256) << 20
                                               : UINT64_C(1) << 30;
}

/* What the links' rates are divided by, if they are emulated; or 0. */
uint64_t bench_slowdown(void);

void bench_print_end(const json_t *paths, bool verified);

/* Runs `groupby` or `join`, and gives the exit status. */
int bench_operator(const arguments_t *arguments);

/* The same for `pingpong`, `overlap` and `am`; and for `halo`. */
int bench_messages(const arguments_t *arguments);
int bench_halo(const arguments_t *arguments);

#endif
