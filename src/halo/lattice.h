/* The inside of a lattice. A cell is a position in its grid, numbered with the first dimension
 * fastest. */
#ifndef MGI_HALO_LATTICE_H
#define MGI_HALO_LATTICE_H

#include "channel/agreement.h"

#include <mgi/halo.h>

#define DIMENSIONS MGI_MAX_DIMENSIONS
#define EACH_DIMENSION(i) for (int(i) = 0; (i) < DIMENSIONS; (i)++)

/* A direction's code has a digit in base 3 for each dimension. */
#define CODES 81
#define OWN_CODE 40

/* Unused dimensions have extent 1. */
typedef struct mgi_shape_of_lattice {
    int64_t extents[DIMENSIONS], depths[DIMENSIONS];
    int grid[DIMENSIONS];
    uint32_t open_edges;
} lattice_shape_t;

struct mgi_lattice {
    mgi_pool_t pool;
    mgi_group_t *group;
    mgi_comm_t *comm;
    lattice_shape_t shape;
    int *cell_of, *endpoint_at;
    uint8_t codes[CODES]; /* Of its segments, in their order. */
    size_t segment_count;
    atomic_int halos;
};

/* geometry.c */
mgi_direction_t mgi_direction_of(int code);
int mgi_direction_order(int code);
int mgi_cell_beside(const lattice_shape_t *shape, int cell, int code); /* Or -1. */
int mgi_endpoint_beside(const mgi_lattice_t *lattice, int endpoint, int code);
void mgi_geometry_of(const mgi_lattice_t *lattice, int endpoint, uint64_t layout,
                     mgi_geometry_t *geometry);
mgi_segment_t mgi_segment_of(const mgi_geometry_t *geometry, int code); /* No neighbour. */

/* grid.c. Fills in the grid's zeros, or says why nothing fits. */
mgi_status_t mgi_grid_choose(lattice_shape_t *shape, int endpoints);

/* distances.c. Collective. Finds the cost of a byte between every two endpoints, on a logarithmic
 * scale. */
mgi_status_t mgi_distances_find(mgi_pool_t *pool, const mgi_agreement_t *agreement,
                                uint8_t **distances);

#define DISTANCE_STEPS_EACH_DOUBLING 8

/* placement.c. Every rank gets the same answer. */
mgi_status_t mgi_place_endpoints(const lattice_shape_t *shape, int count, const uint8_t *distances,
                                 int *endpoint_at);

#endif
