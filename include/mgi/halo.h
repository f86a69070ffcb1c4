/**
 * Lattices split over a group's endpoints, and updates of their halos. docs/halos.md is the guide.
 *
 * The conventions of <mgi/mgi.h> hold here too.
 */
#ifndef MGI_HALO_H
#define MGI_HALO_H

#include <mgi/lattice.h>
#include <mgi/mgi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Lattices ------------------------------------------------------------------------------ */

/** A lattice that is split into one sub-lattice per endpoint. Immutable, and so thread-safe. */
typedef struct mgi_lattice mgi_lattice_t;

typedef struct mgi_lattice_options {
    size_t struct_size;                   /**< Set by MGI_LATTICE_OPTIONS_INIT. */
    uint64_t extents[MGI_MAX_DIMENSIONS]; /**< 0 for dimensions that are not used. */
    uint64_t depths[MGI_MAX_DIMENSIONS];  /**< Of the halo; 0 for none. */
    uint64_t grid[MGI_MAX_DIMENSIONS];    /**< Parts per dimension. Default: least halo traffic. */
    uint64_t open_edges;                  /**< A bit for each dimension that is not periodic. */
    uint64_t keeps_order; /**< Place endpoints in number order, not by link speed. */
} mgi_lattice_options_t;

#define MGI_LATTICE_OPTIONS_INIT                                                                   \
    {                                                                                              \
        sizeof(mgi_lattice_options_t), {0}, {0}, {0}, 0, 0                                         \
    }

/**
 * Splits a lattice over the group. Collective: all ranks pass the same options. In an uneven split,
 * the first parts have one more site.
 *
 * @retval MGI_ERR_INVALID  On every rank: a halo is deeper than a sub-lattice, the grid does not
 *                          fit the group, or two ranks disagree.
 */
MGI_API mgi_status_t mgi_lattice_create(mgi_group_t *group, const mgi_lattice_options_t *options,
                                        mgi_lattice_t **out);

/**
 * Frees a lattice.
 *
 * @retval MGI_ERR_BUSY  It still has halos, and stays valid.
 */
MGI_API mgi_status_t mgi_lattice_destroy(mgi_lattice_t *lattice);

/**
 * Returns the number of parts along each dimension, and any endpoint's coordinates in that grid.
 * Either output may be NULL.
 */
MGI_API mgi_status_t mgi_lattice_place(const mgi_lattice_t *lattice, int endpoint,
                                       int grid[MGI_MAX_DIMENSIONS], int place[MGI_MAX_DIMENSIONS]);

/** Describes any endpoint's sub-lattice in one `layout`, which is a mask of mgi_layout_flag_t. */
MGI_API mgi_status_t mgi_lattice_geometry(const mgi_lattice_t *lattice, int endpoint,
                                          uint64_t layout, mgi_geometry_t *geometry);

/** A side of a sub-lattice: -1, 0 or 1 along each dimension, and not all 0. */
typedef struct mgi_direction {
    int along[MGI_MAX_DIMENSIONS];
} mgi_direction_t;

/** The part of a halo that lies in one direction. */
typedef struct mgi_segment {
    size_t struct_size; /**< Set by MGI_SEGMENT_INIT. */
    mgi_direction_t direction;
    mgi_site_t first;
    int64_t extents[MGI_MAX_DIMENSIONS];
    int64_t sites;
    int64_t offset; /**< In sites, if all segments are stored one after another. */
    int order;      /**< Nonzero entries of `direction`: 1 for a face, up to 4 for a corner. */
    int neighbour;  /**< The endpoint that owns its sites; -1 beyond an open edge. */
    int rank;       /**< The neighbour's rank; or -1. */
    int is_same_host;
} mgi_segment_t;

#define MGI_SEGMENT_INIT                                                                           \
    {                                                                                              \
        sizeof(mgi_segment_t), {{0}}, {{0}}, {0}, 0, 0, 0, 0, 0, 0                                 \
    }

/**
 * Describes segment number `index`, from 0, of any endpoint. Faces come first, and corners last.
 *
 * @retval MGI_END  There are no more segments.
 */
MGI_API mgi_status_t mgi_lattice_segment(const mgi_lattice_t *lattice, int endpoint, size_t index,
                                         mgi_segment_t *segment);

/* ---- Halos --------------------------------------------------------------------------------- */

/**
 * A reusable plan for updating the halos of a set of fields. Each endpoint may have its own thread,
 * but calls for one endpoint must not overlap.
 */
typedef struct mgi_halo mgi_halo_t;

#define MGI_MAX_HALO_FIELDS 32

typedef enum mgi_parity { MGI_PARITY_ALL, MGI_PARITY_EVEN, MGI_PARITY_ODD } mgi_parity_t;

