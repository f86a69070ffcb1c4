/* The inside of a channel's paths. */
#ifndef MGI_CHANNEL_PATHS_MULTIPATH_H
#define MGI_CHANNEL_PATHS_MULTIPATH_H

#include "channel/paths/paths.h"
#include "channel/paths/schedule.h"

_Static_assert(MGI_MAX_PLANNED_PATHS < MGI_PATH_TABLE_PATHS &&
                   MGI_PATH_TABLE_PATHS <= MGI_MAX_RAILS,
               "arrays by path have that many");

/* A pair with several paths. */
typedef struct multipath {
    struct multipath *next; /* Of the same source. */
    uint32_t count;
    mgi_path_stats_t *paths;
    uint64_t *traced_bytes; /* When the timeline was last written. */

    /* Over the network. */
    const mgi_net_peer_t *peer;
    _Atomic uint32_t *weights;

    /* In mapped memory; the host's copies of these, if they lie in a GPU. */
    const mgi_ring_credit_t **path_counters;
    uint64_t *path_table;
    mgi_path_memory_t *states;
    uint64_t decided_at_batches;
} multipath_t;

/* One of this rank's endpoints. */
typedef struct source_paths {
    const mgi_member_t *member;
    multipath_t *multipaths;
    multipath_t **by_destination;
    _Atomic uint32_t **weights;
    void *queue;            /* For copies to and from its GPU. */
    uint32_t read_transfer; /* Whose final counts the copies hold. */
    uint64_t traced_at;
} source_paths_t;

typedef struct mgi_paths {
    mgi_pool_t pool;
    pthread_mutex_t lock;    /* Taken under no other. */
    source_paths_t *sources; /* By member. */
} mgi_paths_t;

#define EACH_ORIGIN(source_paths, channel)                                                         \
    for (source_paths_t * (source_paths) = (channel)->paths->sources;                              \
         (source_paths) && (source_paths) < (channel)->paths->sources + (channel)->member_count;   \
         (source_paths)++)

#define EACH_MULTIPATH(multipath, source_paths)                                                    \
    for (multipath_t * (multipath) = (source_paths)->multipaths; (multipath);                      \
         (multipath) = (multipath)->next)

source_paths_t *mgi_source_paths_of(const mgi_channel_t *channel, int source);

#endif
