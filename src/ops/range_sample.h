/* The bounds of a range shuffle, from a sample of its keys. */
#ifndef MGI_OPS_RANGE_SAMPLE_H
#define MGI_OPS_RANGE_SAMPLE_H

#include "ops/result.h"

/*
 * Collective. Reads the whole input, and then rewinds the reader. `keys` are positions in the
 * reader's tables. All ranks get the same bounds, in host memory; release them even on failure.
 */
mgi_status_t mgi_range_sample(mgi_result_t *result, const uint32_t *keys, uint32_t partitions,
                              mgi_table_t *bounds);

#endif
