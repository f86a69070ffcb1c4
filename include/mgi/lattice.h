/**
 * Where a site lies in a sub-lattice's fields, for host and device code. docs/halos.md is the
 * guide.
 *
 * A site has four coordinates, of which the first varies fastest; those that a lattice lacks are 0.
 * They count from the sub-lattice's own first site, so a halo's are negative or past the extent.
 */
#ifndef MGI_LATTICE_H
#define MGI_LATTICE_H

#include <mgi/detail/portable.h>

#define MGI_MAX_DIMENSIONS 4

/** With no flag, a field is one box of all sites and their halo. */
typedef enum mgi_layout_flag {
    MGI_LAYOUT_APPENDED = 1, /**< The own sites are one box, and each segment another after it. */
    MGI_LAYOUT_HALF = 2      /**< It has room only for the sites of one parity. */
} mgi_layout_flag_t;

/** Plain data from mgi_lattice_geometry(), which a kernel may take by value. */
typedef struct mgi_geometry {
    size_t struct_size;                 /**< Set by MGI_GEOMETRY_INIT. */
    int64_t global[MGI_MAX_DIMENSIONS]; /**< The whole lattice's extents. */
    int64_t origin[MGI_MAX_DIMENSIONS]; /**< Where its first site is in that. */
    int64_t extents[MGI_MAX_DIMENSIONS];
    int64_t depths[MGI_MAX_DIMENSIONS];
    uint64_t layout;      /**< A mask of mgi_layout_flag_t. */
    int64_t own_sites;    /**< The product of its extents. */
    int64_t stored_sites; /**< That a field needs room for. */
    int64_t starts[81];   /**< For mgi_site_index(). */
} mgi_geometry_t;

#define MGI_GEOMETRY_INIT                                                                          \
    {                                                                                              \
        sizeof(mgi_geometry_t), {0}, {0}, {0}, {0}, 0, 0, 0,                                       \
        {                                                                                          \
            0                                                                                      \
        }                                                                                          \
    }

typedef struct mgi_site {
    int64_t at[MGI_MAX_DIMENSIONS];
} mgi_site_t;

/** Own site number `n`, below `own_sites`. */
MGI_INLINE mgi_site_t mgi_site_own(const mgi_geometry_t *geometry, int64_t n)
{
    mgi_site_t site;
    for (int i = 0; i < MGI_MAX_DIMENSIONS; i++) {
        site.at[i] = n % geometry->extents[i];
        n /= geometry->extents[i];
    }
    return site;
}

MGI_INLINE mgi_site_t mgi_site_step(mgi_site_t site, int dimension, int64_t steps)
{
    for (int i = 0; i < MGI_MAX_DIMENSIONS; i++)
        site.at[i] += i == dimension ? steps : 0;
    return site;
}

/** The place in a field of an own or halo site, below `stored_sites`. */
MGI_INLINE int64_t mgi_site_index(const mgi_geometry_t *geometry, mgi_site_t site)
{
    int64_t index = 0;
    int box = 0;
    for (int i = MGI_MAX_DIMENSIONS - 1; i >= 0; i--) {
        const int64_t extent = geometry->extents[i], depth = geometry->depths[i];
        int64_t at = site.at[i] + depth, width = extent + 2 * depth;
        if (geometry->layout & MGI_LAYOUT_APPENDED) {
            const int side = (at >= depth) + (at >= depth + extent);
            at -= side == 0 ? 0 : side == 1 ? depth : depth + extent;
            width = side == 1 ? extent : depth;
            box = 3 * box + side;
        }
        if (i == 0 && (geometry->layout & MGI_LAYOUT_HALF)) {
            at /= 2;
            width = (width + 1) / 2;
        }
        index = index * width + at;
    }
    return geometry->layout & MGI_LAYOUT_APPENDED ? geometry->starts[box] + index : index;
}

/** Its number in the whole lattice, taken round the edges. */
MGI_INLINE int64_t mgi_site_global(const mgi_geometry_t *geometry, mgi_site_t site)
{
    int64_t number = 0;
    for (int i = MGI_MAX_DIMENSIONS - 1; i >= 0; i--) {
        const int64_t extent = geometry->global[i];
        number = number * extent + (geometry->origin[i] + site.at[i] + extent) % extent;
    }
    return number;
}

/** 0 if its coordinates in the whole lattice have an even sum, and else 1. */
MGI_INLINE int mgi_site_parity(const mgi_geometry_t *geometry, mgi_site_t site)
{
    int64_t sum = 0;
    for (int i = 0; i < MGI_MAX_DIMENSIONS; i++)
        sum += geometry->origin[i] + site.at[i];
    return (int)(sum & 1);
}

/** Whether a stencil as deep as the halo keeps to own sites there, and so needs no update. */
MGI_INLINE bool mgi_site_is_inner(const mgi_geometry_t *geometry, mgi_site_t site)
{
    bool is_inner = true;
    for (int i = 0; i < MGI_MAX_DIMENSIONS; i++)
        is_inner &= site.at[i] >= geometry->depths[i] &&
                    site.at[i] < geometry->extents[i] - geometry->depths[i];
    return is_inner;
}

#endif
