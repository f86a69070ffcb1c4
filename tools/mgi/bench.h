/* What the scenarios of `mgi bench` share. */
#ifndef MGI_TOOLS_BENCH_H
#define MGI_TOOLS_BENCH_H

#include "command.h"

#include "work/world.h"

static inline uint64_t bench_bytes(const arguments_t *arguments, const world_t *world)
{
    return has_option(arguments, OPTION_BYTES) ? arguments->bytes
           : world->backend == &backend_cpu    ? UINT64_C(256) << 20
                                               : UINT64_C(1) << 30;
}

static inline void bench_set_launch_options(const arguments_t *arguments, exchange_job_t *job)
{
    job->low_level = arguments->low_level;
    job->sms = (uint32_t)arguments->sms;
    job->block_threads = (uint32_t)arguments->block_threads;
}

/* The factor by which emulated links are slowed, or 0 without emulation. */
uint64_t bench_slowdown(void);

void bench_print_end(const json_t *paths, bool verified);

/* Runs `groupby` or `join`, and returns the exit status. */
int bench_operator(const arguments_t *arguments);

/* Likewise run `pingpong`, `overlap` or `am`; `halo`; and `pairs`. */
int bench_messages(const arguments_t *arguments);
int bench_halo(const arguments_t *arguments);
int bench_pairs(const arguments_t *arguments);
int bench_tables(const arguments_t *arguments); /* Also `spill`. */

/* Prints the `pairs` member of the JSON from `mgi bench pairs`. */
void bench_print_pairs(const json_t *pairs);

#endif
