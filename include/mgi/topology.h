/**
 * The graph of a machine or a cluster: devices, and the links between them.
 *
 * docs/topology.md describes discovery, the file formats and their limits. The conventions of
 * <mgi/mgi.h> hold here too. Rates are in GB/s: 10^9 bytes a second, one way.
 */
#ifndef MGI_TOPOLOGY_H
#define MGI_TOPOLOGY_H

#include <mgi/mgi.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Immutable, and so thread-safe. It owns every pointer that it returns. */
typedef struct mgi_topology mgi_topology_t;

typedef struct mgi_topology_options {
    size_t struct_size; /**< Set by MGI_TOPOLOGY_OPTIONS_INIT. */
    uint64_t hosts;     /**< Repeat the one host this many times, as h0, h1 and so on. */
    uint64_t planes;    /**< NIC i of each repeated host joins network i % planes. Default: 1. */

    /**
     * Rates that replace those found or assumed, each as "EDGES=GB/s". EDGES is a kind of edge
     * ("pcie"), a vertex ("h0/mlx5_0") or two vertices ("h0/gpu0,h0/gpu1"), and covers both
     * directions. The rate of bonded NVLinks is given for one link.
     */
    const char *const *rates;
    size_t rate_count;

    /**
     * The GPU model, such as "H100" or "RTX A6000", for a source that does not identify it. An
     * unknown name is refused with the list of known ones. Default: $MGI_GPU_MODEL.
     */
    const char *gpu_model;

    /**
     * The number of repeated hosts that share an NVSwitch, as one NVLink domain. Default: all of
     * them if the host is already in a domain; otherwise hosts share none.
     */
    uint64_t domain_hosts;
} mgi_topology_options_t;

#define MGI_TOPOLOGY_OPTIONS_INIT                                                                  \
    {                                                                                              \
        sizeof(mgi_topology_options_t), 0, 0, NULL, 0, NULL, 0                                     \
    }

/** Discovers this host's topology, or reads $MGI_TOPO_FILE if that is set. */
MGI_API mgi_status_t mgi_topology_discover(const mgi_topology_options_t *options,
                                           mgi_topology_t **out);

/**
 * Reads a topology file: MGI's JSON, hwloc XML, NCCL XML or the output of `nvidia-smi topo -m`. The
 * format is detected from the content.
 *
 * @retval MGI_ERR_INVALID  mgi_last_error() names the place in the file.
 */
MGI_API mgi_status_t mgi_topology_load(const char *path, const mgi_topology_options_t *options,
                                       mgi_topology_t **out);

/** Reads a topology from memory, as mgi_topology_load() does from a file. */
MGI_API mgi_status_t mgi_topology_parse(const char *text, size_t bytes,
                                        const mgi_topology_options_t *options,
                                        mgi_topology_t **out);

/** Frees a topology. Plans that were made from it stay valid. */
MGI_API void mgi_topology_destroy(mgi_topology_t *topology);

/* ---- Vertices and edges -------------------------------------------------------------------- */

typedef enum mgi_vertex_kind {
    MGI_VERTEX_GPU,
    MGI_VERTEX_CPU,         /**< A NUMA node, with its memory. */
    MGI_VERTEX_PCIE_SWITCH, /**< Also a card whose ports share one PCIe link. */
    MGI_VERTEX_NVSWITCH,    /**< All NVSwitches of one fabric. */
    MGI_VERTEX_NIC,         /**< One port. */
    MGI_VERTEX_NETWORK      /**< One subnet or plane. */
} mgi_vertex_kind_t;

typedef enum mgi_edge_kind {
    MGI_EDGE_NVLINK,
    MGI_EDGE_PCIE,
    MGI_EDGE_XPI, /**< Between NUMA nodes. */
    MGI_EDGE_NETWORK
} mgi_edge_kind_t;

/** A string that is unknown, or that does not apply, is NULL. */
typedef struct mgi_vertex {
    size_t struct_size; /**< Set by MGI_VERTEX_INIT. */
    const char *id;
    const char *host; /**< NULL for a network, and for the NVSwitch of a domain that spans hosts. */
    mgi_vertex_kind_t kind;
    int numa_node; /**< Of a CPU; -1 if unknown. */
    const char *bus_id;

    /* Of a GPU. */
    const char *model;
    const char *uuid;
    const char *const *slices; /**< The UUIDs of its MIG slices. */
    size_t slice_count;

    /* Of a NIC. */
    const char *netdev;
    int rdma;
    int down;
    double gb_per_s;         /**< The port's rate; 0 if unknown. */
    int64_t assumed;         /**< That rate is a guess. */
    const size_t *gpudirect; /**< The vertices of the GPUs that it reaches without host memory. */
    size_t gpudirect_count;
    const char *why_not_gpudirect; /**< The reason, if it reaches no GPU directly. */
} mgi_vertex_t;

#define MGI_VERTEX_INIT                                                                            \
    {                                                                                              \
        sizeof(mgi_vertex_t), NULL, NULL, MGI_VERTEX_GPU, 0, NULL, NULL, NULL, NULL, 0, NULL, 0,   \
            0, 0, 0, NULL, 0, NULL                                                                 \
    }

typedef struct mgi_edge {
    size_t struct_size; /**< Set by MGI_EDGE_INIT. */
    size_t from;
    size_t to;
    mgi_edge_kind_t kind;
    int assumed; /**< The rate is a guess. */
    double gb_per_s;
    uint64_t links; /**< How many NVLinks are bonded; 0 if unknown, and for other kinds. */
} mgi_edge_t;

#define MGI_EDGE_INIT                                                                              \
    {                                                                                              \
        sizeof(mgi_edge_t), 0, 0, MGI_EDGE_NVLINK, 0, 0, 0                                         \
    }

/**
 * Returns vertex `index`, counted from 0.
 *
 * @retval MGI_END  There are no more vertices.
 */
MGI_API mgi_status_t mgi_topology_vertex(const mgi_topology_t *topology, size_t index,
                                         mgi_vertex_t *vertex);

/**
 * Returns edge `index`, counted from 0. Edges are directed.
 *
 * @retval MGI_END  There are no more edges.
 */
MGI_API mgi_status_t mgi_topology_edge(const mgi_topology_t *topology, size_t index,
                                       mgi_edge_t *edge);

/**
 * Finds a vertex by its id, or a GPU by its UUID or the UUID of one of its MIG slices. A UUID may
 * lack its prefix, as CUDA reports it.
 */
MGI_API mgi_status_t mgi_topology_find(const mgi_topology_t *topology, const char *name,
                                       size_t *vertex);

/** Returns note `index` about what the topology omits or does not know; NULL after the last. */
MGI_API const char *mgi_topology_note(const mgi_topology_t *topology, size_t index);

/* ---- Output -------------------------------------------------------------------------------- */

typedef enum mgi_format {
    MGI_FORMAT_JSON, /**< The versioned format that mgi_topology_load() reads. */
    MGI_FORMAT_DOT   /**< For Graphviz. */
} mgi_format_t;

/**
 * Formats a topology as JSON or DOT.
 *
 * @param text  Release it with free().
 */
MGI_API mgi_status_t mgi_topology_format(const mgi_topology_t *topology, mgi_format_t format,
                                         char **text);

#ifdef __cplusplus
}
#endif

#endif
