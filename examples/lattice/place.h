/* Helpers that let the lattice examples compile as C, for CPU endpoints, and as CUDA. */
#ifndef MGI_EXAMPLES_PLACE_H
#define MGI_EXAMPLES_PLACE_H

#include <mgi/halo.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_PARTS 64

/* This process's endpoints, all on the CPU or on its own GPU. */
typedef struct place {
    mgi_group_t *group;
    int first, count;
} place_t;

static inline void check(mgi_status_t status)
{
    if (status != MGI_OK) {
        fprintf(stderr, "%s%s\n", status == MGI_ERR_NO_DEVICE ? "skipped: " : "", mgi_last_error());
        exit(status == MGI_ERR_NO_DEVICE ? 77 : 1);
    }
}

#ifdef __CUDACC__

#define DEVICE_KIND MGI_DEVICE_CUDA
#define use_device(device) (cudaSetDevice(device) == cudaSuccess)

template <class Job, void (*Work)(const Job *, int64_t)>
__global__ void each_site(Job job, int64_t count)
{
    const int64_t n = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
    if (n < count)
        Work(&job, n);
}

/* Runs on the default stream, as the halo updates do. */
#define EACH_SITE(work, job)                                                                       \
    each_site<decltype(job), work>                                                                 \
        <<<(unsigned)((job).geometry.own_sites / 128 + 1), 128>>>(job, (job).geometry.own_sites)

static inline void *make_array(int64_t bytes)
{
    void *memory = NULL;
    if (cudaMalloc(&memory, (size_t)bytes) != cudaSuccess ||
        cudaMemset(memory, 0, (size_t)bytes) != cudaSuccess)
        exit(1);
    return memory;
}

#define free_array cudaFree
#define fetch(to, from, bytes) (cudaMemcpy(to, from, bytes, cudaMemcpyDefault) == cudaSuccess)

#else

#define DEVICE_KIND MGI_DEVICE_CPU
#define use_device(device) ((device) == MGI_CPU)

#define EACH_SITE(work, job)                                                                       \
    for (int64_t n = 0; n < (job).geometry.own_sites; n++)                                         \
    work(&(job), n)

static inline void *make_array(int64_t bytes)
{
    void *memory = calloc((size_t)bytes, 1);
    if (!memory)
        exit(1);
    return memory;
}

#define free_array free
#define fetch(to, from, bytes) memcpy(to, from, bytes)

#endif

/* With one endpoint each, the ranks of a host take its GPUs round-robin. */
static inline int own_device(void)
{
    mgi_group_options_t options = MGI_GROUP_OPTIONS_INIT;
    mgi_group_t *group;
    int device;
    options.endpoint_count = 1;
    options.device_kind = DEVICE_KIND;
    check(mgi_group_create(&options, &group));
    check(mgi_group_device(group, mgi_group_rank(group), &device));
    check(mgi_group_destroy(group));
    return device;
}

/* The first argument is the number of this process's endpoints. */
static inline place_t take_place(int argc, char **argv)
{
    const long count = argc > 1 ? strtol(argv[1], NULL, 10) : 1;
    mgi_group_options_t options = MGI_GROUP_OPTIONS_INIT;
    mgi_rank_info_t own = MGI_RANK_INFO_INIT;
    int devices[MAX_PARTS];
    place_t place;
    if (count < 1 || count > MAX_PARTS) {
        fprintf(stderr, "usage: %s [ENDPOINTS], with 1 to %d\n", argv[0], MAX_PARTS);
        exit(2);
    }
    const int device = own_device();
    if (!use_device(device)) {
        fprintf(stderr, "cannot use GPU %d\n", device);
        exit(1);
    }
    for (int i = 0; i < MAX_PARTS; i++)
        devices[i] = device;
    options.endpoint_count = (size_t)count;
    options.devices = devices;
    check(mgi_group_create(&options, &place.group));
    check(mgi_group_rank_info(place.group, mgi_group_rank(place.group), &own));
    place.first = own.first_endpoint;
    place.count = own.endpoint_count;
    return place;
}

/* Adds up an array that has a value for each own site. */
static inline long double add_up(const double *values, int64_t count)
{
    double *copy = (double *)malloc((size_t)count * sizeof(double));
    long double sum = 0;
    if (!copy || !fetch(copy, values, (size_t)count * sizeof(double)))
        exit(1);
    for (int64_t i = 0; i < count; i++)
        sum += copy[i];
    free(copy);
    return sum;
}

static inline double add_over_ranks(const place_t *place, long double own)
{
    static long double all[MGI_MAX_ENDPOINTS];
    long double sum = 0;
    check(mgi_group_all_gather(place->group, &own, sizeof(own), all, 0));
    for (int rank = 0; rank < mgi_group_rank_count(place->group); rank++)
        sum += all[rank];
    return (double)sum;
}

#endif