/** How a field is stored. Its memory is passed to each update. */
typedef struct mgi_halo_field {
    size_t struct_size; /**< Set by MGI_HALO_FIELD_INIT. */
    uint64_t site_bytes;
    uint64_t components; /**< If above 1: a struct of this many arrays, which split each site. */
    uint64_t component_stride; /**< Bytes from one array to the next. Default: packed. */
    uint64_t layout;           /**< A mask of mgi_layout_flag_t. */
    uint64_t parity;           /**< An mgi_parity_t: the sites to update. */
} mgi_halo_field_t;

#define MGI_HALO_FIELD_INIT                                                                        \
    {                                                                                              \
        sizeof(mgi_halo_field_t), 0, 0, 0, 0, 0                                                    \
    }

typedef struct mgi_halo_options {
    size_t struct_size;     /**< Set by MGI_HALO_OPTIONS_INIT. */
    uint64_t highest_order; /**< Of the segments to update; 1 for faces only. Default: all. */
    const mgi_direction_t *directions; /**< Of the segments to update. Default: all. */
    size_t direction_count;
} mgi_halo_options_t;

#define MGI_HALO_OPTIONS_INIT                                                                      \
    {                                                                                              \
        sizeof(mgi_halo_options_t), 0, NULL, 0                                                     \
    }

/**
 * Creates a plan for halo updates, with all of its buffers and connections. Collective: all ranks
 * pass the same options and fields, except for strides and layouts.
 */
MGI_API mgi_status_t mgi_halo_create(mgi_lattice_t *lattice, const mgi_halo_field_t *fields,
                                     size_t field_count, const mgi_halo_options_t *options,
                                     mgi_halo_t **out);

/**
 * Frees a halo plan, and cancels any unfinished update. It waits for its own GPU work, and up to
 * $MGI_STOP_MS for the ranks that map its GPU memory to destroy their plans too.
 *
 * @retval MGI_ERR_BUSY  Its GPU work did not finish within $MGI_STOP_MS. The plan stays valid.
 */
MGI_API mgi_status_t mgi_halo_destroy(mgi_halo_t *halo);

/**
 * Starts an update, without waiting for other endpoints. Until the update has finished, do not
 * write the border sites that neighbours copy, and do not read or write halo sites.
 *
 * @param endpoint  One of this process's endpoints, or MGI_EVERY for all of them in order.
 * @param data      A pointer to each field, on the endpoint's device. With MGI_EVERY: the first
 *                  endpoint's fields, then the second's, and so on.
 * @param stream    A cudaStream_t, for GPU endpoints. The update runs after the work queued on it.
 * @retval MGI_ERR_BUSY  The endpoint's last update has not finished.
 */
MGI_API mgi_status_t mgi_halo_start(mgi_halo_t *halo, int endpoint, void *const *data,
                                    void *stream);

/**
 * Waits for the neighbours' data, and finishes an update. On a CPU endpoint the halos are then up
 * to date. On a GPU they are up to date for work that is queued on the stream afterwards. A failure
 * is permanent, and spreads to every endpoint.
 *
 * @param timeout_ms  Limits only this call: 0 polls. The update fails after $MGI_TIMEOUT_MS.
 * @retval MGI_AGAIN  `timeout_ms` has passed, and the update is still running.
 */
MGI_API mgi_status_t mgi_halo_finish(mgi_halo_t *halo, int endpoint, uint64_t timeout_ms);

/** Makes this update and all later ones fail. Returns at once, and may overlap any other call. */
MGI_API mgi_status_t mgi_halo_cancel(mgi_halo_t *halo);

/** How an endpoint's sites reach one neighbour. Its strings live as long as the plan. */
typedef struct mgi_halo_path {
    size_t struct_size; /**< Set by MGI_HALO_PATH_INIT. */
    const char *way;    /**< "copy", "stores", "nic-direct" or "staged"; docs/halos.md has each. */
    const char *transport;
    const char *why_staged; /**< Why a GPU's sites pass through host memory; else NULL. */
    uint64_t bytes;         /**< In each update. */
} mgi_halo_path_t;

#define MGI_HALO_PATH_INIT                                                                         \
    {                                                                                              \
        sizeof(mgi_halo_path_t), NULL, NULL, NULL, 0                                               \
    }

/**
 * Describes how the sites of one of this process's endpoints reach a neighbour.
 *
 * @retval MGI_END  The two exchange nothing.
 */
MGI_API mgi_status_t mgi_halo_path(const mgi_halo_t *halo, int endpoint, int neighbour,
                                   mgi_halo_path_t *path);

#ifdef __cplusplus
}
#endif

#endif
