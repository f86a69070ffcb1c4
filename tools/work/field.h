/* A periodic 4-D lattice with one field of random sites, for the benchmarks of halos. */
#ifndef MGI_TOOLS_FIELD_H
#define MGI_TOOLS_FIELD_H

#include "work/world.h"

#include <mgi/halo.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct site_field {
    const world_t *world;
    uint64_t site_bytes;
    mgi_lattice_t *lattice;
    mgi_halo_t *halo;
    int grid[MGI_MAX_DIMENSIONS];
    uint64_t halo_bytes; /* Of one endpoint. */

    /* By this process's endpoint. */
    mgi_geometry_t geometries[MAX_ENDPOINTS];
    void *data[MAX_ENDPOINTS];
} site_field_t;

/* Each endpoint has `extent` sites along each dimension, and a halo 1 deep. Close it even on
 * failure. */
bool field_open(site_field_t *field, const world_t *world, uint64_t extent, uint64_t site_bytes);
void field_close(site_field_t *field);

/* These take one of this process's endpoints, from 0. Filling clears the halo. */
bool field_fill(const site_field_t *field, int index, uint64_t seed);
bool field_check(const site_field_t *field, int index, uint64_t seed, bool *is_right);

#ifdef __cplusplus
}
#endif

#endif
