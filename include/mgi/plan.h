/**
 * Plans: weighted paths for a pattern of traffic, merged into a forwarding table for each endpoint.
 *
 * docs/planning.md says which paths count, and describes the file. The conventions of
 * <mgi/mgi.h> hold here too.
 */
#ifndef MGI_PLAN_H
#define MGI_PLAN_H

#include <mgi/topology.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Immutable, and so thread-safe. */
typedef struct mgi_plan mgi_plan_t;

/** A path has at most this many hops from endpoint to endpoint, and so one relay fewer. */
#define MGI_MAX_HOPS 4

typedef enum mgi_pattern {
    MGI_PATTERN_ALL_TO_ALL,
    MGI_PATTERN_PAIR,       /**< From `source` to `destination`. */
    MGI_PATTERN_ONE_TO_ALL, /**< From `source`: different rows to each. */
    MGI_PATTERN_ALL_TO_ONE, /**< To `destination`. */
    MGI_PATTERN_MATRIX      /**< As given in `demand`. */
} mgi_pattern_t;

typedef struct mgi_plan_options {
    size_t struct_size; /**< Set by MGI_PLAN_OPTIONS_INIT. */
    uint64_t pattern;   /**< An mgi_pattern_t. */
    uint64_t source;
    uint64_t destination;

    /**
     * A row-major matrix of what each endpoint sends to each, in any unit. The diagonal is ignored.
     */
    const double *demand;
    size_t demand_rows; /**< Must be the number of endpoints. */

    /**
     * Each endpoint's vertex, a GPU or a CPU. Default: every GPU; if there is none, each host's
     * first CPU.
     */
    const size_t *endpoints;
    size_t endpoint_count;

    const size_t *failed_edges; /**< Plan without these. */
    size_t failed_edge_count;
    uint64_t timeout_ms; /**< Or MGI_FOREVER. Default: $MGI_TIMEOUT_MS. */
} mgi_plan_options_t;

#define MGI_PLAN_OPTIONS_INIT                                                                      \
    {                                                                                              \
        sizeof(mgi_plan_options_t), 0, 0, 0, NULL, 0, NULL, 0, NULL, 0, 0                          \
    }

/**
 * Finds the highest rate that all pairs of the pattern can send at once, over the fewest hops.
 *
 * @retval MGI_ERR_NO_ROUTE     mgi_last_error() names two endpoints that no path connects.
 * @retval MGI_ERR_UNSUPPORTED  The problem exceeds a size limit.
 */
MGI_API mgi_status_t mgi_plan_create(const mgi_topology_t *topology,
                                     const mgi_plan_options_t *options, mgi_plan_t **out);

/** Frees a plan. */
MGI_API void mgi_plan_destroy(mgi_plan_t *plan);

/** Returns a plan's topology, or NULL for NULL. The plan keeps the topology alive. */
MGI_API const mgi_topology_t *mgi_plan_topology(const mgi_plan_t *plan);

/**
 * Returns the vertex of an endpoint.
 *
 * @retval MGI_END  There are no more endpoints.
 */
MGI_API mgi_status_t mgi_plan_endpoint(const mgi_plan_t *plan, size_t endpoint, size_t *vertex);

/** Rates are for each pair; with a matrix, for each unit of demand. */
typedef struct mgi_plan_summary {
    size_t struct_size; /**< Set by MGI_PLAN_SUMMARY_INIT. */
    size_t endpoint_count;
    double rate_gb_per_s;        /**< INFINITY if no traffic crosses an edge. */
    double upper_bound_gb_per_s; /**< No plan can exceed it. */
    double single_path_gb_per_s; /**< If each pair used only one path with the fewest hops. */
    double seconds;              /**< The time that planning took. */
    size_t shape_count; /**< Classes of hosts that share tables; 0 if planned as a whole. */
    size_t bin_count;   /**< Stored for all tables together. */
} mgi_plan_summary_t;

#define MGI_PLAN_SUMMARY_INIT                                                                      \
    {                                                                                              \
        sizeof(mgi_plan_summary_t), 0, 0, 0, 0, 0, 0, 0                                            \
    }

/** Returns a plan's rate, its upper bound and its size. */
MGI_API mgi_status_t mgi_plan_summarize(const mgi_plan_t *plan, mgi_plan_summary_t *summary);

typedef struct mgi_edge_use {
    size_t struct_size; /**< Set by MGI_EDGE_USE_INIT. */
    double gb_per_s;    /**< At the plan's rate. */
    int is_bottleneck;  /**< It is one of the edges whose rates prove the upper bound. */
    int has_failed;
} mgi_edge_use_t;

#define MGI_EDGE_USE_INIT                                                                          \
    {                                                                                              \
        sizeof(mgi_edge_use_t), 0, 0, 0                                                            \
    }

/**
 * Returns the plan's load on one of the topology's edges.
 *
 * @retval MGI_END  There are no more edges.
 */
MGI_API mgi_status_t mgi_plan_edge(const mgi_plan_t *plan, size_t edge, mgi_edge_use_t *use);

/* ---- Tables and flows ---------------------------------------------------------------------- */

/** Valid only during the call to the visitor. */
typedef struct mgi_plan_path {
    size_t struct_size;
    size_t from, to; /**< Endpoints. */
    double weight;
    const size_t *edges; /**< None between endpoints on one vertex. */
    size_t edge_count;
} mgi_plan_path_t;

/** Any status but MGI_OK stops the iteration, and is returned to the caller. */
typedef mgi_status_t (*mgi_plan_visitor_t)(void *context, const mgi_plan_path_t *path);

/**
 * Visits the bins, or weighted next hops, in one row of an endpoint's forwarding table. A bin is a
 * sub-path to the next endpoint, and the weights add up to 1. Bins with the same next endpoint are
 * adjacent. A batch starts with MGI_MAX_HOPS left, and loses one with each hop. A row that no
 * traffic reaches has no bins.
 */
MGI_API mgi_status_t mgi_plan_table(const mgi_plan_t *plan, size_t endpoint, size_t destination,
                                    unsigned hops_left, mgi_plan_visitor_t visit, void *context);

/** Visits every end-to-end path of a pair of endpoints. Weights are in GB/s, at the plan's rate. */
MGI_API mgi_status_t mgi_plan_flows(const mgi_plan_t *plan, size_t source, size_t destination,
                                    mgi_plan_visitor_t visit, void *context);

/* ---- Files --------------------------------------------------------------------------------- */

/**
 * Formats a plan as JSON or DOT. JSON has the whole plan, with its topology and tables. DOT has the
 * graph, coloured by load.
 *
 * @param text  Release it with free().
 */
MGI_API mgi_status_t mgi_plan_format(const mgi_plan_t *plan, mgi_format_t format, char **text);

/** Writes a plan's JSON to a file. An existing file is replaced only on success. */
MGI_API mgi_status_t mgi_plan_save(const mgi_plan_t *plan, const char *path);

/**
 * Reads a plan, and checks that its tables are runnable, have no loop, and deliver its rate.
 *
 * @retval MGI_ERR_INVALID  mgi_last_error() names the place in the file.
 */
MGI_API mgi_status_t mgi_plan_load(const char *path, mgi_plan_t **out);

/** Reads a plan from memory, as mgi_plan_load() does from a file. */
MGI_API mgi_status_t mgi_plan_parse(const char *text, size_t bytes, mgi_plan_t **out);

#ifdef __cplusplus
}
#endif

#endif
