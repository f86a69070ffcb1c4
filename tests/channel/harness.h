/* Runs scenarios on the device that the suite was started for, and checks them. */
#ifndef MGI_TESTS_HARNESS_H
#define MGI_TESTS_HARNESS_H

#include "../support/ranks.h"
#include "processes.h"
#include "scenario.h"

#include <mgi/cpu.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum placement {
    ON_CPU,
    ON_GPU,
    ON_BOTH /* Even endpoints on the GPU, odd ones on the CPU. */
} placement_t;

extern placement_t placement;

/*
 * A transport, if endpoints are spread over up to three ranks; or NULL. If ranks are threads, the
 * first has the GPU to itself.
 */
extern const char *over;

/* Set for slow tools: fewer rows, lanes and repeats. */
extern bool light;

/* Whether GPUs' links take the copy engine. */
extern bool copies;

/* NOISE_BYTES, which all ranks share. */
extern char *noise;

/* All ranks share it, but a handle is valid only in its rank's process. */
typedef struct rig {
    /* By rank; the singular is rank 0's. */
    union {
        mgi_group_t *group, *groups[MAX_TEST_RANKS];
    };
    union {
        mgi_channel_t *channel, *channels[MAX_TEST_RANKS];
    };
    union {
        mgi_transfer_t *transfer, *transfers[MAX_TEST_RANKS];
    };
    int ranks;
    char id[MGI_GROUP_ID_BYTES];
    int size;
    int devices[MAX_TEST_ENDPOINTS];
    uint64_t sources, destinations; /* Masks. */
    mgi_transfer_options_t options;
    mgi_launch_t shape; /* For GPU endpoints. */

    scenario_t scenario;
    digest_t received[MAX_TEST_ENDPOINTS];
    int heard; /* Atomic. */
    struct gpu_side *gpus[MAX_TEST_RANKS];

    /* Copies of what a test gave by address, for other processes to read. */
    mgi_channel_options_t channel_options;
    int source_list[MAX_TEST_ENDPOINTS], destination_list[MAX_TEST_ENDPOINTS];
    char plan_file[32];
    uint32_t endpoint_sms[MAX_TEST_ENDPOINTS];
} rig_t;

/* Maps the rigs and the noise. It comes before processes_start(). */
void harness_prepare(void);

/* A fresh rig that the suite closes after the test, if the test has not. */
rig_t *rig_open(int size, const mgi_channel_options_t *given);
void rig_close(rig_t *rig);
int rig_close_all(void **state);

static inline int rig_rank_of(const rig_t *rig, int endpoint)
{
    return endpoint * rig->ranks / rig->size;
}

/* Options for rings so small that a short test goes round them many times. */
mgi_channel_options_t tiny_rings(void);

/* The steps of rig_run(), for tests that need to come between them. */
void rig_begin(rig_t *rig, scenario_t scenario);
void rig_launch(rig_t *rig);
void rig_check(rig_t *rig);
void rig_end(rig_t *rig);

/* For one rank's result. */
mgi_status_t rig_wait(rig_t *rig, int rank);

/* Runs a scenario that must deliver exactly what the reference says. */
void rig_run(rig_t *rig, scenario_t scenario);

/* The same, at the simple and at the low level. */
void rig_run_both_levels(rig_t *rig, scenario_t scenario);

/* Asserts that the transfer fails so, and that the channel then carries another. */
void rig_expect_failure(rig_t *rig, mgi_status_t status, const char *words);

/* Whether an endpoint has received a row of the running transfer. */
bool rig_has_heard(const rig_t *rig);

/* Skips the test if an environment variable of CUDA's made the library refuse a launch. */
void skip_if_environment_refused(mgi_status_t status);
void skip_if_launches_block(void);

/* They do not under compute-sanitizer, or for certain with one hardware queue. */
void skip_unless_kernels_overlap(void);

void sleep_ms(unsigned ms);

/* rank_calls.c. As on_all_ranks(), with the rig as the context. */
void rig_on_all_ranks(rig_t *rig, rank_function_t *function, mgi_status_t wanted,
                      const char *words);

/* Every rank then makes its channels with them, in a function that rig_on_all_ranks() calls. */
void rig_set_options(rig_t *rig, const mgi_channel_options_t *options);
mgi_status_t rig_make_channel(int rank, const rig_t *rig, mgi_channel_t **out);

mgi_status_t rig_measure(rig_t *rig, int rank, const mgi_channel_options_t *options,
                         mgi_channel_size_t *size);
mgi_status_t rig_cancel(rig_t *rig, int rank);

/* These two ask the source's rank. A path of another process has no texts. */
mgi_stats_t rig_stats(const rig_t *rig, int source, int destination);
mgi_status_t rig_path(const rig_t *rig, int source, int destination, size_t index,
                      mgi_path_stats_t *path);

/* runner_cpu.c */
void cpu_kernel(mgi_port_t *port, void *context);

/* runner_cuda.cu. Each is for the GPU endpoints of `own_rank`. */
void gpu_side_open(rig_t *rig);
void gpu_side_close(rig_t *rig);
void gpu_side_reset(rig_t *rig);
mgi_status_t gpu_side_launch(rig_t *rig, const mgi_launch_t *shapes, size_t count);
void gpu_side_read(rig_t *rig);
bool gpu_side_has_heard(const rig_t *rig);
size_t gpu_free_bytes(void);
int gpu_sms(void);

/* Gives the rig's launches a non-blocking stream that no other rig has. */
void gpu_side_use_own_stream(rig_t *rig);

/* Each runs one file's tests, and returns how many failed. */
int run_delivery_tests(void);
int run_failure_tests(void);
int run_path_tests(void);
int run_reuse_tests(void);
int run_launch_tests(void);

#define RIG_TEST(name) cmocka_unit_test_teardown(name, rig_close_all)

#ifdef __cplusplus
}
#endif

#endif
