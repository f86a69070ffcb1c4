/**
 * Indexing the sites of a sub-lattice, in host and device code. docs/halos.md is the guide.
 *
 * A site has four coordinates. The first varies fastest, and those of unused dimensions are 0. They
 * are relative to the sub-lattice's first own site, so a halo site has a coordinate that is
 * negative or past the extent.
 */
#ifndef MGI_LATTICE_H
#define MGI_LATTICE_H

#include <mgi/detail/portable.h>

#define MGI_MAX_DIMENSIONS 4

/** With no flag, a field is one box of all sites and their halo. */
typedef enum mgi_layout_flag {
    MGI_LAYOUT_APPENDED = 1, /**< The own sites are one box, followed by a box per segment. */
    MGI_LAYOUT_HALF = 2      /**< The field stores only the sites of one parity. */
} mgi_layout_flag_t;

/** Plain data from mgi_lattice_geometry(), which a kernel may take by value. */
typedef struct mgi_geometry {
    size_t struct_size;                 /**< Set by MGI_GEOMETRY_INIT. */
    int64_t global[MGI_MAX_DIMENSIONS]; /**< The whole lattice's extents. */
    int64_t origin[MGI_MAX_DIMENSIONS]; /**< The sub-lattice's first site, in that lattice. */
    int64_t extents[MGI_MAX_DIMENSIONS];
    int64_t depths[MGI_MAX_DIMENSIONS];
    uint64_t layout;      /**< A mask of mgi_layout_flag_t. */
    int64_t own_sites;    /**< The product of its extents. */
    int64_t stored_sites; /**< The sites to allocate for a field. */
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

/** Returns the coordinates of the sub-lattice's own site number `n`, below `own_sites`. */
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

/** Returns the index in a field of an own or halo site, below `stored_sites`. */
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

/** Returns a site's index in the whole lattice, wrapping around the edges. */
MGI_INLINE int64_t mgi_site_global(const mgi_geometry_t *geometry, mgi_site_t site)
{
    int64_t number = 0;
    for (int i = MGI_MAX_DIMENSIONS - 1; i >= 0; i--) {
        const int64_t extent = geometry->global[i];
        number = number * extent + (geometry->origin[i] + site.at[i] + extent) % extent;
    }
    return number;
}

/** Returns 0 if a site's global coordinates have an even sum, and otherwise 1. */
MGI_INLINE int mgi_site_parity(const mgi_geometry_t *geometry, mgi_site_t site)
{
    int64_t sum = 0;
    for (int i = 0; i < MGI_MAX_DIMENSIONS; i++)
        sum += geometry->origin[i] + site.at[i];
    return (int)(sum & 1);
}

/**
 * Returns whether a stencil as deep as the halo reads only own sites when centred on `site`. Such a
 * site can be computed during an update.
 */
MGI_INLINE bool mgi_site_is_inner(const mgi_geometry_t *geometry, mgi_site_t site)
{
    bool is_inner = true;
    for (int i = 0; i < MGI_MAX_DIMENSIONS; i++)
        is_inner &= site.at[i] >= geometry->depths[i] &&
                    site.at[i] < geometry->extents[i] - geometry->depths[i];
    return is_inner;
}

#endif
