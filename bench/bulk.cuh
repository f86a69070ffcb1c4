/*
 * The bulk exchange that an engine would write without MGI: partition in one pass, copy, consume.
 * Like MGI, it does not copy the rows that an endpoint keeps.
 */
#ifndef MGI_BENCH_BULK_CUH
#define MGI_BENCH_BULK_CUH

#include "work/workload.h"

#include <vector>

class Bulk
{
public:
    /* Rows must have 8 bytes, or 16 times a power of two up to 512. */
    explicit Bulk(const workload_t &workload);
    ~Bulk();
    Bulk(const Bulk &) = delete;
    Bulk &operator=(const Bulk &) = delete;

    /* Leaves each endpoint's digest where workload_matches() looks for it. */
    bool run();

private:
    bool partition(int source);

    const workload_t &workload_;
    const int size_;
    std::vector<uint64_t> starts_; /* Of each destination's partition, in rows; then their end. */
    char *outgoing_ = nullptr;     /* By source, then destination. */
    char *incoming_ = nullptr;
    unsigned long long *counts_ = nullptr;
};

#endif
