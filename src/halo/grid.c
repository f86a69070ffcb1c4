/* Choosing how many parts each dimension has. */
#include "halo/lattice.h"

#include <inttypes.h>
#include <math.h>

static int64_t max_parts(const lattice_shape_t *shape, int i)
{
    return shape->extents[i] / (shape->depths[i] ? shape->depths[i] : 1);
}

/* The face sites that the busiest endpoint receives. Its own sites break ties. */
static double cost_of(const lattice_shape_t *shape, const int *grid)
{
    double extents[DIMENSIONS], sites = 1, cut = 0;
    EACH_DIMENSION (i)
        sites *= extents[i] = ceil((double)shape->extents[i] / grid[i]);
    EACH_DIMENSION (i) {
        const int faces = grid[i] == 1 ? 0 : grid[i] == 2 && (shape->open_edges >> i & 1) ? 1 : 2;
        cut += faces * (double)shape->depths[i] * sites / extents[i];
    }
    return cut + sites / 16;
}

static bool fits(const lattice_shape_t *shape, const int *grid)
{
    EACH_DIMENSION (i) {
        if ((shape->grid[i] && grid[i] != shape->grid[i]) || grid[i] > max_parts(shape, i))
            return false;
    }
    return true;
}

static mgi_status_t check_given(const lattice_shape_t *shape, int endpoints)
{
    int64_t given = 1;
    bool is_whole = true;
    EACH_DIMENSION (i) {
        const int parts = shape->grid[i] ? shape->grid[i] : 1;
        given *= parts;
        is_whole &= shape->grid[i] != 0;
        if (parts > shape->extents[i])
            return mgi_fail(MGI_ERR_INVALID,
                            "the grid has %d parts along dimension %d, which has %" PRId64
                            " sites; use fewer",
                            parts, i, shape->extents[i]);
        if (parts > max_parts(shape, i))
            return mgi_fail(MGI_ERR_INVALID,
                            "the halo is %" PRId64
                            " deep along dimension %d, where a sub-lattice has "
                            "only %" PRId64 " sites; use a shallower halo, or fewer parts",
                            shape->depths[i], i, shape->extents[i] / parts);
    }
    if (is_whole ? given != endpoints : endpoints % given != 0)
        return mgi_fail(MGI_ERR_INVALID,
                        "the grid has %s%" PRId64 " parts, and the group %d endpoints; make them "
                        "equal, or leave the grid at zero",
                        is_whole ? "" : "a multiple of ", given, endpoints);
    return MGI_OK;
}

/* Ties go to the grid that cuts later dimensions, whose faces are contiguous.
 */
mgi_status_t mgi_grid_choose(lattice_shape_t *shape, int endpoints)
{
    int best[DIMENSIONS] = {0};
    double least = INFINITY;
    MGI_TRY(check_given(shape, endpoints));
    for (int x = 1; x <= endpoints; x++) {
        for (int y = 1; endpoints % x == 0 && x * y <= endpoints; y++) {
            for (int z = 1; endpoints % (x * y) == 0 && x * y * z <= endpoints; z++) {
                const int grid[] = {x, y, z, endpoints / (x * y * z)};
                if (endpoints % (x * y * z) || !fits(shape, grid) ||
                    cost_of(shape, grid) >= least * (1 - 1e-9))
                    continue;
                least = cost_of(shape, grid);
                EACH_DIMENSION (i)
                    best[i] = grid[i];
            }
        }
    }
    if (!best[0])
        return mgi_fail(
            MGI_ERR_INVALID,
            "no grid of %d parts leaves each as thick as its halo; use a larger lattice, "
            "a shallower halo, or another number of endpoints",
            endpoints);
    EACH_DIMENSION (i)
        shape->grid[i] = best[i];
    return MGI_OK;
}
