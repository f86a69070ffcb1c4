/* How few SMs fill an NVLink. */
#ifndef MGI_BENCH_FEWEST_SMS_CUH
#define MGI_BENCH_FEWEST_SMS_CUH

#include "work/workload.h"

/* Prints one JSON line. `target` has room for the workload's bytes. */
bool compare_sms(const char *name, workload_t &workload, char *target);

#endif
